//! Integer dot products, from `SPV_KHR_integer_dot_product`.

use spirv::Op;

use super::{Compiler, Expression, Value};
use crate::engine::code::Register;
use crate::engine::error::{Result, bail};
use crate::engine::scalar::{Int, Operation, integer};

impl<'a> Compiler<'a> {
    pub(super) fn integer_dot(&mut self, e: &Expression<'a>) -> Result<Option<Vec<Register>>> {
        let (signed, accumulates) = match e.op {
            Op::SDot => ([true, true], false),
            Op::UDot => ([false, false], false),
            Op::SUDot => ([true, false], false),
            Op::SDotAccSat => ([true, true], true),
            Op::UDotAccSat => ([false, false], true),
            Op::SUDotAccSat => ([true, false], true),
            _ => return Ok(None),
        };
        self.dot_product(e, signed, accumulates).map(Some)
    }

    /// Multiplies the first two operands, which `signed` describes. If `accumulates` is set, adds
    /// the third with saturation.
    pub(super) fn dot_product(
        &mut self,
        e: &Expression<'a>,
        signed: [bool; 2],
        accumulates: bool,
    ) -> Result<Vec<Register>> {
        let (a, b) = (self.operand(e.operands, 0)?, self.operand(e.operands, 1)?);
        let (a, b) = (self.widen(&a, signed[0])?, self.widen(&b, signed[1])?);
        if a.len() != b.len() {
            bail!("the operands have different numbers of components");
        }
        let int = e.ty.int()?;
        let mut sum = self.out.constant(0);
        for (a, b) in a.into_iter().zip(b) {
            sum = self.out.compute(&integer::multiply_add(int), &[a, b, sum]);
        }
        if accumulates {
            let signed = signed != [false; 2];
            let add =
                move |a, b, _| int.saturate(int.value(a, signed) + int.value(b, signed), signed);
            let operands = [sum, self.operand(e.operands, 2)?.single()?];
            sum = self
                .out
                .compute(&Operation::with_shared_loop(add), &operands);
        }
        Ok(vec![sum])
    }

    /// The components of a vector, extended to 64 bits. A scalar is a packed vector of four bytes.
    fn widen(&mut self, vector: &Value, signed: bool) -> Result<Vec<Register>> {
        let (int, count) = match vector.registers.len() {
            1 => (Int::new(8), 4),
            _ => (vector.ty.int()?, 1),
        };
        let mut components = Vec::new();
        for &packed in vector.registers.iter() {
            for index in 0..count {
                let extract = integer::extract(int, index, signed);
                components.push(self.out.compute(&extract, &[packed]));
            }
        }
        Ok(components)
    }
}
