//! The float functions of `OpenCL.std` that work on each component alone.
//!
//! Halves and singles are computed as doubles and rounded once, which puts them within one unit in the
//! last place. `native_` and `half_` functions are as exact as the full ones.

use std::f64::consts::PI;

use spirv::OpenclStd100Op as Cl;

use super::float::native;
use super::{Float, Int, Kind, Operation};

/// The function `op` for results of type `float`, and how many operands it takes.
pub fn extended(op: Cl, float: Float) -> Option<(Operation, usize)> {
    let sign = float.sign_bit();
    let with_int = |f: fn(f64, i32) -> f64| {
        Operation::with_shared_loop(move |a, n, _| float.nearest(f(float.value(a), n as i32)))
    };
    let (operation, operands) = match op {
        Cl::fabs => (Operation::unary(move |a| a & !sign).bitwise(), 1),
        Cl::copysign => (
            Operation::binary(move |a, b| a & !sign | b & sign).bitwise(),
            2,
        ),
        Cl::sqrt | Cl::half_sqrt | Cl::native_sqrt => (native!(float, |a, _, _| a.sqrt()), 1),
        Cl::fmax | Cl::fmax_common => (float.extreme(true), 2),
        Cl::fmin | Cl::fmin_common => (float.extreme(false), 2),
        Cl::mad => (native!(float, |a, b, c| a * b + c), 3),
        Cl::fma => (native!(float, |a, b, c| a.mul_add(b, c)), 3),
        Cl::fclamp => (float.widened(|x, low, high| x.max(low).min(high)), 3),
        Cl::mix => (float.widened(|a, b, t| a + (b - a) * t), 3),
        Cl::smoothstep => (float.widened(smoothstep), 3),
        Cl::ldexp => (with_int(libm::scalbn), 2),
        Cl::pown => (with_int(|x, n| libm::pow(x, n.into())), 2),
        Cl::rootn => (with_int(rootn), 2),
        Cl::nextafter => (
            Operation::with_shared_loop(move |a, b, _| next_after(float, a, b)),
            2,
        ),
        Cl::nan => {
            let quiet = 1 << (float.fraction_bits() - 1);
            let nan = move |code: u64, _, _| float.infinity() | quiet | code & (quiet - 1);
            (Operation::with_shared_loop(nan), 1)
        }
        Cl::fract => {
            let below_one = float.value(float.nearest(1.0) - 1);
            let fract = move |a, _, _| match float.value(a) {
                x if x.is_nan() || x == 0.0 => a,
                x if x.is_infinite() => a & sign,
                x => float.nearest((x - x.floor()).min(below_one)),
            };
            (Operation::with_shared_loop(fract), 1)
        }
        _ => match of_one(op) {
            Some(f) => (lift(float, f), 1),
            None => {
                let f = of_two(op)?;
                let apply = move |a, b, _| float.nearest(f(float.value(a), float.value(b)));
                (Operation::with_shared_loop(apply), 2)
            }
        },
    };
    Some((operation.of_kind(Kind::Float), operands))
}

/// The second result of a function that stores one through its last operand.
pub fn second_result(op: Cl, float: Float) -> Option<Operation> {
    Some(match op {
        Cl::fract => lift(float, f64::floor),
        Cl::modf => lift(float, f64::trunc),
        Cl::sincos => lift(float, libm::cos),
        Cl::frexp => to_int(float, |x, _| libm::frexp(x).1),
        Cl::lgamma_r => to_int(float, |x, _| libm::lgamma_r(x).1),
        Cl::remquo => to_int(float, |x, y| libm::remquo(x, y).1 % 128),
        _ => return None,
    })
}

pub fn ilogb(float: Float) -> Operation {
    // OpenCL C's FP_ILOGBNAN is INT_MAX.
    to_int(
        float,
        |x, _| if x.is_nan() { i32::MAX } else { libm::ilogb(x) },
    )
}

fn lift(float: Float, f: fn(f64) -> f64) -> Operation {
    Operation::unary(move |a| float.nearest(f(float.value(a)))).of_kind(Kind::Float)
}

fn to_int(float: Float, f: fn(f64, f64) -> i32) -> Operation {
    Operation::with_shared_loop(move |a, b, _| {
        Int::I32.wrap(f(float.value(a), float.value(b)) as u64)
    })
    .of_kind(Kind::Float)
}

fn of_one(op: Cl) -> Option<fn(f64) -> f64> {
    Some(match op {
        Cl::acos => libm::acos,
        Cl::acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        Cl::acospi => |x| libm::acos(x) / PI,
        Cl::asin => libm::asin,
        Cl::asinh => libm::asinh,
        Cl::asinpi => |x| libm::asin(x) / PI,
        Cl::atan => libm::atan,
        Cl::atanh => libm::atanh,
        Cl::atanpi => |x| libm::atan(x) / PI,
        Cl::cbrt => libm::cbrt,
        Cl::ceil => f64::ceil,
        Cl::cos | Cl::half_cos | Cl::native_cos => libm::cos,
        Cl::cosh => libm::cosh,
        Cl::cospi => cospi,
        Cl::degrees => f64::to_degrees,
        Cl::erf => libm::erf,
        Cl::erfc => libm::erfc,
        Cl::exp | Cl::half_exp | Cl::native_exp => libm::exp,
        Cl::exp2 | Cl::half_exp2 | Cl::native_exp2 => libm::exp2,
        Cl::exp10 | Cl::half_exp10 | Cl::native_exp10 => |x| libm::pow(10.0, x),
        Cl::expm1 => libm::expm1,
        Cl::floor => f64::floor,
        Cl::frexp => |x| libm::frexp(x).0,
        Cl::lgamma | Cl::lgamma_r => libm::lgamma,
        Cl::log | Cl::half_log | Cl::native_log => libm::log,
        Cl::log2 | Cl::half_log2 | Cl::native_log2 => libm::log2,
        Cl::log10 | Cl::half_log10 | Cl::native_log10 => libm::log10,
        Cl::log1p => libm::log1p,
        Cl::logb => |x| match x {
            0.0 => f64::NEG_INFINITY,
            x if x.is_finite() => libm::ilogb(x).into(),
            x => x.abs(),
        },
        Cl::modf => |x| libm::modf(x).0,
        Cl::radians => f64::to_radians,
        Cl::half_recip | Cl::native_recip => f64::recip,
        Cl::rint => f64::round_ties_even,
        Cl::round => f64::round,
        Cl::rsqrt | Cl::half_rsqrt | Cl::native_rsqrt => |x| x.sqrt().recip(),
        Cl::sign => |x| match x {
            0.0 => x,
            x if x.is_nan() => 0.0,
            x => x.signum(),
        },
        Cl::sin | Cl::half_sin | Cl::native_sin | Cl::sincos => libm::sin,
        Cl::sinh => libm::sinh,
        Cl::sinpi => sinpi,
        Cl::tan | Cl::half_tan | Cl::native_tan => libm::tan,
        Cl::tanh => libm::tanh,
        Cl::tanpi => |x| sinpi(x) / cospi(x),
        Cl::tgamma => libm::tgamma,
        Cl::trunc => f64::trunc,
        _ => return None,
    })
}

fn of_two(op: Cl) -> Option<fn(f64, f64) -> f64> {
    Some(match op {
        Cl::atan2 => libm::atan2,
        Cl::atan2pi => |y, x| libm::atan2(y, x) / PI,
        Cl::half_divide | Cl::native_divide => |x, y| x / y,
        Cl::fdim => libm::fdim,
        Cl::fmod => |x, y| x % y,
        Cl::hypot => libm::hypot,
        Cl::maxmag => |x, y| match (x.abs(), y.abs()) {
            (a, b) if a > b => x,
            (a, b) if b > a => y,
            _ => x.max(y),
        },
        Cl::minmag => |x, y| match (x.abs(), y.abs()) {
            (a, b) if a < b => x,
            (a, b) if b < a => y,
            _ => x.min(y),
        },
        Cl::pow => libm::pow,
        Cl::powr | Cl::half_powr | Cl::native_powr => powr,
        Cl::remainder | Cl::remquo => libm::remainder,
        Cl::step => |edge, x| if x < edge { 0.0 } else { 1.0 },
        _ => return None,
    })
}

/// Reduces the angle exactly before multiplying by π. Otherwise the result at an integer would not
/// be exactly zero.
fn sinpi(x: f64) -> f64 {
    let turn = x.abs() % 2.0;
    let within = turn % 1.0;
    let magnitude = libm::sin(PI * within.min(1.0 - within));
    let value = if turn > 1.0 { -magnitude } else { magnitude };
    value * x.signum()
}

fn cospi(x: f64) -> f64 {
    let turn = x.abs() % 2.0;
    match turn.min(2.0 - turn) {
        angle if angle < 0.25 => libm::cos(PI * angle),
        angle => libm::sin(PI * (0.5 - angle)),
    }
}

/// Computes `exp(y × log(x))`, which is NaN for several inputs for which `pow` is defined.
fn powr(x: f64, y: f64) -> f64 {
    if (y * libm::log(x)).is_nan() {
        f64::NAN
    } else {
        libm::pow(x.abs(), y)
    }
}

fn rootn(x: f64, n: i32) -> f64 {
    let odd = n % 2 != 0;
    if n == 0 || (x < 0.0 && !odd) {
        return f64::NAN;
    }
    // 1/n is inexact, and the logarithm of x magnifies its error, so the result is corrected for
    // it.
    let n = f64::from(n);
    let power = n.recip();
    let mut root = libm::pow(x.abs(), power);
    if root.is_normal() {
        root += root * ((-power).mul_add(n, 1.0) / n * libm::log(x.abs()));
    }
    if odd { root.copysign(x) } else { root }
}

fn smoothstep(low: f64, high: f64, x: f64) -> f64 {
    let t = ((x - low) / (high - low)).clamp(0.0, 1.0);
    t * t * (3.0 - 2.0 * t)
}

fn next_after(float: Float, from: u64, toward: u64) -> u64 {
    match (float.value(from), float.value(toward)) {
        (x, y) if x.is_nan() || y.is_nan() => float.nearest(f64::NAN),
        (x, y) if x == y => toward,
        (0.0, _) => toward & float.sign_bit() | 1,
        (x, y) if (x < y) == (x > 0.0) => from.wrapping_add(1),
        _ => from.wrapping_sub(1),
    }
}
