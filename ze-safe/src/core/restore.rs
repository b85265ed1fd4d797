//! Restore sources: the checkpoints, files and functions from which a recovery gets a buffer's
//! contents back.

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Weak};

use super::transfer::chunks;
use super::{CallState, FileSource, LockedContext, Session, SubmitKind};
use crate::protocol::{Access, Mode, Op};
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
    /// A part of a file.
    File(Arc<FileSource>),
    /// The user's function. The buffer holds the strong reference, so that the user's destructors
    /// never run under the context's lock.
    Function(Weak<FillFn>),
}

impl RestoreSource {
    /// Whether `self` and `other` come from the same `write_file` or `write_with` call.
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(file), Self::File(other)) => Arc::ptr_eq(file, other),
            (Self::Function(function), Self::Function(other)) => function.ptr_eq(other),
            _ => false,
        }
    }

    /// Whether it applies to a range only until that range is written.
    fn is_valid_until_written(&self) -> bool {
        matches!(self, Self::File(_) | Self::Function(_))
    }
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

    /// Registers a source whose first byte belongs at offset `base`. A file or function leaves a
    /// checkpoint in place, because its write may still fail.
    fn insert(&mut self, range: Range<u64>, base: u64, source: RestoreSource) {
        if source.is_valid_until_written() {
            self.until_written.insert(range, (base, source));
        } else {
            self.until_written.remove(range.clone());
            self.always.insert(range, (base, source));
        }
    }

    pub(super) fn remove(&mut self, range: Range<u64>) {
        self.always.remove(range.clone());
        self.until_written.remove(range);
    }

    /// The parts of `range` that a file or function is the source of.
    fn ranges_of(&self, source: &RestoreSource, range: Range<u64>) -> Vec<Range<u64>> {
        let parts = self.until_written.parts(range);
        parts
            .filter(|(_, (_, it))| it.is(source))
            .map(|(range, _)| range)
            .collect()
    }

    /// Removes the checkpoint from each range that also has a file or function as its source. A
    /// range has both only if a crash or a dropped future interrupted `write_file` or `write_with`.
    /// The recovery then finishes that write.
    pub(super) fn remove_replaced_checkpoints(&mut self) {
        for (range, _) in self.until_written.parts(0..u64::MAX) {
            self.always.remove(range);
        }
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = (Range<u64>, &(u64, RestoreSource))> {
        self.always
            .parts(0..u64::MAX)
            .chain(self.until_written.parts(0..u64::MAX))
    }
}

impl LockedContext<'_> {
    /// Registers a restore source for a span, or removes all its sources.
    pub(crate) fn set_restore_source(&mut self, span: Span, source: Option<RestoreSource>) {
        let sources = &mut self.block(span.memory).contents.sources;
        match source {
            Some(source) => sources.insert(span.range(), span.offset, source),
            None => sources.remove(span.range()),
        }
    }
}

impl CallState<'_> {
    /// Overwrites `to` from a source, and registers that source for later recoveries.
    ///
    /// A file or function is registered first, so that a recovery finishes a write that a crash has
    /// interrupted. It replaces a checkpoint only once the write has succeeded.
    pub(crate) async fn upload_from_source(
        &self,
        stream: Id,
        to: Span,
        source: RestoreSource,
    ) -> Result<()> {
        self.begin_overwrite(to)?;
        self.lock()?.set_restore_source(to, Some(source.clone()));
        let result = self.restore(stream, to, 0, &source).await;
        self.end_write(to, &source, result.is_ok());
        result
    }

    /// After a successful write, removes the checkpoints that `source` replaces. After a failed one,
    /// removes `source` and keeps them. Parts of `to` that another write has taken over are left alone.
    fn end_write(&self, to: Span, source: &RestoreSource, succeeded: bool) {
        // If the session has failed, both stay registered until the recovery.
        let Ok(mut locked) = self.lock() else { return };
        let sources = &mut locked.block(to.memory).contents.sources;
        for range in sources.ranges_of(source, to.range()) {
            match succeeded {
                true => sources.always.remove(range),
                false => sources.until_written.remove(range),
            }
        }
    }

    /// Overwrites `to` with a source's bytes, starting at offset `skip` in the source.
    pub(super) async fn restore(
        &self,
        stream: Id,
        to: Span,
        skip: usize,
        source: &RestoreSource,
    ) -> Result<()> {
        let whole = to;
        for (at, to) in chunks(whole) {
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
                RestoreSource::File(file) => {
                    filled = file.read(range)?;
                    Op::Upload { to, bytes: &filled }
                }
                RestoreSource::Function(function) => {
                    // The function is gone only if its buffer has just been dropped.
                    let Some(function) = function.upgrade() else {
                        return Ok(());
                    };
                    let outcome = catch_unwind(AssertUnwindSafe(|| function(range)));
                    // A panic belongs to the caller of `write_with`, but must not stop a recovery.
                    let outcome = outcome.unwrap_or_else(|panic| {
                        if !self.recovering {
                            self.end_write(whole, source, false);
                            resume_unwind(panic);
                        }
                        Err(io::Error::other("it panicked"))
                    });
                    filled = outcome.map_err(|error| Error::ContentsLost {
                        reason: format!(
                            "the function that gives a buffer's contents failed: {error}"
                        ),
                        help: "write the buffer again".into(),
                    })?;
                    Op::Upload { to, bytes: &filled }
                }
            };
            // Since this write began, another write to the same range may have unregistered
            // `source`. This chunk overwrites that range, so register `source` for it again.
            let register = |locked: &mut LockedContext<'_>| {
                let sources = &mut locked.block(to.memory).contents.sources;
                let should_register = !self.recovering && source.is_valid_until_written();
                if should_register && sources.ranges_of(source, to.range()) != [to.range()] {
                    sources.insert(to.range(), whole.offset, source.clone());
                }
            };
            let (kind, mode) = (SubmitKind::Restore(to.len), Mode::Overwrite);
            let post = |session: &Session, at| session.post_work(at, op);
            let point = self
                .submit_then(stream, kind, &[Access { span: to, mode }], post, register)
                .await?;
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
