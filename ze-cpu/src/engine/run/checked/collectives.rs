//! Carries the [shadow](super::shadow) of values through shuffles, reductions and scans.

use super::registers::Origin;
use super::shadow::GroupShadow;
use crate::engine::code::{Collective, Instruction, Register};
use crate::engine::run::LANES;
use crate::engine::run::batch::Batch;
use crate::engine::run::lanes::Mask;
use crate::engine::scalar::{Int, Kind, integer};

/// The work items that run a collective operation. They are numbered from the start of `batches`.
#[derive(Clone, Copy)]
pub struct Members<'a> {
    pub batches: &'a [Batch],
    /// The size of the group or the sub-groups. Each run of this many work items acts on its own.
    pub size: usize,
    /// The active lanes of every batch.
    pub active: Mask,
}

impl Members<'_> {
    fn lanes(&self, batch: &Batch) -> Mask {
        batch.present.and(self.active)
    }

    fn contains(&self, item: usize) -> bool {
        let batch = self.batches.get(item / LANES);
        batch.is_some_and(|batch| self.lanes(batch).contains(item % LANES))
    }
}

impl GroupShadow {
    /// Finds the uninitialised bits of a collective operation's result.
    pub fn exchange(
        &mut self,
        collective: &Collective,
        instruction: &Instruction,
        members: Members<'_>,
    ) {
        let mut is_clean = true;
        for batch in members.batches {
            let (shadow, lanes) = (self.of_mut(batch), members.lanes(batch));
            shadow.set_initialised(&instruction.outputs, lanes);
            is_clean &= (instruction.inputs.iter())
                .all(|&input| shadow.first_uninitialised(input, lanes).is_none());
        }
        match collective {
            Collective::Shuffle => self.shuffle(instruction, members, is_clean),
            _ if is_clean => {}
            _ => self.combine(collective, instruction, members),
        }
    }

    fn get(&self, members: Members<'_>, register: Register, item: usize) -> Option<(u64, Origin)> {
        self.of(&members.batches[item / LANES])
            .get(register, item % LANES)
    }

    /// A shuffle from a work item that doesn't take part is allowed, but its result is undefined.
    /// `is_clean` tells that all the operands are initialised.
    fn shuffle(&mut self, instruction: &Instruction, members: Members<'_>, is_clean: bool) {
        let [values, indices] = [0, 1].map(|index| instruction.inputs[index]);
        let (output, whole) = (instruction.outputs[0], instruction.width.mask());
        // Only a whole work-group is not a power of two in size, and that starts at zero.
        let start_mask = !(members.size.next_power_of_two() - 1);
        for (position, batch) in members.batches.iter().enumerate() {
            for lane in members.lanes(batch) {
                let (item, index) = (position * LANES + lane, batch.registers[indices][lane]);
                let source = (item & start_mask).wrapping_add(index as usize);
                let exists = index < members.size as u64 && members.contains(source);
                if exists && is_clean {
                    continue;
                }
                let missing = Origin::Shuffle {
                    site: instruction.site,
                    item: (batch.first_item + lane) as u16,
                    index: index as i32,
                };
                let unset = match self.get(members, indices, item) {
                    Some((_, origin)) => Some((whole, origin)),
                    None if exists => self.get(members, values, source),
                    None => Some((whole, missing)),
                };
                if let Some((bits, origin)) = unset {
                    self.of_mut(batch).set(output, lane, bits, origin);
                }
            }
        }
    }

    /// Follows any other operation, by running one of the same shape on the shadow.
    #[cold]
    fn combine(
        &mut self,
        collective: &Collective,
        instruction: &Instruction,
        members: Members<'_>,
    ) {
        let count = members.batches.len() * LANES;
        let source = |item| self.get(members, instruction.inputs[0], item);
        let sources: Vec<_> = (0..count).map(source).collect();
        let trace = |combine, values: Vec<u64>| {
            let traced = match *collective {
                Collective::Fold { range, .. } => Collective::Fold {
                    combine,
                    identity: 0,
                    range,
                },
                _ => collective.clone(),
            };
            let mut results = vec![0; count];
            for start in (0..count / members.size).map(|index| index * members.size) {
                let run = start..start + members.size;
                let is_active = |index| members.contains(start + index);
                traced.apply(&mut results[run.clone()], &values[run], &[], &is_active);
            }
            results
        };
        // Each work item gets the number of an uninitialised value that it depends on, or zero.
        let numbers = (1..).zip(&sources).map(|(n, it)| it.map_or(0, |_| n));
        let numbers = trace(integer::extreme(Int::I64, false, true), numbers.collect());
        let bits = sources.iter().map(|it| it.map_or(0, |(bits, _)| bits));
        let bits = match collective {
            Collective::Fold { combine, .. } if combine.kind() != Kind::Bitwise => {
                vec![instruction.width.mask(); count]
            }
            _ => trace(integer::or(), bits.collect()),
        };
        for (item, number) in numbers.into_iter().enumerate() {
            if let Some(&Some((_, origin))) = sources.get((number as usize).wrapping_sub(1)) {
                let shadow = self.of_mut(&members.batches[item / LANES]);
                shadow.set(instruction.outputs[0], item % LANES, bits[item], origin);
            }
        }
    }
}
