//! The same source gives the same signatures, whichever compiler built it.

use ze_spirv::{Kernel, Module, ParamKind, Requirements, Type};

use crate::{builds, file, module};

fn kinds(kernel: Option<&Kernel>) -> Vec<String> {
    let params = kernel.unwrap().params.iter();
    params.map(|param| param.kind.to_string()).collect()
}

fn values(kernel: Option<&Kernel>) -> Vec<Type> {
    let value = |kind: &ParamKind| match kind {
        ParamKind::Value(ty) => ty.clone(),
        other => panic!("{other} is not a value"),
    };
    let params = kernel.unwrap().params.iter();
    params.map(|param| value(&param.kind)).collect()
}

/// The size and alignment of a struct that is passed by value, and whether it holds pointers.
/// `None` if its type is unknown.
pub fn layout(kind: &ParamKind) -> Option<(u64, u64, bool)> {
    match *kind {
        ParamKind::Value(Type::Aggregate {
            size,
            align,
            has_pointers,
            ..
        }) => Some((size, align, has_pointers)),
        ParamKind::Value(Type::Unknown) => None,
        ref other => panic!("{other} is not a struct"),
    }
}

fn layouts(kernel: Option<&Kernel>) -> Vec<Option<(u64, u64, bool)>> {
    let params = kernel.unwrap().params.iter();
    params.map(|param| layout(&param.kind)).collect()
}

#[test]
fn every_kind_of_parameter_is_told_apart() {
    for module in builds("signatures").map(|name| module(&name)) {
        let kinds = |name| kinds(module.kernel(name));
        let saxpy = ["f32", "global const f32*", "global f32*", "i32"];
        assert_eq!(kinds("saxpy"), saxpy);
        let scalars = ["i8", "i16", "i32", "i64", "f16", "f32x3", "i8x16"];
        assert_eq!(kinds("scalars"), scalars);
        assert_eq!(kinds("opaque"), ["image", "sampler", "pipe"]);
        assert_eq!(kinds("grouped"), ["local i32*"]);
        assert_eq!(module.kernels().len(), 9);
        assert_eq!(module.kernel("sax"), None);
    }
}

#[test]
fn sizes_and_alignments_are_those_of_opencl_c() {
    for module in builds("signatures").map(|name| module(&name)) {
        let scalars = values(module.kernel("scalars"));
        let sizes: Vec<_> = scalars.iter().map(|ty| ty.size().unwrap()).collect();
        assert_eq!(sizes, [1, 2, 4, 8, 2, 16, 16]);

        let structs = [(48, 16), (5, 1), (32, 32), (24, 8), (12, 4)];
        let expected = structs.map(|(size, align)| Some((size, align, false)));
        assert_eq!(layouts(module.kernel("structs")), expected);
    }
}

#[test]
fn required_sizes_belong_to_their_kernel_alone() {
    for module in builds("signatures").map(|name| module(&name)) {
        for kernel in module.kernels() {
            let grouped = kernel.name == "grouped";
            assert_eq!(kernel.group_size, grouped.then_some([8, 4, 2]));
            assert_eq!(kernel.sub_group_size, grouped.then_some(16));
        }
    }
}

#[test]
fn doubles_are_traced_to_the_kernels_that_use_them() {
    let [with_doubles @ .., _ocloc] = builds("signatures");
    for module in with_doubles.map(|name| module(&name)) {
        let users = module.kernels().iter().filter(|kernel| kernel.uses_fp64);
        let names: Vec<_> = users.map(|kernel| &kernel.name).collect();
        assert_eq!(names, ["doubles_in_call", "stores_double"]);
    }
}

#[test]
fn requirements_are_reported_when_used_and_only_then() {
    let mut expected = Requirements::default();
    expected.address_bits = 64;
    assert_eq!(*module("plain.spv").requirements(), expected);

    expected.fp16 = true;
    expected.int64_atomics = true;
    expected.images = true;
    expected.printf = true;
    expected.mutable_globals = true;
    for name in builds("signatures") {
        expected.fp64 = !name.contains("ocloc");
        assert_eq!(*module(&name).requirements(), expected, "{name}");
    }
}

#[test]
fn link_symbols_leave_out_built_ins_and_kernels() {
    for module in builds("access").map(|name| module(&name)) {
        assert_eq!(module.imports(), ["imported"]);
        let exports = "get set advance retreat set_through set_held";
        assert_eq!(module.exports().join(" "), exports);
    }
}

#[test]
fn names_and_source_types_are_kept_where_recorded() {
    let module = module("builds/signatures-ocloc.spv");
    let saxpy = module.kernel("saxpy").unwrap();
    assert_eq!(
        saxpy.to_string(),
        "saxpy(f32 a, global const f32* x, global f32* y, i32 n)"
    );
    let types = saxpy.params.iter().flat_map(|p| p.type_name.as_deref());
    let types: Vec<_> = types.collect();
    assert_eq!(types, ["float", "float*", "float*", "uint"]);
}

#[test]
fn sycl_captures_and_accessors_are_read() {
    let module = module("sycl/kernels.spv");
    let usm = module.kernel("_ZTS3Usm");
    assert_eq!(kinds(usm), ["global const f32*", "global f32*"]);
    assert_eq!(usm.unwrap().sub_group_size, Some(16));
    let captured = layouts(module.kernel("_ZTS8Captured"));
    assert_eq!(captured, [Some((24, 8, true))]);
    assert_eq!(
        kinds(module.kernel("_ZTS9AccessorsIfiE")).join(", "),
        "local f32*, global const f32*, struct of 8 bytes, global f32*, struct of 8 bytes"
    );
    assert_eq!(module.version(), (1, 4));
    assert!(module.imports().is_empty());
    assert!(module.capabilities().contains(&"Int64".into()));
    let extensions = module.extensions();
    assert!(extensions.contains(&"SPV_KHR_expect_assume".into()));
}

#[test]
fn alignment_and_byte_order_make_no_difference() {
    let expected = module("signatures.spv");
    let little = file("signatures.spv");
    let words = little.chunks(4);
    let big: Vec<u8> = words.flat_map(|word| word.iter().rev().copied()).collect();
    for bytes in [little, big] {
        for offset in 0..4 {
            let shifted = [&[0; 4][..offset], &bytes].concat();
            let module = Module::parse(&shifted[offset..]).unwrap();
            assert_eq!(module.words(), expected.words());
            assert_eq!(module.kernels(), expected.kernels());
        }
    }
    assert_eq!(expected.words()[0], spirv::MAGIC_NUMBER);
}
