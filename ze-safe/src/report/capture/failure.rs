//! How the captured work failed. These types are part of the stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::report::Operation;
use crate::types::{Cause, CrashReport, Error};

/// A failure, without what the driver's process printed, since a kernel can print the user's data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// What happened.
    pub kind: FailureKind,
    /// What was being done.
    pub stage: Stage,
    /// The kernels that may be at fault, if they are known.
    pub kernels: Vec<String>,
    /// The error's whole message.
    pub message: String,
    /// The stack of the thread that died or was stuck, innermost first.
    pub backtrace: Vec<String>,
}

/// The ways in which captured work can fail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The compiler rejected a module, and this is the first error in its log.
    Rejected(String),
    /// The driver's process died.
    Crashed {
        /// The signal's name, or another cause.
        cause: String,
        /// The driver call that was running.
        call: Option<String>,
    },
    /// The driver made no progress for this long.
    Hung(Duration),
    /// The device was reset, or a kernel faulted.
    DeviceLost,
    /// The process that had the driver ended during a build, and so couldn't say why.
    Unfinished,
}

/// What was being done, which decides the time-out that applied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// Building or loading a module.
    Build,
    /// Waiting for the device.
    Wait,
    /// Anything else.
    Call,
}

impl Failure {
    /// Describes a rejected build, a crash, a hang or a lost device. Returns `None` for other errors.
    pub fn of(error: &Error) -> Option<Self> {
        let message = error.to_string();
        if let Error::Build { log, .. } = error {
            let first = first_error(log).unwrap_or_default();
            return Some(Self::of_build(FailureKind::Rejected(first.into()), message));
        }
        let report = error.report()?;
        let crashed = |cause| FailureKind::Crashed {
            cause,
            call: report.call.clone(),
        };
        let at_fault = report.at_fault.iter();
        Some(Self {
            kind: match &report.cause {
                Cause::Hang { limit } => FailureKind::Hung(*limit),
                Cause::DeviceLost { .. } => FailureKind::DeviceLost,
                Cause::Signal { name, .. } => crashed(name.clone()),
                other => crashed(other.to_string()),
            },
            stage: Stage::of(report),
            kernels: at_fault.flat_map(|it| it.kernels.clone()).collect(),
            message,
            backtrace: report.backtrace.iter().map(ToString::to_string).collect(),
        })
    }

    /// The failure of a build that has started in this process, in case the process doesn't survive it.
    pub(crate) fn unfinished(what: &str) -> Self {
        let message = format!("the process ended during the build of {what}");
        Self::of_build(FailureKind::Unfinished, message)
    }

    fn of_build(kind: FailureKind, message: String) -> Self {
        Self {
            kind,
            stage: Stage::Build,
            kernels: Vec::new(),
            message,
            backtrace: Vec::new(),
        }
    }

    /// Whether a replay's failure is this one again. Details that change from run to run, such as
    /// addresses or the call that noticed a lost device, are not compared.
    pub fn is_repeated_by(&self, replay: &Self) -> bool {
        use FailureKind::{Crashed, Hung, Rejected, Unfinished};
        let is_same_kind = match (&self.kind, &replay.kind) {
            (Unfinished, Crashed { .. } | Hung(_)) | (Hung(_), Hung(_)) => true,
            (
                Crashed { cause, call },
                Crashed {
                    cause: new_cause,
                    call: new_call,
                },
            ) => cause == new_cause && (call.is_none() || new_call.is_none() || call == new_call),
            (Rejected(old), Rejected(new)) => stable_words(old).eq(stable_words(new)),
            // Intel's compiler catches its own crash, unless the process has a signal handler.
            (Rejected(line), Crashed { .. }) | (Crashed { .. }, Rejected(line)) => {
                line.contains("Internal Compiler Error")
            }
            (old, new) => old == new,
        };
        let (old, new) = (&self.kernels, &replay.kernels);
        is_same_kind
            && (self.stage == Stage::Build) == (replay.stage == Stage::Build)
            && (old.is_empty() || new.is_empty() || old.iter().any(|it| new.contains(it)))
    }
}

/// The first line of a log that reports an error, or else its first line. Intel's compiler puts its
/// warnings before its errors.
fn first_error(log: &str) -> Option<&str> {
    let mut lines = log.trim_start().lines();
    let is_error = |line: &&str| line.to_ascii_lowercase().contains("error:");
    lines.clone().find(is_error).or_else(|| lines.next())
}

/// The words of a line, other than addresses.
fn stable_words(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split(|it: char| !it.is_alphanumeric());
    words.filter(|it| !(it.starts_with("0x") && it.len() > "0x12345678".len()))
}

impl Stage {
    fn of(report: &CrashReport) -> Self {
        let during = report.during.as_deref().unwrap_or_default();
        let is = |operation: Operation| during.starts_with(operation.text());
        let is_creating_module = report.call.as_deref() == Some("zeModuleCreate");
        if is_creating_module || is(Operation::Build) || is(Operation::Load) {
            Self::Build
        } else if is(Operation::Wait) || is(Operation::Download) {
            Self::Wait
        } else {
            Self::Call
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn build_failures_are_compared_by_their_cause() {
        let of = |kind| Failure::of_build(kind, String::new());
        let rejected = |line: &str| of(FailureKind::Rejected(line.into()));
        let unresolved = rejected("Module <0x7fe4a0000fe0>: Unresolved Symbol <scale>");
        let is_again = |line| unresolved.is_repeated_by(&rejected(line));
        assert!(is_again(
            "Module <0x5f2364000f50>: Unresolved Symbol <scale>"
        ));
        assert!(!is_again(
            "Module <0x7fe4a0000fe0>: Unresolved Symbol <shift>"
        ));

        let (cause, call) = ("SIGSEGV".into(), None);
        let crash = of(FailureKind::Crashed { cause, call });
        let caught = rejected("IGC: Internal Compiler Error: Segmentation violation");
        assert!(caught.is_repeated_by(&crash));
        assert!(!unresolved.is_repeated_by(&crash));
    }
}
