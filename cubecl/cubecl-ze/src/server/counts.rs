//! Cube counts that are in buffers. The device reads them, so a launch never waits for one.

use cubecl_server::server::{BufferBinding, ServerError};
use ze_safe::{Buffer, Context};

use super::{ZeServer, errors};

/// How many launches between two reads can clear a failure with a count that is in a buffer.
const MAX_KEPT: usize = 1024;

/// The words of a count.
const AXES: usize = 3;

/// Copies of counts on the device, for the launches that need their count as it was at their start.
#[derive(Debug)]
pub(super) struct CountCopies {
    slots: Buffer<u32>,
    /// How many slots are kept for the next read. The one after those is free.
    kept: usize,
}

impl CountCopies {
    pub fn new(context: &Context) -> ze_safe::Result<Self> {
        let slots = context.unzeroed_device_buffer((MAX_KEPT + 1) * AXES)?;
        Ok(Self { slots, kept: 0 })
    }
}

impl ZeServer {
    /// Returns the buffer from which a launch takes its count. That is a copy in two cases. The
    /// kernel may write the count's own tensor, and so change the count that its other units load.
    /// Or an output may carry a failure, which only a count above zero clears.
    pub(super) fn count_buffer<'a>(
        &mut self,
        count: &BufferBinding,
        mut outputs: impl Iterator<Item = &'a BufferBinding>,
    ) -> Result<Buffer<u32>, ServerError> {
        let buffer = self.memory.buffer(count)?.slice(..size_of::<[u32; AXES]>());
        let buffer = buffer.and_then(|it| it.cast()).map_err(|error| {
            errors::generic(format!("a cube count has to be three `u32`s: {error}"))
        })?;
        let is_count = |output: &BufferBinding| output.memory.id() == count.memory.id();
        if !outputs.any(|it| is_count(it) || self.memory.failure(it).is_some()) {
            return Ok(buffer);
        }
        let start = self.counts.kept * AXES;
        let copy = self.counts.slots.slice(start..start + AXES);
        copy.and_then(|copy| self.stream.copy(&buffer, &copy).map(|()| copy))
            .map_err(|error| errors::from_stream(&self.stream, error))
    }

    /// After such a launch, keeps its count if that decides whether a failure has been cleared.
    pub(super) fn keep_count<'a>(&mut self, outputs: impl Iterator<Item = &'a BufferBinding>) {
        let slot = self.counts.kept;
        if slot < MAX_KEPT && self.memory.mark_written_if_run(outputs, slot) {
            self.counts.kept += 1;
        }
    }

    /// Reads the kept counts, and clears the failures of the outputs of the launches that ran.
    pub(super) fn settle_counts(&mut self) {
        let kept = std::mem::take(&mut self.counts.kept);
        if kept == 0 {
            return;
        }
        let counts = self.counts.slots.slice(..kept * AXES);
        // If the counts were lost in a crash, so were the outputs.
        let counts = (counts.and_then(|it| self.stream.download(&it))).unwrap_or_default();
        let (counts, _) = counts.as_chunks::<AXES>();
        self.memory
            .settle(|slot| counts.get(slot).is_some_and(|count| !count.contains(&0)));
    }
}
