//! Bit fields, and Intel's bitwise function of three operands.

use spirv::Op;

use super::{Compiler, Expression};
use crate::engine::code::Register;
use crate::engine::error::Result;
use crate::engine::scalar::{Operation, integer};

impl<'a> Compiler<'a> {
    pub(super) fn bits(&mut self, e: &Expression<'a>) -> Result<Option<Vec<Register>>> {
        Ok(Some(match e.op {
            Op::BitFieldUExtract | Op::BitFieldSExtract => {
                let (int, signed) = (e.ty.int()?, e.op == Op::BitFieldSExtract);
                let extract = move |base: u64, offset, count| {
                    let mask = low_bits(count);
                    let field = base.unbounded_shr(offset as u32) & mask;
                    let is_negative = signed && field > mask >> 1;
                    int.wrap(if is_negative { field | !mask } else { field })
                };
                let operands = self.operands(e.operands, 3)?;
                self.out
                    .map(&Operation::with_shared_loop(extract).bitwise(), &operands)?
            }
            Op::BitFieldInsert => {
                let int = e.ty.int()?;
                let shift =
                    move |bits: u64, offset: u64| int.wrap(bits.unbounded_shl(offset as u32));
                let operands = self.operands(e.operands, 4)?;
                let mask = move |offset, count, _| shift(low_bits(count), offset);
                let mask = self
                    .out
                    .map(&Operation::with_shared_loop(mask), &operands[2..])?;
                let field = Operation::with_shared_loop(move |bits, offset, _| shift(bits, offset));
                let field = self.out.map(&field, &operands[1..3])?;
                let base = operands[0].registers.to_vec();
                self.out
                    .map(&integer::select_bits(), &[base, field, mask])?
            }
            Op::BitwiseFunctionINTEL => {
                let (int, table) = (e.ty.int()?, self.constant_value(e.operands, 3)?);
                // Each bit of the result is the bit of the table whose index is formed from the
                // operands' bits, with the first operand's as the lowest.
                let function = move |a, b, c| {
                    let matches = |entry: u64| {
                        let bits = |operand: u64, place: u64| match entry & place {
                            0 => !operand,
                            _ => operand,
                        };
                        bits(a, 1) & bits(b, 2) & bits(c, 4)
                    };
                    let entries = (0..8).filter(|entry| table >> entry & 1 == 1);
                    int.wrap(entries.fold(0, |result, entry| result | matches(entry)))
                };
                let operands = self.operands(e.operands, 3)?;
                self.out
                    .map(&Operation::with_shared_loop(function).bitwise(), &operands)?
            }
            _ => return Ok(None),
        }))
    }
}

fn low_bits(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}
