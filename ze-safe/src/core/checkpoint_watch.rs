//! Notices what happens to a checkpoint's bytes while it is being downloaded.
//!
//! A checkpoint is downloaded in several chunks, and other calls can run between them. Two things
//! that they do matter:
//!
//! - A write to bytes that have not been downloaded yet would mix two states in one checkpoint. The
//!   checkpoint is then *torn*, and has to start again.
//! - A later call may save or discard the same bytes, and finish first. The checkpoint is then
//!   *superseded* in that range, and must not be stored there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::block::span_of;
use crate::types::{Id, RangeMap, Span};

/// Records which of one block's bytes a checkpoint has yet to download, and whether other calls
/// have interfered. The block holds a weak reference to it.
#[derive(Debug)]
pub(super) struct BlockWatch {
    /// The checkpoint's stamp.
    stamp: u64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The bytes whose download has not been submitted yet.
    remaining: RangeMap<()>,
    is_torn: bool,
    superseded: RangeMap<()>,
}

impl BlockWatch {
    pub(super) fn note_write(&self, range: Range<u64>) {
        let mut state = self.state.lock();
        state.is_torn |= state.remaining.first_in(range).is_some();
    }

    /// Records that a call with this stamp has saved or discarded `range`.
    pub(super) fn note_replaced(&self, range: Range<u64>, stamp: u64) {
        if self.stamp < stamp {
            self.state.lock().superseded.add(range);
        }
    }
}

/// The watches of one checkpoint, by block.
#[derive(Debug)]
pub(super) struct CheckpointWatch(pub(super) BTreeMap<u32, Arc<BlockWatch>>);

impl CheckpointWatch {
    pub(super) fn new(spans: &[Span], stamp: u64) -> Self {
        let mut blocks = BTreeMap::new();
        for span in spans {
            let state = Mutex::default();
            let new = || Arc::new(BlockWatch { stamp, state });
            let watch = blocks.entry(span.allocation.0).or_insert_with(new);
            watch.state.lock().remaining.add(span.range());
        }
        Self(blocks)
    }

    /// The spans that remain to be downloaded. No two of them overlap.
    pub(super) fn remaining(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        for (&block, watch) in &self.0 {
            let state = watch.state.lock();
            let parts = state.remaining.parts(0..u64::MAX);
            spans.extend(parts.map(|(range, ())| span_of(Id(block), range)));
        }
        spans
    }

    /// Records that the download of a span has been submitted, so later writes can't affect it.
    pub(super) fn note_submitted(&self, span: Span) {
        if let Some(watch) = self.0.get(&span.allocation.0) {
            watch.state.lock().remaining.remove(span.range());
        }
    }

    pub(super) fn is_torn(&self) -> bool {
        self.0.values().any(|watch| watch.state.lock().is_torn)
    }

    /// The parts of a span in which the checkpoint has not been superseded.
    pub(super) fn parts_not_superseded(
        &self,
        span: Span,
    ) -> impl Iterator<Item = Range<u64>> + use<> {
        let state = self.0[&span.allocation.0].state.lock();
        state.superseded.gaps(span.range())
    }
}
