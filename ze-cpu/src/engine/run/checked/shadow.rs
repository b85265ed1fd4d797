//! Tracks which bits of registers and of private and local memory are uninitialised.
//!
//! Copying such bits and computing with them is harmless, and compilers do both on their own. They
//! are followed until they decide something, which is a [`Use`].

use super::registers::RegisterShadow;
use crate::engine::code::{Collective, Instruction, Storage};
use crate::engine::run::LANES;
use crate::engine::run::batch::Batch;
use crate::engine::run::lanes::Mask;
use crate::engine::run::plan::{Binding, Plan};
use crate::engine::scalar::{Int, integer};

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

    /// Follows a shuffle or a fold, in which each run of `size` work items of `batches` takes part.
    pub fn exchange(
        &mut self,
        collective: &Collective,
        instruction: &Instruction,
        batches: &[Batch],
        size: usize,
        is_active: impl Fn(usize) -> bool,
    ) {
        let (input, output) = (instruction.inputs[0], instruction.outputs[0]);
        let count = batches.len() * LANES;
        let is_clean = |batch| self.of(batch).uninitialised_lanes(input).is_empty();
        let is_clean = batches.iter().all(is_clean);
        for batch in batches {
            let shadow = self.of_mut(batch);
            for lane in shadow
                .uninitialised_lanes(output)
                .filter(|&lane| is_active(lane))
            {
                shadow.set_initialised(&[output], Mask(1 << lane));
            }
        }
        if is_clean {
            return;
        }
        // The same operation runs on the work items' numbers, with zero for an initialised value.
        // That gives each work item the number of an uninitialised value that it depends on.
        let source = |item: usize| {
            let batch = &batches[item / LANES];
            let takes_part = batch.present.contains(item % LANES) && is_active(item);
            self.of(batch)
                .get(input, item % LANES)
                .filter(|_| takes_part)
        };
        let sources: Vec<_> = (0..count).map(source).collect();
        let numbers: Vec<_> = (1..)
            .zip(&sources)
            .map(|(number, it)| it.map_or(0, |_| number))
            .collect();
        let indices = batches
            .iter()
            .flat_map(|batch| batch.registers[instruction.inputs[1]]);
        let (indices, mut results): (Vec<_>, _) = (indices.collect(), vec![0; count]);
        let (traced, whole) = match *collective {
            Collective::Fold { range, .. } => {
                let (combine, identity) = (integer::extreme(Int::I64, false, true), 0);
                (
                    &Collective::Fold {
                        combine,
                        identity,
                        range,
                    },
                    Some(instruction.width.mask()),
                )
            }
            _ => (collective, None),
        };
        for start in (0..count / size).map(|index| index * size) {
            let run = start..start + size;
            let is_active = |index| is_active(start + index);
            traced.apply(
                &mut results[run.clone()],
                &numbers[run.clone()],
                &indices[run],
                &is_active,
            );
        }
        for (item, number) in results.into_iter().enumerate() {
            if let Some(&Some((bits, origin))) = sources.get((number as usize).wrapping_sub(1)) {
                let shadow = self.of_mut(&batches[item / LANES]);
                shadow.set(output, item % LANES, whole.unwrap_or(bits), origin);
            }
        }
    }
}
