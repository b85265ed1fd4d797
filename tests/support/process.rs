//! Inspects and signals processes that a test has started.

#![allow(unsafe_code, reason = "the tests send signals")]

use std::fs;
use std::path::PathBuf;

use ze_safe::{Cause, CrashReport};

/// A process or a thread, by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(pub u32);

impl Process {
    /// The calling process.
    pub fn this() -> Self {
        Self(std::process::id())
    }

    /// Sends it a signal.
    pub fn signal(self, signal: i32) {
        // SAFETY: `kill` has no preconditions.
        assert_eq!(unsafe { libc::kill(self.0.cast_signed(), signal) }, 0);
    }

    /// Signals the group that this process leads.
    pub fn signal_group(self, signal: i32) {
        // SAFETY: `killpg` has no preconditions.
        assert_eq!(unsafe { libc::killpg(self.0.cast_signed(), signal) }, 0);
    }

    /// The path of an entry of its folder in `/proc`.
    pub fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// Reads a file of its folder in `/proc`. The result is empty if the process is gone.
    pub fn read(self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// The value of a field in its `status` file.
    pub fn status(self, key: &str) -> Option<String> {
        let status = self.read("status");
        let mut lines = status.lines().filter_map(|line| line.split_once(':'));
        Some(lines.find(|line| line.0 == key)?.1.trim().to_owned())
    }

    /// Whether it has been reaped.
    pub fn is_gone(self) -> bool {
        self.status("State").is_none()
    }

    /// Whether it has ended. An orphan stays a zombie under an `init` that reaps nothing.
    pub fn is_dead(self) -> bool {
        self.status("State")
            .is_none_or(|state| state.starts_with('Z'))
    }

    /// Its threads.
    pub fn threads(self) -> Vec<Self> {
        numbered(self.path("task"))
    }

    /// Its children, zombies included.
    pub fn children(self) -> Vec<Self> {
        let mut all = numbered("/proc".into());
        all.retain(|it| it.is_child_of(self));
        all
    }

    /// Whether it exists, and has this parent.
    pub fn is_child_of(self, parent: Self) -> bool {
        self.status("PPid") == Some(parent.0.to_string())
    }

    /// The target of each of its open file descriptors.
    pub fn descriptors(self) -> Vec<String> {
        let entries = fs::read_dir(self.path("fd")).unwrap().flatten();
        let targets = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.map(|it| it.display().to_string()).collect()
    }
}

fn numbered(folder: PathBuf) -> Vec<Process> {
    let entries = fs::read_dir(folder).unwrap().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    numbers.map(Process).collect()
}

/// The name of the signal that ended a worker, if one did.
pub fn signal_of(report: &CrashReport) -> Option<&str> {
    match &report.cause {
        Cause::Signal { name, .. } => Some(name),
        _ => None,
    }
}
