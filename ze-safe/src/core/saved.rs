//! Records what a recovery will write to each byte of a block.
//!
//! A byte can have up to three restore sources. A recovery uses the first one in this table that
//! the byte has:
//!
//! | field of [`SavedContents`] | source | effect of a later write to the byte |
//! |---|---|---|
//! | `files_and_functions` | a file or a function | the source is removed |
//! | `snapshots` | a checkpoint, or the addresses in a pointer table | the source is kept |
//! | `scratch` | zeros | the source is kept |
//!
//! Calls that save contents can overlap in time, and the newest must win. So each source is stored
//! with a *stamp*, which is a number from the context's counter, and a call replaces only the
//! sources that are older than the call itself. A call changes the sources only when it succeeds.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::FileOrFunction;
use super::checkpoint_watch::BlockWatch;
use crate::types::{RangeMap, Span, push_weak};

/// A source of bytes.
#[derive(Clone, Debug)]
pub(crate) enum RestoreSource {
    /// One chunk of the bytes that `Stream::checkpoint` has copied to the application's memory.
    Checkpoint(Arc<Vec<u8>>),
    /// The contents of a pointer table: the addresses of these spans, which differ in each session.
    Pointers(Arc<[Span]>),
    /// A file or a function.
    FileOrFunction(Arc<FileOrFunction>),
    /// The contents of a scratch buffer.
    Zeros,
}

/// A source, placed in a block.
#[derive(Clone, Debug)]
pub(super) struct PlacedSource {
    pub(super) source: RestoreSource,
    /// The offset in the block that corresponds to the source's first byte.
    pub(super) base: u64,
    pub(super) stamp: u64,
}

/// The sources of one block's bytes.
#[derive(Debug, Default)]
pub(super) struct SavedContents {
    files_and_functions: RangeMap<PlacedSource>,
    snapshots: RangeMap<PlacedSource>,
    scratch: RangeMap<()>,
    /// The chunks that were written from a file or function by a call that has not finished.
    unfinished: RangeMap<PlacedSource>,
    /// The checkpoints that are still downloading this block, and have to be told of each write to
    /// it.
    watches: Vec<Weak<BlockWatch>>,
}

const WHOLE_BLOCK: Range<u64> = 0..u64::MAX;

impl SavedContents {
    pub(super) fn is_empty(&self) -> bool {
        !self.tracks_writes() && self.snapshots.is_empty() && self.scratch.is_empty()
    }

    /// Whether a write has to be passed to [`note_change`](Self::note_change).
    #[inline]
    pub(super) fn tracks_writes(&self) -> bool {
        !(self.files_and_functions.is_empty()
            && self.unfinished.is_empty()
            && self.watches.is_empty())
    }

    /// Records a write to `range`. A recovery will no longer restore those bytes from a file or
    /// function, and a checkpoint that has yet to download them has to start again.
    pub(super) fn note_change(&mut self, range: Range<u64>) {
        self.for_each_watch(|it| it.note_write(range.clone()));
        self.files_and_functions.remove(range.clone());
        self.unfinished.remove(range);
    }

    /// Records that a chunk has just been written from a file or function.
    pub(super) fn note_chunk(&mut self, range: Range<u64>, placed: PlacedSource) {
        self.for_each_watch(|it| it.note_write(range.clone()));
        self.unfinished.insert(range, placed);
    }

    /// Call this after the last chunk of `range` has been written from `source`. `first_stamp` is
    /// the stamp from when that write began. This removes the range's older sources, and saves the
    /// new one for every byte that has not been overwritten since.
    pub(super) fn finish_write_from(
        &mut self,
        range: Range<u64>,
        source: &Arc<FileOrFunction>,
        first_stamp: u64,
    ) {
        self.remove_older_than(range.clone(), first_stamp);
        for (part, placed) in self.take_unfinished(range, source) {
            self.files_and_functions.insert(part, placed);
        }
    }

    /// Removes and returns the chunks in `range` that were written from `source`.
    pub(super) fn take_unfinished(
        &mut self,
        range: Range<u64>,
        source: &Arc<FileOrFunction>,
    ) -> Vec<(Range<u64>, PlacedSource)> {
        let parts = self.unfinished.parts(range).filter(|(_, placed)| {
            matches!(&placed.source, RestoreSource::FileOrFunction(it) if Arc::ptr_eq(it, source))
        });
        let parts = Vec::from_iter(parts.map(|(part, placed)| (part, placed.clone())));
        for (part, _) in &parts {
            self.unfinished.remove(part.clone());
        }
        parts
    }

    pub(super) fn add_watch(&mut self, watch: &Arc<BlockWatch>) {
        push_weak(&mut self.watches, Arc::downgrade(watch));
    }

    /// Visits the live watches, and removes the others.
    fn for_each_watch(&mut self, visit: impl Fn(&BlockWatch)) {
        (self.watches).retain(|watch| watch.upgrade().inspect(|it| visit(it)).is_some());
    }

    /// Replaces the older sources of `range` with a snapshot.
    pub(super) fn add_snapshot(&mut self, range: Range<u64>, snapshot: &PlacedSource) {
        self.remove_older_than(range.clone(), snapshot.stamp);
        for gap in self.snapshots.gaps(range) {
            self.snapshots.insert(gap.clone(), snapshot.clone());
            self.shrink_checkpoint_at(gap.start);
        }
    }

    pub(super) fn add_scratch(&mut self, range: Range<u64>) {
        self.scratch.add(range);
    }

    /// The parts of `range` that a recovery doesn't fill with zeros. They may overlap.
    pub(super) fn parts_not_zeroed(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let saved = [&self.snapshots, &self.files_and_functions].map(|it| it.parts(range.clone()));
        let saved = saved.into_iter().flatten().map(|(part, _)| part);
        self.scratch.gaps(range).chain(saved).collect()
    }

    /// Removes the files, functions and snapshots of `range` that are older than `stamp`.
    pub(super) fn remove_older_than(&mut self, range: Range<u64>, stamp: u64) {
        self.for_each_watch(|it| it.note_replaced(range.clone(), stamp));
        for map in [&mut self.files_and_functions, &mut self.unfinished] {
            for part in older_parts(map, range.clone(), stamp) {
                map.remove(part);
            }
        }
        for part in older_parts(&self.snapshots, range, stamp) {
            self.snapshots.remove(part.clone());
            self.shrink_checkpoint_at(part.start.saturating_sub(1));
            self.shrink_checkpoint_at(part.end);
        }
    }

    /// A newer checkpoint can replace part of an older one's chunk, and the rest then keeps the
    /// whole chunk alive. If the remaining range at `offset` is at most half of its chunk, this
    /// copies it to a smaller vector, so that the chunk can be freed. Checkpoints therefore never
    /// take more than twice the bytes that they restore.
    fn shrink_checkpoint_at(&mut self, offset: u64) {
        let Some((range, placed)) = self.snapshots.get(offset) else {
            return;
        };
        let needed = (range.start - placed.base) as usize..(range.end - placed.base) as usize;
        if let RestoreSource::Checkpoint(bytes) = &placed.source
            && needed.len() <= bytes.len() / 2
        {
            let smaller = PlacedSource {
                source: RestoreSource::Checkpoint(Arc::new(bytes[needed].to_vec())),
                base: range.start,
                stamp: placed.stamp,
            };
            self.snapshots.insert(range, smaller);
        }
    }

    /// Returns the ranges that a recovery restores, with their sources. Later writes may have split
    /// one chunk of a file or function into several ranges. Those ranges share the chunk's stamp,
    /// so sorting the result by stamp keeps them together. That lets `ChunkCache` serve them all
    /// from one read of the chunk.
    ///
    /// The saved contents of the ranges in `guarded` are left out, because write guards from an
    /// earlier session still cover them. Scratch bytes there that have no saved contents are still
    /// zeroed.
    pub(super) fn restorable(&mut self, guarded: &RangeMap<()>) -> Vec<(Range<u64>, PlacedSource)> {
        self.unfinished = RangeMap::default();
        let zeros = PlacedSource {
            source: RestoreSource::Zeros,
            base: 0,
            stamp: 0,
        };
        let mut sources = RangeMap::default();
        for (range, ()) in self.scratch.parts(WHOLE_BLOCK) {
            sources.insert(range, &zeros);
        }
        let snapshots = self.snapshots.parts(WHOLE_BLOCK);
        for (range, placed) in snapshots.chain(self.files_and_functions.parts(WHOLE_BLOCK)) {
            sources.remove(range.clone());
            for part in guarded.gaps(range) {
                sources.insert(part, placed);
            }
        }
        let parts = sources.parts(WHOLE_BLOCK);
        let mut parts = Vec::from_iter(parts.map(|(range, &it)| (range, it.clone())));
        parts.sort_by_key(|(_, it)| it.stamp);
        parts
    }
}

/// The parts of `range` whose sources are older than `stamp`.
fn older_parts(map: &RangeMap<PlacedSource>, range: Range<u64>, stamp: u64) -> Vec<Range<u64>> {
    let older = map.parts(range).filter(|(_, it)| it.stamp < stamp);
    older.map(|(part, _)| part).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn checkpoint(saved: &mut SavedContents, range: Range<u64>, stamp: u64) {
        let placed = PlacedSource {
            source: RestoreSource::Checkpoint(Arc::new(vec![stamp as u8; range.clone().count()])),
            base: range.start,
            stamp,
        };
        saved.add_snapshot(range, &placed);
    }

    #[test]
    fn overlapping_checkpoints_keep_the_newest_bytes_in_bounded_memory() {
        const LEN: u64 = 300;
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut saved, mut newest) = (SavedContents::default(), [0; LEN as usize]);
        for step in 1..250 {
            let start = if step < 100 { step } else { rng.u64(..LEN) };
            let end = if step < 100 {
                LEN
            } else {
                rng.u64(start + 1..=LEN)
            };
            // Some checkpoints finish after later ones.
            let stamp = if step % 7 == 0 { step - 5 } else { step };
            checkpoint(&mut saved, start..end, stamp);
            (start..end).for_each(|at| newest[at as usize] = newest[at as usize].max(stamp as u8));

            let (mut found, mut sizes) = ([0; LEN as usize], HashMap::new());
            for (range, placed) in saved.restorable(&RangeMap::default()) {
                let RestoreSource::Checkpoint(bytes) = &placed.source else {
                    unreachable!()
                };
                sizes.insert(Arc::as_ptr(bytes), bytes.len());
                range.for_each(|at| found[at as usize] = bytes[(at - placed.base) as usize]);
            }
            assert_eq!(found, newest, "step {step}");
            assert!(sizes.values().sum::<usize>() <= 2 * LEN as usize);
        }
    }
}
