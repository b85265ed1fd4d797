//! A worker starts from every kind of program, or the error says what to do.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use ze_safe::{DriverChoice, Error};
use ze_workspace::{Process, skip};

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

/// Checks that a program which can't be its own worker fails without `ze` on the `PATH`, and works
/// with it.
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

/// Copies a program into `folder` with `install`. If this process wrote the copy itself, another
/// test's child could inherit the open file, and running the copy would fail with ETXTBSY.
fn install(program: &Path, folder: &Path, options: &[&str]) -> PathBuf {
    let copy = folder.join("copy");
    output_of(
        Command::new("install")
            .args(options)
            .arg(program)
            .arg(&copy),
    );
    copy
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
fn other_worker_program_supports_a_runtime_but_not_function_calls() {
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

/// Builds `logger.c` in `folder`, and returns the variables that load it and name its log.
fn logger(folder: &Path) -> [(&'static str, PathBuf); 2] {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/logger.c");
    let library = folder.join("logger.so");
    let mut cc = Command::new("cc");
    output_of(cc.args(["-shared", "-fPIC", source, "-o"]).arg(&library));
    [("LD_PRELOAD", library), ("LOG", folder.join("log"))]
}

#[test]
fn file_that_a_shared_library_opens_while_loading_stays_open_in_a_worker() {
    let folder = tempfile::tempdir().unwrap();
    let mut builder = ze_isolate::Builder::new();
    for (name, value) in logger(folder.path()) {
        builder = builder.env(name, value);
    }
    let log = folder.path().join("log");
    let worker = builder.spawn_worker().unwrap();
    let descriptors = Process(worker.id()).descriptors();
    assert!(descriptors.iter().any(|it| log == *it), "{descriptors:?}");
}

#[test]
fn serve_closes_nothing_in_a_process_that_is_not_a_worker() {
    let folder = tempfile::tempdir().unwrap();
    let mut host = Command::new(HOST);
    let output = host.arg("worker").envs(logger(folder.path())).output();
    assert_eq!(output.unwrap().status.code(), Some(2));
    assert_eq!(fs::read(folder.path().join("log")).unwrap(), b"logged");
}

#[test]
fn static_program_uses_ze_worker() {
    let (folder, test) = (tempfile::tempdir().unwrap(), env::current_exe().unwrap());
    let program = folder.path().join("static");
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/main.rs"));
    rustc.args([
        "--edition=2024",
        "-Ctarget-feature=+crt-static",
        "-Cstrip=symbols",
    ]);
    let library = test.with_file_name("libze_hosts.rlib");
    rustc.arg(format!("--extern=ze_hosts={}", library.display()));
    rustc.arg("-L").arg(test.parent().unwrap());
    let built = rustc.arg("-o").arg(&program).output();
    if !built.as_ref().is_ok_and(|it| it.status.success()) {
        assert!(env::var_os("CI").is_none(), "{built:?}");
        return skip("this system can't link a static program");
    }
    works_only_with_ze_on_the_path(&mut Command::new(program));
}

#[test]
fn privileged_program_cannot_be_a_worker_but_can_use_another() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    if folder.path().metadata().unwrap().uid() != 0 {
        return skip("only root can give a program to another group");
    }
    let options = ["--group=65534", "--mode=2710"];
    let id = install("/usr/bin/id".as_ref(), folder.path(), &options);
    if output_of(Command::new(id).arg("-g")) != "65534\n" {
        return skip("this system ignores the setgid bit here");
    }
    let program = install(HOST.as_ref(), folder.path(), &options);
    let alone = output_of(&mut Command::new(&program));
    assert_eq!(
        alone.matches("can't be its own worker").count(),
        2,
        "{alone}"
    );
    assert_eq!(output_of(Command::new(&program).arg(HOST)), RUNTIME_WORKS);
    let as_worker = output_of(Command::new(HOST).arg(&program));
    assert!(as_worker.contains("refuses to be a worker"), "{as_worker}");
}

#[test]
fn worker_of_another_version_is_refused_with_both_versions() {
    let ours = concat!("ze-isolate ", env!("CARGO_PKG_VERSION"));
    let theirs = ours.replace(char::is_numeric, "9");
    let folder = tempfile::tempdir().unwrap();
    let program = install(HOST.as_ref(), folder.path(), &[]);
    let mut sed = Command::new("sed");
    sed.env("LC_ALL", "C").arg("--in-place");
    output_of(sed.arg(format!("s/{ours}/{theirs}/g")).arg(&program));
    let output = output_of(Command::new(HOST).arg(program));
    let problem = format!("the worker uses {theirs}, but the application uses {ours}");
    assert!(
        output.contains(&problem) && output.contains("cargo install ze-cli"),
        "{output}"
    );
}

/// Whether to run a test that builds every crate again. If not, it says that it is skipped.
fn may_rebuild() -> bool {
    let wanted = env::var_os("CI").or(env::var_os("ZE_TEST_LTO")).is_some();
    if !wanted {
        skip("this builds every crate again, so it needs CI or ZE_TEST_LTO set");
    }
    wanted
}

#[test]
fn shared_library_exports_none_of_the_loaders_names() {
    if !may_rebuild() {
        return;
    }
    // Build this package alone, because a build of the whole workspace turns on the default
    // features of `ze-cpu`.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("exports");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--package=ze-hosts", "--lib"]);
    output_of(cargo.arg("--target-dir").arg(&target));
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--defined-only"]);
    let exports = output_of(nm.arg(target.join("debug/libze_hosts.so")));
    assert!(exports.contains("ze_hosts_report"), "{exports}");
    assert!(!exports.contains("ProcAddrTable"), "{exports}");
}

#[test]
fn entry_survives_fat_lto_stripping_and_aborting_panics() {
    if !may_rebuild() {
        return;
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
    // Only the link is optimised, since that is where the constructor could be lost.
    let levels = ["opt-level=0", "package.ze-hosts.opt-level=1"];
    for setting in ["lto='fat'", "strip=true", "panic='abort'"]
        .into_iter()
        .chain(levels)
    {
        cargo.arg(format!("--config=profile.release.{setting}"));
    }
    output_of(&mut cargo);
    assert!(output_of(&mut Command::new(target.join("release/host"))).starts_with(CALL_WORKS));
}
