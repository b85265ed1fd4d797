//! Modules shaped to make a careless reader overflow its stack or run for hours.

use spirv::Op;
use ze_spirv::ErrorKind;

use crate::assert_refused;
use crate::builder::{BOUND, Builder};
use crate::signatures::layout;
use crate::writes::is_written;

#[test]
fn types_that_double_at_each_level_are_laid_out_once() {
    let huge = Some((4 << 60, 4, false));
    for (levels, expected) in [(60, huge), (1000, None)] {
        let mut b = Builder::new();
        let ty = (0..levels).fold(b.int, |ty, _| b.declare(Op::TypeStruct, &[ty, ty]));
        assert_eq!(layout(&b.as_param(ty)), expected);
    }
}

#[test]
fn types_nest_to_any_depth() {
    let mut b = Builder::new();
    let ty = (0..100_000).fold(b.pointer, |ty, _| b.declare(Op::TypeStruct, &[ty]));
    assert_eq!(layout(&b.as_param(ty)), Some((8, 8, true)));
}

#[test]
fn many_kernels_share_one_deep_call_graph() {
    const COUNT: usize = 20_000;
    let mut b = Builder::new();
    let double = b.declare(Op::TypeFloat, &[64]);
    let zero = b.value(Op::ConstantNull, double, &[]);
    let mut callee = b.function(&[b.pointer], |b, p| b.op(Op::Store, &[p[0], zero]));
    for level in 0..COUNT {
        callee = b.function(&[b.pointer], |b, p| {
            b.value(Op::FunctionCall, b.void, &[callee, p[0]]);
            b.value(Op::FunctionCall, b.void, &[callee, p[0]]);
        });
        b.entry_point(callee, &format!("k{level}"));
    }
    let module = b.parse();
    assert_eq!(module.kernels().len(), COUNT);
    for kernel in module.kernels() {
        assert!(kernel.uses_fp64 && is_written(&kernel.params[0].kind));
    }
}

#[test]
fn a_long_parameter_list_is_read_but_not_copied_without_end() {
    let mut b = Builder::new();
    let function = b.kernel(&vec![b.int; 20_000], |_, _| {});
    assert_eq!(b.parse().kernels()[0].params.len(), 20_000);
    for alias in 0..20_000 {
        b.entry_point(function, &format!("k{alias}"));
    }
    assert_refused(&b.bytes(), ErrorKind::TooLarge, "signatures");
}

#[test]
fn a_long_parameter_name_is_not_copied_without_end() {
    let mut b = Builder::new();
    let function = b.kernel(&[b.int], |_, _| {});
    b.text(Op::Name, &[function + 1], &"n".repeat(200_000));
    for alias in 0..20_000 {
        b.entry_point(function, &format!("k{alias}"));
    }
    assert_refused(&b.bytes(), ErrorKind::TooLarge, "signatures");
}

#[test]
fn the_largest_bound_costs_nothing() {
    let mut b = Builder::new();
    b.words[BOUND] = u32::MAX - 4;
    assert_eq!(b.as_param(b.int).to_string(), "i32");
}

#[test]
fn a_module_above_one_gibibyte_is_refused() {
    // Zeroed pages that are never touched take no memory.
    let mut bytes = vec![0; (1 << 30) + 4];
    bytes[..4].copy_from_slice(&spirv::MAGIC_NUMBER.to_le_bytes());
    assert_refused(&bytes, ErrorKind::TooLarge, "1 GiB");
}
