//! Makes a timeline wait on the device until another timeline reaches a point.

use std::sync::Arc;

use super::{LocalTimeline, Marker, MarkerKind};
use crate::backend::ffi::Event;
use crate::backend::pools::ResourcePools;
use crate::types::Result;

impl LocalTimeline {
    /// Returns the first event that is signalled at or after `seq`, and places a marker if
    /// there is no such event. Returns `None` if `seq` is known to have been reached.
    pub(super) fn event_after(
        &mut self,
        seq: u64,
        pools: &mut ResourcePools,
    ) -> Result<Option<Arc<Event>>> {
        let seq = self.last_submitted_up_to(seq);
        while self.reached < seq {
            let first = self.markers.partition_point(|marker| marker.seq < seq);
            let mut later = self.markers.range(first..);
            if let Some(found) = later.find_map(Marker::ordering_event) {
                return Ok(Some(Arc::clone(found)));
            }
            self.mark_as(MarkerKind::Full, pools)?;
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
        let submitted_at = self.submission_time();
        let marker = self.target.wait_for(seq, &event)?;
        self.begin(seq, submitted_at);
        if let Some(marker) = marker {
            self.push(marker);
        }
        self.events_in_use.push_back((seq, event));
        Ok(())
    }
}
