//! `ze inspect` and `ze build`.

use std::fs;

use ze_safe::{NativeBinary, Spirv};

use crate::{Shell, has_a_compiler};

#[test]
fn inspect_shows_signatures_and_warns_of_odd_widths() {
    let shell = Shell::new().with_kernel("odd-width-divide");
    shell
        .ze("inspect saxpy.spv")
        .expect(0, &["saxpy(f32, global const f32*, global f32*, i32)"]);
    shell
        .ze("inspect odd-width-divide.spv")
        .expect(0, &["warning: integers of 24 bits"]);
    let report = shell
        .ze("inspect selftest.spv --json")
        .expect(0, &[])
        .json();
    assert_eq!(report["kernels"][1]["parameters"][2]["kind"], "local");
    assert_eq!(report["warnings"], serde_json::json!([]));
}

#[test]
fn build_saves_what_the_library_reads() {
    let shell = Shell::new();
    let read = |name| fs::read(shell.folder.path().join(name)).unwrap();
    for out in ["k.bin", "k.raw --raw", "k.spv"] {
        shell
            .ze(&format!("build saxpy.spv --device cpu -o {out}"))
            .expect(0, &["for ze-cpu 0", "saxpy"]);
    }
    assert_eq!(
        NativeBinary::parse(&read("k.bin")).unwrap().driver_binary(),
        read("k.raw")
    );
    assert_eq!(
        Spirv::parse(&read("k.spv")).unwrap().as_bytes(),
        read("saxpy.spv")
    );
    shell
        .ze("build saxpy.spv --device cpu -o ./saxpy.spv")
        .expect(2, &["is the input"]);
}

#[test]
fn build_shows_a_crash_or_a_dropped_kernel() {
    let with = |faults| {
        Shell::new()
            .with_variable("ZE_CPU_FAULTS", faults)
            .ze("build selftest.spv --device cpu")
    };
    with("zeModuleCreate=abort").expect(1, &["SIGABRT in zeModuleCreate"]);
    with("kernel:count=drop").expect(0, &["`count`, but the driver's build dropped it"]);
}

#[test]
fn a_source_gets_the_compilers_diagnostics_or_what_to_install() {
    let shell = Shell::new().with_file("bad.cl", "kernel void k() {\n  oops;\n}");
    if has_a_compiler() {
        shell
            .ze("build bad.cl --device cpu")
            .expect(1, &["bad.cl:2:3: error: use of undeclared"]);
    }
    shell
        .with_variable("PATH", "")
        .ze("build bad.cl --device cpu")
        .expect(1, &["intel-ocloc"]);
}
