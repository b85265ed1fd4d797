//! Counts the [long work](crate::report::Activity::may_take_long) between a timeline's markers. A
//! worker's watchdog allows one time-out for each piece of it.

use super::LocalTimeline;
use super::sink::TimelineSink;
use super::target::Marker;
use crate::backend::commands::CommandSink;
use crate::backend::ffi::{CommandList, Event};
use crate::types::Result;

impl LocalTimeline {
    /// Adds to the long work that the next marker will follow.
    #[inline(always)]
    pub(crate) fn count_long_work(&mut self, pieces: u32) {
        self.long_work = self.long_work.wrapping_add(pieces);
    }

    /// Whether a marker is due after one more launch.
    #[inline(always)]
    pub(crate) fn marks_next_launch(&self, long_work_per_marker: u32) -> bool {
        self.long_work >= long_work_per_marker - 1
    }

    /// How much long work may have to finish before the host sees any progress.
    pub(crate) fn long_work_before_next_marker(&self) -> u32 {
        let next = self.markers.front();
        next.map_or(self.long_work, |marker| marker.long_work)
    }
}

impl TimelineSink<'_> {
    /// Calls `launch` to append a launch that signals the given event, and uses that event as a
    /// marker. This is much cheaper than a barrier, which the driver would submit separately.
    pub(crate) fn launch_as_marker(
        &mut self,
        launch: impl FnOnce(&mut CommandList, &Event) -> Result<()>,
    ) -> Result<()> {
        // As in `mark`, polling returns the events of earlier markers to the pool.
        self.timeline.poll_markers(self.pools)?;
        let event = self.pools.stream_events.take()?;
        launch(self.list()?, &event)?;
        let mut marker = Marker::at(self.seq);
        marker.event = Some(event);
        self.timeline.count_long_work(1);
        self.timeline.push(marker);
        Ok(())
    }
}
