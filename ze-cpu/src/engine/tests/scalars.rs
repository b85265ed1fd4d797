//! Compares the engine's arithmetic with Rust's own.

use fastrand::Rng;
use spirv::{FPRoundingMode as Mode, Op, OpenclStd100Op as Cl};

use crate::engine::scalar::{Float, Int, Operation, convert, float, integer, math};

/// Returns random bits, which are often near a boundary value.
fn awkward(random: &mut Rng) -> u64 {
    let power = 1u64 << random.u32(..64);
    match random.u32(..4) {
        0 => random.u64(..),
        1 => random.u64(..) >> random.u32(..64),
        2 => power.wrapping_add_signed(random.i64(-2..3)),
        _ => power.wrapping_neg() | random.u64(..3),
    }
}

#[test]
fn every_operation_has_a_result_for_any_bits() {
    let mut operations: Vec<Operation> = Vec::new();
    for code in 0..400 {
        let (op, function) = (Op::from_u32(code), Cl::from_u32(code));
        for int in [1, 8, 24, 32, 64].map(Int::new) {
            operations.extend(op.and_then(|op| Some(integer::core(op, int)?.0)));
            operations.extend(function.and_then(|op| Some(integer::extended(op, int)?.0)));
        }
        for float in [Float::Half, Float::Single, Float::Double] {
            operations.extend(op.and_then(|op| Some(float::core(op, float)?.0)));
            operations.extend(function.and_then(|op| Some(math::extended(op, float)?.0)));
            operations.extend(function.and_then(|op| math::second_result(op, float)));
        }
    }
    assert!(operations.len() > 600);
    let random = &mut Rng::with_seed(1);
    for operation in operations {
        for _ in 0..500 {
            let [a, b, c] = [0; 3].map(|_| awkward(random));
            assert_eq!(operation.evaluate(a, b, c), operation.evaluate(a, b, c));
        }
    }
}

#[test]
fn each_rounding_mode_picks_the_right_neighbour() {
    let random = &mut Rng::with_seed(2);
    for _ in 0..100_000 {
        let value = libm::scalbn(awkward(random) as i64 as f64, random.i32(-220..80));
        let round = |mode| f32::from_bits(Float::Single.round(value, mode) as u32);
        let nearest = value as f32;
        let below = if f64::from(nearest) > value {
            nearest.next_down()
        } else {
            nearest
        };
        let above = if f64::from(nearest) < value {
            nearest.next_up()
        } else {
            nearest
        };
        let inward = if value < 0.0 { above } else { below };
        let found = [Mode::RTE, Mode::RTN, Mode::RTP, Mode::RTZ].map(round);
        assert_eq!(found, [nearest, below, above, inward], "{value:e}");
    }
}

#[test]
fn wide_integers_are_rounded_once() {
    let random = &mut Rng::with_seed(3);
    let convert = |signed, to| convert::int_to_float((Int::I64, signed), to, Mode::RTE);
    let (to_single, to_double) = (convert(true, Float::Single), convert(false, Float::Double));
    for bits in (0..100_000).map(|_| awkward(random)) {
        assert_eq!(
            to_single.evaluate(bits, 0, 0),
            u64::from((bits as i64 as f32).to_bits())
        );
        assert_eq!(to_double.evaluate(bits, 0, 0), (bits as f64).to_bits());
    }
}

#[test]
fn every_half_survives_a_double_and_ties_go_to_even() {
    let half = Float::Half;
    assert_eq!(
        [1, 0x3C00, 0x7BFF].map(|bits| half.value(bits)),
        [2f64.powi(-24), 1.0, 65504.0]
    );
    for bits in 0..0x7BFF {
        assert_eq!(half.nearest(-half.value(bits)), bits | 0x8000);
        let tie = f64::midpoint(half.value(bits), half.value(bits + 1));
        let rounded = [tie.next_down(), tie, tie.next_up()].map(|value| half.nearest(value));
        assert_eq!(rounded, [bits, bits.next_multiple_of(2), bits + 1]);
    }
    assert_eq!(
        [65519.9, 65520.0].map(|value| half.nearest(value)),
        [0x7BFF, 0x7C00]
    );
}

#[test]
fn functions_have_the_special_values_that_opencl_prescribes() {
    let double = f64::to_bits;
    let cases = [
        (Cl::sinpi, -3.0, 0, -0.0),
        (Cl::sinpi, 1e300, 0, 0.0),
        (Cl::cospi, 2.5, 0, 0.0),
        (Cl::cospi, -3.0, 0, -1.0),
        (Cl::tanpi, 1.0, 0, -0.0),
        (Cl::tanpi, 1.5, 0, f64::NEG_INFINITY),
        (Cl::fract, -1e-300, 0, 1f64.next_down()),
        (Cl::powr, 0.0, double(0.0), f64::NAN),
        (Cl::powr, 1.0, double(f64::INFINITY), f64::NAN),
        (Cl::powr, -0.0, double(-1.0), f64::INFINITY),
        (Cl::rootn, -1e300, 3, -1e100),
        (Cl::rootn, -4.0, 2, f64::NAN),
        (Cl::nextafter, 0.0, double(-1.0), -f64::from_bits(1)),
    ];
    for (op, x, y, expected) in cases {
        let (function, _) = math::extended(op, Float::Double).unwrap();
        let found = f64::from_bits(function.evaluate(double(x), y, 0));
        assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{op:?}({x})");
    }
}

/// Rust's own functions call the system's C library, which shares no code with ours.
#[test]
fn double_functions_are_within_the_bounds_of_opencl() {
    type Reference = fn(f64, f64) -> f64;
    let cases: [(Cl, Reference, u64); 20] = [
        (Cl::acos, |x, _| x.acos(), 4),
        (Cl::asin, |x, _| x.asin(), 4),
        (Cl::atan, |x, _| x.atan(), 5),
        (Cl::atan2, f64::atan2, 6),
        (Cl::cos, |x, _| x.cos(), 4),
        (Cl::cosh, |x, _| x.cosh(), 4),
        (Cl::exp, |x, _| x.exp(), 3),
        (Cl::exp2, |x, _| x.exp2(), 3),
        (Cl::exp10, |x, _| 10f64.powf(x), 3),
        (Cl::expm1, |x, _| x.exp_m1(), 3),
        (Cl::hypot, f64::hypot, 4),
        (Cl::log, |x, _| x.ln(), 3),
        (Cl::log2, |x, _| x.log2(), 3),
        (Cl::log10, |x, _| x.log10(), 3),
        (Cl::log1p, |x, _| x.ln_1p(), 2),
        (Cl::pow, f64::powf, 16),
        (Cl::sin, |x, _| x.sin(), 4),
        (Cl::sinh, |x, _| x.sinh(), 4),
        (Cl::tan, |x, _| x.tan(), 5),
        (Cl::tanh, |x, _| x.tanh(), 5),
    ];
    let random = &mut Rng::with_seed(4);
    for (op, reference, ulps) in cases {
        let (function, _) = math::extended(op, Float::Double).unwrap();
        for _ in 0..5000 {
            let [x, y] = [0; 2].map(|_| libm::scalbn(random.f64() - 0.5, random.i32(-30..30)));
            let (found, expected) = (
                function.evaluate(x.to_bits(), y.to_bits(), 0),
                reference(x, y),
            );
            let both_nan = expected.is_nan() && f64::from_bits(found).is_nan();
            assert!(
                both_nan || found.abs_diff(expected.to_bits()) <= ulps,
                "{op:?}({x}, {y})"
            );
        }
    }
}
