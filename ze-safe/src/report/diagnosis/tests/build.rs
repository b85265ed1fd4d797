//! Tests of the rules for failed builds and compiler crashes.

use ze_spirv::Module;

use super::*;
use crate::types::{Frame, make};

/// A module with one empty kernel `k`, whose parameter has the type that `declaration` makes.
fn module(capability: u32, declaration: &[u32]) -> Module {
    let words = [
        &[0x0723_0203, 0x0001_0200, 0, 9, 0][..],
        &[0x2_0011, 4, 0x2_0011, 6, 0x2_0011, capability], // OpCapability
        &[0x3_000e, 2, 2],                                 // OpMemoryModel
        &[0x4_000f, 6, 4, u32::from(b'k')],                // OpEntryPoint
        &[0x2_0013, 2],                                    // OpTypeVoid
        declaration,
        &[0x4_0021, 3, 2, 1],               // OpTypeFunction
        &[0x5_0036, 2, 4, 0, 3],            // OpFunction
        &[0x3_0037, 1, 5],                  // OpFunctionParameter
        &[0x2_00f8, 6, 0x1_00fd, 0x1_0038], // OpLabel, OpReturn, OpFunctionEnd
    ];
    Module::parse(bytemuck::cast_slice(&words.concat())).unwrap()
}

fn float(capability: u32, bits: u32) -> Module {
    module(capability, &[0x3_0016, 1, bits])
}

fn integer(capability: u32, bits: u32) -> Module {
    module(capability, &[0x4_0015, 1, bits, 0])
}

fn diagnose(evidence: Evidence<'_>, module: &Module, device: &DeviceProperties) -> Vec<Diagnosis> {
    let (driver, modules) = (driver(35096), [module]);
    let mut evidence = evidence.on(&driver, device);
    evidence.modules = &modules;
    evidence.diagnose()
}

fn refused(module: &Module, log: &str) -> Vec<Diagnosis> {
    diagnose(
        Evidence::build_failure(&FakeMachine::healthy().machine(), log),
        module,
        &device(CARD),
    )
}

fn crashed(module: &Module, report: &CrashReport) -> Vec<Diagnosis> {
    diagnose(
        Evidence::failure(&FakeMachine::healthy().machine(), report),
        module,
        &device(CARD),
    )
}

#[test]
fn double_on_a_device_without_it_names_the_kernel() {
    let log = "error: Double type is not supported on this platform.";
    assert!(assert_only(refused(&float(10, 64), log), "no-fp64", "used by `k`").certain);

    let mut b580 = device(CARD);
    b580.module.fp64 = true;
    let fake = FakeMachine::healthy();
    assert_eq!(
        diagnose(
            Evidence::build_failure(&fake.machine(), ""),
            &float(10, 64),
            &b580
        ),
        []
    );
}

#[test]
fn other_missing_features_are_named() {
    assert_only(refused(&float(9, 16), ""), "no-fp16", "vload_half");
    assert_only(refused(&integer(12, 64), ""), "no-int64-atomics", "32-bit");
}

#[test]
fn an_odd_width_explains_a_crash_but_no_ordinary_refusal() {
    let odd = &integer(11, 24);
    assert_only(crashed(odd, &signal("SIGSEGV")), "odd-width", "24-bit");
    let log = "IGC: Internal Compiler Error: Segmentation violation";
    assert_only(refused(odd, log), "odd-width", "24-bit");
    assert_eq!(refused(odd, "error: undefined reference"), []);
    assert_eq!(crashed(odd, &signal("SIGKILL")), []);
}

#[test]
fn a_compiler_crash_is_known_by_its_log_or_its_frames() {
    let plain = &integer(11, 32);
    assert_only(
        refused(plain, "IGC: Internal Compiler Error: x"),
        "compiler-crash",
        "spirv-val",
    );
    let mut report = signal("SIGSEGV");
    report.backtrace.push(Frame {
        library: "libigc.so.2".into(),
        offset: 0,
        symbol: None,
    });
    assert_only(crashed(plain, &report), "compiler-crash", "-ze-opt-disable");
}

#[test]
fn an_exit_during_a_build_is_attributed_to_the_spirv_translator() {
    let report = CrashReport::new(Cause::Exit { status: 10 });
    assert_only(
        crashed(&integer(11, 32), &report),
        "translator-exit",
        "spirv-val",
    );
    assert_eq!(FakeMachine::healthy().failure(&report), []);
}

#[test]
fn a_crash_in_listing_kernels_suggests_a_mismatched_compiler() {
    let mut report = signal("SIGSEGV");
    report.call = Some("zeModuleGetKernelNames".into());
    assert_only(
        FakeMachine::healthy().failure(&report),
        "compiler-mismatch",
        "one release",
    );
}

#[test]
fn an_unsupported_extension_is_named_and_is_no_compiler_crash() {
    let mut report = CrashReport::new(Cause::Exit { status: 10 });
    report
        .backtrace
        .push(make::frame("libigc.so.2".into(), 0, None));
    let plain = &integer(11, 32);
    assert!(!assert_only(crashed(plain, &report), "translator-exit", "`exit`").certain);
    report.stderr = "InvalidModule: Invalid SPIR-V module: unsupported SPIR-V version 1.6\n".into();
    assert!(assert_only(crashed(plain, &report), "translator-exit", "version 1.6").certain);
    report.stderr =
        "Invalid SPIR-V module: input SPIR-V module uses unknown extension 'SPV_X'".into();
    assert!(assert_only(crashed(plain, &report), "unsupported-extension", "SPV_X,").certain);
}

#[test]
fn a_narrow_built_in_explains_a_crash() {
    let declarations = [
        [0x4_0047, 7, 11, 29], // OpDecorate BuiltIn LocalInvocationIndex
        [0x4_0015, 1, 32, 0],  // OpTypeInt
        [0x4_0020, 8, 1, 1],   // OpTypePointer Input
        [0x4_003b, 8, 7, 1],   // OpVariable Input
    ];
    let mut report = signal("SIGSEGV");
    report
        .backtrace
        .push(make::frame("libigc.so.2".into(), 0, None));
    let found = crashed(&module(11, declarations.as_flattened()), &report);
    assert_only(found, "built-in-width", "LocalInvocationIndex");
}
