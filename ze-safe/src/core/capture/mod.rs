//! Records a session's recent commands, and writes them as a [capture](crate::report::capture) when
//! the session fails.
//!
//! If captures are on, the session's backend is wrapped in one that shows each message to a
//! [`History`] first. If they are off there is no wrapper, so a launch pays nothing. The history is in
//! the application, and never asks the driver for anything, since that is gone after a failure.
//!
//! | file | job |
//! |---|---|
//! | `backend.rs` | the wrapper |
//! | `history.rs` | the objects and the recent commands, and their limits |
//! | `convert.rs` | turns the protocol's work into a capture's actions |
//! | `contents.rs` | the bytes that the host has written, and what is known of each buffer |
//! | `snapshot.rs` | makes the capture, and lists what it lacks |
//!
//! The history's lock is never held during a call to the backend, which may fail and so take it.

mod backend;
mod contents;
mod convert;
mod history;
mod snapshot;

use std::sync::Arc;

use parking_lot::Mutex;

use self::history::History;
use super::RawBytes;
use crate::protocol::Backend;
use crate::report::capture::{Build, CaptureFolder, Failure, Platform};
use crate::report::{Capturer, Health};
use crate::types::{Error, Id, Span};

/// What a capture has to know about a module, and the backend is not told.
#[derive(Debug)]
pub(crate) struct ModuleOrigin {
    pub(crate) build: Build,
    /// Whether the user supplied its native binary.
    pub(crate) is_native: bool,
    /// Whether it has mutable program-scope variables.
    pub(crate) has_variables: bool,
}

/// The history of one session, and the folder that it goes to.
#[derive(Debug)]
pub(crate) struct SessionCapture {
    folder: CaptureFolder,
    /// `None` once the session has failed.
    history: Mutex<Option<History>>,
}

impl SessionCapture {
    /// Starts recording. Returns the backend to use in place of `inner`.
    pub(super) fn start(
        folder: &CaptureFolder,
        inner: Box<dyn Backend>,
        health: &Arc<Health>,
    ) -> (Arc<Self>, Box<dyn Backend>) {
        let capture = Arc::new(Self {
            history: Mutex::new(Some(History::new(folder.has_contents))),
            folder: folder.clone(),
        });
        health.capturer.get_or_init(|| capture.clone());
        let backend = backend::Recording {
            inner,
            capture: Arc::clone(&capture),
            health: Arc::clone(health),
        };
        (capture, Box::new(backend))
    }

    /// Whether the bytes that the host writes are recorded.
    pub(super) fn records_uploaded_bytes(&self) -> bool {
        self.folder.has_contents
    }

    /// Call this before the request that loads a module.
    pub(crate) fn note_module(&self, id: Id, context: Id, origin: &Arc<ModuleOrigin>) {
        self.update(|it| it.add_module(id, context, origin));
    }

    /// Notes that the host has written `bytes` to a span without a command.
    pub(super) fn note_host_write(&self, to: Span, bytes: RawBytes<'_>) {
        const CHUNK: usize = 2 << 20;
        if !self.records_uploaded_bytes() {
            return self.update(|it| it.add_host_write(to, None));
        }
        // Reading shared memory can call the driver, so the bytes are copied outside the lock.
        let mut copy = Vec::new();
        for start in (0..bytes.len()).step_by(CHUNK) {
            copy.resize(CHUNK.min(bytes.len() - start), 0);
            bytes.copy_to(start, &mut copy);
            let (offset, len) = (to.offset + start as u64, copy.len() as u64);
            self.update(|it| it.add_host_write(Span { offset, len, ..to }, Some(&copy)));
        }
    }

    /// Notes that the host has zeroed a new buffer without a command.
    pub(super) fn note_host_zeroing(&self, span: Span) {
        self.update(|it| it.add_host_zeroing(span));
    }

    fn update(&self, change: impl FnOnce(&mut History)) {
        self.history.lock().as_mut().map(change);
    }
}

impl Capturer for SessionCapture {
    fn capture(&self, error: &mut Error, platform: Platform) {
        // An error with no report may be that of a forked child, where the lock is never released.
        if let Some(failure) = Failure::of(error)
            && let Some(history) = { self.history.lock().take() }
            && let Some(capture) = history.into_capture(platform, failure)
        {
            self.folder.save(&capture, error);
        }
    }
}
