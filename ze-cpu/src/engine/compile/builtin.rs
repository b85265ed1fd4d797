//! Built-in variables: where a work item is in the launch.

use spirv::{BuiltIn, Decoration, Op};

use super::{Compiler, Value};
use crate::engine::code::{Input, Register};
use crate::engine::error::{Result, bail};
use crate::engine::parse::{Id, Module, Type};
use crate::engine::scalar::{Int, Operation, integer};

/// Refuses a module whose ids and sizes are narrower than its addresses. That is not valid, and
/// Intel's compiler crashes on it or compiles it wrongly.
pub fn check_built_ins(module: &Module<'_>) -> Result<()> {
    for (&id, variable) in &module.globals {
        let decoration = module.decoration(id, Decoration::BuiltIn);
        let Some(decoration) = decoration.filter(|_| variable.op == Op::Variable) else {
            continue;
        };
        let Some(
            built_in @ (BuiltIn::GlobalInvocationId
            | BuiltIn::LocalInvocationId
            | BuiltIn::WorkgroupId
            | BuiltIn::NumWorkgroups
            | BuiltIn::GlobalOffset
            | BuiltIn::GlobalSize
            | BuiltIn::WorkgroupSize
            | BuiltIn::EnqueuedWorkgroupSize
            | BuiltIn::GlobalLinearId
            | BuiltIn::LocalInvocationIndex),
        ) = BuiltIn::from_u32(decoration.word(0)?)
        else {
            continue;
        };
        let ty = module.pointee(&*module.ty(variable.operands.word(0)?)?)?;
        let bits = ty.int()?.bits();
        if bits != 64 {
            bail!(
                "the built-in {built_in:?} has {bits} bits, but 64-bit addressing requires 64 bits"
            );
        }
    }
    Ok(())
}

impl Compiler<'_> {
    pub(super) fn built_in_variable(&self, id: Id) -> Result<Option<BuiltIn>> {
        let decoration = self.module().decoration(id, Decoration::BuiltIn);
        let built_in = decoration.map(|operands| operands.choice(0, BuiltIn::from_u32));
        built_in.transpose()
    }

    /// Copies a built-in variable into private memory and returns a pointer to it. This is for uses
    /// other than a plain load.
    pub(super) fn spill_built_in(&mut self, id: Id, built_in: BuiltIn) -> Result<Value> {
        let Some(variable) = self.module().globals.get(&id) else {
            bail!("built-in %{id} is not a variable");
        };
        let ty = self.module().ty(variable.operands.word(0)?)?;
        let pointee = self.module().pointee(&ty)?;
        let registers = self.built_in(built_in, &pointee)?;
        let pointer = self.private_object(id, pointee.size)?;
        self.store(pointer, &Value::new(pointee, registers)?, 1)?;
        Value::new(ty, pointer.registers())
    }

    pub(super) fn built_in(&mut self, built_in: BuiltIn, ty: &Type) -> Result<Vec<Register>> {
        ty.int()?;
        let size = u64::from(self.sub_group_size);
        let scalar = match built_in {
            BuiltIn::GlobalInvocationId => return Ok(self.triple(Input::GlobalId).into()),
            BuiltIn::LocalInvocationId => return Ok(self.triple(Input::LocalId).into()),
            BuiltIn::WorkgroupId => return Ok(self.triple(Input::GroupId).into()),
            BuiltIn::NumWorkgroups => return Ok(self.triple(Input::GroupCount).into()),
            BuiltIn::GlobalOffset => return Ok(self.triple(Input::GlobalOffset).into()),
            BuiltIn::GlobalSize => return self.global_size(),
            BuiltIn::WorkgroupSize | BuiltIn::EnqueuedWorkgroupSize => {
                return Ok(self.triple(Input::GroupSize).into());
            }
            BuiltIn::SubgroupEqMask => return Ok(self.lane_mask(|bit, lane| bit == lane)),
            BuiltIn::SubgroupGeMask => return Ok(self.lane_mask(|bit, lane| bit >= lane)),
            BuiltIn::SubgroupGtMask => return Ok(self.lane_mask(|bit, lane| bit > lane)),
            BuiltIn::SubgroupLeMask => return Ok(self.lane_mask(|bit, lane| bit <= lane)),
            BuiltIn::SubgroupLtMask => return Ok(self.lane_mask(|bit, lane| bit < lane)),
            BuiltIn::LocalInvocationIndex => self.out.input(Input::LocalIndex),
            BuiltIn::GlobalLinearId => {
                let operands =
                    [Input::GlobalId, Input::GlobalOffset].map(|input| self.triple(input));
                let position = self.out.map(&integer::subtract(Int::I64), &operands)?;
                let size = self.global_size()?;
                self.linear_index(&position, &size)
            }
            BuiltIn::WorkDim => {
                let size = self.global_size()?;
                let count = |_, y, z| if z > 1 { 3 } else { 1 + u64::from(y > 1) };
                self.out.compute(&Operation::with_shared_loop(count), &size)
            }
            BuiltIn::SubgroupMaxSize => self.out.constant(size),
            BuiltIn::SubgroupLocalInvocationId => self.lane(),
            BuiltIn::SubgroupId => {
                let index = self.out.input(Input::LocalIndex);
                let divide = Operation::with_shared_loop(move |index, _, _| index / size);
                self.out.compute(&divide, &[index])
            }
            BuiltIn::NumSubgroups | BuiltIn::NumEnqueuedSubgroups => {
                let items = self.group_items()?;
                let count = Operation::with_shared_loop(move |items, _, _| items.div_ceil(size));
                self.out.compute(&count, &[items])
            }
            BuiltIn::SubgroupSize => {
                let operands = [self.group_items()?, self.out.input(Input::LocalIndex)];
                let left =
                    move |items: u64, index, _| items.wrapping_sub(index / size * size).min(size);
                self.out
                    .compute(&Operation::with_shared_loop(left), &operands)
            }
            _ => bail!("the built-in {built_in:?} is not supported"),
        };
        Ok(vec![scalar])
    }

    pub(super) fn triple(&mut self, input: fn(usize) -> Input) -> [Register; 3] {
        [0, 1, 2].map(|dimension| self.out.input(input(dimension)))
    }

    /// A work item's index in its sub-group.
    pub(super) fn lane(&mut self) -> Register {
        let index = self.out.input(Input::LocalIndex);
        let mask = self.out.constant(u64::from(self.sub_group_size) - 1);
        self.out.compute(&integer::and(), &[index, mask])
    }

    /// A value that depends only on the work item's index in its sub-group.
    pub(super) fn by_lane(&mut self, value: impl Fn(usize) -> u64) -> Register {
        let table: Vec<_> = (0..self.sub_group_size as usize).map(value).collect();
        if table.iter().all(|&entry| entry == table[0]) {
            return self.out.constant(table[0]);
        }
        let index = self.out.input(Input::LocalIndex);
        self.out.compute(&Operation::look_up(table), &[index])
    }

    /// The linear index of a position in a grid of `size`, with the first dimension varying
    /// fastest.
    pub(super) fn linear_index(&mut self, position: &[Register], size: &[Register]) -> Register {
        let mut index = self.out.constant(0);
        for (&coordinate, &extent) in position.iter().zip(size).rev() {
            let operands = [index, extent, coordinate];
            index = self
                .out
                .compute(&integer::multiply_add(Int::I64), &operands);
        }
        index
    }

    fn global_size(&mut self) -> Result<Vec<Register>> {
        let operands = [Input::GroupSize, Input::GroupCount].map(|input| self.triple(input));
        self.out.map(&integer::multiply(Int::I64), &operands)
    }

    fn group_items(&mut self) -> Result<Register> {
        let size = self.triple(Input::GroupSize);
        self.out.reduce(&integer::multiply(Int::I64), &size)
    }
}
