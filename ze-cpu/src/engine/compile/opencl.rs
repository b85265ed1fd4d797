//! The `OpenCL.std` extended instructions.

use spirv::{FPRoundingMode, OpenclStd100Op as Cl};

use super::value::Pointer;
use super::{Compiler, Expression, Value};
use crate::engine::code::{Action, Field, PrintfArgument, Register};
use crate::engine::error::{Result, bail};
use crate::engine::parse::{InstructionSet, Operands, Type};
use crate::engine::scalar::{Float, Int, Operation, Scalar, convert, integer, math};

impl<'a> Compiler<'a> {
    pub(super) fn extended(&mut self, e: &Expression<'a>) -> Result<Vec<Register>> {
        match self.module().sets.get(&e.operands.word(0)?) {
            Some(InstructionSet::OpenCl) => {}
            Some(InstructionSet::Unknown(name)) => {
                bail!("the instruction set `{name}` is not supported")
            }
            _ => bail!("%{} is not an instruction set", e.operands.word(0)?),
        }
        let op = e.operands.choice(1, Cl::from_u32)?;
        self.opencl(op, &e.ty, e.operands.skip(2))
            .map_err(|error| error.note("calling", &format_args!("OpenCL.std {op:?}")))
    }

    pub(super) fn opencl(
        &mut self,
        op: Cl,
        ty: &Type,
        operands: Operands<'a>,
    ) -> Result<Vec<Register>> {
        match op {
            Cl::prefetch => Ok(Vec::new()),
            Cl::printf => self.printf(operands),
            Cl::vloadn | Cl::vload_half | Cl::vload_halfn | Cl::vloada_halfn => {
                self.vector_load(op, ty, operands)
            }
            Cl::vstoren
            | Cl::vstore_half
            | Cl::vstore_half_r
            | Cl::vstore_halfn
            | Cl::vstore_halfn_r
            | Cl::vstorea_halfn
            | Cl::vstorea_halfn_r => self.vector_store(op, operands).map(|()| Vec::new()),
            Cl::cross
            | Cl::distance
            | Cl::fast_distance
            | Cl::length
            | Cl::fast_length
            | Cl::normalize
            | Cl::fast_normalize => self.geometry(op, ty.float()?, operands),
            Cl::shuffle | Cl::shuffle2 => {
                let vectors = if op == Cl::shuffle { 1 } else { 2 };
                let components = self.concatenate(operands, vectors)?;
                let indices = self.concatenate(operands.skip(vectors), 1)?;
                let mask = vec![self.out.constant(components.len() as u64 - 1)];
                let indices = self.out.map(&integer::and(), &[indices, mask])?;
                Ok(indices
                    .iter()
                    .map(|&index| self.pick(&components, index))
                    .collect())
            }
            _ => self.componentwise(op, ty, operands),
        }
    }

    fn componentwise(
        &mut self,
        op: Cl,
        ty: &Type,
        operands: Operands<'a>,
    ) -> Result<Vec<Register>> {
        let first = self.operand(operands, 0)?.ty;
        let function = match (op, ty.scalar()?) {
            (Cl::ilogb, _) => Some((math::ilogb(first.float()?), 1)),
            (Cl::bitselect, scalar) => integer::extended(op, scalar.storage()),
            (Cl::select, scalar) => {
                // A vector condition selects by the top bit of each component, and a scalar
                // condition by being non-zero.
                let int = scalar.storage();
                let bits = if ty.registers > 1 {
                    int.sign_bit()
                } else {
                    int.mask()
                };
                Some((
                    Operation::ternary(move |a, b, c| if c & bits != 0 { b } else { a }).bitwise(),
                    3,
                ))
            }
            (_, Scalar::Int(_)) => integer::extended(op, first.int()?),
            (_, Scalar::Float(float)) => math::extended(op, float),
        };
        let Some((operation, arity)) = function else {
            bail!("the function is not defined for type %{}", ty.id);
        };
        let values = self.operands(operands, arity)?;
        if let Scalar::Float(float) = ty.scalar()?
            && let Some(second) = math::second_result(op, float)
        {
            let pointer = self.operand(operands, arity)?;
            let pointee = self.module().pointee(&pointer.ty)?;
            let second = Value::new(pointee, self.out.map(&second, &values)?)?;
            self.store(pointer.pointer()?, &second, second.ty.align)?;
        }
        self.out.map(&operation, &values)
    }

    fn vector_load(&mut self, op: Cl, ty: &Type, operands: Operands<'a>) -> Result<Vec<Register>> {
        let (pointer, fields, align) = self.vector_layout(op, ty, operands)?;
        let bits = self.load_fields(pointer, fields, align);
        if op == Cl::vloadn {
            return Ok(bits);
        }
        let widen = convert::float_to_float(Float::Half, ty.float()?, FPRoundingMode::RTE);
        self.out.map(&widen, &[bits])
    }

    fn vector_store(&mut self, op: Cl, operands: Operands<'a>) -> Result<()> {
        let value = self.operand(operands, 0)?;
        let (pointer, fields, align) = self.vector_layout(op, &value.ty, operands.skip(1))?;
        let mut bits = value.registers.to_vec();
        if op != Cl::vstoren {
            let mode = match op {
                Cl::vstore_half_r | Cl::vstore_halfn_r | Cl::vstorea_halfn_r => {
                    operands.choice(3, FPRoundingMode::from_u32)?
                }
                _ => FPRoundingMode::RTE,
            };
            let narrow = convert::float_to_float(value.ty.float()?, Float::Half, mode);
            bits = self.out.map(&narrow, &[bits])?;
        }
        let parts: Vec<_> = fields.into_iter().zip(bits).collect();
        self.store_fields(pointer, &parts, align);
        Ok(())
    }

    /// Where a vector is in memory, from the operands that give an offset and then a pointer.
    fn vector_layout(
        &mut self,
        op: Cl,
        ty: &Type,
        operands: Operands<'a>,
    ) -> Result<(Pointer, Vec<Field>, u64)> {
        let element = ty.scalar()?;
        let size = if matches!(op, Cl::vloadn | Cl::vstoren) {
            element.size()
        } else {
            2
        };
        let (stride, align) = match op {
            Cl::vloada_halfn | Cl::vstorea_halfn | Cl::vstorea_halfn_r => {
                let padded = size * ty.registers.next_power_of_two();
                (padded, padded)
            }
            _ => (size * ty.registers, size),
        };
        let (offset, base) = (self.operand(operands, 0)?, self.operand(operands, 1)?);
        let pointer = self.offset(base.pointer()?, offset.single()?, Int::I64, stride as u64);
        let fields = (0..ty.registers).map(|index| Field {
            offset: index * size,
            size,
        });
        Ok((pointer, fields.collect(), align as u64))
    }

    fn printf(&mut self, operands: Operands<'a>) -> Result<Vec<Register>> {
        let mut inputs = self.operand(operands, 0)?.pointer()?.registers();
        let mut arguments = Vec::new();
        for value in self.operands(operands.skip(1), operands.0.len() - 1)? {
            inputs.extend(value.registers.iter());
            arguments.push(match value.ty.is_pointer() {
                true => PrintfArgument::Pointer,
                false => PrintfArgument::Numbers {
                    scalar: value.ty.scalar()?,
                    count: value.registers.len(),
                },
            });
        }
        Ok(self.out.emit(Action::Printf(arguments.into()), &inputs, 1))
    }
}
