//! A list that queues replay.

use std::sync::Arc;

use super::{Operands, Target};
use crate::native::driver::{Block, CommandList, Context, Device, Piece};
use crate::seam::{Access, Step};
use crate::{Engine, Result};

/// A closed list, and the staging that each of its replays reads.
pub(in crate::native) struct Recording {
    pub(in crate::native) list: CommandList,
    pub(in crate::native) accesses: Vec<Access>,
    seeds: Vec<Arc<Block>>,
    context: Arc<Context>,
}

impl Recording {
    /// Room for a few seeds of fills.
    const BLOCK: usize = 64 << 10;

    pub(in crate::native) fn new(
        context: &Arc<Context>,
        device: &Arc<Device>,
        engine: Engine,
        operands: &mut Operands,
        steps: &[Step<'_>],
        accesses: &[Access],
    ) -> Result<Self> {
        let mut recording = Self {
            list: CommandList::recorded(context, device, device.group(engine)?)?,
            accesses: accesses.to_vec(),
            seeds: Vec::new(),
            context: Arc::clone(context),
        };
        for step in steps {
            operands.append(&mut recording, step)?;
        }
        recording.list.close()?;
        Ok(recording)
    }
}

impl Target for Recording {
    fn list(&mut self) -> Result<&mut CommandList> {
        Ok(&mut self.list)
    }

    fn stage(&mut self, len: usize) -> Result<Piece> {
        loop {
            if let Some(piece) = self.seeds.last().and_then(|block| block.carve(len)) {
                return Ok(piece);
            }
            let block = Block::new(&self.context, len.max(Self::BLOCK))?;
            self.seeds.push(block);
        }
    }

    fn max_fill_pattern(&self) -> u64 {
        self.list.max_fill_pattern()
    }
}
