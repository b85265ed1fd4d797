//! A command list that steps are recorded into, for a replay or for a batch.

#![allow(unsafe_code, reason = "a list's resources must outlive its commands")]

use std::sync::Arc;

use super::CommandAppender;
use crate::backend::ffi::{CommandList, Context, Device, StagingBlock, StagingSlice};
use crate::types::{Engine, Result};

/// A command list, with the staging memory that it reads each time it runs.
pub(crate) struct RecordedCommands {
    pub(crate) list: CommandList,
    /// The blocks that hold the seeds of the list's fills. See [`fill`](super::fill).
    seeds: Vec<Arc<StagingBlock>>,
    pub(super) context: Arc<Context>,
}

impl RecordedCommands {
    /// The size of a staging block, which has room for the seeds of a few fills.
    const BLOCK: usize = 64 << 10;

    /// # Safety
    /// The caller keeps resources alive as described on [`CommandList`], except for the staging
    /// memory.
    pub(crate) unsafe fn new(
        context: &Arc<Context>,
        device: &Arc<Device>,
        engine: Engine,
        is_mutable: bool,
    ) -> Result<Self> {
        Ok(Self {
            // SAFETY: this value owns the staging memory, and the caller keeps the rest alive.
            list: unsafe { CommandList::recorded(context, device, engine, is_mutable) }?,
            seeds: Vec::new(),
            context: Arc::clone(context),
        })
    }

    /// Removes all the commands.
    ///
    /// # Safety
    /// The list isn't running.
    pub(crate) unsafe fn reset(&mut self) -> Result<()> {
        // SAFETY: this function has the same requirement.
        unsafe { self.list.reset() }.map(|()| self.seeds.clear())
    }
}

impl CommandAppender for RecordedCommands {
    fn list_for_next_command(&mut self) -> Result<&mut CommandList> {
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
