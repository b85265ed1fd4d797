//! Constructors for `ze-isolate` and the `ze` command, which can't build these values themselves
//! because they are `#[non_exhaustive]`.

use std::sync::Arc;
use std::time::Duration;

use crate::types::{Cause, CrashReport, Diagnosis, Error, Frame, StreamActivity};

/// An [`Error::Worker`].
pub fn worker_error(problem: impl Into<String>, help: impl Into<String>) -> Error {
    Error::Worker {
        problem: problem.into(),
        help: help.into(),
    }
}

/// An [`Error::Invalid`].
pub fn invalid(problem: impl Into<String>, help: impl Into<String>) -> Error {
    Error::invalid(problem, help)
}

/// An [`Error::Unsupported`].
pub fn unsupported(feature: impl Into<String>, needs: impl Into<String>) -> Error {
    Error::unsupported(feature, needs)
}

/// An [`Error::NoDevice`].
pub fn no_device(detail: String, diagnoses: Vec<Diagnosis>) -> Error {
    Error::NoDevice { detail, diagnoses }
}

/// An [`Error::Driver`].
pub fn failed_call(call: String, code: u32, detail: String) -> Error {
    Error::Driver { call, code, detail }
}

/// An [`Error::RestartLimit`].
pub fn restart_limit(restarts: u32, last: Error) -> Error {
    let last = Arc::new(last);
    Error::RestartLimit { restarts, last }
}

/// A [`CrashReport`] in which only the cause is filled in.
pub fn report(cause: Cause) -> CrashReport {
    CrashReport::new(cause)
}

/// A [`Cause::Signal`].
pub fn signal(number: i32, code: Option<i32>, address: Option<u64>) -> Cause {
    macro_rules! names {
        ($($name:ident)*) => {
            match number {
                $(libc::$name => stringify!($name).to_owned(),)*
                _ => format!("signal {number}"),
            }
        };
    }
    let name = names!(
        SIGABRT SIGALRM SIGBUS SIGFPE SIGHUP SIGILL SIGINT SIGIO SIGKILL SIGPIPE SIGPROF SIGPWR
        SIGQUIT SIGSEGV SIGSYS SIGTERM SIGTRAP SIGUSR1 SIGUSR2 SIGVTALRM SIGXCPU SIGXFSZ
    );
    Cause::Signal {
        number,
        name,
        code,
        address,
    }
}

/// A [`Cause::Exit`].
pub fn exit(status: i32) -> Cause {
    Cause::Exit { status }
}

/// A [`Cause::Panic`].
pub fn panic(message: String) -> Cause {
    Cause::Panic { message }
}

/// A [`Cause::Corrupt`].
pub fn corrupt(detail: String) -> Cause {
    Cause::Corrupt { detail }
}

/// A [`Cause::Hang`].
pub fn hang(limit: Duration) -> Cause {
    Cause::Hang { limit }
}

/// A [`Cause::DeviceLost`].
pub fn device_lost(detail: String) -> Cause {
    Cause::DeviceLost { detail }
}

/// A [`StreamActivity`] of a stream that has no label.
pub fn stream_activity(kernels: Vec<String>) -> StreamActivity {
    let label = None;
    StreamActivity { label, kernels }
}

/// A [`Diagnosis`] whose cause is likely but not certain.
pub fn likely_diagnosis(rule: &str, cause: &str, help: &str, source: &str) -> Diagnosis {
    Diagnosis {
        rule: rule.into(),
        cause: cause.into(),
        certain: false,
        help: help.into(),
        source: source.into(),
    }
}

/// A [`Frame`].
pub fn frame(library: String, offset: u64, symbol: Option<String>) -> Frame {
    Frame {
        library,
        offset,
        symbol,
    }
}

/// An [`Error::Build`] with no diagnosis.
pub fn rejected_build(what: impl Into<String>, log: impl Into<String>) -> Error {
    Error::Build {
        what: what.into(),
        log: log.into(),
        diagnoses: Vec::new(),
        capture: None,
    }
}
