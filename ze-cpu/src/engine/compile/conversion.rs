//! Conversions and bit casts.

use spirv::{Decoration, FPRoundingMode, Op};

use super::{Compiler, Expression};
use crate::engine::code::Register;
use crate::engine::error::{Result, bail};
use crate::engine::parse::Type;
use crate::engine::scalar::{Float, Int, Operation, Scalar, convert};

impl<'a> Compiler<'a> {
    pub(super) fn conversion(&mut self, e: &Expression<'a>) -> Result<Option<Vec<Register>>> {
        match e.op {
            Op::Bitcast => self.bit_cast(e).map(Some),
            Op::ConvertPtrToU => {
                let address = self.operand(e.operands, 0)?.pointer()?.address;
                let truncate = convert::truncate(e.ty.int()?);
                Ok(Some(vec![self.out.compute(&truncate, &[address])]))
            }
            Op::ConvertUToPtr => {
                let address = self.operand(e.operands, 0)?.single()?;
                Ok(Some(self.pointer_from_address(address).registers()))
            }
            Op::UConvert
            | Op::SConvert
            | Op::SatConvertSToU
            | Op::SatConvertUToS
            | Op::ConvertFToU
            | Op::ConvertFToS
            | Op::ConvertUToF
            | Op::ConvertSToF
            | Op::FConvert => {
                let operand = self.operand(e.operands, 0)?;
                let (from, to) = (operand.ty.scalar()?, e.ty.scalar()?);
                // A conversion to bfloat16 goes through a float, and so may round twice.
                let single = Scalar::Float(Float::Single);
                let is_indirect = to == Scalar::Float(Float::BFloat16);
                let first =
                    self.numeric_conversion(e, from, if is_indirect { single } else { to })?;
                let converted = self.out.map(&first, &[operand])?;
                if !is_indirect {
                    return Ok(Some(converted));
                }
                let mode = self.rounding_mode(e)?.unwrap_or(FPRoundingMode::RTE);
                let narrow = convert::float_to_float(Float::Single, Float::BFloat16, mode);
                self.out.map(&narrow, &[converted]).map(Some)
            }
            Op::ConvertFToBF16INTEL | Op::ConvertBF16ToFINTEL | Op::RoundFToTF32INTEL => {
                let operand = self.operand(e.operands, 0)?;
                self.out.map(&intel_conversion(e.op), &[operand]).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub(super) fn rounding_mode(&self, e: &Expression<'a>) -> Result<Option<FPRoundingMode>> {
        let decoration = self.module().decoration(e.id, Decoration::FPRoundingMode);
        let mode = decoration.map(|operands| operands.choice(0, FPRoundingMode::from_u32));
        mode.transpose()
    }

    fn numeric_conversion(
        &self,
        e: &Expression<'a>,
        from: Scalar,
        to: Scalar,
    ) -> Result<Operation> {
        let mode = self.rounding_mode(e)?;
        let to_float = mode.unwrap_or(FPRoundingMode::RTE);
        let from_signed = matches!(e.op, Op::SConvert | Op::SatConvertSToU | Op::ConvertSToF);
        let to_signed = matches!(e.op, Op::SConvert | Op::SatConvertUToS | Op::ConvertFToS);
        Ok(match e.op {
            Op::FConvert => convert::float_to_float(from.float()?, to.float()?, to_float),
            Op::ConvertUToF | Op::ConvertSToF => {
                convert::int_to_float((from.int()?, from_signed), to.float()?, to_float)
            }
            Op::ConvertFToU | Op::ConvertFToS => {
                let mode = mode.unwrap_or(FPRoundingMode::RTZ);
                convert::float_to_int(from.float()?, (to.int()?, to_signed), mode)
            }
            _ => {
                let saturate = from_signed != to_signed
                    || self
                        .module()
                        .decoration(e.id, Decoration::SaturatedConversion)
                        .is_some();
                convert::int_to_int((from.int()?, from_signed), (to.int()?, to_signed), saturate)
            }
        })
    }

    fn bit_cast(&mut self, e: &Expression<'a>) -> Result<Vec<Register>> {
        let operand = self.operand(e.operands, 0)?;
        if operand.ty.is_pointer() && e.ty.is_pointer() {
            return Ok(operand.registers.to_vec());
        }
        let ((from, from_count), (to, to_count)) = (components(&operand.ty)?, components(&e.ty)?);
        if from.bits() * from_count != to.bits() * to_count {
            bail!("the types have different numbers of bits");
        }
        let parts = &operand.registers[..from_count as usize];
        let bits = if from == to {
            parts.to_vec()
        } else {
            let repack = |index| self.bit_field(parts, from, index * to.bits(), to);
            (0..to_count).map(repack).collect()
        };
        if e.ty.is_pointer() {
            return Ok(self.pointer_from_address(bits[0]).registers());
        }
        Ok(bits)
    }

    /// Extracts an integer of type `field` at bit `start` from the concatenation of `parts`, each
    /// of which has the type `part`.
    fn bit_field(&mut self, parts: &[Register], part: Int, start: u32, field: Int) -> Register {
        let mut result = self.out.constant(0);
        for index in start / part.bits()..(start + field.bits()).div_ceil(part.bits()) {
            let position = index * part.bits();
            let (down, up) = (
                start.saturating_sub(position),
                position.saturating_sub(start),
            );
            let merge =
                Operation::binary(move |sum, bits| sum | field.wrap(bits >> down << up)).bitwise();
            result = self.out.compute(&merge, &[result, parts[index as usize]]);
        }
        result
    }
}

/// The operation of one of Intel's conversions between a float and bfloat16 or TF32.
pub fn intel_conversion(op: Op) -> Operation {
    let nearest = |from, to| convert::float_to_float(from, to, FPRoundingMode::RTE);
    match op {
        Op::ConvertFToBF16INTEL => nearest(Float::Single, Float::BFloat16),
        Op::ConvertBF16ToFINTEL => nearest(Float::BFloat16, Float::Single),
        _ => convert::round_to_tf32(),
    }
}

/// The width and number of the components that a bit cast sees.
fn components(ty: &Type) -> Result<(Int, u32)> {
    if ty.is_pointer() {
        return Ok((Int::I64, 1));
    }
    Ok((ty.scalar()?.storage(), ty.registers as u32))
}
