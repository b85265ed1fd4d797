//! Reads the instructions that declare types.

use spirv::{Decoration, FPEncoding, Op, Scope, StorageClass};

use super::{Id, Module, Operands, Type};
use crate::engine::error::{Result, bail, unsupported};
use crate::engine::scalar::{Float, Int, Scalar};

impl<'a> Module<'a> {
    pub(super) fn declare_type(&mut self, op: Op, operands: Operands<'a>) -> Result<Type> {
        const BFLOAT: u32 = FPEncoding::BFloat16KHR as u32;
        let id = operands.word(0)?;
        let int = |bits| Type::number(id, Scalar::Int(Int::new(bits)));
        Ok(match op {
            Op::TypeVoid | Op::TypeFunction | Op::TypeOpaque => Type::void(id),
            Op::TypeBool => int(1),
            Op::TypeEvent => int(64),
            Op::TypeInt => match operands.word(1)? {
                bits @ 1..=64 => int(bits),
                bits => unsupported!(
                    "integers of {bits} bits are not supported; the width must be 1 to 64"
                ),
            },
            Op::TypeFloat => {
                let float = match operands.skip(1).0 {
                    [16] => Float::Half,
                    [16, BFLOAT] => Float::BFloat16,
                    [32] => Float::Single,
                    [64] => Float::Double,
                    _ => unsupported!("only bfloat16, half, float and double are supported"),
                };
                Type::number(id, Scalar::Float(float))
            }
            Op::TypeVector => {
                Type::vector(id, self.ty(operands.word(1)?)?, operands.word(2)?.into())?
            }
            Op::TypeCooperativeMatrixKHR => self.matrix_type(id, operands.skip(1))?,
            Op::TypeArray => {
                let count = self.number(operands.word(2)?)?;
                Type::array(id, self.ty(operands.word(1)?)?, count)?
            }
            Op::TypeStruct => {
                let members = operands.skip(1).0.iter().map(|&member| self.ty(member));
                let packed = self.decoration(id, Decoration::CPacked).is_some();
                Type::structure(id, members.collect::<Result<_>>()?, packed)?
            }
            Op::TypePointer | Op::TypeForwardPointer => {
                if op == Op::TypePointer {
                    self.pointees.insert(id, operands.word(2)?);
                }
                Type::pointer(id, operands.choice(1, StorageClass::from_u32)?)
            }
            _ if declares_an_id(op) => unsupported!("Op{op:?} is not supported"),
            _ => bail!("Op{op:?} is not supported outside a function"),
        })
    }

    fn matrix_type(&self, id: Id, operands: Operands<'a>) -> Result<Type> {
        let number = |index| self.number(operands.word(index)?);
        if number(1)? != Scope::Subgroup as u64 {
            unsupported!("a cooperative matrix is only supported with the scope Subgroup");
        }
        let element = self.ty(operands.word(0)?)?;
        // Narrower elements are packed in memory, which the loads and stores don't do.
        let bits = element.scalar()?.storage().bits();
        if !matches!(bits, 8 | 16 | 32 | 64) {
            unsupported!("a cooperative matrix of {bits}-bit elements is not supported");
        }
        Type::matrix(id, element, [number(2)?, number(3)?])
    }
}

/// Whether `op` only declares a type or a value, and so has no effect on the kernels that don't use
/// its result.
fn declares_an_id(op: Op) -> bool {
    let name = format!("{op:?}");
    let kinds = ["Type", "Constant", "SpecConstant", "Asm", "UntypedVariable"];
    kinds.iter().any(|kind| name.starts_with(kind)) && !name.contains("Continued")
}
