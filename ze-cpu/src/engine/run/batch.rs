//! Runs a batch of work items in lockstep. They diverge at branches, and reconverge afterwards.

use std::ops::{Index, IndexMut};

use super::LANES;
use super::access::Memory;
use super::lanes::{Lanes, Mask};
use super::plan::Plan;
use crate::engine::code::{BlockId, Input, Instruction, Register, Terminator};
use crate::engine::fault::{Cause, Trap};
use crate::engine::memory::{Bytes, POISON};

pub struct Batch {
    pub registers: Registers,
    /// Each lane's private memory, one after another.
    pub private: Bytes,
    /// The index in the group of the work item in lane 0.
    pub first_item: usize,
    /// The lanes that hold a work item.
    pub present: Mask,
    /// The block whose barrier some lanes are waiting at, and those lanes.
    pub at_barrier: Option<(BlockId, Mask)>,
    /// The lanes that wait to run each block. The earliest block is last, so that it is popped
    /// first.
    waiting: Vec<(BlockId, Mask)>,
}

/// Runs the instructions of a batch, with or without the optional checks.
pub trait Executor {
    fn execute(
        &mut self,
        batch: &mut Batch,
        instruction: &Instruction,
        active: Mask,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap>;

    /// Called before the `active` lanes branch on `selector`.
    fn branch(
        &self,
        batch: &Batch,
        selector: Register,
        active: Mask,
        memory: &Memory<'_>,
    ) -> Result<(), Trap>;
}

pub struct Registers(pub Vec<Lanes>);

impl Registers {
    /// The addresses and tags of the pointer that `inputs` start with.
    #[inline(always)]
    pub fn pointers(&self, inputs: &[Register]) -> (&Lanes, &Lanes) {
        (&self[inputs[0]], &self[inputs[1]])
    }
}

impl Index<Register> for Registers {
    type Output = Lanes;

    #[inline(always)]
    fn index(&self, register: Register) -> &Lanes {
        &self.0[register as usize]
    }
}

impl IndexMut<Register> for Registers {
    #[inline(always)]
    fn index_mut(&mut self, register: Register) -> &mut Lanes {
        &mut self.0[register as usize]
    }
}

impl Batch {
    /// Makes a batch, and fills the registers whose values are the same for the whole launch.
    pub fn new(plan: &Plan<'_>) -> Self {
        let (code, launch) = (&plan.kernel.code, plan.launch);
        let mut registers = Registers(vec![[0; LANES]; code.registers]);
        for &(register, input) in &code.inputs {
            registers[register].fill(match input {
                Input::Constant(value) => value,
                Input::Uninitialised { bits, .. } => POISON & bits,
                Input::Argument { index, field } => plan.argument(index, field),
                Input::GroupSize(dimension) => launch.group_size[dimension].into(),
                Input::GroupCount(dimension) => launch.group_count[dimension].into(),
                Input::GlobalOffset(dimension) => launch.global_offset[dimension].into(),
                _ => continue,
            });
        }
        Self {
            registers,
            private: Bytes::zeroed(code.private_size * plan.items.min(LANES)),
            first_item: 0,
            present: Mask::EMPTY,
            at_barrier: None,
            waiting: Vec::new(),
        }
    }

    /// Prepares to run batch `index` of a work-group from the kernel's start. `local_ids` holds the
    /// local ids of its work items.
    pub fn start(
        &mut self,
        plan: &Plan<'_>,
        group: [u64; 3],
        index: usize,
        local_ids: &[Lanes; 3],
    ) {
        self.first_item = index * LANES;
        self.present = Mask::range(0..(plan.items - self.first_item).min(LANES));
        for &(register, input) in &plan.kernel.code.inputs {
            let lanes = &mut self.registers[register];
            match input {
                Input::GroupId(dimension) => lanes.fill(group[dimension]),
                Input::LocalId(dimension) => *lanes = local_ids[dimension],
                Input::GlobalId(dimension) => {
                    let origin = plan.origin(group, dimension);
                    for (global, local) in lanes.iter_mut().zip(&local_ids[dimension]) {
                        *global = origin.wrapping_add(*local);
                    }
                }
                Input::LocalIndex => {
                    *lanes = std::array::from_fn(|lane| (self.first_item + lane) as u64)
                }
                _ => {}
            }
        }
        self.private.fill(POISON);
        self.resume(0);
    }

    /// Makes all the work items continue at `block`.
    pub fn resume(&mut self, block: BlockId) {
        self.at_barrier = None;
        self.waiting.push((block, self.present));
    }

    /// Runs until each work item has returned or reached a barrier.
    pub fn run(
        &mut self,
        executor: &mut impl Executor,
        memory: &mut Memory<'_>,
    ) -> Result<(), Trap> {
        let plan = memory.plan;
        let blocks = &plan.kernel.code.blocks;
        while let Some((id, active)) = self.waiting.pop() {
            let block = &blocks[id as usize];
            for instruction in &block.instructions {
                if let Err(trap) = executor.execute(self, instruction, active, memory) {
                    return Err(trap.at("at", instruction.line.as_ref()));
                }
            }
            let trap = |cause| Trap::new(active.first(), cause).at("at", block.line.as_ref());
            match &block.terminator {
                &Terminator::Jump(next) => {
                    // Every loop has a backward jump at its latch, so an endless loop can be
                    // cancelled here.
                    if next <= id && plan.check_running().is_err() {
                        return Err(trap(Cause::Cancelled));
                    }
                    self.enqueue(next, active);
                }
                Terminator::Switch {
                    selector,
                    cases,
                    default,
                } => {
                    (executor.branch(self, *selector, active, memory))
                        .map_err(|trap| trap.at("at", block.line.as_ref()))?;
                    self.switch(active, *selector, cases, *default);
                }
                Terminator::Barrier(_) => match self.at_barrier.get_or_insert((id, active)) {
                    (barrier, lanes) if *barrier == id => *lanes = lanes.or(active),
                    (barrier, _) => {
                        let other = blocks[*barrier as usize].line.as_ref();
                        return Err(trap(Cause::DivergentBarrier).at("others wait at", other));
                    }
                },
                Terminator::Return => {}
                Terminator::Unreachable => return Err(trap(Cause::Unreachable)),
            }
        }
        Ok(())
    }

    fn switch(
        &mut self,
        mut lanes: Mask,
        selector: Register,
        cases: &[(u64, BlockId)],
        default: BlockId,
    ) {
        while !lanes.is_empty() {
            let values = &self.registers[selector];
            let value = values[lanes.first()];
            let same = lanes.where_equal(values, value);
            let case = cases.iter().find(|&&(case, _)| case == value);
            self.enqueue(case.map_or(default, |&(_, target)| target), same);
            lanes = lanes.without(same);
        }
    }

    fn enqueue(&mut self, block: BlockId, lanes: Mask) {
        let mut place = self.waiting.len();
        while place > 0 && self.waiting[place - 1].0 <= block {
            place -= 1;
        }
        match self.waiting.get_mut(place) {
            Some((same, others)) if *same == block => *others = others.or(lanes),
            _ => self.waiting.insert(place, (block, lanes)),
        }
    }
}
