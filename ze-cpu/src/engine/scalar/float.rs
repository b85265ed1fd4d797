//! The four float formats, and the core instructions on them.

use spirv::{FPRoundingMode, Op};

use super::{Kind, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    Half,
    /// bfloat16, which is the upper half of a `Single`.
    BFloat16,
    Single,
    Double,
}

impl Float {
    pub fn bits(self) -> u32 {
        match self {
            Self::Half | Self::BFloat16 => 16,
            Self::Single => 32,
            Self::Double => 64,
        }
    }

    pub fn fraction_bits(self) -> u32 {
        match self {
            Self::Half => 10,
            Self::BFloat16 => 7,
            Self::Single => 23,
            Self::Double => 52,
        }
    }

    pub fn bias(self) -> i32 {
        (1 << (self.bits() - self.fraction_bits() - 2)) - 1
    }

    pub fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    pub fn infinity(self) -> u64 {
        self.sign_bit() - (1 << self.fraction_bits())
    }

    /// The number that the bits stand for, which an `f64` holds exactly.
    #[inline]
    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::Half => half_value(bits),
            Self::BFloat16 => single(bits << 16).into(),
            Self::Single => single(bits).into(),
            Self::Double => f64::from_bits(bits),
        }
    }

    /// The bits of the float that is nearest to `value`.
    #[inline]
    pub fn nearest(self, value: f64) -> u64 {
        match self {
            Self::Half | Self::BFloat16 => self.round(value, FPRoundingMode::RTE),
            Self::Single => (value as f32).to_bits().into(),
            Self::Double => value.to_bits(),
        }
    }

    /// Computes in double precision, then rounds. For `+ - * /` and `sqrt` that is correctly rounded,
    /// since a double has more than twice the bits of the narrower types.
    pub fn widened(self, f: fn(f64, f64, f64) -> f64) -> Operation {
        Operation::with_shared_loop(move |a, b, c| {
            self.nearest(f(self.value(a), self.value(b), self.value(c)))
        })
        .of_kind(Kind::Float)
    }

    pub fn add(self) -> Operation {
        native!(self, |a, b, _| a + b)
    }

    pub fn multiply(self) -> Operation {
        native!(self, |a, b, _| a * b)
    }

    pub fn equal(self) -> Operation {
        Operation::with_shared_loop(move |a, b, _| u64::from(self.value(a) == self.value(b)))
            .of_kind(Kind::Float)
    }

    /// The smaller operand, or the larger if `larger` is set. If only one operand is a NaN, the
    /// result is the other.
    pub fn extreme(self, larger: bool) -> Operation {
        if larger {
            native!(self, |a, b, _| a.max(b))
        } else {
            native!(self, |a, b, _| a.min(b))
        }
    }
}

#[inline(always)]
pub fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn half_value(bits: u64) -> f64 {
    let half = Float::Half;
    let magnitude = match bits & (half.sign_bit() - 1) {
        magnitude if magnitude > half.infinity() => f64::NAN,
        magnitude if magnitude == half.infinity() => f64::INFINITY,
        magnitude => {
            let (significand, exponent) = half.decompose(magnitude);
            libm::scalbn(significand as f64, exponent)
        }
    };
    if bits & half.sign_bit() == 0 {
        magnitude
    } else {
        -magnitude
    }
}

/// An operation that runs in the CPU's own `f32` or `f64`, for the instructions where speed matters.
macro_rules! native {
    ($float:expr, |$a:pat_param, $b:pat_param, $c:pat_param| $body:expr) => {{
        use $crate::engine::scalar::float::{Float, single};
        let operation = match $float {
            narrow @ (Float::Half | Float::BFloat16) => narrow.widened(|$a, $b, $c| $body),
            Float::Single => Operation::ternary(|a, b, c| {
                let ($a, $b, $c) = (single(a), single(b), single(c));
                f32::to_bits($body).into()
            }),
            Float::Double => Operation::ternary(|a, b, c| {
                let ($a, $b, $c) = (f64::from_bits(a), f64::from_bits(b), f64::from_bits(c));
                f64::to_bits($body)
            }),
        };
        operation.of_kind($crate::engine::scalar::Kind::Float)
    }};
}
pub(super) use native;

/// The core instruction `op`, for operands of type `float`, and how many operands it takes.
pub fn core(op: Op, float: Float) -> Option<(Operation, usize)> {
    let (sign, infinity) = (float.sign_bit(), float.infinity());
    let magnitude_in = |least: u64, greatest: u64| {
        Operation::unary(move |a| u64::from((least..=greatest).contains(&(a & !sign))))
    };
    let (operation, operands) = match op {
        Op::FNegate => (Operation::unary(move |a| a ^ sign).bitwise(), 1),
        Op::FAdd => (float.add(), 2),
        Op::FSub => (native!(float, |a, b, _| a - b), 2),
        Op::FMul | Op::VectorTimesScalar | Op::MatrixTimesScalar => (float.multiply(), 2),
        Op::FDiv => (native!(float, |a, b, _| a / b), 2),
        Op::FRem => (float.widened(|a, b, _| a % b), 2),
        Op::FMod => {
            let modulo = |a: f64, b: f64, _| match a % b {
                0.0 => 0f64.copysign(b),
                rest if (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest,
            };
            (float.widened(modulo), 2)
        }
        Op::IsNan => (magnitude_in(infinity + 1, u64::MAX), 1),
        Op::IsInf => (magnitude_in(infinity, infinity), 1),
        Op::IsFinite => (magnitude_in(0, infinity - 1), 1),
        Op::IsNormal => (magnitude_in(1 << float.fraction_bits(), infinity - 1), 1),
        Op::SignBitSet => (
            Operation::with_shared_loop(move |a, _, _| u64::from(a & sign != 0)).bitwise(),
            1,
        ),
        _ => (comparison(op, float)?, 2),
    };
    Some((operation.of_kind(Kind::Float), operands))
}

fn comparison(op: Op, float: Float) -> Option<Operation> {
    // Each unordered comparison is the negation of an ordered one.
    let (less, equal, greater, negate) = match op {
        Op::FOrdLessThan => (true, false, false, false),
        Op::FOrdLessThanEqual => (true, true, false, false),
        Op::FOrdEqual => (false, true, false, false),
        Op::FOrdGreaterThanEqual => (false, true, true, false),
        Op::FOrdGreaterThan => (false, false, true, false),
        Op::FOrdNotEqual | Op::LessOrGreater => (true, false, true, false),
        Op::Ordered => (true, true, true, false),
        Op::FUnordGreaterThanEqual => (true, false, false, true),
        Op::FUnordGreaterThan => (true, true, false, true),
        Op::FUnordNotEqual => (false, true, false, true),
        Op::FUnordLessThan => (false, true, true, true),
        Op::FUnordLessThanEqual => (false, false, true, true),
        Op::FUnordEqual => (true, false, true, true),
        Op::Unordered => (true, true, true, true),
        _ => return None,
    };
    let compare = move |a: f64, b: f64| {
        u64::from((less & (a < b) | equal & (a == b) | greater & (a > b)) != negate)
    };
    Some(match float {
        Float::Single => Operation::binary(move |a, b| compare(single(a).into(), single(b).into())),
        _ => Operation::binary(move |a, b| compare(float.value(a), float.value(b))),
    })
}
