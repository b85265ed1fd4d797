//! Makes a timeline wait on the device until another timeline reaches a point.

use std::sync::Arc;

use super::{LocalTimeline, Marker, MarkerKind};
use crate::backend::ffi::Event;
use crate::backend::pools::ResourcePools;
use crate::types::Result;

impl LocalTimeline {
    /// Returns an event that another timeline can wait for, to run after `seq`. This places a
    /// marker if there is none. It returns `None` if `seq` is known to have been reached.
    pub(super) fn event_after(
        &mut self,
        seq: u64,
        pools: &mut ResourcePools,
    ) -> Result<Option<Arc<Event>>> {
        let seq = self.clamp_to_submitted(seq);
        while self.reached < seq {
            let first = self.markers.partition_point(|marker| marker.seq < seq);
            let mut later = self.markers.range(first..);
            if let Some(found) = later.find_map(Marker::ordering_event) {
                return Ok(Some(Arc::clone(found)));
            }
            self.ensure_marker_at_end(MarkerKind::Full, pools)?;
        }
        Ok(None)
    }

    /// Makes the work from `seq` on wait for an event, which another timeline signals.
    pub(super) fn await_event(
        &mut self,
        seq: u64,
        event: Arc<Event>,
        pools: &mut ResourcePools,
    ) -> Result<()> {
        if self.target.needs_new_fence() {
            self.poll_markers(pools)?;
        }
        let submitted_at = self.now_if_monitored();
        let marker = self.target.wait_for(seq, &event)?;
        self.count_as_submitted(seq, submitted_at);
        if let Some(marker) = marker {
            self.push_marker(marker);
        }
        self.events_in_use.push_back((seq, event));
        Ok(())
    }
}
