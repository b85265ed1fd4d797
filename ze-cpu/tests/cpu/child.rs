//! Runs a test's body in a child process, for tests that change process-wide state or crash.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::{env, thread};

const CASE: &str = "ZE_CPU_TEST_CASE";

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.status.success(), "{}\n{}", self.status, self.stderr);
    }

    #[track_caller]
    pub fn assert_died_of(&self, signal: i32) {
        assert_eq!(self.status.signal(), Some(signal), "{}", self.stderr);
    }

    #[track_caller]
    pub fn assert_printed(&self, text: &str) {
        assert!(self.stderr.contains(text), "no `{text}` in {}", self.stderr);
    }
}

/// Starts the current test again with these variables, and has it run `body`.
///
/// The child runs the whole test from its start. In the child, a call with other variables returns
/// `None` at once, and the call with the matching variables runs `body` and exits.
pub fn run(variables: &[(&str, &str)], body: impl FnOnce()) -> Option<Outcome> {
    let case = format!("{variables:?}");
    if let Ok(wanted) = env::var(CASE) {
        if wanted == case {
            let no_core = libc::rlimit {
                rlim_cur: 0,
                rlim_max: 0,
            };
            // SAFETY: the limit is a valid structure.
            unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core) };
            body();
            std::process::exit(0);
        }
        return None;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    command.env_clear().env(CASE, case);
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(!stdout.contains("test result: ok"), "the body never ran");
    Some(Outcome {
        status: output.status,
        stdout: stdout.into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    })
}

/// Asserts that `body` passes in a process of its own.
#[track_caller]
pub fn passes(variables: &[(&str, &str)], body: impl FnOnce()) {
    if let Some(outcome) = run(variables, body) {
        outcome.assert_passed();
    }
}

/// Asserts that `body` kills its process with `signal`.
#[track_caller]
pub fn dies_of(signal: i32, variables: &[(&str, &str)], body: impl FnOnce()) {
    if let Some(outcome) = run(variables, body) {
        outcome.assert_died_of(signal);
    }
}
