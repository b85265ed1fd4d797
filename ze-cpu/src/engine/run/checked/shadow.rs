//! Tracks which bits of registers and of private and local memory are uninitialised.
//!
//! Copying such bits and computing with them is harmless, and compilers do both on their own. They
//! are followed until they decide something, which is a [`Use`].

use super::registers::RegisterShadow;
use crate::engine::code::Storage;
use crate::engine::run::LANES;
use crate::engine::run::batch::Batch;
use crate::engine::run::lanes::Mask;
use crate::engine::run::plan::{Binding, Plan};

/// A use for which a value has to be initialised.
#[derive(Clone, Copy)]
pub enum Use {
    Address,
    Branch,
    Stored,
    Atomic,
    Printed,
}

/// For each byte of a memory, the bits that are uninitialised.
#[derive(Clone)]
pub struct ShadowBytes(pub Vec<u8>);

impl ShadowBytes {
    /// There are spare bytes at the end, so that every access can be 8 bytes wide.
    fn new(size: usize) -> Self {
        Self(vec![0; size + 8])
    }

    #[inline(always)]
    pub fn load(&self, offset: usize, size: usize) -> u64 {
        let word = self.0[offset..offset + 8]
            .try_into()
            .map_or(0, u64::from_le_bytes);
        word & u64::MAX >> (64 - 8 * size)
    }

    #[inline(always)]
    pub fn store(&mut self, offset: usize, size: usize, bits: u64) {
        if self.load(offset, size) != bits {
            match size {
                4 => self.0[offset..][..4].copy_from_slice(&(bits as u32).to_le_bytes()),
                _ => self.0[offset..][..size].copy_from_slice(&bits.to_le_bytes()[..size]),
            }
        }
    }

    fn repeat(&mut self, offset: usize, size: usize, pattern: &[u8]) {
        let bytes = &mut self.0[offset..][..size];
        if pattern.iter().all(|&byte| byte == u8::MAX) {
            return bytes.fill(u8::MAX);
        }
        for chunk in bytes.chunks_mut(pattern.len()) {
            chunk.copy_from_slice(&pattern[..chunk.len()]);
        }
    }
}

/// The shadow of a work-group.
pub struct GroupShadow {
    batches: Vec<RegisterShadow>,
    private: Vec<ShadowBytes>,
    local: ShadowBytes,
    /// What `local` is when a group starts.
    fresh_local: ShadowBytes,
}

impl GroupShadow {
    pub fn new(plan: &Plan<'_>, resident: usize) -> Self {
        let private_size = plan.kernel.code.private_size * plan.items.min(LANES);
        let mut local = ShadowBytes::new(plan.local_size);
        for object in &plan.kernel.code.objects {
            let (offset, size) = match object.storage {
                Storage::Local { offset, size } => (offset, size),
                Storage::Argument(index) => match plan.bindings[index] {
                    Binding::Local { offset, size } => (offset, size),
                    _ => continue,
                },
                _ => continue,
            };
            local.repeat(offset, size, &object.uninitialised);
        }
        Self {
            batches: (0..resident).map(|_| RegisterShadow::new(plan)).collect(),
            private: vec![ShadowBytes::new(private_size); resident],
            fresh_local: local.clone(),
            local,
        }
    }

    pub fn start_group(&mut self) {
        self.local.0.copy_from_slice(&self.fresh_local.0);
    }

    /// Either every batch of a group is resident, or only one is.
    #[inline(always)]
    fn index(&self, batch: &Batch) -> usize {
        (batch.first_item / LANES).min(self.batches.len() - 1)
    }

    #[inline(always)]
    pub fn of(&self, batch: &Batch) -> &RegisterShadow {
        &self.batches[self.index(batch)]
    }

    #[inline(always)]
    pub fn of_mut(&mut self, batch: &Batch) -> &mut RegisterShadow {
        let index = self.index(batch);
        &mut self.batches[index]
    }

    /// The shadow of the batch's private memory, or else of the group's local memory.
    #[inline(always)]
    pub fn bytes(&mut self, batch: &Batch, is_private: bool) -> &mut ShadowBytes {
        let index = self.index(batch);
        match is_private {
            true => &mut self.private[index],
            false => &mut self.local,
        }
    }

    /// Makes a private variable uninitialised.
    pub fn declare(&mut self, plan: &Plan<'_>, batch: &Batch, tag: u64, lanes: Mask) {
        let code = &plan.kernel.code;
        let object = &code.objects[tag as usize - 1];
        if let Storage::Private { offset, size } = object.storage {
            let private = self.bytes(batch, true);
            for lane in lanes {
                private.repeat(
                    offset + lane * code.private_size,
                    size,
                    &object.uninitialised,
                );
            }
        }
    }
}
