//! A list that queues replay.

use std::sync::Arc;

use super::CommandSink;
use crate::backend::ffi::{CommandList, Context, Device, StagingBlock, StagingSlice};
use crate::backend::objects::Objects;
use crate::protocol::{Access, request};
use crate::types::Result;

/// A closed list, and the staging that each of its replays reads.
pub(crate) struct Recording {
    pub(crate) list: CommandList,
    pub(crate) accesses: Vec<Access>,
    seeds: Vec<Arc<StagingBlock>>,
    context: Arc<Context>,
}

impl Recording {
    /// Room for a few seeds of fills.
    const BLOCK: usize = 64 << 10;

    pub(crate) fn new(
        request: &request::CreateList<'_>,
        context: &Arc<Context>,
        device: &Arc<Device>,
        objects: &mut Objects,
    ) -> Result<Self> {
        let mut recording = Self {
            list: CommandList::recorded(context, device, device.group(request.engine)?)?,
            accesses: request.accesses.to_vec(),
            seeds: Vec::new(),
            context: Arc::clone(context),
        };
        for step in request.steps.iter() {
            objects.append(&mut recording, step)?;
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
            if let Some(piece) = self.seeds.last().and_then(|block| block.carve(len)) {
                return Ok(piece);
            }
            let block = StagingBlock::new(&self.context, len.max(Self::BLOCK))?;
            self.seeds.push(block);
        }
    }

    fn max_fill_pattern(&self) -> u64 {
        self.list.max_fill_pattern()
    }
}
