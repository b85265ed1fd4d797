//! The error type of every call.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ze_sys::{ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, ZE_RESULT_NOT_READY, ze_result_t};

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

/// A result code, and the text for `zeDriverGetLastErrorDescription`.
#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub code: ze_result_t,
    pub message: String,
    /// Whether the caller broke a rule of the C API. Other errors, such as running out of memory,
    /// can also happen to a correct program.
    pub is_misuse: bool,
}

impl Error {
    pub const NOT_READY: Self = Self {
        code: ZE_RESULT_NOT_READY,
        message: String::new(),
        is_misuse: false,
    };

    pub fn new(code: ze_result_t, message: impl fmt::Display) -> Self {
        Self {
            code,
            message: message.to_string(),
            is_misuse: false,
        }
    }

    /// The error for a valid request that this driver can't carry out.
    pub fn not_implemented(what: impl fmt::Display) -> Self {
        let message = format_args!("ze-cpu doesn't implement {what}");
        Self::new(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, message)
    }

    pub fn misuse(code: ze_result_t, message: impl fmt::Display) -> Self {
        Self {
            is_misuse: true,
            ..Self::new(code, message)
        }
    }
}

/// Returns a misuse error from the enclosing function unless the condition holds.
macro_rules! require {
    ($condition:expr, $code:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::Error::misuse($code, format_args!($($message)+)));
        }
    };
}
pub(crate) use require;

/// Writes a line to stderr with a single write. Unlike `eprintln!`, it never panics. It also
/// bypasses the output capture of Rust's test harness, which would lose the line in a crash.
pub(crate) fn print_line(line: impl fmt::Display) {
    let _ = crate::os::write_stderr(format!("{line}\n").as_bytes());
}

/// Whether Intel's loader has loaded this driver.
pub(crate) static IS_UNDER_LOADER: AtomicBool = AtomicBool::new(false);

/// Prints an error that a result code alone doesn't explain. A program that links this crate asks
/// for the description, but runtimes such as SYCL's, which use the loader, never do.
pub(crate) fn print_under_loader(error: impl fmt::Display) {
    if IS_UNDER_LOADER.load(Relaxed) {
        print_line(format_args!("ze-cpu: {error}"));
    }
}
