//! The record of calls that broke a rule of the C API.

use std::cell::Cell;
use std::panic::Location;
use std::{fmt, process};

use parking_lot::Mutex;
use ze_sys::Function;

use crate::error::{Error, Result, print_line};
use crate::settings::settings;

const MAX_RECORDED: usize = 4096;

static RECORD: Mutex<Vec<Misuse>> = Mutex::new(Vec::new());

thread_local! {
    /// The call that this thread is in, which a warning names.
    pub(crate) static CURRENT_CALL: Cell<Function> = const { Cell::new(Function::zeInit) };
}

/// A call that broke a rule of the C API.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Misuse {
    /// The function that was called.
    pub call: Function,
    /// What was wrong.
    pub message: String,
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.call, self.message)
    }
}

/// The first 4096 misuses in this process, oldest first.
pub fn misuses() -> Vec<Misuse> {
    RECORD.lock().clone()
}

pub(crate) fn record(call: Function, message: &str) {
    let misuse = Misuse {
        call,
        message: message.to_owned(),
    };
    report(&misuse);
    let mut record = RECORD.lock();
    if record.len() < MAX_RECORDED {
        record.push(misuse);
    }
}

/// Prints a misuse, and aborts the process if `ZE_CPU_STRICT` is set.
pub(crate) fn report(misuse: impl fmt::Display) {
    print_line(format_args!("ze-cpu: misuse: {misuse}"));
    if settings().strict {
        process::abort();
    }
}

/// Like `require!`, for a rule that Intel's driver doesn't enforce. With `ZE_CPU_LENIENT`, breaking
/// it only gives a warning, and the call goes on.
macro_rules! require_unless_lenient {
    ($condition:expr, $code:expr, $($message:tt)+) => {
        if !$condition {
            let error = $crate::error::Error::misuse($code, format_args!($($message)+));
            $crate::misuse::tolerate(error)?;
        }
    };
}
pub(crate) use require_unless_lenient;

/// Returns the error, unless `ZE_CPU_LENIENT` is set. In that case it prints a warning, the first
/// time that each function breaks each rule.
#[cold]
#[track_caller]
pub(crate) fn tolerate(error: Error) -> Result {
    static WARNED: Mutex<Vec<(Function, &Location<'_>)>> = Mutex::new(Vec::new());
    if !settings().lenient {
        return Err(error);
    }
    let (call, rule) = (CURRENT_CALL.get(), Location::caller());
    let mut warned = WARNED.lock();
    if !warned.contains(&(call, rule)) {
        warned.push((call, rule));
        print_line(format_args!("ze-cpu: warning: {call}: {}", error.message));
    }
    Ok(())
}
