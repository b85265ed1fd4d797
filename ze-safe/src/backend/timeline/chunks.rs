//! Appends the chunks of a large transfer, which are copies between a buffer and the core's staging slots.
//!
//! A driver with no in-order lists needs a barrier between two commands, which costs a submission and a
//! cache flush. Consecutive chunks don't depend on each other: they use different parts of the buffer, and
//! the core never uses a slot that has unfinished work. So they need no barrier between them. They may
//! then finish out of order, so each signals an event of its own, and the host checks those in turn.

use super::appender::StreamAppender;
use super::target::MarkerKind;
use crate::backend::commands::CommandAppender;
use crate::backend::ffi::MemoryRange;
use crate::types::Result;

/// A transfer's direction, and the address that it has got to in the buffer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TransferPosition {
    Upload(u64),
    Download(u64),
}

impl StreamAppender<'_> {
    /// Appends a copy from a staging slot. It always signals an event if `signals_event` is set,
    /// and may do so otherwise.
    pub(crate) fn upload_from_slot(
        &mut self,
        slot: MemoryRange,
        to: MemoryRange,
        signals_event: bool,
    ) -> Result<()> {
        // Under i915's time limit, the core may wait for any of the chunks. So each copy
        // signals an event, which is cheaper than adding a barrier to signal one later.
        let is_paced = self.timeline.device.time_limit.is_some();
        if !signals_event && !is_paced && self.timeline.stream_list()?.is_in_order() {
            self.list_for_copy()?.copy(slot, to, None)?;
            self.timeline.count_long_work(1);
            return Ok(());
        }
        let bounds = [to.address(), to.address() + to.len()];
        self.copy_chunk(slot, to, bounds.map(TransferPosition::Upload))
    }

    /// Appends a copy to a staging slot, which signals an event.
    pub(crate) fn download_to_slot(&mut self, from: MemoryRange, slot: MemoryRange) -> Result<()> {
        let bounds = [from.address(), from.address() + from.len()];
        self.copy_chunk(from, slot, bounds.map(TransferPosition::Download))
    }

    fn copy_chunk(
        &mut self,
        from: MemoryRange,
        to: MemoryRange,
        [start, end]: [TransferPosition; 2],
    ) -> Result<()> {
        // Read this now, because `list_for_copy` below sets it to the current work's number.
        let previous_seq = self.timeline.submitted;
        // Whether the stream's previous work was a chunk in the same direction that ended where
        // this one starts.
        let follows_chunk = self.timeline.last_chunk == Some((previous_seq, start));
        let needs_no_barrier = !self.list_for_copy()?.is_in_order() && follows_chunk;
        // With no barrier, this chunk may finish before earlier ones, so another timeline must not
        // wait for its event.
        let kind = match needs_no_barrier {
            true => MarkerKind::HostOnly,
            false => MarkerKind::Full,
        };
        self.append_with_marker(kind, |list, event| {
            if needs_no_barrier {
                list.skip_barrier();
            }
            list.copy(from, to, Some(event))
        })?;
        self.timeline.last_chunk = Some((self.seq, end));
        Ok(())
    }
}
