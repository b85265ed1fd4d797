//! Where a buffer's contents come back from after a recovery.

use std::fs;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Weak};

use super::transfer::chunks;
use super::{CallState, LockedContext, SubmitKind};
use crate::protocol::{FileStamp, Op};
use crate::types::{Error, Id, RangeMap, Result, Span};

/// A user's function that gives this range of a view's bytes.
pub(crate) type FillFn = dyn Fn(Range<usize>) -> io::Result<Vec<u8>> + Send + Sync;

/// A source of bytes for a span.
#[derive(Clone, Debug)]
pub(crate) enum RestoreSource {
    Checkpoint(Arc<Vec<u8>>),
    /// The addresses of these spans, which differ in each session.
    Pointers(Arc<[Span]>),
    File {
        path: Arc<Path>,
        offset: u64,
        stamp: FileStamp,
    },
    /// The buffer owns the function, so that the user's destructors never run under our lock.
    Function(Weak<FillFn>),
}

/// The sources of a block's bytes. Each comes with the offset at which its own bytes start.
#[derive(Debug, Default)]
pub(super) struct Saves {
    /// What a recovery goes back to, whatever has been written since.
    kept: RangeMap<(u64, RestoreSource)>,
    /// What the block holds now. A write ends that.
    current: RangeMap<(u64, RestoreSource)>,
}

impl Saves {
    #[inline]
    pub(super) fn any_current(&self) -> bool {
        !self.current.is_empty()
    }

    pub(super) fn note_change(&mut self, range: Range<u64>) {
        self.current.remove(range);
    }

    pub(super) fn remove(&mut self, range: Range<u64>) {
        self.kept.remove(range.clone());
        self.current.remove(range);
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = (Range<u64>, &(u64, RestoreSource))> {
        self.kept
            .parts(0..u64::MAX)
            .chain(self.current.parts(0..u64::MAX))
    }
}

impl LockedContext<'_> {
    /// Replaces the source of a span's bytes.
    pub(crate) fn set_restore_source(&mut self, span: Span, saved: Option<RestoreSource>) {
        let saves = &mut self.block(span.memory).contents.saves;
        saves.remove(span.range());
        match saved {
            Some(saved @ (RestoreSource::Checkpoint(_) | RestoreSource::Pointers(_))) => {
                saves.kept.insert(span.range(), (span.offset, saved))
            }
            Some(saved) => saves.current.insert(span.range(), (span.offset, saved)),
            None => {}
        }
    }
}

impl CallState<'_> {
    /// Overwrites `to` from a source, and keeps that for recoveries.
    pub(crate) async fn upload_from_source(
        &self,
        stream: Id,
        to: Span,
        saved: RestoreSource,
    ) -> Result<()> {
        self.begin_overwrite(to)?;
        self.lock()?.set_restore_source(to, Some(saved.clone()));
        let result = self.restore(stream, to, 0, &saved).await;
        if result.is_err()
            && let Ok(mut locked) = self.lock()
        {
            locked.set_restore_source(to, None);
        }
        result
    }

    /// Overwrites `to` with a source's bytes from `skip` on.
    pub(super) async fn restore(
        &self,
        stream: Id,
        to: Span,
        skip: usize,
        saved: &RestoreSource,
    ) -> Result<()> {
        if let RestoreSource::File { path, stamp, .. } = saved {
            let metadata = fs::metadata(path).map_err(|error| Error::file(path, error))?;
            if FileStamp::from(&metadata) != *stamp {
                return Err(Error::file(path, "it has changed since it was first read"));
            }
        }
        for (at, to) in chunks(to) {
            let range = skip + at..skip + at + to.len as usize;
            let filled;
            let op = match saved {
                RestoreSource::Checkpoint(bytes) => Op::Upload {
                    to,
                    bytes: &bytes[range],
                },
                RestoreSource::Pointers(targets) => Op::StorePointers {
                    to,
                    targets: targets[range.start / 8..range.end / 8].into(),
                },
                RestoreSource::File {
                    path,
                    offset,
                    stamp,
                } => Op::UploadFile {
                    to,
                    path: path.as_os_str().as_bytes(),
                    offset: offset + range.start as u64,
                    stamp: *stamp,
                },
                RestoreSource::Function(function) => {
                    // Only a buffer that has just been dropped has lost its function.
                    let Some(function) = function.upgrade() else {
                        return Ok(());
                    };
                    filled = function(range).map_err(|error| Error::ContentsLost {
                        reason: format!(
                            "the function that gives a buffer's contents failed: {error}"
                        ),
                        help: "write the buffer again".into(),
                    })?;
                    Op::Upload { to, bytes: &filled }
                }
            };
            let point = self.submit(stream, SubmitKind::Reload(to.len), op).await?;
            if matches!(saved, RestoreSource::Pointers(_)) && self.session.is_held(point) {
                let stores = &mut self.lock()?.pointer_stores;
                stores.retain(|&it| it.timeline != stream && self.session.is_held(it));
                stores.push(point);
            }
        }
        Ok(())
    }
}
