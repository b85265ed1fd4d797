//! The record of calls that broke a rule of the C API.

use std::{fmt, process};

use parking_lot::Mutex;
use ze_sys::Function;

use crate::error::print_line;
use crate::settings::settings;

const MAX_RECORDED: usize = 4096;

static RECORD: Mutex<Vec<Misuse>> = Mutex::new(Vec::new());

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
