//! Instructions from extensions and newer versions of SPIR-V, and the functions that Intel's
//! compiler supplies.

use spirv::{BuiltIn, Op};

use super::assembler::{Assembler, pack};
use super::harness::{Rig, all_checks, assert_mentions, build, spirv, value};
use crate::engine::{Program, Source};

/// A type: its opcode, its operands and its number of components.
type Type = (Op, &'static [u32], usize);

const INT: Type = (Op::TypeInt, &[32, 0], 1);
const SHORT: Type = (Op::TypeInt, &[16, 0], 1);
const CHAR4: Type = (Op::TypeInt, &[8, 0], 4);
const FLOAT: Type = (Op::TypeFloat, &[32], 1);
const DOUBLE: Type = (Op::TypeFloat, &[64], 1);
const BFLOAT: Type = (Op::TypeFloat, &[16, 0], 1);
const BFLOAT2: Type = (Op::TypeFloat, &[16, 0], 2);

/// Runs what `emit` adds in one work item, on operands with these bits. Returns the result's bits.
fn evaluate_with(
    result: Type,
    operands: &[(Type, u64)],
    emit: impl Fn(&mut Assembler, u32, &[u32]) -> u32,
) -> u64 {
    let mut module = Assembler::default();
    let declare = |module: &mut Assembler, (op, operands, count): Type| {
        let scalar = module.ty(op, operands);
        module.vector(scalar, count)
    };
    let load = |&(ty, _): &(Type, u64)| {
        let ty = declare(&mut module, ty);
        module.input(ty)
    };
    let ids: Vec<_> = operands.iter().map(load).collect();
    let ty = declare(&mut module, result);
    let result = emit(&mut module, ty, &ids);
    module.output(ty, result);
    let bits = operands.iter().map(|&(_, bits)| bits).chain([0]);
    let buffers: Vec<_> = bits.map(u64::to_le_bytes).collect();
    let buffers: Vec<_> = buffers.iter().map(|bytes| &bytes[..]).collect();
    u64::from_le_bytes(module.run(1, &buffers).try_into().unwrap())
}

fn evaluate(op: Op, result: Type, operands: &[(Type, u64)]) -> u64 {
    evaluate_with(result, operands, |module, ty, ids| {
        module.value(op, ty, ids)
    })
}

fn call(symbol: &str, result: Type, operands: &[(Type, u64)]) -> u64 {
    evaluate_with(result, operands, |module, ty, ids| {
        module.call(symbol, ty, ids)
    })
}

fn float(value: f32) -> (Type, u64) {
    (FLOAT, value.to_bits().into())
}

#[test]
fn integer_dot_products_extend_each_operand_by_its_own_sign() {
    // (-1, 2, 3, -128) and (-2, 1, 1, 1), which are (255, 2, 3, 128) and (254, 1, 1, 1) if unsigned.
    let (a, b) = (0x8003_02FF, 0x0101_01FE);
    let cases = [
        (Op::SDot, Op::SDotAccSat, "ss", "cS_", 2 + 5 - 128),
        (Op::SUDot, Op::SUDotAccSat, "su", "cDv4_h", -254 + 5 - 128),
        (Op::UDot, Op::UDotAccSat, "uu", "hS_", 255 * 254 + 5 + 128),
    ];
    for (op, accumulating, signs, mangled, expected) in cases {
        let plus = |more: i32| u64::from((expected + more) as u32);
        for ty in [INT, CHAR4] {
            assert_eq!(evaluate(op, INT, &[(ty, a), (ty, b)]), plus(0));
            assert_eq!(
                evaluate(accumulating, INT, &[(ty, a), (ty, b), (INT, 9)]),
                plus(9)
            );
        }
        let name = format!("dot_acc_sat_4x8packed_{signs}_int");
        let operands = [(INT, a), (INT, b), (INT, 9)];
        assert_eq!(
            call(&format!("_Z{}{name}jji", name.len()), INT, &operands),
            plus(9)
        );
        assert_eq!(
            call(
                &format!("_Z3dotDv4_{mangled}"),
                INT,
                &[(CHAR4, a), (CHAR4, b)]
            ),
            plus(0)
        );
    }
    let saturated = |op, sum| evaluate(op, INT, &[(INT, a), (INT, b), (INT, sum)]);
    assert_eq!(saturated(Op::SDotAccSat, 0x8000_0005), 0x8000_0000);
    assert_eq!(saturated(Op::UDotAccSat, 0xFFFF_FF00), 0xFFFF_FFFF);
    assert_eq!(
        evaluate(Op::UDot, SHORT, &[(INT, !0), (INT, !0)]),
        4 * 255 * 255 % 65536
    );
}

#[test]
fn bfloat16_rounds_to_the_nearest_even_value() {
    let cases = [
        (0x3FC0_0000, 0x3FC0),
        (0x3F80_8000, 0x3F80),
        (0x3F81_8000, 0x3F82),
        (0xBF80_8001, 0xBF81),
        (0x7F7F_FFFF, 0x7F80),
        (0x0001_8000, 0x0002),
        // A NaN stays one, though the bits that make it one are cut off.
        (0x7F80_0001, 0x7FC0),
    ];
    for (single, expected) in cases {
        let operand = [(FLOAT, single)];
        assert_eq!(evaluate(Op::ConvertFToBF16INTEL, SHORT, &operand), expected);
        assert_eq!(evaluate(Op::FConvert, BFLOAT, &operand), expected);
        assert_eq!(
            call("_Z32intel_convert_bfloat16_as_ushortf", SHORT, &operand),
            expected
        );
        assert_eq!(
            evaluate(Op::ConvertBF16ToFINTEL, FLOAT, &[(SHORT, expected)]),
            expected << 16
        );
        assert_eq!(
            evaluate(Op::FConvert, FLOAT, &[(BFLOAT, expected)]),
            expected << 16
        );
    }
}

#[test]
fn bfloat16_is_a_type_with_conversions_and_a_dot_product() {
    assert_eq!(
        evaluate(Op::ConvertSToF, BFLOAT, &[(INT, -3i32 as u32 as u64)]),
        0xC040
    );
    assert_eq!(evaluate(Op::ConvertFToS, INT, &[(BFLOAT, 0x42F7)]), 123);
    // This is just above a tie, but becomes one when it is first rounded to a float.
    let double = (1.0 + 2f64.powi(-8) + 2f64.powi(-40)).to_bits();
    assert_eq!(evaluate(Op::FConvert, BFLOAT, &[(DOUBLE, double)]), 0x3F80);
    // (1.5, 2) · (2, 3) = 9
    assert_eq!(
        evaluate(
            Op::Dot,
            BFLOAT,
            &[(BFLOAT2, 0x4000_3FC0), (BFLOAT2, 0x4040_4000)]
        ),
        0x4110
    );
    assert_eq!(
        evaluate(Op::RoundFToTF32INTEL, FLOAT, &[(FLOAT, 0x3F80_3000)]),
        0x3F80_4000
    );
}

#[test]
fn bit_fields_are_inserted_and_extracted() {
    let field = [(INT, 0x1234_5A78), (INT, 8), (INT, 4)];
    assert_eq!(evaluate(Op::BitFieldUExtract, INT, &field), 0xA);
    assert_eq!(evaluate(Op::BitFieldSExtract, INT, &field), 0xFFFF_FFFA);
    let operands = [field[0], (INT, 0xF3), field[1], field[2]];
    assert_eq!(evaluate(Op::BitFieldInsert, INT, &operands), 0x1234_5378);

    let select = |module: &mut Assembler, ty, ids: &[u32]| {
        let operands = [ids, &[module.number(0xCA)]].concat();
        module.value(Op::BitwiseFunctionINTEL, ty, &operands)
    };
    assert_eq!(
        evaluate_with(INT, &[(INT, 0x1234), (INT, 0xABCD), (INT, 0x0FF0)], select),
        0x1BC4
    );
}

#[test]
fn a_rotation_wraps_around_in_its_cluster() {
    for cluster in [None, Some(4)] {
        let mut module = Assembler::default();
        let int = module.int(32);
        let mut operands = vec![module.number(3), module.input(int), module.number(3)];
        operands.extend(cluster.map(|size| module.number(size)));
        let rotated = module.value(Op::GroupNonUniformRotateKHR, int, &operands);
        module.output(int, rotated);
        let size = cluster.map_or(16, u64::from);
        let expected = pack(32, (0..32).map(|id| id / size * size + (id + 3) % size));
        assert_eq!(module.run(32, &[&pack(32, 0..32), &[0; 128]]), expected);
    }
}

#[test]
fn clusters_and_ballots_count_only_the_active_work_items() {
    let found = Rig::load("cpu/votes").results::<u32>("ballots", [1, 32], 32 * 13, &[]);
    for (id, found) in (0..).zip(found.chunks(13)).filter(|(id, _)| id % 4 != 3) {
        let (lane, votes) = (id % 16, 0x2664u32);
        let (own, below) = (1 << lane, (1 << lane) - 1);
        let expected = [
            3 * (id / 4 * 4) + 3,
            id / 8 * 8 + 6,
            votes >> lane & 1,
            1,
            votes.count_ones(),
            (votes & (below | own)).count_ones(),
            (votes & below).count_ones(),
            213,
            own,
            0xFFFF & !below,
            0xFFFF & !below & !own,
            below | own,
            below,
        ];
        assert_eq!(found, expected);
    }
}

#[test]
fn imports_of_opencl_functions_are_supplied() {
    const LONG: Type = (Op::TypeInt, &[64, 0], 1);
    assert_eq!(call("_Z14get_local_sizej", LONG, &[(INT, 7)]), 1);
    assert_eq!(call("_Z4sqrtf", FLOAT, &[float(9.0)]), float(3.0).1);
    assert_eq!(
        call("_Z16__spirv_ocl_exp2f", FLOAT, &[float(3.0)]),
        float(8.0).1
    );
    assert_eq!(
        call("_Z3maxff", FLOAT, &[float(-1.0), float(2.0)]),
        float(2.0).1
    );
    let operands = [(INT, 0xFFFF_FFFF), (INT, 2)];
    assert_eq!(call("_Z3maxii", INT, &operands), 2);
    assert_eq!(call("_Z3maxjj", INT, &operands), 0xFFFF_FFFF);

    for symbol in [
        "_Z13get_global_idj",
        "_Z33__spirv_BuiltInGlobalInvocationIdi",
    ] {
        let mut module = Assembler::default();
        let (long, dimension) = (module.int(64), module.number(0));
        let id = module.call(symbol, long, &[dimension]);
        module.output(long, id);
        assert_eq!(module.run(3, &[&[0; 24]]), pack(64, 0..3));
    }
}

#[test]
fn only_an_import_that_a_module_could_export_leaves_the_module_unlinked() {
    let with_import = |symbol| {
        let mut module = Assembler::default();
        let int = module.int(32);
        module.call(symbol, int, &[]);
        let (spirv, constants) = (&module.finish(), &[]);
        Program::build(&[Source { spirv, constants }], all_checks())
    };
    for symbol in ["sqrt", "sigm", "_Z6helperv"] {
        assert!(with_import(symbol).unwrap_err().is_unresolved_import());
    }
    for symbol in ["_Z4sigmf", "_Z18named_barrier_initi", "global_barrier"] {
        assert!(
            with_import(symbol).unwrap().entry_points()[0]
                .kernel
                .is_err()
        );
    }
    let program = with_import("__builtin_IB_slice_id").unwrap();
    let log = program.entry_points()[0].kernel.as_ref().unwrap_err();
    assert_mentions(
        &log.to_string(),
        &["`__builtin_IB_slice_id`", "not supported"],
    );
}

#[test]
fn a_failed_assertion_is_reported_with_its_text_and_place() {
    let rig = Rig::load("cpu/partial");
    rig.run("asserts", [1, 8], &[value(8u32)]);
    let report = rig.try_run("asserts", [1, 8], &[value(5u32)]).unwrap_err();
    let parts = [
        "failed an assertion",
        "id < count",
        "model.py:12, in `gather`",
        "[5, 0, 0]",
    ];
    assert_mentions(&report, &parts);
}

#[test]
fn a_kernel_that_needs_images_fails_alone() {
    assert_eq!(
        Rig::load("cpu/partial").results::<f32>("one", [1, 1], 1, &[]),
        [1.0]
    );
    let log = build(&spirv("cpu/partial")).unwrap_err();
    assert_mentions(&log, &["OpTypeImage is not supported", "first_pixel"]);
}

#[test]
fn a_built_in_that_is_narrower_than_an_address_fails_the_module() {
    let mut module = Assembler::default();
    let int = module.int(32);
    let ty = module.vector(int, 3);
    module.built_in(BuiltIn::WorkgroupId, ty);
    let (spirv, constants) = (&module.finish(), &[]);
    let log = Program::build(&[Source { spirv, constants }], all_checks()).unwrap_err();
    assert_mentions(&log.to_string(), &["WorkgroupId has 32 bits", "64"]);
}
