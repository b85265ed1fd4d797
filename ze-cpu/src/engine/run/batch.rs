//! A batch of work items that share an instruction pointer, and how they part and meet again.

use std::ops::{Index, IndexMut};

use super::LANES;
use super::access::Memory;
use super::lanes::{Lanes, Mask};
use super::plan::Plan;
use crate::engine::Fault;
use crate::engine::code::{BlockId, Exit, Input, Line, Register};
use crate::engine::fault::Cause;
use crate::engine::memory::{Bytes, POISON};

pub struct Batch {
    pub registers: Registers,
    /// Each lane's private memory, one after another.
    pub private: Bytes,
    /// The index in the group of the work item in lane 0.
    pub first_item: usize,
    /// The lanes that hold a work item.
    pub present: Mask,
    /// The barrier that some lanes have reached: the block that it ends, and those lanes.
    pub parked: Option<(BlockId, Mask)>,
    /// The lanes that wait to run each block, latest block first.
    waiting: Vec<(BlockId, Mask)>,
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

/// A fault, and the lane that caused it.
pub struct Trap {
    pub lane: usize,
    pub fault: Fault,
}

impl Trap {
    pub fn new(lane: usize, cause: Cause) -> Self {
        let fault = Fault::new(cause);
        Self { lane, fault }
    }

    pub fn at(self, label: &'static str, line: Option<&Line>) -> Self {
        let fault = match line {
            Some(line) => self.fault.note(label, line),
            None => self.fault,
        };
        Self { fault, ..self }
    }
}

impl Batch {
    /// A batch whose registers hold all that is the same throughout the launch.
    pub fn new(plan: &Plan<'_>) -> Self {
        let (code, launch) = (&plan.kernel.code, plan.launch);
        let mut registers = Registers(vec![[0; LANES]; code.registers]);
        for &(register, input) in &code.inputs {
            registers[register].fill(match input {
                Input::Constant(value) => value,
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
            parked: None,
            waiting: Vec::new(),
        }
    }

    /// Puts batch `index` of a group at the kernel's start. `local_ids` are that batch's.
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

    /// Sends every work item to a block.
    pub fn resume(&mut self, block: BlockId) {
        self.parked = None;
        self.waiting.push((block, self.present));
    }

    /// Runs until each work item has returned or reached a barrier.
    pub fn run(&mut self, memory: &mut Memory<'_>) -> Result<(), Trap> {
        let plan = memory.plan;
        let blocks = &plan.kernel.code.blocks;
        while let Some((id, active)) = self.waiting.pop() {
            let block = &blocks[id as usize];
            for instruction in &block.instructions {
                if let Err(trap) = self.execute(instruction, active, memory) {
                    return Err(trap.at("at", instruction.line.as_ref()));
                }
            }
            let trap = |cause| Trap::new(active.first(), cause).at("at", block.line.as_ref());
            match &block.exit {
                &Exit::Jump(next) => {
                    // Every loop repeats through such a jump, at its latch.
                    if next <= id && plan.check_running().is_err() {
                        return Err(trap(Cause::Cancelled));
                    }
                    self.enqueue(next, active);
                }
                Exit::Switch {
                    selector,
                    cases,
                    default,
                } => self.switch(active, *selector, cases, *default),
                Exit::Barrier(_) => match self.parked.get_or_insert((id, active)) {
                    (barrier, lanes) if *barrier == id => *lanes = lanes.or(active),
                    (barrier, _) => {
                        let other = blocks[*barrier as usize].line.as_ref();
                        return Err(trap(Cause::DivergentBarrier).at("others wait at", other));
                    }
                },
                Exit::Return => {}
                Exit::Unreachable => return Err(trap(Cause::Unreachable)),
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
