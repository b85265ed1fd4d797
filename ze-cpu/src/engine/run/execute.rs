//! What each instruction does to a batch.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use super::LANES;
use super::access::Memory;
use super::batch::{Batch, Executor};
use super::lanes::Mask;
use super::view::{Access, AccessKind};
use crate::engine::Fault;
use crate::engine::code::{Action, Collective, Instruction, Layout, Register};
use crate::engine::fault::{Cause, Trap};
use crate::engine::scalar::Operation;

/// Duplicates a loop for the most common sizes, so that the compiler can optimise each copy for a
/// constant size.
macro_rules! with_constant_size {
    ($value:expr, |$size:ident| $body:expr) => {
        match $value {
            $size @ 4 => $body,
            $size @ 8 => $body,
            $size => $body,
        }
    };
}

/// Runs instructions with no optional checks.
pub struct Unchecked;

impl Executor for Unchecked {
    #[inline(always)]
    fn execute(
        &mut self,
        batch: &mut Batch,
        instruction: &Instruction,
        active: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        batch.execute(instruction, active, memory)
    }

    #[inline(always)]
    fn branch(&self, _: &Batch, _: Register, _: Mask, _: &Memory<'_>) -> Result<(), Trap> {
        Ok(())
    }
}

impl Batch {
    /// Runs an instruction for the `active` lanes, and leaves the others' registers as they are.
    #[inline(always)]
    pub(super) fn execute(
        &mut self,
        instruction: &Instruction,
        active: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        let (inputs, outputs) = (&instruction.inputs[..], &instruction.outputs[..]);
        match &instruction.action {
            Action::Compute(operation) => self.compute(operation, inputs, outputs[0], active),
            Action::Load(layout) => return self.load(layout, inputs, outputs, active, memory),
            Action::Store(layout) => return self.store(layout, inputs, active, memory),
            Action::Atomic { size, update, .. } => {
                return self.atomic(*size, update, (inputs, outputs[0]), active, memory);
            }
            Action::Copy => {
                return self.each(active, |batch, lane| batch.copy(inputs, lane, memory));
            }
            Action::Printf(arguments) => {
                return self.each(active, |batch, lane| {
                    batch.printf(arguments, instruction, lane, memory)
                });
            }
            Action::FailAssertion => return Err(self.failed_assertion(inputs, active, memory)),
            Action::FindTag => {
                for lane in active {
                    self.registers[outputs[0]][lane] =
                        memory.find_tag(self.registers[inputs[0]][lane]);
                }
            }
            Action::Fence => fence(Ordering::SeqCst),
            Action::CheckConverged => return self.check_converged(active, sub_group_size(memory)),
            Action::CheckFull => return self.check_full(active, sub_group_size(memory)),
            Action::CheckFullPair => return self.check_full_pair(active, sub_group_size(memory)),
            Action::SubGroup(collective) => {
                self.sub_group(collective, instruction, active, sub_group_size(memory))
            }
            Action::SubGroupPair(collective) => {
                self.sub_group(collective, instruction, active, 2 * sub_group_size(memory))
            }
            // The group runs these, once all its batches are at the barrier.
            Action::Group(_) => {}
            Action::Check(_) => unreachable!("code with checks has its own executor"),
        }
        Ok(())
    }

    #[inline(always)]
    fn compute(
        &mut self,
        operation: &Operation,
        inputs: &[Register],
        output: Register,
        active: Mask,
    ) {
        let span = active.span();
        let (before, rest) = self.registers.0.split_at_mut(output as usize);
        let (results, after) = rest.split_at_mut(1);
        let operand = |index: usize| match inputs[index].checked_sub(output + 1) {
            Some(later) => &after[later as usize][span.start..],
            None => &before[inputs[index] as usize][span.start..],
        };
        let operands = [operand(0), operand(1), operand(2)];
        if active.is_contiguous() {
            return operation.apply(&mut results[0][span], operands);
        }
        // Computing the idle lanes too and putting their values back is faster than skipping them.
        let kept = results[0];
        operation.apply(&mut results[0][span.clone()], operands);
        for lane in Mask::range(span).without(active) {
            results[0][lane] = kept[lane];
        }
    }

    fn load(
        &mut self,
        layout: &Layout,
        pointer: &[Register],
        outputs: &[Register],
        mut lanes: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        let access = Access::new(AccessKind::Read, layout.size, layout.align);
        let mut offsets = [0; LANES];
        while !lanes.is_empty() {
            let pointers = self.registers.pointers(pointer);
            let (bytes, done) =
                memory.locate(&self.private, pointers, lanes, access, &mut offsets)?;
            for (field, &output) in layout.fields.iter().zip(outputs) {
                let values = &mut self.registers[output];
                with_constant_size!(field.size, |size| for lane in done {
                    values[lane] = bytes.load(offsets[lane].wrapping_add(field.offset), size);
                });
            }
            lanes = lanes.without(done);
        }
        Ok(())
    }

    fn store(
        &self,
        layout: &Layout,
        inputs: &[Register],
        mut lanes: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        let access = Access::new(AccessKind::Write, layout.size, layout.align);
        let mut offsets = [0; LANES];
        while !lanes.is_empty() {
            let pointers = self.registers.pointers(inputs);
            let (bytes, done) =
                memory.locate(&self.private, pointers, lanes, access, &mut offsets)?;
            for (field, &input) in layout.fields.iter().zip(&inputs[2..]) {
                let values = &self.registers[input];
                with_constant_size!(field.size, |size| for lane in done {
                    bytes.store(offsets[lane].wrapping_add(field.offset), size, values[lane]);
                });
            }
            lanes = lanes.without(done);
        }
        Ok(())
    }

    fn atomic(
        &mut self,
        size: usize,
        update: &Operation,
        (inputs, output): (&[Register], Register),
        mut lanes: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        let access = Access::new(AccessKind::Update, size as u64, size as u64);
        let mut offsets = [0; LANES];
        while !lanes.is_empty() {
            let pointers = self.registers.pointers(inputs);
            let (bytes, done) =
                memory.locate(&self.private, pointers, lanes, access, &mut offsets)?;
            for lane in done {
                let [a, b] = [2, 3].map(|index| self.registers[inputs[index]][lane]);
                let old = bytes.update(offsets[lane], size, |old| update.evaluate(old, a, b));
                self.registers[output][lane] = old;
            }
            lanes = lanes.without(done);
        }
        Ok(())
    }

    /// Runs an operation for one active lane at a time.
    fn each(
        &mut self,
        mut active: Mask,
        mut run: impl FnMut(&mut Self, usize) -> Result<(), Fault>,
    ) -> Result<(), Trap> {
        let run = |lane| run(self, lane).map_err(|fault| Trap { lane, fault });
        active.try_for_each(run)
    }

    fn copy(&self, inputs: &[Register], lane: usize, memory: &mut Memory<'_>) -> Result<(), Fault> {
        let input = |index: usize| self.registers[inputs[index]][lane];
        let [mut target, mut source, size, count] = [0, 2, 4, 5].map(input);
        if size == 0 {
            return Ok(());
        }
        let (target_tag, source_tag) = (memory.tag(target, input(1)), memory.tag(source, input(3)));
        let (write, read) = (
            Access::new(AccessKind::Write, size, 1),
            Access::new(AccessKind::Read, size, 1),
        );
        for _ in 0..count {
            memory.plan.check_running()?;
            let (from, from_offset) =
                memory.locate_one(&self.private, source, source_tag, lane, read)?;
            let (to, to_offset) =
                memory.locate_one(&self.private, target, target_tag, lane, write)?;
            to.copy_from(to_offset, from, from_offset, size as usize);
            (target, source) = (target.wrapping_add(input(6)), source.wrapping_add(input(7)));
        }
        Ok(())
    }

    fn check_converged(&self, active: Mask, size: usize) -> Result<(), Trap> {
        for sub_group in sub_groups(active, size) {
            let missing = Mask::range(sub_group).and(self.present).without(active);
            if !missing.is_empty() {
                return Err(Trap::new(missing.first(), Cause::DivergentSubGroup));
            }
        }
        Ok(())
    }

    fn check_full(&self, active: Mask, size: usize) -> Result<(), Trap> {
        self.check_converged(active, size)?;
        let Some(last) = sub_groups(active, size).last() else {
            return Ok(());
        };
        let count = active.span().end - last.start;
        if count == size {
            return Ok(());
        }
        let problem = format!("its sub-group has {count} of {size} work items");
        Err(Trap {
            lane: last.start,
            fault: Fault::new(Cause::PartialSubGroup).note("problem", &problem),
        })
    }

    fn check_full_pair(&self, active: Mask, size: usize) -> Result<(), Trap> {
        self.check_full(active, size)?;
        match sub_groups(active, size).find(|lanes| !active.contains(lanes.start ^ size)) {
            Some(alone) => Err(Trap::new(alone.start, Cause::UnpairedSubGroup)),
            None => Ok(()),
        }
    }

    fn sub_group(
        &mut self,
        collective: &Collective,
        instruction: &Instruction,
        active: Mask,
        size: usize,
    ) {
        let (inputs, outputs) = (&instruction.inputs, &instruction.outputs);
        let (values, indices) = (self.registers[inputs[0]], self.registers[inputs[1]]);
        for lanes in sub_groups(active, size) {
            let results = &mut self.registers[outputs[0]][lanes.clone()];
            let is_active = |index| active.contains(lanes.start + index);
            collective.apply(
                results,
                &values[lanes.clone()],
                &indices[lanes.clone()],
                &is_active,
            );
        }
    }
}

fn sub_group_size(memory: &Memory<'_>) -> usize {
    memory.plan.kernel.sub_group_size() as usize
}

/// The range of lanes of each sub-group that has an active lane.
fn sub_groups(active: Mask, size: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let all = (0..LANES)
        .step_by(size)
        .map(move |start| start..start + size);
    all.filter(move |lanes| !Mask::range(lanes.clone()).and(active).is_empty())
}
