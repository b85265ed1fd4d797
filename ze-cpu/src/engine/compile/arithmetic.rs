//! The arithmetic, logical and comparison instructions of core SPIR-V.

use spirv::{FPRoundingMode, Op, OpenclStd100Op as Cl};

use super::{Compiler, Expression};
use crate::engine::code::Register;
use crate::engine::error::{Result, bail};
use crate::engine::scalar::{Operation, Scalar, float, integer};

impl<'a> Compiler<'a> {
    pub(super) fn arithmetic(&mut self, e: &Expression<'a>) -> Result<Option<Vec<Register>>> {
        if let Some(mode) = self
            .rounding_mode(e)?
            .filter(|&mode| mode != FPRoundingMode::RTE)
        {
            bail!("only a conversion can have the rounding mode {mode:?}");
        }
        let first = self.operand(e.operands, 0);
        // An unsupported instruction may have any first operand, so an error in that operand only
        // counts if the instruction is a supported one.
        let scalar = match first.and_then(|first| first.ty.scalar()) {
            Ok(scalar) => scalar,
            Err(error) if takes_numbers(e.op) => return Err(error),
            Err(_) => return Ok(None),
        };
        let operation = match scalar {
            Scalar::Int(int) => integer::core(e.op, int),
            Scalar::Float(float) => float::core(e.op, float),
        };
        if let Some((operation, arity)) = operation {
            let operands = self.operands(e.operands, arity)?;
            return self.out.map(&operation, &operands).map(Some);
        }
        Ok(Some(match (e.op, scalar) {
            (Op::Any | Op::All, _) => {
                let combine = if e.op == Op::Any {
                    integer::or()
                } else {
                    integer::and()
                };
                let vector = self.operand(e.operands, 0)?;
                vec![self.out.reduce(&combine, &vector.registers)?]
            }
            (Op::Dot, Scalar::Float(float)) => {
                let operands = self.operands(e.operands, 2)?;
                let products = self.out.map(&float.multiply(), &operands)?;
                vec![self.out.reduce(&float.add(), &products)?]
            }
            (Op::FmaKHR, Scalar::Float(_)) => self.opencl(Cl::fma, &e.ty, e.operands)?,
            (Op::IAddCarry, Scalar::Int(int)) => {
                let carry = move |a: u64, b, _| u64::from(int.wrap(a.wrapping_add(b)) < a);
                self.pair(e, [integer::add(int), Operation::with_shared_loop(carry)])?
            }
            (Op::ISubBorrow, Scalar::Int(int)) => {
                let borrow = Operation::with_shared_loop(|a, b, _| u64::from(a < b));
                self.pair(e, [integer::subtract(int), borrow])?
            }
            (Op::UMulExtended | Op::SMulExtended, Scalar::Int(int)) => {
                let high = integer::multiply_high(int, e.op == Op::SMulExtended);
                self.pair(e, [integer::multiply(int), high])?
            }
            _ => return Ok(None),
        }))
    }

    /// Compiles an instruction whose result is a struct of two values, such as a sum and its carry.
    fn pair(&mut self, e: &Expression<'a>, [low, high]: [Operation; 2]) -> Result<Vec<Register>> {
        let operands = self.operands(e.operands, 2)?;
        Ok([
            self.out.map(&low, &operands)?,
            self.out.map(&high, &operands)?,
        ]
        .concat())
    }
}

fn takes_numbers(op: Op) -> bool {
    integer::core(op, integer::Int::I32).is_some()
        || float::core(op, float::Float::Single).is_some()
}
