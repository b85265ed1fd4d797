//! What the compiler adds to a kernel for the optional [`Checks`](crate::engine::Checks). With all
//! of them off it adds nothing.

use std::collections::{HashMap, HashSet};

use spirv::MemorySemantics;

use super::builder::Label;
use super::order::Step;
use super::{Compiler, Value};
use crate::engine::code::{Action, Block, Check, Fences, Input, Line, Register, UNTAGGED};
use crate::engine::error::Result;
use crate::engine::parse::{Kind, Operands, Type};
use crate::engine::scalar::Operation;

/// A type with more members than this is treated as if it had no padding.
const MAX_PADDED_PARTS: u64 = 1 << 16;

impl<'a> Compiler<'a> {
    /// Emits a check that takes no operands, if races are checked.
    pub(super) fn for_races(&mut self, check: Check) {
        if self.out.checks.races {
            self.out.emit(Action::Check(check), &[], 0);
        }
    }

    /// The flags in an operand, or all flags if it is not a constant.
    pub(super) fn flags(&mut self, operands: Operands<'a>, index: usize) -> Result<u32> {
        let register = self.operand(operands, index)?.single()?;
        Ok(self
            .out
            .constant_value(register)
            .map_or(u32::MAX, |flags| flags as u32))
    }

    /// The memory that a barrier orders, from its operand with the memory semantics.
    pub(super) fn fences(&mut self, operands: Operands<'a>, index: usize) -> Result<Fences> {
        let semantics = MemorySemantics::from_bits_truncate(self.flags(operands, index)?);
        Ok(Fences {
            local: semantics.contains(MemorySemantics::WORKGROUP_MEMORY),
            global: semantics.contains(MemorySemantics::CROSS_WORKGROUP_MEMORY),
        })
    }

    /// Notes that an atomic operation with these memory semantics publishes the work item's earlier
    /// accesses, if it does.
    pub(super) fn note_release(&mut self, operands: Operands<'a>, index: usize) -> Result<()> {
        let releases = MemorySemantics::RELEASE
            | MemorySemantics::ACQUIRE_RELEASE
            | MemorySemantics::SEQUENTIALLY_CONSISTENT;
        if self.flags(operands, index)? & releases.bits() != 0 {
            self.for_races(Check::Fence);
        }
        Ok(())
    }

    /// Gives a loop an iteration count of zero. Returns the label that later iterations start at.
    pub(super) fn start_counting(&mut self) -> Result<Label> {
        let (counter, zero) = (self.out.register(), self.out.constant(0));
        self.out.assign(&[counter], &[zero])?;
        self.out.loop_counters.push(counter);
        let next = self.out.label();
        self.out.rejoin(next);
        Ok(next)
    }

    /// Counts an iteration at the latch of the innermost loop, which ends that loop.
    pub(super) fn count_iteration(&mut self) -> Result<()> {
        let counter = Vec::from_iter(self.out.loop_counters.pop());
        let next = self.out.map(
            &Operation::unary(|count| count.wrapping_add(1)),
            &[&counter],
        )?;
        self.out.assign(&counter, &next)
    }

    /// Records the widths of the scalars that were computed for a value, which are those in the
    /// registers from `first_new` on.
    pub(super) fn note_widths(&mut self, value: &Value, first_new: Register) {
        if let (true, Ok(scalar)) = (self.out.checks.uninitialised, value.ty.scalar()) {
            for &register in value.registers.iter().filter(|&&it| it >= first_new) {
                self.out.set_width(register, scalar.storage());
            }
        }
    }

    /// Sets which bytes of the object with this tag start out uninitialised. Padding doesn't, so
    /// that a struct whose members are all set can be copied whole.
    pub(super) fn note_uninitialised(&mut self, tag: u64, mut ty: &Type) -> Result<()> {
        if !self.out.checks.uninitialised {
            return Ok(());
        }
        while let Kind::Array(element, _) = &ty.kind {
            ty = element;
        }
        let mut pattern = vec![u8::MAX];
        if ty.size > 0 && ty.parts <= MAX_PADDED_PARTS {
            self.add_steps(ty.parts / 4)?;
            pattern = vec![0; ty.size as usize];
            mark_members(ty, &mut pattern);
        }
        self.objects[tag as usize - 1].uninitialised = pattern.into();
        Ok(())
    }
}

fn mark_members(ty: &Type, bytes: &mut [u8]) {
    match &ty.kind {
        Kind::Void => {}
        Kind::Scalar(_) | Kind::Pointer(_) => bytes[..ty.size as usize].fill(u8::MAX),
        Kind::Vector(element, count) | Kind::Array(element, count) => {
            for index in 0..*count {
                mark_members(element, &mut bytes[(index * element.size) as usize..]);
            }
        }
        Kind::Struct(members) => {
            for member in members {
                mark_members(&member.ty, &mut bytes[member.offset as usize..]);
            }
        }
    }
}

/// The headers of the loops whose iterations can be counted, which are those with one backward
/// jump. A loop with several may be two nested loops that an optimiser merged.
pub fn countable_loops(steps: &[Step], successors: &[Vec<usize>]) -> HashSet<usize> {
    let mut backward_jumps = HashMap::new();
    for &step in steps {
        if let Step::Block(block) = step {
            backward_jumps.insert(block, 0);
            for target in &successors[block] {
                backward_jumps
                    .entry(*target)
                    .and_modify(|count| *count += 1);
            }
        }
    }
    let is_countable = |&step: &Step| match step {
        Step::Latch(head) => (backward_jumps[&head] == 1).then_some(head),
        Step::Block(_) => None,
    };
    steps.iter().filter_map(is_countable).collect()
}

/// Gives each instruction that accesses memory its site, and returns the source line of each site.
pub fn number_sites(blocks: &mut [Block]) -> Vec<Option<Line>> {
    let (mut lines, mut sites) = (Vec::new(), HashMap::new());
    for instruction in blocks.iter_mut().flat_map(|block| &mut block.instructions) {
        if !matches!(instruction.action, Action::Compute(_)) {
            let key = instruction
                .line
                .as_ref()
                .map(|it| (it.file.as_ptr(), it.number));
            instruction.site = *sites.entry(key).or_insert_with(|| {
                lines.push(instruction.line.clone());
                lines.len() as u32 - 1
            });
        }
    }
    lines
}

/// The tags of the objects that a kernel may write to, or `None` if that could be any. `sources`
/// gives the input that each register holds. Each value must still have a register of its own.
pub fn written_objects(blocks: &[Block], sources: &[Option<Input>]) -> Option<Vec<u64>> {
    let mut definitions: HashMap<Register, Vec<_>> = HashMap::new();
    let mut unexplored = Vec::new();
    for instruction in blocks.iter().flat_map(|block| &block.instructions) {
        for &output in &instruction.outputs {
            definitions.entry(output).or_default().push(instruction);
        }
        if let Action::Store(_)
        | Action::Atomic { .. }
        | Action::Copy
        | Action::Check(Check::StartCopy) = instruction.action
        {
            unexplored.push(instruction.inputs[1]);
        }
    }
    let mut tags = Vec::new();
    while let Some(register) = unexplored.pop() {
        match sources[register as usize] {
            Some(Input::Constant(tag)) if tag != UNTAGGED => tags.push(tag),
            Some(Input::Uninitialised { .. }) | None => {}
            Some(_) => return None,
        }
        for definition in definitions.remove(&register).unwrap_or_default() {
            // A tag is only ever moved or selected, and so comes from one of the last two operands.
            let Action::Compute(_) = definition.action else {
                return None;
            };
            unexplored.extend(&definition.inputs[1..]);
        }
    }
    tags.sort_unstable();
    tags.dedup();
    Some(tags)
}
