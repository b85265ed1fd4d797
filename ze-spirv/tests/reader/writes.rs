//! A buffer counts as written unless the code shows that it is only read.

use spirv::{Decoration, FunctionParameterAttribute, Op, OpenclStd100Op, StorageClass};
use ze_spirv::ParamKind;

use crate::builder::Builder;
use crate::{builds, module};

pub fn is_written(kind: &ParamKind) -> bool {
    match kind {
        ParamKind::Buffer { written, .. } => *written,
        other => panic!("{other} is not a buffer"),
    }
}

/// Whether a kernel with this body writes its one buffer.
fn writes(body: impl FnOnce(&mut Builder, u32)) -> bool {
    let mut b = Builder::new();
    b.kernel(&[b.pointer], |b, params| body(b, params[0]));
    is_written(&b.first_param())
}

fn variable(b: &mut Builder, initial: &[u32]) -> u32 {
    let operands = [&[StorageClass::Function as u32], initial].concat();
    b.value(Op::Variable, b.pointer, &operands)
}

fn store_through(b: &mut Builder, pointer: u32) {
    let value = b.value(Op::Undef, b.int, &[]);
    b.op(Op::Store, &[pointer, value]);
}

#[test]
fn compiled_kernels_write_what_their_source_does() {
    for name in builds("access") {
        let module = module(&name);
        assert_eq!(module.kernels().len(), 33);
        for kernel in module.kernels() {
            let expected = kernel.name.starts_with("writes_");
            let written = is_written(&kernel.params[0].kind);
            assert_eq!(written, expected, "{name}: {kernel}");
            assert!(expected || is_written(&kernel.params[1].kind), "{kernel}");
        }
    }
}

#[test]
fn no_write_attribute_is_ignored() {
    let mut b = Builder::new();
    let no_write = FunctionParameterAttribute::NoWrite as u32;
    let param = b.next_id() + 2;
    let decoration = [param, Decoration::FuncParamAttr as u32, no_write];
    b.op(Op::Decorate, &decoration);
    b.kernel(&[b.pointer], |b, _| store_through(b, param));
    assert!(is_written(&b.first_param()));
}

#[test]
fn a_use_above_its_definition_is_followed() {
    assert!(writes(|b, p| {
        let [slot, loaded, copy] = [b.id(), b.id(), b.id()];
        store_through(b, copy);
        b.op(Op::CopyObject, &[b.pointer, copy, loaded]);
        b.op(Op::Load, &[b.pointer, loaded, slot]);
        b.op(Op::Store, &[slot, p]);
        let storage = StorageClass::Function as u32;
        b.op(Op::Variable, &[b.pointer, slot, storage]);
    }));
}

#[test]
fn unknown_instructions_count_as_writes() {
    assert!(writes(|b, p| b.raw(0xfff0, &[0, 0, p])));
    assert!(!writes(|b, _| b.raw(0xfff0, &[0, 0, 0])));
}

#[test]
fn extended_instructions_are_read_by_their_set() {
    for (set, written) in [
        ("OpenCL.std", false),
        ("NonSemantic.Shader.DebugInfo.200", false),
        ("Vendor.magic", true),
    ] {
        let mut b = Builder::new();
        let id = b.id();
        b.text(Op::ExtInstImport, &[id], set);
        b.kernel(&[b.pointer], |b, params| {
            let prefetch = OpenclStd100Op::prefetch as u32;
            b.value(Op::ExtInst, b.void, &[id, prefetch, params[0]]);
        });
        assert_eq!(is_written(&b.first_param()), written, "{set}");
    }
}

#[test]
fn block_reads_only_read() {
    assert!(!writes(|b, p| {
        b.value(Op::SubgroupBlockReadINTEL, b.int, &[p]);
    }));
    assert!(writes(|b, p| b.op(Op::SubgroupBlockWriteINTEL, &[p, 0])));
    for position in [4, 9] {
        let written = writes(|b, p| {
            let mut operands = [0; 10];
            operands[position] = p;
            b.op(Op::Subgroup2DBlockLoadINTEL, &operands);
        });
        assert_eq!(written, position == 9);
    }
}

#[test]
fn untyped_pointers_are_followed() {
    for store in [false, true] {
        let mut b = Builder::new();
        let storage = StorageClass::CrossWorkgroup as u32;
        let untyped = b.declare(Op::TypeUntypedPointerKHR, &[storage]);
        let one = b.value(Op::Constant, b.int, &[1]);
        b.kernel(&[untyped], |b, params| {
            let operands = [b.int, params[0], one];
            let element = b.value(Op::UntypedInBoundsPtrAccessChainKHR, untyped, &operands);
            b.value(Op::Load, b.int, &[element]);
            if store {
                store_through(b, element);
            }
        });
        let expected = ["global const void*", "global void*"][usize::from(store)];
        assert_eq!(b.first_param().to_string(), expected);
    }
}

#[test]
fn a_literal_equal_to_a_pointers_id_is_no_use_of_it() {
    assert!(!writes(|b, p| {
        let value = b.value(Op::Load, b.int, &[p, 2, p]);
        b.op(Op::Line, &[0, p, p]);
        b.value(Op::VectorShuffle, b.int, &[value, value, p]);
        b.value(Op::CompositeExtract, b.int, &[value, p]);
        b.op(Op::Switch, &[value, 0, p, 0]);
    }));
}

#[test]
fn a_variables_initial_value_is_followed() {
    assert!(writes(|b, p| {
        let slot = variable(b, &[p]);
        let loaded = b.value(Op::Load, b.pointer, &[slot]);
        store_through(b, loaded);
    }));
}

#[test]
fn a_pointer_escapes_from_a_variable_that_is_used_indirectly() {
    let uses: [fn(&mut Builder, u32); 6] = [
        |b, slot| b.op(Op::CopyMemory, &[0, slot]),
        |b, slot| b.op(Op::AtomicLoad, &[b.int, 0, slot, 0, 0]),
        |b, slot| b.op(Op::AccessChain, &[b.pointer, 0, slot]),
        |b, slot| b.op(Op::Phi, &[b.pointer, 0, slot, 0]),
        |b, slot| b.op(Op::ReturnValue, &[slot]),
        |b, slot| _ = variable(b, &[slot]),
    ];
    for use_slot in uses {
        assert!(writes(|b, p| {
            let slot = variable(b, &[p]);
            use_slot(b, slot);
        }));
    }
    assert!(!writes(|b, p| _ = variable(b, &[p])));
}

#[test]
fn a_pointer_read_back_as_an_index_escapes() {
    assert!(writes(|b, p| {
        let slot = variable(b, &[p]);
        let address = b.value(Op::Load, b.int, &[slot]);
        b.value(Op::PtrAccessChain, b.pointer, &[0, address]);
    }));
}

#[test]
fn a_bitcast_to_an_integer_escapes() {
    assert!(writes(|b, p| _ = b.value(Op::Bitcast, b.int, &[p])));
    assert!(!writes(|b, p| _ = b.value(Op::Bitcast, b.pointer, &[p])));
}

#[test]
fn recursion_is_followed() {
    // `f(a, b)` writes `b` and calls `f(b, a)`, so it writes `a` as well.
    let mut b = Builder::new();
    let f = b.next_id() + 1;
    b.kernel(&[b.pointer; 2], |b, params| {
        b.value(Op::FunctionCall, b.void, &[f, params[1], params[0]]);
        store_through(b, params[1]);
    });
    assert!(is_written(&b.first_param()));
}
