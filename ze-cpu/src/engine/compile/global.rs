//! Constants, and the variables that are declared outside functions.

use std::mem;

use spirv::{Op, StorageClass};

use super::link::Symbol;
use super::value::Pointer;
use super::{Compiler, Expression, Frame, Linked, Value};
use crate::engine::code::{Register, Storage};
use crate::engine::error::{Result, bail};
use crate::engine::limits::{MAX_LOCAL_MEMORY, MAX_NESTING};
use crate::engine::memory::{Bytes, Space};
use crate::engine::parse::{Id, Instruction, Type};
use crate::engine::scalar::Int;

/// Writes the initial value of each program-scope variable. A variable whose initial value this
/// device can't represent is refused, which fails the kernels that use it.
pub fn initialise_variables(linked: &mut Linked<'_>) -> Result<()> {
    let mut refused = Vec::new();
    for (symbol, &index) in &linked.variable_indices {
        let module = &linked.modules[symbol.source];
        let variable = module.globals[&symbol.id];
        if let Some(&initialiser) = variable.operands.0.get(3) {
            let ty = module.pointee(&*module.ty(variable.operands.word(0)?)?)?;
            let bytes = linked.variables[index].region.bytes();
            let written =
                Compiler::new(linked, symbol.source).write_constant(bytes, 0, &ty, initialiser);
            match written.map_err(|error| variable.add_to(error)) {
                Err(error) if error.is_unsupported() => refused.push((*symbol, error)),
                written => written?,
            }
        }
    }
    linked.refused.extend(refused);
    Ok(())
}

impl<'a> Compiler<'a> {
    /// Writes a constant of any size into zeroed memory.
    fn write_constant(&mut self, bytes: &Bytes, offset: u64, ty: &Type, id: Id) -> Result<()> {
        self.linked.add_steps(1)?;
        match self
            .module()
            .globals
            .get(&id)
            .map(|global| (global.op, global.operands))
        {
            Some((Op::ConstantNull | Op::Undef, _)) => {}
            Some((Op::Constant, _)) if ty.scalar().is_ok() && ty.registers == 1 => {
                bytes.store(offset as usize, ty.size as usize, self.module().number(id)?);
            }
            Some((Op::ConstantComposite | Op::SpecConstantComposite, operands)) => {
                for (index, &constituent) in (0..).zip(operands.skip(2).0) {
                    let member = ty.member(index)?;
                    self.write_constant(bytes, offset + member.offset, &member.ty, constituent)?;
                }
            }
            _ => {
                let value = self.value(id)?;
                self.linked.add_steps(ty.parts)?;
                for (field, register) in Self::scatter(ty, &value.registers)? {
                    let Some(bits) = self.out.constant_value(register) else {
                        bail!("%{id} should be a constant");
                    };
                    bytes.store(offset as usize + field.offset, field.size, bits);
                }
            }
        }
        Ok(())
    }

    /// The value of an id that the current function does not define.
    pub(super) fn global(&mut self, id: Id) -> Result<Value> {
        if let Some(built_in) = self.built_in_variable(id)? {
            return self.spill_built_in(id, built_in);
        }
        let symbol = Symbol {
            source: self.frame.source,
            id,
        };
        if let Some(value) = self.globals.get(&symbol) {
            return Ok(value.clone());
        }
        let Some(&instruction) = self.module().globals.get(&id) else {
            self.module().check_supported(id)?;
            bail!("%{id} is not a value that is defined before this use");
        };
        if self.global_depth == MAX_NESTING {
            bail!("constants nest deeper than the limit of {MAX_NESTING}");
        }
        let frame = mem::replace(&mut self.frame, Frame::new(symbol.source));
        self.global_depth += 1;
        let value =
            (self.define_global(id, instruction)).map_err(|error| instruction.add_to(error))?;
        self.global_depth -= 1;
        self.frame = frame;
        if value
            .registers
            .iter()
            .any(|&register| self.out.constant_value(register).is_none())
        {
            bail!("the result of {instruction} is not a constant");
        }
        self.globals.insert(symbol, value.clone());
        Ok(value)
    }

    fn define_global(&mut self, id: Id, instruction: Instruction<'a>) -> Result<Value> {
        let ty = self.module().ty(instruction.operands.word(0)?)?;
        ty.check_value()?;
        let operands = instruction.operands.skip(2);
        let (op, operands) = match instruction.op {
            Op::Variable => return Value::new(ty, self.global_variable(id)?.registers()),
            Op::ConstantNull => {
                let zeros = vec![self.out.constant(0); ty.registers];
                return Value::new(ty, zeros);
            }
            Op::Undef => (Op::Undef, operands),
            Op::ConstantComposite | Op::SpecConstantComposite => (Op::CompositeConstruct, operands),
            Op::ConstantCompositeReplicateEXT | Op::SpecConstantCompositeReplicateEXT => {
                (Op::CompositeConstructReplicateEXT, operands)
            }
            Op::SpecConstantOp => match operands.choice(0, Op::from_u32)? {
                Op::FunctionCall => bail!("a constant can't call a function"),
                op => (op, operands.skip(1)),
            },
            _ => return Value::new(ty, vec![self.out.constant(self.module().number(id)?)]),
        };
        self.evaluate(&Expression {
            op,
            ty,
            id,
            operands,
        })
    }

    fn global_variable(&mut self, id: Id) -> Result<Pointer> {
        let symbol = self.linked.resolve(self.frame.source, id)?;
        if let Some(error) = self.linked.refused.get(&symbol) {
            return Err(error.clone());
        }
        let name = self.linked.name(symbol);
        if let Some(&index) = self.linked.variable_indices.get(&symbol) {
            let variable = &self.linked.variables[index];
            let storage = Storage::Program(variable.region.clone());
            let tag = self.object(format!("variable {name}"), storage, variable.constant)?;
            return Ok(self.constant_pointer(variable.region.address(), tag));
        }

        let operands = self.module().globals[&id].operands;
        let class = operands.choice(2, StorageClass::from_u32)?;
        if class != StorageClass::Workgroup {
            bail!("variable {name} can't be in {class:?} storage");
        }
        let module = self.module();
        let pointee = module.pointee(&*module.ty(operands.word(0)?)?)?;
        let size = pointee.size;
        let storage = Storage::Local {
            offset: self.local_size as usize,
            size: size as usize,
        };
        self.local_size += size.next_multiple_of(8);
        if self.local_size > MAX_LOCAL_MEMORY.into() {
            let size = self.local_size;
            bail!("local variables take {size} bytes, more than the limit of {MAX_LOCAL_MEMORY}");
        }
        let tag = self.object(format!("variable {name}"), storage, false)?;
        self.note_uninitialised(tag, &pointee)?;
        Ok(self.constant_pointer(Space::Local.address(tag), tag))
    }

    /// The registers of an undefined or uninitialised value, which hold
    /// [`POISON`](crate::engine::memory::POISON). `tag` is that of its variable, if it has one.
    pub(super) fn poison(&mut self, ty: &Type, tag: u64) -> Result<Vec<Register>> {
        let mut registers = Vec::new();
        for (_, leaf) in ty.leaves()? {
            if leaf.is_pointer() {
                registers.extend([self.out.uninitialised(Int::I64, tag), self.out.unset_tag()]);
            } else {
                registers.push(self.out.uninitialised(leaf.scalar()?.storage(), tag));
            }
        }
        Ok(registers)
    }
}
