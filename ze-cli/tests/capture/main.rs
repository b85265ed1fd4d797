//! Captures failures, and repeats each with `ze replay` and with the C program that it writes.
//!
//! `cargo xtask test` runs this on the CPU device and on each virtual card.

mod builds;
mod files;
mod invariants;
mod launches;
mod objects;
mod workload;

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;
use ze_isolate::Builder;
use ze_safe::{DriverChoice, Error, Result, Runtime};
use ze_workspace::{Gpu, Mode, alone, driver, skip};

type Variables<'a> = &'a [(&'a str, &'a str)];

const CONTENTS: Variables = &[("ZE_SAFE_CAPTURE_CONTENTS", "1")];
const NO_CONTENTS: Variables = &[("ZE_SAFE_CAPTURE_CONTENTS", "0")];

/// Runs a test with a folder for its captures. It gets a process of its own, because a process writes
/// only so many of them.
fn with_folder(variables: Variables, test: impl FnOnce(&Path) -> Result<()>) -> Option<String> {
    alone(variables, || test(TempDir::new().unwrap().path()).unwrap())
}

fn builder(folder: &Path) -> Builder {
    (Builder::new().driver(driver())).capture(Some(folder.into()))
}

fn start(mode: Mode, folder: &Path) -> Result<Gpu> {
    Gpu::of(match mode {
        Mode::Isolated => builder(folder).spawn()?,
        Mode::InProcess => (Runtime::builder()
            .driver(driver())
            .capture(Some(folder.into())))
        .load()?,
    })
}

/// Whether the tests run on the CPU device. If not, the caller is skipped.
fn needs_the_cpu_device() -> bool {
    if driver() != DriverChoice::Cpu {
        skip("it is for the CPU device");
    }
    driver() == DriverChoice::Cpu
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    (fs::read_dir(folder).unwrap().map(|it| it.unwrap().path())).collect()
}

/// The capture that an error names, both in a field and in its message.
#[track_caller]
fn capture_of(error: &Error) -> PathBuf {
    let path = match error {
        Error::Build { capture, .. } => capture.clone().map(PathBuf::from),
        other => other.report().and_then(|it| it.capture.clone()),
    };
    let path = path.unwrap_or_else(|| panic!("no capture: {error}"));
    let line = format!("saved:  {}, for `ze replay`", path.display());
    assert!(error.to_string().ends_with(&line), "{error}");
    path
}

/// What a program printed, and how it ended.
struct Ran {
    status: ExitStatus,
    stdout: String,
    all: String,
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        Self {
            status: output.status,
            all: format!("{stdout}{}", String::from_utf8_lossy(&output.stderr)),
            stdout,
        }
    }

    /// Checks the exit status, in which a signal counts as its negative, and that each text was printed.
    #[track_caller]
    fn expect(self, status: i32, texts: &[&str]) -> Self {
        let signal = self.status.signal().map(|it| -it);
        assert_eq!(self.status.code().or(signal), Some(status), "{}", self.all);
        for text in texts {
            assert!(self.all.contains(text), "no {text:?} in:\n{}", self.all);
        }
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.all)
    }
}

fn replay(file: impl AsRef<OsStr>, options: &[&str], variables: Variables) -> Ran {
    let driver = if driver() == DriverChoice::Cpu {
        "cpu"
    } else {
        "system"
    };
    let mut ze = Command::new(env!("CARGO_BIN_EXE_ze"));
    ze.arg("replay").arg(file).args(options);
    ze.env("ZE_SAFE_DRIVER", driver)
        .env_remove("CLICOLOR_FORCE");
    Ran::of(ze.envs(variables.iter().copied()))
}

/// Checks that a replay fails in the same way, and returns what it says is left out.
#[track_caller]
fn assert_repeats(file: &Path, variables: Variables) -> String {
    let report = replay(file, &["--json"], variables).expect(0, &[]).json();
    assert_eq!(report["outcome"], "same");
    report["captured"]["omissions"].to_string()
}

/// Compiles the C program of a capture with every usual warning as an error, and checks how it ends.
#[track_caller]
fn assert_c_program(file: &Path, variables: Variables, status: i32, texts: &[&str]) {
    let source = replay(file, &["--emit-c"], &[]).expect(0, &[]).stdout;
    let (Some(headers), Some(loader)) = (
        env::var_os("ZE_TEST_HEADERS"),
        env::var_os("ZE_TEST_LOADER"),
    ) else {
        assert!(
            env::var_os("CI").is_none(),
            "Level Zero's header is missing"
        );
        return skip("its C program needs Level Zero's header, which `cargo xtask test` provides");
    };
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("reproducer.c"), source).unwrap();
    let mut cc = Command::new("cc");
    // Trigraphs are on in strict C.
    cc.args([
        "-std=c11",
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        "-Werror",
        "reproducer.c",
        "-isystem",
    ]);
    Ran::of(cc.args([&headers, &loader]).current_dir(folder.path())).expect(0, &[]);

    let mut program = Command::new(folder.path().join("a.out"));
    if driver() == DriverChoice::Cpu {
        // Cargo leaves the CPU device's library beside the tests that depend on it.
        let library = env::current_exe().unwrap().with_file_name("libze_cpu.so");
        (program.env("ZE_ENABLE_ALT_DRIVERS", library))
            .env("LD_LIBRARY_PATH", Path::new(&loader).parent().unwrap())
            .envs([("ZE_CPU_STRICT", "1"), ("ZE_CPU_EXIT_LEAKS", "0")]);
    }
    program.current_dir(folder.path());
    Ran::of(program.envs(variables.iter().copied())).expect(status, texts);
}
