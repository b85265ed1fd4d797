//! One command of a batch: which it is, how long, and its fields.

use std::ops::RangeInclusive;

use super::Result;
use crate::memory::AddressSpace;

/// The part of the hardware that a command is for, in the top three bits.
const MEMORY_INTERFACE: u32 = 0;
const BLITTER: u32 = 2;
const PIPELINE: u32 = 3;
const RESOURCE_BARRIER: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    /// A command that the card ignores. It sets state that the card doesn't model, or orders
    /// commands that the card runs in order anyway.
    NoEffect,
    BatchBufferEnd,
    BatchBufferStart,
    Math,
    SemaphoreWait,
    StoreDataImmediate,
    LoadRegisterImmediate,
    LoadRegisterMemory,
    LoadRegisterRegister,
    StoreRegisterMemory,
    Flush,
    PipeControl,
    StateBaseAddress,
    ComputeWalker,
    BlockCopy,
    FastColor,
    MemCopy,
    MemSet,
}

/// The opcode and the number of words of the command that starts with `header`.
fn decode(header: u32) -> Option<(Opcode, u32)> {
    use Opcode::*;
    let length = bits(header, 0..=7) + 2;
    Some(match bits(header, 29..=31) {
        MEMORY_INTERFACE => match bits(header, 23..=28) {
            0x00 => (NoEffect, 1), // MI_NOOP
            0x02 => (NoEffect, 1), // MI_USER_INTERRUPT
            0x05 => (NoEffect, 1), // MI_ARB_CHECK
            0x09 => (NoEffect, 1), // MI_MEM_FENCE
            0x0a => (BatchBufferEnd, 1),
            0x1a => (Math, length),
            0x1c => (SemaphoreWait, length),
            0x20 => (StoreDataImmediate, length),
            0x22 => (LoadRegisterImmediate, length),
            0x24 => (StoreRegisterMemory, length),
            0x26 => (Flush, bits(header, 0..=5) + 2),
            0x29 => (LoadRegisterMemory, length),
            0x2a => (LoadRegisterRegister, length),
            0x31 => (BatchBufferStart, length),
            _ => return None,
        },
        BLITTER => match bits(header, 22..=28) {
            0x41 => (BlockCopy, length),
            0x44 => (FastColor, length),
            0x5a => (MemCopy, length),
            0x5b => (MemSet, length),
            _ => return None,
        },
        PIPELINE => match bits(header, 16..=31) {
            0x6101 => (StateBaseAddress, length),
            0x6102 => (NoEffect, length), // STATE_SIP
            0x6105 => (NoEffect, length), // STATE_COMPUTE_MODE
            0x6109 => (NoEffect, length), // STATE_SYSTEM_MEM_FENCE_ADDRESS
            0x610b => (NoEffect, length), // STATE_CONTEXT_DATA_BASE_ADDRESS
            0x6904 => (NoEffect, 1),      // PIPELINE_SELECT
            0x7200 => (NoEffect, length), // CFE_STATE
            0x7208 => (ComputeWalker, length),
            0x7919 => (NoEffect, length), // 3DSTATE_BINDING_TABLE_POOL_ALLOC
            0x7a00 => (PipeControl, length),
            _ => return None,
        },
        RESOURCE_BARRIER => (NoEffect, length),
        _ => return None,
    })
}

pub fn bits(word: u32, range: RangeInclusive<u32>) -> u32 {
    (word << (31 - range.end())) >> (31 - range.end() + range.start())
}

#[derive(Debug)]
pub struct Command {
    pub opcode: Opcode,
    pub words: Vec<u32>,
}

impl Command {
    /// Reads no further than this command: the driver writes to a ring while it runs.
    pub fn fetch(space: &AddressSpace, address: u64) -> Result<Self> {
        let header = space.load(address)?;
        let Some((opcode, length)) = decode(header) else {
            stop!("unknown GPU command {header:#010x} at {address:#x}");
        };
        let mut words = vec![0; length as usize];
        space.read(address, bytemuck::cast_slice_mut(&mut words))?;
        Ok(Self { opcode, words })
    }

    pub fn size(&self) -> u64 {
        size_of_val(self.words.as_slice()) as u64
    }

    pub fn field(&self, word: usize, range: RangeInclusive<u32>) -> u32 {
        bits(self.words[word], range)
    }

    pub fn flag(&self, word: usize, bit: u32) -> bool {
        self.field(word, bit..=bit) != 0
    }

    /// The 64-bit number that starts at this word.
    pub fn pair(&self, word: usize) -> u64 {
        u64::from(self.words[word + 1]) << 32 | u64::from(self.words[word])
    }

    /// Stops the process if the command uses something that the card doesn't model.
    pub fn refuse_if(&self, is_used: bool, feature: &str) {
        if is_used {
            stop!("unknown use of {feature} in the GPU command {self:x?}");
        }
    }
}
