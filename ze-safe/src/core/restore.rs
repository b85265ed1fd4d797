//! Restore sources: the checkpoints, files and functions from which a recovery gets a buffer's
//! contents back.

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

/// Wraps the function given to `write_with`. It returns the bytes at a range of offsets, counted
/// from the start of the span that was written.
pub(crate) type FillFn = dyn Fn(Range<usize>) -> io::Result<Vec<u8>> + Send + Sync;

/// A source of bytes for a span.
#[derive(Clone, Debug)]
pub(crate) enum RestoreSource {
    /// A copy of the bytes in the application's memory.
    Checkpoint(Arc<Vec<u8>>),
    /// The contents of a pointer table: the addresses of these spans, which differ in each session.
    Pointers(Arc<[Span]>),
    /// A file's bytes from `offset` on, provided that the file still matches `stamp`.
    File {
        path: Arc<Path>,
        offset: u64,
        stamp: FileStamp,
    },
    /// The user's function. The buffer holds the strong reference, so that the user's destructors
    /// never run under the context's lock.
    Function(Weak<FillFn>),
}

/// The restore sources of a block's bytes. Each is stored with the offset in the block that
/// corresponds to the source's first byte.
#[derive(Debug, Default)]
pub(super) struct RestoreSources {
    /// Checkpoints and pointer tables. A recovery restores them even if the bytes have been written
    /// since.
    always: RangeMap<(u64, RestoreSource)>,
    /// Files and functions. Each applies to a range only until that range is written.
    until_written: RangeMap<(u64, RestoreSource)>,
}

impl RestoreSources {
    #[inline]
    pub(super) fn any_until_written(&self) -> bool {
        !self.until_written.is_empty()
    }

    /// Records that `range` is written, so that no file or function describes it any more.
    pub(super) fn note_change(&mut self, range: Range<u64>) {
        self.until_written.remove(range);
    }

    pub(super) fn remove(&mut self, range: Range<u64>) {
        self.always.remove(range.clone());
        self.until_written.remove(range);
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = (Range<u64>, &(u64, RestoreSource))> {
        self.always
            .parts(0..u64::MAX)
            .chain(self.until_written.parts(0..u64::MAX))
    }
}

impl LockedContext<'_> {
    /// Replaces the restore source of a span, or removes it.
    pub(crate) fn set_restore_source(&mut self, span: Span, source: Option<RestoreSource>) {
        let sources = &mut self.block(span.memory).contents.sources;
        sources.remove(span.range());
        let Some(source) = source else { return };
        let map = match source {
            RestoreSource::Checkpoint(_) | RestoreSource::Pointers(_) => &mut sources.always,
            _ => &mut sources.until_written,
        };
        map.insert(span.range(), (span.offset, source));
    }
}

impl CallState<'_> {
    /// Overwrites `to` from a source, and registers that source for later recoveries.
    pub(crate) async fn upload_from_source(
        &self,
        stream: Id,
        to: Span,
        source: RestoreSource,
    ) -> Result<()> {
        self.begin_overwrite(to)?;
        self.lock()?.set_restore_source(to, Some(source.clone()));
        let result = self.restore(stream, to, 0, &source).await;
        if result.is_err()
            && let Ok(mut locked) = self.lock()
        {
            locked.set_restore_source(to, None);
        }
        result
    }

    /// Overwrites `to` with a source's bytes, starting at offset `skip` in the source.
    pub(super) async fn restore(
        &self,
        stream: Id,
        to: Span,
        skip: usize,
        source: &RestoreSource,
    ) -> Result<()> {
        if let RestoreSource::File { path, stamp, .. } = source {
            let metadata = fs::metadata(path).map_err(|error| Error::file(path, error))?;
            if FileStamp::from(&metadata) != *stamp {
                return Err(Error::file(path, "it has changed since it was first read"));
            }
        }
        for (at, to) in chunks(to) {
            let range = skip + at..skip + at + to.len as usize;
            let filled;
            let op = match source {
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
                    // The function is gone only if its buffer has just been dropped.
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
            let point = self.submit(stream, SubmitKind::Restore(to.len), op).await?;
            // The blocks that a pointer table names must not be destroyed while its write is held.
            if matches!(source, RestoreSource::Pointers(_)) && self.session.is_held(point) {
                let mut locked = self.lock()?;
                let earlier = locked.pointer_stores.iter().copied();
                let held = earlier.filter(|&it| it.timeline != stream && locked.is_held(it));
                locked.pointer_stores = held.chain([point]).collect();
            }
        }
        Ok(())
    }
}
