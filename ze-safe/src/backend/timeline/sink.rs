//! One piece of work's place on a stream.

use super::Timeline;
use super::target::{SubmitTarget, wrong_kind};
use crate::backend::commands::CommandSink;
use crate::backend::ffi::{CommandList, StagingSlice};
use crate::backend::pools::ResourcePools;
use crate::types::Result;

/// Takes the commands of the work numbered `seq`.
pub(crate) struct TimelineSink<'a> {
    pub(crate) timeline: &'a mut Timeline,
    pub(crate) pools: &'a mut ResourcePools,
    pub(crate) seq: u64,
}

impl TimelineSink<'_> {
    /// Counts the work as submitted. That comes before any append, since work that is refused
    /// half-way has still reached the driver.
    #[inline]
    fn begin(&mut self) {
        if self.timeline.unmarked == 0 || self.timeline.submitted != self.seq {
            let since = (self.timeline.unmarked == 0).then(|| self.timeline.submission_time());
            self.timeline.begin(self.seq, since.flatten());
        }
    }
}

impl CommandSink for TimelineSink<'_> {
    #[inline]
    fn list(&mut self) -> Result<&mut CommandList> {
        self.begin();
        self.timeline.target.list().ok_or_else(wrong_kind)
    }

    /// Until an immediate list has had a barrier with an event, Intel's driver does a small copy to
    /// or from the device with the CPU, and first waits for the list with no time-out.
    ///
    /// The event has timestamps, since a B580 skips a barrier whose event is a used plain one.
    fn list_for_copy(&mut self) -> Result<&mut CommandList> {
        if !self.timeline.copies_on_device {
            let event = self.pools.timers.take()?;
            self.list()?.barrier(Some(&event))?;
            self.timeline
                .events_in_use
                .push_back((self.seq, event, None));
            self.timeline.copies_on_device = true;
        }
        self.list()
    }

    fn stage(&mut self, len: usize) -> Result<StagingSlice> {
        loop {
            if let Some((last_use, block)) = self.timeline.staged.back_mut()
                && let Some(piece) = block.carve(len)
            {
                *last_use = self.seq;
                self.begin();
                return Ok(piece);
            }
            // A marker behind each full block brings it back even if the stream never drains.
            if !self.timeline.staged.is_empty() {
                self.timeline.mark(self.pools)?;
                if self.pools.staging.is_short(len) {
                    self.timeline.poll(self.pools)?;
                }
            }
            let block = self.pools.staging.take(len)?;
            self.timeline.staged.push_back((self.seq, block));
        }
    }

    fn max_fill_pattern(&self) -> u64 {
        match &self.timeline.target {
            SubmitTarget::Stream(list) => list.max_fill_pattern(),
            SubmitTarget::Queue(_) => 0,
        }
    }
}
