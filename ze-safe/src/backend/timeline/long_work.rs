//! Counts the [long work](crate::report::Activity::may_take_long) between a timeline's markers. The
//! host sees progress only at markers. So if N long commands lie between two of them, a wait may
//! stall for N wait time-outs (at most 64) before it counts as a hang. See `context/progress.rs`.

use super::LocalTimeline;
use super::appender::StreamAppender;
use super::target::{Marker, MarkerKind};
use crate::backend::commands::CommandAppender;
use crate::backend::ffi::{CommandList, Event};
use crate::backend::pools::ResourcePools;
use crate::types::Result;

/// The most times that the distance between markers is doubled.
const MAX_DOUBLINGS: u32 = 2;

impl LocalTimeline {
    /// How much long work may lie between two markers now. That is `base`, or two or four times as
    /// much while the device keeps up with the host.
    #[inline(always)]
    pub(super) fn spacing(&self, base: u32) -> u32 {
        base.saturating_mul(1 << self.spacing_doublings)
    }

    /// Polls the markers before a new one is placed, and chooses the distance to the next.
    pub(super) fn poll_and_adapt_spacing(&mut self, pools: &mut ResourcePools) -> Result<()> {
        let had_markers = !self.markers.is_empty();
        // As in `ensure_marker_at_end`, polling returns the events of earlier markers to the pool.
        self.poll_markers(pools)?;
        // If the device has passed them all, its kernels are short and the host is the bottleneck.
        // Only then does the cost of a marker matter.
        self.spacing_doublings = match had_markers && self.markers.is_empty() {
            true => MAX_DOUBLINGS.min(self.spacing_doublings + 1),
            false => 0,
        };
        Ok(())
    }

    /// Counts long work that has been submitted since the last marker.
    #[inline(always)]
    pub(crate) fn count_long_work(&mut self, pieces: u32) {
        self.long_work = self.long_work.wrapping_add(pieces);
    }

    /// Whether a marker is due after one more launch.
    #[inline(always)]
    pub(crate) fn is_marker_due_at_next_launch(&self, long_work_per_marker: u32) -> bool {
        self.work_since_marker >= self.launch_signals_marker_after
            || self.long_work >= self.spacing(long_work_per_marker) - 1
    }

    /// Asks the next launch to signal a marker, unless another marker comes first.
    pub(crate) fn request_marker_at_next_launch(&mut self) {
        self.launch_signals_marker_after = 0;
    }

    /// How much long work may have to finish before the host sees any progress.
    pub(crate) fn long_work_before_next_marker(&self) -> u32 {
        let next = self.markers.front();
        next.map_or(self.long_work, |marker| marker.long_work)
    }
}

impl StreamAppender<'_> {
    /// Calls `append` to add a launch or a copy that signals the given event, and uses that event as a
    /// marker. This is much cheaper than a barrier, which the driver would submit separately.
    pub(crate) fn append_with_marker(
        &mut self,
        kind: MarkerKind,
        append: impl FnOnce(&mut CommandList, &Event) -> Result<()>,
    ) -> Result<()> {
        self.timeline.poll_and_adapt_spacing(self.pools)?;
        // Every so often, a marker has to flush the caches.
        let kind = self.timeline.upgrade_if_flush_is_due(kind);
        let event = self.pools.take_event_for(kind)?;
        append(self.list_for_next_command()?, &event)?;
        self.timeline.count_long_work(1);
        (self.timeline).push_marker(Marker::with_event(self.seq, kind, event));
        Ok(())
    }
}
