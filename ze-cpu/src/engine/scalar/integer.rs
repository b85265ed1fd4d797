//! Integers of any width up to 64 bits.

use spirv::{Op, OpenclStd100Op as Cl};

use super::{Kind, Operation};

/// An integer type. Its values are held zero-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Int {
    /// How many of a `u64`'s high bits are not used.
    unused_bits: u32,
}

impl Int {
    pub const I32: Self = Self::new(32);
    pub const I64: Self = Self::new(64);

    /// `bits` is from 1 to 64.
    pub const fn new(bits: u32) -> Self {
        Self {
            unused_bits: 64 - bits,
        }
    }

    pub fn bits(self) -> u32 {
        64 - self.unused_bits
    }

    #[inline(always)]
    pub fn mask(self) -> u64 {
        u64::MAX.wrapping_shr(self.unused_bits)
    }

    #[inline(always)]
    pub fn sign_bit(self) -> u64 {
        (1u64 << 63).wrapping_shr(self.unused_bits)
    }

    #[inline(always)]
    pub fn wrap(self, value: u64) -> u64 {
        value & self.mask()
    }

    #[inline(always)]
    pub fn signed(self, value: u64) -> i64 {
        (value ^ self.sign_bit()).wrapping_sub(self.sign_bit()) as i64
    }

    /// The number that the bits stand for.
    pub fn value(self, bits: u64, signed: bool) -> i128 {
        if signed {
            self.signed(self.wrap(bits)).into()
        } else {
            self.wrap(bits).into()
        }
    }

    /// The bits of the nearest number that the type can hold.
    pub fn saturate(self, value: i128, signed: bool) -> u64 {
        let (least, greatest) = if signed {
            (-i128::from(self.sign_bit()), self.sign_bit() - 1)
        } else {
            (0, self.mask())
        };
        self.wrap(value.clamp(least, greatest.into()) as u64)
    }

    /// Reduces a shift count. SPIR-V leaves a count that is too large undefined, and GPUs use its
    /// low bits.
    #[inline(always)]
    fn distance(self, amount: u64) -> u32 {
        amount as u32 & (self.bits().next_power_of_two() - 1)
    }
}

/// The core instruction `op`, for operands of type `int`, and how many operands it takes.
pub fn core(op: Op, int: Int) -> Option<(Operation, usize)> {
    let unary = match op {
        Op::SNegate => Operation::unary(move |a| int.wrap(a.wrapping_neg())),
        Op::Not | Op::LogicalNot => Operation::unary(move |a| int.wrap(!a)).bitwise(),
        Op::BitCount => Operation::with_shared_loop(|a, _, _| a.count_ones().into()),
        Op::BitReverse => {
            Operation::with_shared_loop(move |a, _, _| a.reverse_bits() >> int.unused_bits)
        }
        _ => return Some((binary(op, int)?, 2)),
    };
    Some((unary, 1))
}

/// The core instruction `op`, if it takes two integers.
fn binary(op: Op, int: Int) -> Option<Operation> {
    // Flipping some bits of both operands turns any comparison into an unsigned "less than".
    let compare = |sign: u64, reverse: bool, negate: bool| {
        let flip = if reverse { !sign } else { sign };
        Operation::binary(move |a, b| u64::from((a ^ flip < b ^ flip) != negate))
            .of_kind(Kind::Ordering { sign })
    };
    let signed_division = |divide: fn(i64, i64) -> i64| {
        Operation::binary(move |a, b| match int.signed(b) {
            0 => int.mask(),
            b => int.wrap(divide(int.signed(a), b) as u64),
        })
    };
    let sign = int.sign_bit();
    Some(match op {
        Op::IAdd => add(int),
        Op::ISub => subtract(int),
        Op::IMul | Op::MatrixTimesScalar => multiply(int),
        Op::UDiv => Operation::binary(move |a, b| a.checked_div(b).unwrap_or(int.mask())),
        Op::UMod => Operation::binary(move |a, b| a.checked_rem(b).unwrap_or(int.mask())),
        Op::SDiv => signed_division(i64::wrapping_div),
        Op::SRem => signed_division(i64::wrapping_rem),
        Op::SMod => signed_division(|a, b| match a.wrapping_rem(b) {
            rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
            rest => rest,
        }),
        Op::ShiftLeftLogical => {
            Operation::binary(move |a, b| int.wrap(a << int.distance(b))).bitwise()
        }
        Op::ShiftRightLogical => Operation::binary(move |a, b| a >> int.distance(b)).bitwise(),
        Op::ShiftRightArithmetic => {
            Operation::binary(move |a, b| int.wrap((int.signed(a) >> int.distance(b)) as u64))
                .bitwise()
        }
        Op::BitwiseAnd | Op::LogicalAnd => and(),
        Op::BitwiseOr | Op::LogicalOr => or(),
        Op::BitwiseXor | Op::LogicalNotEqual => xor(),
        Op::IEqual | Op::LogicalEqual => equal(),
        Op::INotEqual => Operation::binary(|a, b| u64::from(a != b)).of_kind(Kind::Equality),
        Op::ULessThan => compare(0, false, false),
        Op::UGreaterThanEqual => compare(0, false, true),
        Op::UGreaterThan => compare(0, true, false),
        Op::ULessThanEqual => compare(0, true, true),
        Op::SLessThan => compare(sign, false, false),
        Op::SGreaterThanEqual => compare(sign, false, true),
        Op::SGreaterThan => compare(sign, true, false),
        Op::SLessThanEqual => compare(sign, true, true),
        _ => return None,
    })
}

pub fn add(int: Int) -> Operation {
    Operation::binary(move |a, b| int.wrap(a.wrapping_add(b))).of_kind(Kind::Sum)
}

pub fn subtract(int: Int) -> Operation {
    Operation::binary(move |a, b| int.wrap(a.wrapping_sub(b))).of_kind(Kind::Sum)
}

pub fn multiply(int: Int) -> Operation {
    Operation::binary(move |a, b| int.wrap(a.wrapping_mul(b))).of_kind(Kind::Product)
}

/// `a * b + c`
pub fn multiply_add(int: Int) -> Operation {
    Operation::ternary(move |a, b, c| int.wrap(a.wrapping_mul(b).wrapping_add(c)))
}

pub fn equal() -> Operation {
    Operation::binary(|a, b| u64::from(a == b)).of_kind(Kind::Equality)
}

pub fn and() -> Operation {
    Operation::binary(|a, b| a & b).bitwise()
}

pub fn or() -> Operation {
    Operation::binary(|a, b| a | b).bitwise()
}

pub fn xor() -> Operation {
    Operation::binary(|a, b| a ^ b).bitwise()
}

/// The bits of `b` where `c` has ones, and of `a` elsewhere.
pub fn select_bits() -> Operation {
    Operation::ternary(|a, b, c| a & !c | b & c).bitwise()
}

/// The element at `index` in a scalar that is packed with elements of type `int`, extended to 64
/// bits.
pub fn extract(int: Int, index: u32, signed: bool) -> Operation {
    let shift = index * int.bits();
    Operation::unary(move |packed| int.value(int.wrap(packed >> shift), signed) as u64).bitwise()
}

/// The smaller operand, or the larger.
pub fn extreme(int: Int, signed: bool, larger: bool) -> Operation {
    let flip = if signed { int.sign_bit() } else { 0 };
    Operation::binary(move |a, b| {
        if (a ^ flip < b ^ flip) != larger {
            a
        } else {
            b
        }
    })
}

/// The high half of `a * b`.
pub fn multiply_high(int: Int, signed: bool) -> Operation {
    Operation::with_shared_loop(move |a, b, _| int.wrap(high_half(int, signed, a, b)))
}

fn high_half(int: Int, signed: bool, a: u64, b: u64) -> u64 {
    // The product of two unsigned 64-bit numbers can wrap an `i128`, but its bits stay right.
    (int.value(a, signed).wrapping_mul(int.value(b, signed)) >> int.bits()) as u64
}

/// The integer function `op` of `OpenCL.std`, and how many operands it takes.
pub fn extended(op: Cl, int: Int) -> Option<(Operation, usize)> {
    let signed = matches!(
        op,
        Cl::s_abs
            | Cl::s_abs_diff
            | Cl::s_add_sat
            | Cl::s_sub_sat
            | Cl::s_mad_sat
            | Cl::s_hadd
            | Cl::s_rhadd
            | Cl::s_clamp
            | Cl::s_min
            | Cl::s_max
            | Cl::s_mul_hi
            | Cl::s_mad_hi
    );
    // Computes with the operands' true values, then wraps or saturates.
    let exact = |saturate: bool, f: fn(i128, i128, i128) -> i128| {
        Operation::with_shared_loop(move |a, b, c| {
            let [a, b, c] = [a, b, c].map(|bits| int.value(bits, signed));
            match f(a, b, c) {
                result if saturate => int.saturate(result, signed),
                result => int.wrap(result as u64),
            }
        })
    };
    let bits = int.bits();
    Some(match op {
        Cl::s_abs | Cl::u_abs => (exact(false, |a, _, _| a.abs()), 1),
        Cl::s_abs_diff | Cl::u_abs_diff => (exact(false, |a, b, _| (a - b).abs()), 2),
        Cl::s_add_sat | Cl::u_add_sat => (exact(true, |a, b, _| a + b), 2),
        Cl::s_sub_sat | Cl::u_sub_sat => (exact(true, |a, b, _| a - b), 2),
        Cl::s_mad_sat | Cl::u_mad_sat => {
            let mad = |a: i128, b, c| a.saturating_mul(b).saturating_add(c);
            (exact(true, mad), 3)
        }
        Cl::s_hadd | Cl::u_hadd => (exact(false, |a, b, _| (a + b) >> 1), 2),
        Cl::s_rhadd | Cl::u_rhadd => (exact(false, |a, b, _| (a + b + 1) >> 1), 2),
        Cl::s_clamp | Cl::u_clamp => (exact(false, |a, b, c| a.max(b).min(c)), 3),
        Cl::s_min | Cl::u_min => (extreme(int, signed, false), 2),
        Cl::s_max | Cl::u_max => (extreme(int, signed, true), 2),
        Cl::s_mul_hi | Cl::u_mul_hi => (multiply_high(int, signed), 2),
        Cl::s_mad_hi | Cl::u_mad_hi => {
            let mad = move |a, b, c| int.wrap(high_half(int, signed, a, b).wrapping_add(c));
            (Operation::with_shared_loop(mad), 3)
        }
        // Operands beyond 24 bits give a result that the implementation may choose.
        Cl::s_mul24 | Cl::u_mul24 => (multiply(int), 2),
        Cl::s_mad24 | Cl::u_mad24 => (multiply_add(int), 3),
        Cl::clz => {
            let count = move |a, _, _| (int.wrap(a).leading_zeros() - int.unused_bits).into();
            (Operation::with_shared_loop(count), 1)
        }
        Cl::ctz => {
            let count = move |a: u64, _, _| a.trailing_zeros().min(bits).into();
            (Operation::with_shared_loop(count), 1)
        }
        Cl::popcount => core(Op::BitCount, int)?,
        Cl::rotate => {
            let rotate = move |a: u64, b: u64| {
                let distance = b as u32 % bits;
                int.wrap(a << distance | a.unbounded_shr(bits - distance))
            };
            (Operation::binary(rotate).bitwise(), 2)
        }
        Cl::s_upsample | Cl::u_upsample => {
            let join = move |high: u64, low, _| high.unbounded_shl(bits) | low;
            (Operation::with_shared_loop(join), 2)
        }
        Cl::bitselect => (select_bits(), 3),
        _ => return None,
    })
}
