//! Conversions between number types.

use spirv::FPRoundingMode as Mode;

use super::{Float, Int, Kind, Operation};

/// An integer type, and whether a conversion takes it as signed.
pub type Signed = (Int, bool);

/// The bits of a float that TF32 uses.
pub const TF32_BITS: u64 = 0xFFFF_E000;

pub fn int_to_int(
    (from, from_signed): Signed,
    (to, to_signed): Signed,
    saturate: bool,
) -> Operation {
    if saturate {
        Operation::with_shared_loop(move |a, _, _| {
            to.saturate(from.value(a, from_signed), to_signed)
        })
    } else if from_signed {
        Operation::unary(move |a| to.wrap(from.signed(a) as u64)).bitwise()
    } else {
        truncate(to)
    }
}

pub fn truncate(to: Int) -> Operation {
    Operation::unary(move |a| to.wrap(a)).bitwise()
}

/// Always saturates, and converts NaN to zero. That is also valid for a conversion without
/// saturation, whose result is undefined in those cases.
pub fn float_to_int(from: Float, (to, signed): Signed, mode: Mode) -> Operation {
    let round: fn(f64) -> f64 = match mode {
        Mode::RTE => f64::round_ties_even,
        Mode::RTZ => |value| value,
        Mode::RTP => f64::ceil,
        Mode::RTN => f64::floor,
    };
    Operation::unary(move |a| {
        let value = round(from.value(a));
        let whole = if signed {
            i128::from(value as i64)
        } else {
            i128::from(value as u64)
        };
        to.saturate(whole, signed)
    })
    .of_kind(Kind::Float)
}

pub fn int_to_float((from, signed): Signed, to: Float, mode: Mode) -> Operation {
    if mode == Mode::RTE && from.bits() <= 32 {
        // The integer is exact as a double, so there is only one rounding.
        return Operation::unary(move |a| to.nearest(from.value(a, signed) as i64 as f64))
            .of_kind(Kind::Float);
    }
    Operation::with_shared_loop(move |a, _, _| {
        let value = from.value(a, signed);
        to.round_exact(value < 0, value.unsigned_abs() as u64, 0, mode)
    })
    .of_kind(Kind::Float)
}

pub fn float_to_float(from: Float, to: Float, mode: Mode) -> Operation {
    let operation = match mode {
        Mode::RTE => Operation::unary(move |a| to.nearest(from.value(a))),
        _ => Operation::with_shared_loop(move |a, _, _| to.round(from.value(a), mode)),
    };
    operation.of_kind(Kind::Float)
}

/// Rounds a float to the nearest TF32 value, which has 10 fraction bits. The result is a float.
pub fn round_to_tf32() -> Operation {
    Operation::with_shared_loop(|a, _, _| match Float::Single.value(a).is_nan() {
        true => Float::Single.nearest(f64::NAN),
        false => Int::I32.wrap(a.wrapping_add(0xFFF + (a >> 13 & 1))) & TF32_BITS,
    })
    .of_kind(Kind::Float)
}
