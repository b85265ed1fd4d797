//! Building composites and taking them apart.

use std::ops::Range;

use spirv::Op;

use super::{Compiler, Expression, Value};
use crate::engine::code::{Register, UNTAGGED};
use crate::engine::error::{Result, bail};
use crate::engine::parse::Operands;
use crate::engine::scalar::Operation;

/// The index with which a shuffle marks a component of its result as undefined.
const UNDEFINED_COMPONENT: u32 = u32::MAX;

impl<'a> Compiler<'a> {
    pub(super) fn composite(&mut self, e: &Expression<'a>) -> Result<Option<Vec<Register>>> {
        Ok(Some(match e.op {
            Op::Undef => self.poison(&e.ty, UNTAGGED)?,
            Op::CopyObject | Op::CopyLogical | Op::ExpectKHR | Op::ArithmeticFenceEXT => {
                self.operand(e.operands, 0)?.registers.to_vec()
            }
            Op::CompositeConstruct if e.ty.matrix.is_some() => self.replicate(e)?,
            Op::CompositeConstructReplicateEXT => self.replicate(e)?,
            Op::CompositeConstruct => {
                let parts = self.operands(e.operands, e.operands.0.len())?;
                parts.iter().flat_map(Value::as_ref).copied().collect()
            }
            Op::CompositeExtract => {
                let whole = self.operand(e.operands, 0)?;
                whole.registers[part(&whole, e.operands.skip(1))?].to_vec()
            }
            Op::CompositeInsert => {
                let (new, whole) = (self.operand(e.operands, 0)?, self.operand(e.operands, 1)?);
                let Range { start, end } = part(&whole, e.operands.skip(2))?;
                [
                    &whole.registers[..start],
                    &new.registers,
                    &whole.registers[end..],
                ]
                .concat()
            }
            Op::VectorShuffle => {
                let both = self.concatenate(e.operands, 2)?;
                let component = |&index: &u32| match both.get(index as usize) {
                    Some(&register) => Ok(register),
                    None if index == UNDEFINED_COMPONENT => Ok(both[0]),
                    None => bail!("the vectors have no component {index}"),
                };
                e.operands
                    .skip(2)
                    .0
                    .iter()
                    .map(component)
                    .collect::<Result<_>>()?
            }
            Op::VectorExtractDynamic => {
                let vector = self.concatenate(e.operands, 1)?;
                let index = self.operand(e.operands, 1)?.single()?;
                vec![self.pick(&vector, index)]
            }
            Op::VectorInsertDynamic => {
                let vector = self.concatenate(e.operands, 1)?;
                let new = self.operand(e.operands, 1)?.single()?;
                let index = self.operand(e.operands, 2)?.single()?;
                let replace = |(at, old)| self.out.compute(&when_equal(at), &[index, new, old]);
                (0..).zip(vector).map(replace).collect()
            }
            Op::Select => {
                let operands = self.operands(e.operands, 3)?;
                self.out.map(&Operation::select(), &operands)?
            }
            _ => return Ok(None),
        }))
    }

    /// A composite whose members all equal the first operand.
    fn replicate(&mut self, e: &Expression<'a>) -> Result<Vec<Register>> {
        let member = self.operand(e.operands, 0)?.registers;
        Ok(member
            .iter()
            .copied()
            .cycle()
            .take(e.ty.registers)
            .collect())
    }

    /// The components of the first `count` operands, which are vectors.
    pub(super) fn concatenate(
        &mut self,
        operands: Operands<'a>,
        count: usize,
    ) -> Result<Vec<Register>> {
        let mut components = Vec::new();
        for vector in self.operands(operands, count)? {
            vector.ty.scalar()?;
            components.extend(vector.registers.iter());
        }
        Ok(components)
    }

    /// The component at an index that is only known at run time.
    pub(super) fn pick(&mut self, components: &[Register], index: Register) -> Register {
        if let Some(&known) = self
            .out
            .constant_value(index)
            .and_then(|at| components.get(at as usize))
        {
            return known;
        }
        (1..)
            .zip(&components[1..])
            .fold(components[0], |chosen, (at, &component)| {
                self.out
                    .compute(&when_equal(at), &[index, component, chosen])
            })
    }
}

fn when_equal(at: u64) -> Operation {
    Operation::ternary(move |index, then, otherwise| if index == at { then } else { otherwise })
        .bitwise()
}

/// The range of a composite's registers that holds the member at a path of indices.
fn part(whole: &Value, path: Operands<'_>) -> Result<Range<usize>> {
    let (mut ty, mut start) = (whole.ty.clone(), 0);
    for &index in path.0 {
        let member = ty.member(index.into())?;
        start += member.first_register;
        ty = member.ty;
    }
    Ok(start..start + ty.registers)
}
