//! Declarations that are rare, new or wrong.

use spirv::{AddressingModel, Decoration, ExecutionMode, LinkageType, Op, StorageClass};
use ze_spirv::{ErrorKind, ParamKind, Type};

use crate::assert_refused;
use crate::builder::{BOUND, Builder, string};
use crate::signatures::layout;

fn link(b: &mut Builder, id: u32, name: &str, linkage: LinkageType) {
    let start = [id, Decoration::LinkageAttributes as u32];
    let operands = [&start[..], &string(name), &[linkage as u32]].concat();
    b.op(Op::Decorate, &operands);
}

#[test]
fn specialisation_constants_are_listed_once_by_id() {
    let mut b = Builder::new();
    let bool = b.declare(Op::TypeBool, &[]);
    b.text(Op::Name, &[b.next_id()], "tile");
    for (spec_id, op, ty) in [
        (7, Op::SpecConstant, b.int),
        (2, Op::SpecConstantTrue, bool),
        (7, Op::SpecConstant, b.int),
    ] {
        let decoration = [b.next_id(), Decoration::SpecId as u32, spec_id];
        b.op(Op::Decorate, &decoration);
        b.value(op, ty, &[1][..usize::from(ty != bool)]);
    }
    b.kernel(&[], |_, _| {});

    let module = b.parse();
    let constants = module.constants().iter();
    let found: Vec<_> = constants
        .map(|c| (c.id, c.name.as_deref(), &c.ty))
        .collect();
    let int = Type::Int { bits: 32 };
    assert_eq!(found, [(7, Some("tile"), &int), (2, None, &Type::Bool)]);
}

#[test]
fn sizes_given_by_id_are_known_unless_they_can_be_specialised() {
    for (op, known) in [(Op::Constant, true), (Op::SpecConstant, false)] {
        let mut b = Builder::new();
        let four = b.value(op, b.int, &[4]);
        let array = b.declare(Op::TypeArray, &[b.int, four]);
        let kernel = b.kernel(&[array], |_, _| {});
        let mode = ExecutionMode::LocalSizeId as u32;
        b.op(Op::ExecutionModeId, &[kernel, mode, four, four, four]);

        assert_eq!(b.parse().kernels()[0].group_size, known.then_some([4; 3]));
        assert_eq!(layout(&b.first_param()), known.then_some((16, 4, false)));
    }
}

#[test]
fn odd_integer_widths_are_listed() {
    let mut b = Builder::new();
    let [odd, ..] = [24, 8, 128, 2].map(|bits| b.declare(Op::TypeInt, &[bits, 0]));
    assert_eq!(b.as_param(odd).to_string(), "i24");
    assert_eq!(b.parse().requirements().odd_int_widths, [2, 24, 128]);
    assert_eq!(Type::Int { bits: 24 }.size(), Some(4));
}

#[test]
fn a_struct_may_point_to_itself() {
    for (addressing, bytes) in [
        (AddressingModel::Physical32, 4),
        (AddressingModel::Physical64, 8),
    ] {
        let mut b = Builder::with_addressing(addressing);
        let storage = StorageClass::CrossWorkgroup as u32;
        let next = b.declare(Op::TypeForwardPointer, &[storage]);
        let node = b.declare(Op::TypeStruct, &[b.int, next]);
        b.op(Op::TypePointer, &[next, storage, node]);
        assert_eq!(layout(&b.as_param(node)), Some((2 * bytes, bytes, true)));
        assert_eq!(u64::from(b.parse().requirements().address_bits), 8 * bytes);
    }
}

#[test]
fn a_struct_is_continued_without_padding_between_its_parts() {
    let mut b = Builder::new();
    let byte = b.declare(Op::TypeInt, &[8, 0]);
    let long = b.declare(Op::TypeStruct, &[b.int, byte]);
    b.op(Op::TypeStructContinuedINTEL, &[byte, b.pointer]);
    assert_eq!(layout(&b.as_param(long)), Some((16, 8, true)));
}

#[test]
fn decorations_apply_directly_and_through_groups() {
    for (decoration, size, align) in [
        (&[Decoration::CPacked as u32][..], 12, 1),
        (&[Decoration::Alignment as u32, 64], 64, 64),
    ] {
        let mut b = Builder::new();
        b.op(Op::Decorate, &[&[b.next_id()], decoration].concat());
        let group = b.declare(Op::DecorationGroup, &[]);
        b.op(Op::GroupDecorate, &[group, b.next_id()]);
        let ty = b.declare(Op::TypeStruct, &[b.int, b.pointer]);
        assert_eq!(layout(&b.as_param(ty)), Some((size, align, true)));
    }
}

#[test]
fn a_wrapper_takes_its_annotations_from_the_function_inside() {
    let mut b = Builder::new();
    let pair = b.declare(Op::TypeStruct, &[b.int, b.int]);
    let private = b.pointer_to(StorageClass::Function, pair);
    let inner = b.function(&[private], |_, _| {});
    b.kernel(&[private], |b, params| {
        b.value(Op::FunctionCall, b.void, &[inner, params[0]]);
    });
    assert!(matches!(b.first_param(), ParamKind::Opaque(_)));

    let by_value = spirv::FunctionParameterAttribute::ByVal as u32;
    let attribute = Decoration::FuncParamAttr as u32;
    b.op(Op::Decorate, &[inner + 1, attribute, by_value]);
    b.text(Op::Name, &[inner], "k");
    b.text(Op::Name, &[inner + 1], "pair");
    let signature = b.parse().kernels()[0].to_string();
    assert_eq!(signature, "k(struct of 8 bytes pair)");
}

#[test]
fn source_types_may_hold_commas_and_dots() {
    let mut b = Builder::new();
    let record = "kernel_arg_type.a.b.pair<int, float>,class.id,";
    b.declare(Op::String, &string(record));
    let function = b.function(&[b.int; 2], |_, _| {});
    b.entry_point(function, "a.b");
    let module = b.parse();
    let params = module.kernels()[0].params.iter();
    let names: Vec<_> = params.flat_map(|p| p.type_name.as_deref()).collect();
    assert_eq!(names, ["pair<int, float>", "class.id"]);
}

#[test]
fn what_is_newer_than_the_reader_is_passed_over() {
    let mut b = Builder::new();
    b.op(Op::Capability, &[60_000]);
    b.op(Op::Decorate, &[b.int, 60_000, 1]);
    let future_type = b.id();
    b.raw(0xfff0, &[future_type]);
    b.declare(Op::TypeVector, &[future_type, 4]);
    assert_eq!(b.as_param(future_type).to_string(), "unknown type");
    assert_eq!(b.parse().capabilities(), ["60000"]);
    assert_eq!(b.parse().version(), (1, 6));
}

#[test]
fn a_library_needs_no_kernel_but_must_export_something() {
    let mut b = Builder::new();
    for name in [
        "_Z21__spirv_ocl_s_mad_sati",
        "llvm.assume",
        "global_barrier",
        "_Z4stepi",
    ] {
        let import = b.function(&[], |_, _| {});
        link(&mut b, import, name, LinkageType::Import);
    }
    assert_refused(&b.bytes(), ErrorKind::NoKernels, "no kernels");

    let export = b.function(&[], |_, _| {});
    link(&mut b, export, "helper", LinkageType::LinkOnceODR);
    assert_eq!(b.parse().exports(), ["helper"]);
    assert_eq!(b.parse().imports(), ["_Z4stepi"]);
}

#[test]
fn a_broken_rule_is_named() {
    type Damage = fn(&mut Builder);
    let cases: [(Damage, &str); 9] = [
        (|b| b.op(Op::TypeBool, &[b.int]), "defines %2 a second time"),
        (|b| b.words[BOUND] = 2, "outside the header's bound"),
        (|b| b.words.push(0), "has a length of zero"),
        (|b| b.op(Op::TypeInt, &[]), "has too few operands"),
        (|b| b.op(Op::Extension, &[!0]), "a string with no end"),
        (|b| b.op(Op::FunctionEnd, &[]), "outside any function"),
        (|b| b.entry_point(b.int, "n"), "kernel \"n\" has no code"),
        (|b| _ = b.kernel(&[], |_, _| {}), "two kernels are named"),
        (
            |b| b.words.extend(b.words.clone()),
            "a second SPIR-V module",
        ),
    ];
    for (damage, phrase) in cases {
        let mut b = Builder::new();
        b.kernel(&[], |_, _| {});
        damage(&mut b);
        assert_refused(&b.bytes(), ErrorKind::Malformed, phrase);
    }
}

#[test]
fn imports_that_intels_compiler_supplies_are_left_out() {
    let mut b = Builder::new();
    let supplied = [
        "_Z13get_global_idj",
        "_Z3sinf",
        "_Z3minii",
        "_Z7barrierj",
        "__devicelib_assert_fail",
    ];
    let others = ["sin", "_Z3sini", "_Z9get_scalef", "__devicelib_sinf"];
    for name in supplied.iter().chain(&others) {
        let linkage = [string(name), vec![LinkageType::Import as u32]].concat();
        let import = b.function(&[], |_, _| {});
        b.op(
            Op::Decorate,
            &[&[import, Decoration::LinkageAttributes as u32], &*linkage].concat(),
        );
    }
    b.kernel(&[], |_, _| {});
    assert_eq!(b.parse().imports(), others);
}

#[test]
fn built_in_of_the_wrong_width_is_named() {
    use spirv::BuiltIn::*;
    let mut b = Builder::new();
    for (built_in, bits) in [
        (WorkgroupId, 32),
        (GlobalSize, 64),
        (SubgroupId, 64),
        (WorkDim, 32),
    ] {
        let integer = b.declare(Op::TypeInt, &[bits, 0]);
        let vector = b.declare(Op::TypeVector, &[integer, 3]);
        let is_vector = matches!(built_in, WorkgroupId | GlobalSize);
        let pointer = b.pointer_to(
            StorageClass::Input,
            if is_vector { vector } else { integer },
        );
        b.op(
            Op::Decorate,
            &[b.next_id(), Decoration::BuiltIn as u32, built_in as u32],
        );
        b.value(Op::Variable, pointer, &[StorageClass::Input as u32]);
    }
    b.kernel(&[], |_, _| {});
    assert_eq!(
        b.parse().requirements().wrong_width_built_ins,
        ["WorkgroupId", "SubgroupId"]
    );
}

#[test]
fn kernels_memory_counts_each_variable_that_it_reaches_once() {
    let mut b = Builder::new();
    let integer = b.declare(Op::TypeInt, &[32, 0]);
    let length = b.value(Op::Constant, integer, &[100]);
    let array = b.declare(Op::TypeArray, &[integer, length]);
    let [local, private] =
        [StorageClass::Workgroup, StorageClass::Function].map(|it| b.pointer_to(it, array));
    let [first, second, _unused] =
        [(); 3].map(|()| b.value(Op::Variable, local, &[StorageClass::Workgroup as u32]));
    let cast = b.value(Op::SpecConstantOp, local, &[Op::Bitcast as u32, second]);
    let helper = b.function(&[], |b, _| {
        b.value(Op::Variable, private, &[StorageClass::Function as u32]);
        b.value(Op::Load, array, &[first]);
        b.value(Op::Load, array, &[cast]);
    });
    b.kernel(&[], |b, _| {
        b.value(Op::Load, array, &[first]);
        b.value(Op::FunctionCall, b.void, &[helper]);
        b.value(Op::FunctionCall, b.void, &[helper]);
    });
    let memory = b.parse().declared_memory("k").unwrap();
    assert_eq!((memory.local, memory.private), (800, 400));
}
