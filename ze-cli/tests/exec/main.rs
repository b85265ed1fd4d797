//! `ze exec`, as its users run it.

mod on_card;
mod pass_through;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use serde_json::Value;
use tempfile::TempDir;

const ZE: &str = env!("CARGO_BIN_EXE_ze");

/// A command for `ze exec` with these arguments.
fn exec(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(ZE);
    command.arg("exec").args(arguments);
    for name in ["CLICOLOR_FORCE", "ZE_SAFE_CAPTURE", "ZE_SAFE_WORKAROUNDS"] {
        command.env_remove(name);
    }
    command
}

/// How a command ended, and what it printed.
struct Outcome {
    status: ExitStatus,
    stdout: String,
    stderr: String,
    /// What it left in `report.json`, or null.
    report: Value,
}

impl Outcome {
    /// Runs a command in a folder of its own, which also takes any core dump.
    fn of(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let output = command.current_dir(&folder).output().unwrap();
        let report = fs::read(folder.path().join("report.json")).unwrap_or_default();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        // The test harness shows this if the test fails.
        println!("{command:?}\n{stdout}{stderr}");
        Self {
            status: output.status,
            stdout,
            stderr,
            report: serde_json::from_slice(&report).unwrap_or_default(),
        }
    }

    #[track_caller]
    fn exited(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}", self.status);
        self
    }

    #[track_caller]
    fn killed(self, signal: i32) -> Self {
        assert_eq!(self.status.signal(), Some(signal), "{}", self.status);
        self
    }

    /// Checks that standard error has these texts, in this order.
    #[track_caller]
    fn says(self, texts: &[&str]) -> Self {
        texts
            .iter()
            .fold(&*self.stderr, |rest, text| match rest.split_once(text) {
                Some((_, rest)) => rest,
                None => panic!("no {text:?} in:\n{rest}"),
            });
        self
    }

    /// Checks all of standard output, and that standard error is empty.
    #[track_caller]
    fn printed_only(self, stdout: &str) -> Self {
        assert_eq!((&*self.stdout, &*self.stderr), (stdout, ""));
        self
    }

    /// The only failure of the first run, in the report.
    #[track_caller]
    fn failure(&self) -> &Value {
        match &self.report["runs"][0]["failures"].as_array().unwrap()[..] {
            [failure] => failure,
            others => panic!("{others:#?}"),
        }
    }
}
