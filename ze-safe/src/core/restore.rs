//! Saves a buffer's contents for a recovery, and writes them again from their
//! [sources](super::saved).

use std::sync::Arc;

use super::block::span_of;
use super::checkpoint_watch::CheckpointWatch;
use super::file_or_function::ChunkCache;
use super::saved::PlacedSource;
use super::transfer::chunks;
use super::{
    CallState, FileOrFunction, LockedContext, RawBytes, RestoreSource, Session, SubmitKind,
};
use crate::protocol::{Access, Mode, Op, Step};
use crate::types::{Error, Id, Point, Result, Span};

/// The most times that a checkpoint starts again because its buffers were written meanwhile.
const CHECKPOINT_RETRIES: usize = 3;

impl LockedContext<'_> {
    /// Forgets a span's saved contents, so that a recovery no longer restores it from a checkpoint, file
    /// or function.
    pub(crate) fn discard_saved(&mut self, span: Span) {
        let stamp = self.next_stamp();
        let saved = &mut self.block(span.allocation).contents.saved;
        saved.remove_older_than(span.range(), stamp);
    }

    /// Makes a recovery zero the bytes of a span that have no other source.
    pub(crate) fn mark_as_scratch(&mut self, span: Span) {
        let saved = &mut self.block(span.allocation).contents.saved;
        saved.add_scratch(span.range());
    }

    /// Returns the context's next sequence number as a *stamp*, which orders the calls that [save
    /// contents](super::saved). A restore source replaces only those with lower stamps.
    pub(super) fn next_stamp(&mut self) -> u64 {
        self.seq += 1;
        self.seq
    }
}

impl CallState<'_> {
    /// Downloads the spans as they are at one moment, and saves either all of them or none.
    pub(crate) async fn checkpoint(&mut self, stream: Id, spans: &[Span]) -> Result<()> {
        for _ in 0..=CHECKPOINT_RETRIES {
            if self.try_checkpoint(stream, spans).await? {
                return Ok(());
            }
        }
        Err(Error::invalid(
            "nothing was saved, because the buffers kept being written during the checkpoint",
            "pause the threads or tasks that write them, or checkpoint a copy",
        ))
    }

    /// Returns `false`, and saves nothing, if the checkpoint was [torn](super::checkpoint_watch).
    async fn try_checkpoint(&mut self, stream: Id, spans: &[Span]) -> Result<bool> {
        let (stamp, watch) = {
            let mut locked = self.lock()?;
            let stamp = locked.next_stamp();
            let watch = Arc::new(CheckpointWatch::new(spans, stamp));
            for (&block, watch) in &watch.0 {
                locked.block(Id(block)).contents.saved.add_watch(watch);
            }
            (stamp, watch)
        };
        self.checkpoint = Some(Arc::clone(&watch));
        let mut snapshots = Vec::new();
        for span in watch.remaining() {
            let store = |offset: usize, bytes: RawBytes<'_>| {
                let mut copy = Vec::new();
                let reserved = copy.try_reserve_exact(bytes.len());
                reserved.map_err(|_| Error::OutOfMemory {
                    detail: format!("the host can't hold a checkpoint of {} bytes", span.len),
                })?;
                copy.resize(bytes.len(), 0);
                bytes.copy_to(0, &mut copy);
                let base = span.offset + offset as u64;
                let snapshot = PlacedSource {
                    source: RestoreSource::Checkpoint(Arc::new(copy)),
                    base,
                    stamp,
                };
                snapshots.push((
                    span_of(span.allocation, base..base + bytes.len() as u64),
                    snapshot,
                ));
                Ok(())
            };
            self.download(stream, span, false, store).await?;
        }
        if watch.is_torn() {
            return Ok(false);
        }
        let mut locked = self.lock()?;
        for (chunk, snapshot) in snapshots {
            let saved = &mut locked.block(chunk.allocation).contents.saved;
            watch
                .parts_not_superseded(chunk)
                .for_each(|range| saved.add_snapshot(range, &snapshot));
        }
        Ok(true)
    }

    /// Overwrites `to` from a file or function, and makes that its source.
    ///
    /// The span's older sources are replaced only after the last chunk has been submitted. Bytes
    /// that other work has overwritten by then don't get the new source.
    pub(crate) async fn write_from_source(
        &self,
        stream: Id,
        to: Span,
        source: FileOrFunction,
    ) -> Result<()> {
        let source = Arc::new(source);
        let written = self.write_chunks_of(&source, stream, to).await;
        if written.is_err()
            && let Ok(mut locked) = self.lock()
        {
            let saved = &mut locked.block(to.allocation).contents.saved;
            saved.take_unfinished(to.range(), &source);
        }
        written
    }

    async fn write_chunks_of(
        &self,
        source: &Arc<FileOrFunction>,
        stream: Id,
        whole: Span,
    ) -> Result<()> {
        self.begin_overwrite(whole)?;
        let first_stamp = self.lock()?.next_stamp();
        for (start, to) in chunks(whole) {
            let bytes = &source.read_chunk(start)?;
            let record = |locked: &mut LockedContext<'_>| {
                let placed = PlacedSource {
                    source: RestoreSource::FileOrFunction(Arc::clone(source)),
                    base: whole.offset,
                    // Each chunk gets a new stamp, so that a checkpoint which began before this
                    // chunk was written doesn't replace it.
                    stamp: locked.next_stamp(),
                };
                let saved = &mut locked.block(to.allocation).contents.saved;
                saved.note_chunk(to.range(), placed);
                if to.range().end == whole.range().end {
                    saved.finish_write_from(whole.range(), source, first_stamp);
                }
            };
            let op = Op::Upload { to, bytes };
            self.submit_from_source(stream, to, op, record).await?;
        }
        Ok(())
    }

    /// Overwrites `to` with the addresses of `targets`, now and in every recovery.
    pub(crate) async fn write_pointers(
        &self,
        stream: Id,
        to: Span,
        targets: Arc<[Span]>,
    ) -> Result<()> {
        self.begin_overwrite(to)?;
        for (start, to) in chunks(to) {
            let op = store_pointers(to, start, &targets);
            let point = self.submit_from_source(stream, to, op, |_| ()).await?;
            // If this command is held on the host, the backend has not yet looked up the addresses
            // of its targets. Add its point to `held_table_writes`, so that no block is destroyed
            // until it is released.
            if self.session.is_held(point) {
                let mut locked = self.lock()?;
                let earlier = locked.held_table_writes.iter().copied();
                let held = earlier.filter(|&it| it.timeline != stream && locked.is_held(it));
                locked.held_table_writes = held.chain([point]).collect();
            }
        }
        let mut locked = self.lock()?;
        let (base, stamp) = (to.offset, locked.next_stamp());
        let snapshot = PlacedSource {
            source: RestoreSource::Pointers(targets),
            base,
            stamp,
        };
        let saved = &mut locked.block(to.allocation).contents.saved;
        saved.add_snapshot(to.range(), &snapshot);
        Ok(())
    }

    /// Overwrites `to` with a source's bytes from offset `start` on. A file or function is read in
    /// chunks of 256 KiB, counted from its start, so for such a source the bytes must not cross a
    /// multiple of 256 KiB.
    pub(super) async fn restore(
        &self,
        stream: Id,
        to: Span,
        start: usize,
        source: &RestoreSource,
        chunk_cache: &mut ChunkCache,
    ) -> Result<Point> {
        let len = to.len as usize;
        let op = match source {
            RestoreSource::Checkpoint(bytes) => Op::Upload {
                to,
                bytes: &bytes[start..][..len],
            },
            RestoreSource::Pointers(targets) => store_pointers(to, start, targets),
            RestoreSource::FileOrFunction(source) => Op::Upload {
                to,
                bytes: chunk_cache.read(source, start..start + len)?,
            },
            RestoreSource::Zeros => {
                let pattern = [0].as_slice().into();
                Op::Step(Step::Fill { to, pattern })
            }
        };
        self.submit_from_source(stream, to, op, |_| ()).await
    }

    /// Submits an operation that overwrites `to` from a restore source, either for the first time
    /// or in a recovery. Unlike other writes, it doesn't remove the file or function that is saved
    /// for those bytes. `then` is called before the context's lock is released.
    async fn submit_from_source(
        &self,
        stream: Id,
        to: Span,
        op: Op<'_>,
        then: impl Fn(&mut LockedContext<'_>),
    ) -> Result<Point> {
        let (kind, mode) = (SubmitKind::WriteFromSource(to.len), Mode::Overwrite);
        let post = |session: &Session, at| session.post_work(at, op);
        self.submit_then(stream, kind, &[Access { span: to, mode }], post, then)
            .await
    }
}

/// The operation that writes the part of a pointer table that begins at byte `start`.
fn store_pointers(to: Span, start: usize, targets: &[Span]) -> Op<'_> {
    let targets = targets[start / 8..][..to.len as usize / 8].into();
    Op::StorePointers { to, targets }
}
