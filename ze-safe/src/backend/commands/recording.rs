//! A command list that is recorded once, and that queues can then run many times.

use std::sync::Arc;

use super::CommandSink;
use crate::backend::ffi::{CommandList, Context, Device, StagingBlock, StagingSlice};
use crate::backend::objects::ObjectTable;
use crate::protocol::{Access, request};
use crate::types::Result;

/// A closed command list, with the staging memory that each of its replays reads.
pub(crate) struct Recording {
    pub(crate) list: CommandList,
    pub(crate) accesses: Vec<Access>,
    /// The number of steps that may take long. The host sees none of them finish before the last.
    pub(crate) long_steps: u32,
    /// The blocks that hold the seeds of the list's fills. See [`fill`](super::fill).
    seeds: Vec<Arc<StagingBlock>>,
    context: Arc<Context>,
}

impl Recording {
    /// The size of a staging block, which has room for the seeds of a few fills.
    const BLOCK: usize = 64 << 10;

    #[allow(unsafe_code, reason = "a list's resources must outlive its commands")]
    pub(crate) fn new(
        request: &request::CreateList<'_>,
        context: &Arc<Context>,
        device: &Arc<Device>,
        objects: &mut ObjectTable,
    ) -> Result<Self> {
        let mut recording = Self {
            // SAFETY: the recording owns its staging memory. The protocol requires the memory and
            // kernels that it uses to be alive at each replay, and the context defers their
            // destruction, and the recording's own, until submitted work has finished.
            list: unsafe { CommandList::recorded(context, device, request.engine) }?,
            accesses: request.accesses.to_vec(),
            long_steps: 0,
            seeds: Vec::new(),
            context: Arc::clone(context),
        };
        for step in request.steps.iter() {
            objects.append(&mut recording, step)?;
            recording.long_steps += u32::from(step.activity().may_take_long());
        }
        recording.list.close()?;
        Ok(recording)
    }
}

impl CommandSink for Recording {
    fn list(&mut self) -> Result<&mut CommandList> {
        Ok(&mut self.list)
    }

    fn stage(&mut self, len: usize) -> Result<StagingSlice> {
        loop {
            if let Some(slice) = self.seeds.last().and_then(|block| block.take_slice(len)) {
                return Ok(slice);
            }
            let block = StagingBlock::new(&self.context, len.max(Self::BLOCK))?;
            self.seeds.push(block);
        }
    }

    fn max_fill_pattern(&self) -> u64 {
        self.list.max_fill_pattern()
    }
}
