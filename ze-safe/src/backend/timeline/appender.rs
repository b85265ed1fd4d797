//! Appends the commands of one piece of work to a stream, and keeps the timeline's records in step.

use std::sync::Arc;

use super::LocalTimeline;
use super::target::{SubmitTarget, wrong_kind};
use crate::backend::commands::CommandAppender;
use crate::backend::ffi::{CommandList, Event, StagingSlice};
use crate::backend::pools::ResourcePools;
use crate::types::Result;

/// Receives the commands of the work numbered `seq`.
pub(crate) struct StreamAppender<'a> {
    pub(crate) timeline: &'a mut LocalTimeline,
    pub(crate) pools: &'a mut ResourcePools,
    pub(crate) seq: u64,
}

impl LocalTimeline {
    pub(crate) fn is_queue(&self) -> bool {
        matches!(self.target, SubmitTarget::Queue(_))
    }

    /// Returns a stream's list, without counting any work as submitted.
    pub(crate) fn stream_list(&mut self) -> Result<&mut CommandList> {
        self.target.list().ok_or_else(wrong_kind)
    }
}

impl StreamAppender<'_> {
    /// Keeps an event alive until this work has finished.
    pub(crate) fn keep_event(&mut self, event: Arc<Event>) {
        self.timeline.events_in_use.push_back((self.seq, event));
    }

    /// Counts the work as submitted. This is done before anything is appended, because part of the
    /// work may still run if the driver rejects one of its later commands.
    #[inline]
    fn begin(&mut self) {
        // This runs before each driver command, and one piece of work may have several. Count the
        // work at its first command. Count it again if a marker was placed partway through it,
        // since otherwise the timeline would think that nothing follows that marker.
        if self.timeline.work_since_marker == 0 || self.timeline.submitted != self.seq {
            let submitted_at =
                (self.timeline.work_since_marker == 0).then(|| self.timeline.now_if_monitored());
            self.timeline
                .count_as_submitted(self.seq, submitted_at.flatten());
        }
    }
}

impl CommandAppender for StreamAppender<'_> {
    #[inline]
    fn list_for_next_command(&mut self) -> Result<&mut CommandList> {
        self.begin();
        self.timeline.target.list().ok_or_else(wrong_kind)
    }

    /// On a new immediate list, Intel's driver makes small copies with the CPU. Before each one it
    /// blocks the caller, with no time-out, until the list's earlier work has finished. It stops
    /// doing so once a barrier on the list has signalled an event. Such a barrier is therefore
    /// appended before a stream's first copy.
    ///
    /// The barrier uses a timestamp event, because an Arc B580 skips a barrier whose event is an
    /// ordinary one that has been used before.
    fn list_for_copy(&mut self) -> Result<&mut CommandList> {
        if !self.timeline.has_barrier_against_cpu_copies {
            let event = self.pools.timers.take()?;
            self.list_for_next_command()?.barrier(Some(&event))?;
            self.keep_event(event);
            self.timeline.has_barrier_against_cpu_copies = true;
        }
        self.list_for_next_command()
    }

    fn stage(&mut self, len: usize) -> Result<StagingSlice> {
        loop {
            if let Some((last_use, block)) = self.timeline.staging_blocks_in_use.back_mut()
                && let Some(slice) = block.take_slice(len)
            {
                *last_use = self.seq;
                self.begin();
                return Ok(slice);
            }
            // A marker after each full block lets the block be reused even if the stream never
            // becomes idle.
            if !self.timeline.staging_blocks_in_use.is_empty() {
                self.timeline.ensure_waitable_marker_at_end(self.pools)?;
                if self.pools.staging.needs_new_block(len) {
                    self.timeline.poll(self.pools)?;
                }
            }
            let block = self.pools.staging.take(len)?;
            self.timeline
                .staging_blocks_in_use
                .push_back((self.seq, block));
        }
    }

    fn max_fill_pattern(&self) -> u64 {
        match &self.timeline.target {
            SubmitTarget::Stream(list) => list.max_fill_pattern(),
            SubmitTarget::Queue(_) => 0,
        }
    }
}
