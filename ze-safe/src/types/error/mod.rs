//! The crate's error type, and the formatting of its messages.

mod io_kind;
mod report;

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use report::{Cause, CrashReport, Frame, StreamActivity};
use serde::{Deserialize, Serialize};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The message says what was being done, what happened and what to try.
///
/// `Debug` shows the same message, so returning an error from `main` prints something readable.
///
/// Variants may gain fields, so always match them with `..`, even those that have no fields yet, as
/// in `Error::Timeout { .. }`.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv");
/// # let bytes = std::fs::read(path).unwrap();
/// # // SAFETY: every launch in this example stays within its buffers.
/// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
/// use ze_safe::Error;
///
/// let error = context.module(&spirv)?.kernel("saxpi").unwrap_err();
/// assert!(matches!(&error, Error::KernelNotFound { nearest, .. } if nearest == &["saxpy"]));
/// assert_eq!(
///     error.to_string(),
///     "the module has no kernel `saxpi`\n  help:   the nearest names are `saxpy`"
/// );
/// // Only a crash, a hang or a lost device has a report.
/// assert!(error.report().is_none());
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Error {
    /// The worker process died. Every call then returns this error until
    /// [`Runtime::recover`](crate::Runtime::recover). The exception is a crash during a build,
    /// which runs in a separate worker, so that only the build fails.
    #[error("{0}")]
    Crashed(Arc<CrashReport>),

    /// The worker stopped making progress, and was killed. As with [`Crashed`](Self::Crashed),
    /// calls return this error until a recovery.
    #[error("{0}")]
    Hung(Arc<CrashReport>),

    /// The device was reset, or a kernel faulted. As with [`Crashed`](Self::Crashed), calls return
    /// this error until a recovery.
    #[error("{0}")]
    DeviceLost(Arc<CrashReport>),

    /// The call would have read memory whose contents have been lost, for example in a recovery.
    #[error("contents lost: {reason}\n  help:   {help}")]
    #[non_exhaustive]
    ContentsLost {
        /// What was lost, and how.
        reason: String,
        /// What to try.
        help: String,
    },

    /// There is no usable device, or none that matches.
    #[error("no Level Zero device: {detail}{}", Diagnoses(diagnoses))]
    #[non_exhaustive]
    NoDevice {
        /// What was tried, and what the result was.
        detail: String,
        /// The known causes that match this machine.
        diagnoses: Vec<Diagnosis>,
    },

    /// The device or the host is out of memory, or the context has reached its limit. The runtime
    /// keeps working.
    #[error(
        "out of memory: {detail}\n  help:   drop buffers that are no longer needed, or work in smaller pieces"
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// What needed the memory, and which limit was reached.
        detail: String,
    },

    /// The compiler rejected a module.
    #[error(
        "could not build {what}{}{}{}",
        Indented("log:", log),
        Diagnoses(diagnoses),
        Saved(capture.as_deref())
    )]
    #[non_exhaustive]
    Build {
        /// The module, the target and the flags.
        what: String,
        /// The compiler's log.
        log: String,
        /// The known causes that match the failure.
        diagnoses: Vec<Diagnosis>,
        /// The file from which `ze replay` repeats the build, if captures are on.
        // A `PathBuf` would make every `Result` larger, including that of a launch.
        #[serde(default)]
        capture: Option<Box<Path>>,
    },

    /// A module has no kernel of that name.
    #[error("the module has no kernel `{name}`{}", KernelHelp(nearest, *dropped))]
    #[non_exhaustive]
    KernelNotFound {
        /// The name that was asked for.
        name: String,
        /// The most similar names that the module has.
        nearest: Vec<String>,
        /// Whether the SPIR-V has the kernel, and the driver's build left it out.
        dropped: bool,
    },

    /// A launch's arguments don't match its kernel's signature.
    #[error(
        "wrong argument {position} for kernel `{kernel}`\n  expected: {expected}\n  given:    {given}"
    )]
    #[non_exhaustive]
    Argument {
        /// The kernel's name.
        kernel: String,
        /// The argument's position, from 0.
        position: usize,
        /// What the kernel takes there.
        expected: String,
        /// What the launch passed.
        given: String,
    },

    /// A module that is not [trusted](crate::Spirv::trusted) can't be loaded with the driver in
    /// this process.
    #[error(
        "a kernel could write anywhere in this process, so an untrusted module can't load here\n  \
         help:   run the driver in a worker with `ze_isolate::spawn()`, or promise that every \
         launch stays in bounds with `unsafe {{ spirv.trusted() }}`"
    )]
    #[non_exhaustive]
    Untrusted,

    /// The driver, the device or this build of the library doesn't support the operation.
    #[error("{feature} is not supported\n  help:   it needs {needs}")]
    #[non_exhaustive]
    Unsupported {
        /// What was asked for.
        feature: String,
        /// The version, extension or hardware that has it.
        needs: String,
    },

    /// A driver call failed for a reason that no other variant covers.
    #[error("{call} failed with {}{}", CodeName(*code), Indented("during:", detail))]
    #[non_exhaustive]
    Driver {
        /// The C function.
        call: String,
        /// Its `ze_result_t`.
        code: u32,
        /// The operation that made the call, and what the driver says about the error.
        detail: String,
    },

    /// A call had an invalid argument, such as a range out of bounds or an object of another
    /// context. The call had no effect.
    #[error("{problem}\n  help:   {help}")]
    #[non_exhaustive]
    Invalid {
        /// What is wrong.
        problem: String,
        /// What to try.
        help: String,
    },

    /// Bytes that should be SPIR-V, or a saved native binary, are something else.
    #[error("{problem}")]
    #[non_exhaustive]
    InvalidModule {
        /// What the bytes are instead, and what to do.
        problem: String,
    },

    /// Work or a new guard conflicts with a live [`ReadGuard`](crate::ReadGuard) or
    /// [`WriteGuard`](crate::WriteGuard).
    #[error("{problem}\n  help:   drop that guard first")]
    #[non_exhaustive]
    Borrowed {
        /// A description of the two accesses that conflict.
        problem: String,
    },

    /// A wait was for an event with no submitted or promised signal, or a
    /// [promise](crate::Event::promise) blocked it for 30 seconds.
    #[error(
        "nothing has signalled the event that this waits for\n  help:   submit the signal before \
         the wait, and signal a `Promise` before waiting for the work that depends on it"
    )]
    #[non_exhaustive]
    Unsignalled,

    /// A wait timed out. The work keeps running, and can be waited for again. A transfer or
    /// checkpoint that times out is cancelled, though: only the chunks that it has already
    /// submitted keep running.
    #[error("the wait timed out, and the work is still running")]
    #[non_exhaustive]
    Timeout,

    /// A file could not be read or written.
    #[error("could not use {}: {problem}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        problem: String,
        /// The kind of error, such as [`NotFound`](io::ErrorKind::NotFound).
        #[serde(with = "io_kind", default = "io_kind::other")]
        kind: io::ErrorKind,
    },

    /// A worker could not be started, or can't be reached from this process.
    #[error("{problem}\n  help:   {help}")]
    #[non_exhaustive]
    Worker {
        /// What is wrong.
        problem: String,
        /// What to try.
        help: String,
    },

    /// The worker has died too often in too short a time, and was not started again.
    #[error("gave up after {restarts} restarts of the worker; the last failure was: {last}")]
    #[non_exhaustive]
    RestartLimit {
        /// The number of restarts that were made.
        restarts: u32,
        /// What ended the last worker.
        last: Arc<Error>,
    },
}

impl Error {
    /// Returns the report of a crash, a hang or a lost device, or `None` for any other error.
    pub fn report(&self) -> Option<&CrashReport> {
        match self {
            Self::Crashed(report) | Self::Hung(report) | Self::DeviceLost(report) => Some(report),
            _ => None,
        }
    }

    /// Whether this error stopped the whole runtime, so that you should call
    /// [`Runtime::recover`](crate::Runtime::recover) before you try the work again. That call does
    /// nothing if another thread has recovered already.
    ///
    /// That is so for a crash, a hang or a lost device, unless it affected only one build, or one
    /// function that was called through `ze-isolate`. It is false if the error comes from an event
    /// that was signalled in a session that a recovery has since replaced. It is also false if a
    /// stream returns the error inside `retry`, to report work that an earlier recovery discarded.
    /// Outside `retry` such an error still gives `true`, although the runtime works again.
    pub fn needs_recovery(&self) -> bool {
        self.report().is_some_and(|report| report.needs_recovery)
    }

    /// Whether the same call may succeed later with no recovery, once work has finished, memory or
    /// a guard has been released, a promise has been signalled, or the restart limit has expired.
    ///
    /// If neither this nor [`needs_recovery`](Self::needs_recovery) is true, repeating the call is
    /// not expected to help.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Timeout
                | Self::OutOfMemory { .. }
                | Self::Borrowed { .. }
                | Self::Unsignalled
                | Self::RestartLimit { .. }
        )
    }

    pub(crate) fn is_crash_hang_or_device_loss(&self) -> bool {
        self.report().is_some()
    }

    /// This error, marked as one whose recovery has already happened, so that `needs_recovery` is
    /// false.
    #[cold]
    pub(crate) fn marked_as_recovered(mut self) -> Self {
        if let Self::Crashed(report) | Self::Hung(report) | Self::DeviceLost(report) = &mut self {
            Arc::make_mut(report).needs_recovery = false;
        }
        self
    }

    #[cold]
    pub(crate) fn invalid(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Invalid {
            problem: problem.into(),
            help: help.into(),
        }
    }

    /// The error for a broken internal invariant.
    #[cold]
    pub(crate) fn bug(problem: impl Into<String>) -> Self {
        Self::invalid(problem, "this is a bug in `ze-safe`: please report it")
    }

    #[cold]
    pub(crate) fn unsupported(feature: impl Into<String>, needs: impl Into<String>) -> Self {
        Self::Unsupported {
            feature: feature.into(),
            needs: needs.into(),
        }
    }

    #[cold]
    pub(crate) fn no_thread(error: io::Error) -> Self {
        Self::OutOfMemory {
            detail: format!("could not start a thread: {error}"),
        }
    }

    #[cold]
    pub(crate) fn file(path: &Path, error: io::Error) -> Self {
        // Lossy, because serde rejects a path that isn't UTF-8.
        let path = path.to_string_lossy().into_owned().into();
        Self::File {
            path,
            problem: error.to_string(),
            kind: error.kind(),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// A known cause that matches the evidence about a failure, and its fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The name of the rule that matched, such as `small-bar`, for programs to match on.
    pub rule: String,
    /// What is wrong.
    pub cause: String,
    /// Whether the evidence proves this cause. If not, it is only likely.
    pub certain: bool,
    /// What to do about it.
    pub help: String,
    /// The public bug report or source code that the rule is based on.
    pub source: String,
}

/// Shows a labelled block of lines under a message, or nothing if the text is empty.
#[derive(Debug)]
pub struct Indented<'a>(pub &'a str, pub &'a str);

impl Display for Indented<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut label = self.0;
        for line in self.1.lines().filter(|line| !line.trim().is_empty()) {
            write!(f, "\n  {:<7} {line}", std::mem::take(&mut label))?;
        }
        Ok(())
    }
}

/// Shows each diagnosis under a message, as a cause and a `help:` line.
struct Diagnoses<'a>(&'a [Diagnosis]);

impl Display for Diagnoses<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for it in self.0 {
            let label = if it.certain { "cause:" } else { "likely:" };
            Indented(label, &it.cause).fmt(f)?;
            Indented("help:", &it.help).fmt(f)?;
        }
        Ok(())
    }
}

/// Shows where a failure's capture is, if it has one.
struct Saved<'a>(Option<&'a Path>);

impl Display for Saved<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |it: &Path| write!(f, "\n  saved:  {}, for `ze replay`", it.display());
        self.0.into_iter().try_for_each(show)
    }
}

/// Shows the help for [`Error::KernelNotFound`], from its fields `nearest` and `dropped`.
struct KernelHelp<'a>(&'a [String], bool);

impl Display for KernelHelp<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.1 {
            f.write_str(
                "\n  cause:  the SPIR-V has this kernel, but the driver's build dropped it",
            )?;
            f.write_str("\n  help:   read the module's build log, and try a newer driver")?;
        }
        match self.0 {
            [] if self.1 => Ok(()),
            [] => {
                f.write_str("\n  help:   it has no kernels at all: is it a library to link with?")
            }
            names => write!(
                f,
                "\n  help:   the nearest names are `{}`",
                names.join("`, `")
            ),
        }
    }
}

/// Shows a `ze_result_t` by its name, or in hexadecimal if it has none.
struct CodeName(u32);

impl Display for CodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ze_sys::ze_result_t(self.0).name() {
            Some(name) => f.write_str(name),
            None => write!(f, "code {:#x}", self.0),
        }
    }
}
