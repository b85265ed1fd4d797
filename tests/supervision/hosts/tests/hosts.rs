//! A worker starts from every kind of program, or the error says what to do.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use ze_safe::{DriverChoice, Error};
use ze_workspace::skip;

const HOST: &str = env!("CARGO_BIN_EXE_host");
const CALL_WORKS: &str = "call: Ok(42)\n";
const CALL_IS_REFUSED: &str = "call: Err(running this function in a worker is not supported";
const RUNTIME_WORKS: &str = "runtime: Ok([1, 2, 3])\n";

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// For a program that can't be its own worker.
fn works_only_with_ze_on_the_path(command: &mut Command) {
    let folder = tempfile::tempdir().unwrap();
    let without = output_of(command.env("PATH", folder.path()));
    assert!(
        without.contains("runtime: Err(could not start `ze`"),
        "{without}"
    );
    assert!(without.contains("cargo install ze-cli"), "{without}");

    std::os::unix::fs::symlink(HOST, folder.path().join("ze")).unwrap();
    let with = output_of(command);
    assert!(
        with.starts_with(CALL_IS_REFUSED) && with.ends_with(RUNTIME_WORKS),
        "{with}"
    );
}

#[test]
fn program_is_its_own_worker_and_runs_main_once() {
    assert_eq!(
        output_of(&mut Command::new(HOST)),
        [CALL_WORKS, RUNTIME_WORKS].concat()
    );
}

#[test]
fn shared_library_in_python_uses_ze_worker() {
    let script = ["-c", "import sys; print(sys.executable, end='')"];
    let Ok(python) = Command::new("python3").args(script).output() else {
        assert!(env::var_os("CI").is_none(), "CI needs python3");
        return skip("python3 is not installed");
    };
    let library = env::current_exe().unwrap().with_file_name("libze_hosts.so");
    let script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).ze_hosts_report()";
    let mut python = Command::new(String::from_utf8(python.stdout).unwrap());
    works_only_with_ze_on_the_path(python.args(["-c", script]).arg(library));
}

#[test]
fn program_run_through_the_dynamic_linker_uses_ze_worker() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let linker = maps.split_whitespace().find(|it| it.contains("/ld-linux"));
    works_only_with_ze_on_the_path(Command::new(linker.unwrap()).arg(HOST));
}

#[test]
fn other_program_serves_a_runtime_but_none_of_this_ones_functions() {
    let builder = ze_isolate::Builder::new().worker_program(HOST);
    assert!(matches!(
        builder.spawn_worker(),
        Err(Error::Unsupported { .. })
    ));
    let runtime = builder.driver(DriverChoice::Cpu).spawn().unwrap();
    let worker = fs::read_link(format!("/proc/{}/exe", runtime.worker_id().unwrap()));
    assert_eq!(worker.unwrap(), fs::canonicalize(HOST).unwrap());
}

#[test]
fn worker_that_is_run_by_hand_says_so() {
    let output = Command::new(HOST).arg("worker").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("not by hand"));
}

#[test]
fn entry_survives_fat_lto_stripping_and_aborting_panics() {
    if env::var_os("CI").or(env::var_os("ZE_TEST_LTO")).is_none() {
        return skip("this builds for a minute, so it needs CI or ZE_TEST_LTO set");
    }
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lto");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "build",
        "--offline",
        "--release",
        "--package=ze-hosts",
        "--bin=host",
    ]);
    cargo
        .args(["--no-default-features", "--target-dir"])
        .arg(&target);
    for setting in ["lto='fat'", "opt-level=1", "strip=true", "panic='abort'"] {
        cargo.arg(format!("--config=profile.release.{setting}"));
    }
    output_of(&mut cargo);
    assert!(output_of(&mut Command::new(target.join("release/host"))).starts_with(CALL_WORKS));
}
