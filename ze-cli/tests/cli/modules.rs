//! `ze inspect` and `ze build`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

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
        .ze("build saxpy.spv --device cpu -o K.SPV")
        .expect(0, &[]);
    assert!(read("K.SPV") == read("saxpy.spv"));
}

#[test]
fn build_overwrites_its_input_under_no_name() {
    let shell = Shell::new();
    let path = |name| shell.folder.path().join(name);
    symlink(path("saxpy.spv"), path("soft.bin")).unwrap();
    fs::hard_link(path("saxpy.spv"), path("hard.bin")).unwrap();
    for out in ["./saxpy.spv", "soft.bin", "hard.bin"] {
        shell
            .ze(&format!("build saxpy.spv --device cpu -o {out}"))
            .expect(2, &["is the input"]);
    }
}

#[test]
fn build_saves_a_module_that_comes_through_a_pipe() {
    let shell = Shell::new();
    let line = r#"cat saxpy.spv | "$0" build /dev/stdin --device cpu -o new.bin"#;
    let output = Command::new("sh")
        .args(["-c", line, env!("CARGO_BIN_EXE_ze")])
        .current_dir(shell.folder.path())
        .envs(shell.variables.iter().cloned())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    NativeBinary::parse(&fs::read(shell.folder.path().join("new.bin")).unwrap()).unwrap();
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
    let mut shell = shell.with_variable("PATH", "");
    for (choice, advice) in [
        ("", "`intel-ocloc`), or `clang`"),
        ("ocloc", "ZE_SAFE_COMPILER=ocloc rules out clang"),
        ("clang", "ZE_SAFE_COMPILER=clang rules out ocloc"),
    ] {
        shell = shell.with_variable("ZE_SAFE_COMPILER", choice);
        let outcome = shell.ze("build bad.cl --device cpu --json");
        assert!(outcome.expect(1, &[advice]).json()["detail"]["unsupported"].is_object());
    }
}

#[test]
fn a_hung_compiler_ends_when_the_application_is_killed() {
    // With `sh` for `ocloc`, its first argument, `compile`, is a script. That holds a pipe open.
    let script = "exec >alive; echo started; exec /bin/sleep 600";
    let shell = Shell::new()
        .with_file("compile", script)
        .with_file("k.cl", "");
    let folder = shell.folder.path();
    symlink("/bin/sh", folder.join("ocloc")).unwrap();
    let made = Command::new("mkfifo").arg(folder.join("alive")).status();
    assert!(made.unwrap().success());
    let mut ze = Command::new(env!("CARGO_BIN_EXE_ze"))
        .args(["inspect", "k.cl"])
        .current_dir(folder)
        .envs([("PATH", folder), ("TMPDIR", folder)])
        .env_remove("ZE_SAFE_COMPILER")
        .spawn()
        .unwrap();

    let (sender, lines) = mpsc::channel();
    let pipe = folder.join("alive");
    thread::spawn(move || {
        let mut lines = BufReader::new(File::open(pipe).unwrap()).lines();
        lines.try_for_each(|line| sender.send(line.unwrap()))
    });
    let next = || lines.recv_timeout(Duration::from_secs(60));
    let first = next();
    ze.kill().unwrap();
    ze.wait().unwrap();
    assert_eq!(first.as_deref(), Ok("started"));
    assert_eq!(next(), Err(RecvTimeoutError::Disconnected));
}
