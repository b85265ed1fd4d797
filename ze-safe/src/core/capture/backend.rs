//! A backend that records each message, and then passes it to the real backend.

#![allow(unsafe_code, reason = "implements `Backend`")]

use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::SessionCapture;
use super::history::History;
use crate::protocol::{
    Backend, Command, Launch, Op, RawFunction, Reply, Request, Responder, SharedFile, WaitMode,
    Work,
};
use crate::report::Health;
use crate::types::{Id, Point, Result, Span};

#[derive(Debug)]
pub(super) struct Recording {
    pub(super) inner: Box<dyn Backend>,
    pub(super) capture: Arc<SessionCapture>,
    pub(super) health: Arc<Health>,
}

impl Recording {
    /// Changes the history, unless the session has failed, as it has in a forked child.
    fn record(&self, change: impl FnOnce(&mut History)) {
        if !self.health.has_failed() {
            self.capture.update(change);
        }
    }

    fn record_work(&self, work: &Work<'_>) {
        self.record(|it| it.add_work(work, &self.health));
    }
}

// SAFETY: each method calls the same method of `inner` with the same arguments, and returns its result.
unsafe impl Backend for Recording {
    unsafe fn post(&self, command: &Command<'_>) -> Result<()> {
        match command {
            Command::Work(work) => self.record_work(work),
            &Command::Destroy(id) => self.record(|it| it.destroy(id)),
            &Command::SetLength { allocation, len } => {
                self.record(|it| it.set_length(allocation, len))
            }
            Command::DeriveList(list) => self.record(|it| it.derive_list(list)),
            Command::ClearPoison(_) | Command::MarkerAtNextLaunch(_) => {}
        }
        // SAFETY: the caller meets the same conditions.
        unsafe { self.inner.post(command) }
    }

    unsafe fn launch(&self, at: Point, launch: &Launch<'_>) -> Result<()> {
        self.record_work(&launch.to_work(at));
        // SAFETY: the caller meets the same conditions.
        unsafe { self.inner.launch(at, launch) }
    }

    unsafe fn replay(&self, at: Point, list: Id) -> Result<()> {
        let (internal, op) = (false, Op::Replay(list));
        self.record_work(&Work { at, internal, op });
        // SAFETY: the caller meets the same conditions.
        unsafe { self.inner.replay(at, list) }
    }

    unsafe fn request(&self, request: &Request<'_>, wait_mode: WaitMode, responder: Responder) {
        let mut created = None;
        self.record(|it| created = it.add_request(request, &self.health));
        let responder = match created {
            None => responder,
            Some(id) => {
                let capture = Arc::clone(&self.capture);
                Box::new(move |reply: Result<Reply<'_>>| {
                    let is_zeroed = matches!(reply, Ok(Reply::Allocate(Some(_))));
                    capture.update(|it| it.finish_creation(id, is_zeroed));
                    responder(reply)
                })
            }
        };
        // SAFETY: the caller meets the same conditions.
        unsafe { self.inner.request(request, wait_mode, responder) }
    }

    unsafe fn try_wait(
        &self,
        point: Point,
        fails_if_timeline_failed: bool,
        wait_mode: WaitMode,
    ) -> Option<Result<()>> {
        // SAFETY: the caller meets the same conditions.
        unsafe {
            self.inner
                .try_wait(point, fails_if_timeline_failed, wait_mode)
        }
    }

    fn receive_during_backlog(
        &self,
        deadline: Option<Instant>,
        has_reply: &mut dyn FnMut() -> bool,
    ) {
        self.inner.receive_during_backlog(deadline, has_reply);
    }

    fn sleep_until_reply(&self, deadline: Option<Instant>, has_reply: &mut dyn FnMut() -> bool) {
        self.inner.sleep_until_reply(deadline, has_reply);
    }

    fn prepare_raw_function(&self, function: RawFunction) -> Result<()> {
        self.inner.prepare_raw_function(function)
    }

    fn poll_room(&self, waker: Option<&Waker>) -> Poll<()> {
        self.inner.poll_room(waker)
    }

    fn is_in_process(&self) -> bool {
        self.inner.is_in_process()
    }

    unsafe fn map(&self, span: Span) -> Result<Option<NonNull<u8>>> {
        // SAFETY: the caller meets the same conditions.
        unsafe { self.inner.map(span) }
    }

    fn shared_file(&self) -> Option<&Arc<SharedFile>> {
        self.inner.shared_file()
    }

    fn process_id(&self) -> Option<u32> {
        self.inner.process_id()
    }
}
