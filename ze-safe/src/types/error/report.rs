//! The report of a crash, a hang or a lost device, and its formatting.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Diagnoses, Diagnosis, Indented, Saved};

/// Everything that is known about a crash, a hang or a lost device.
///
/// `Display` gives a short summary. For a bug report, serialise the whole value.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CrashReport {
    /// What happened to the worker or the device.
    pub cause: Cause,
    /// The program that failed, if it was the compiler of `Spirv::compile` and not the driver.
    pub compiler: Option<String>,
    /// The driver call that was running, such as `zeCommandListAppendMemoryCopy`.
    pub call: Option<String>,
    /// The operation that made that call, such as "upload of 8 bytes".
    pub during: Option<String>,
    /// The stream or queue whose work hung or caused the loss of the device, if that is known, with
    /// the kernels that may be at fault. [`during`](Self::during) may name a different stream,
    /// whose operation was only the first to see the failure.
    #[serde(default)]
    pub at_fault: Option<StreamActivity>,
    /// The streams and queues with work that was not known to have finished.
    pub in_flight: Vec<StreamActivity>,
    /// The stack of the thread that died or was stuck, innermost first.
    pub backtrace: Vec<Frame>,
    /// The last operations that the application asked for, oldest first.
    pub last_commands: Vec<String>,
    /// The end of the worker's standard output.
    pub stdout: String,
    /// The end of the worker's standard error.
    pub stderr: String,
    /// Lines about the GPU from Linux's kernel log (`dmesg`), if that is readable.
    pub kernel_log: Vec<String>,
    /// The driver's release.
    pub driver: Option<String>,
    /// The device's name.
    pub device: Option<String>,
    /// The known causes that match the evidence.
    pub diagnoses: Vec<Diagnosis>,
    /// The file from which `ze replay` repeats the failure, if captures are on.
    #[serde(default)]
    pub capture: Option<PathBuf>,
    /// The value of `Error::needs_recovery`. It is set if the failure ended a runtime's session,
    /// and not only one build or call. `Error::marked_as_recovered` clears it when an event or
    /// promise from an earlier session returns the error, or when a stream returns it inside
    /// `retry` to report discarded work.
    #[serde(default)]
    pub(crate) needs_recovery: bool,
}

/// Why a worker ended, or that a device was lost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// A signal killed the worker.
    #[non_exhaustive]
    Signal {
        /// The signal's number.
        number: i32,
        /// Its name, such as `SIGBUS`.
        name: String,
        /// Its `si_code`, if the worker could catch it.
        code: Option<i32>,
        /// The address that faulted.
        address: Option<u64>,
    },
    /// A thread of the worker ran out of stack.
    StackOverflow,
    /// The system killed the worker for lack of memory.
    OutOfMemory,
    /// Something in the worker called `exit`.
    #[non_exhaustive]
    Exit {
        /// The exit status.
        status: i32,
    },
    /// Rust code in the worker panicked.
    #[non_exhaustive]
    Panic {
        /// The panic's message and source location.
        message: String,
    },
    /// The worker sent an invalid message, or overwrote the memory that it shares with the
    /// application. Its own memory is therefore assumed to be corrupt, and it was killed.
    #[non_exhaustive]
    Corrupt {
        /// A description of what was wrong, such as "the worker replied to an unknown request".
        detail: String,
    },
    /// The worker made no progress, and was killed.
    #[non_exhaustive]
    Hang {
        /// The time limit that it exceeded.
        limit: Duration,
    },
    /// The driver reported the device lost.
    #[non_exhaustive]
    DeviceLost {
        /// What the driver says about it. The CPU device names the kernel and the bad access.
        detail: String,
    },
    /// The worker has exited, and the operating system no longer has its exit status.
    Unknown,
}

/// One frame of a backtrace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Frame {
    /// The file name of the library or executable.
    pub library: String,
    /// The address within that file, in the form that `addr2line` takes.
    pub offset: u64,
    /// The function's name, if the file has a symbol for it.
    pub symbol: Option<String>,
}

/// A stream or queue that had work in flight.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamActivity {
    /// The name that `set_label` gave it.
    pub label: Option<String>,
    /// The names of the kernels in that work.
    pub kernels: Vec<String>,
}

impl CrashReport {
    /// Creates a report in which only the cause is filled in.
    pub(crate) fn new(cause: Cause) -> Self {
        Self {
            cause,
            compiler: None,
            call: None,
            during: None,
            at_fault: None,
            in_flight: Vec::new(),
            backtrace: Vec::new(),
            last_commands: Vec::new(),
            stdout: String::new(),
            stderr: String::new(),
            kernel_log: Vec::new(),
            driver: None,
            device: None,
            diagnoses: Vec::new(),
            capture: None,
            needs_recovery: false,
        }
    }
}

impl Display for CrashReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.compiler, &self.cause) {
            (Some(program), Cause::Signal { name, .. }) => {
                write!(f, "the compiler `{program}` crashed with {name}")?;
            }
            (Some(program), Cause::Hang { limit }) => {
                write!(f, "the compiler `{program}` hung for {limit:?}")?;
            }
            (_, cause) => write!(f, "{cause}")?,
        }
        if let Some(call) = &self.call {
            write!(f, " in {call}")?;
        }
        if let Some(stream) = &self.at_fault {
            Indented("fault:", &stream.to_string()).fmt(f)?;
        }
        let driver = self.driver.as_ref().map(|it| format!("driver {it}"));
        let platform: Vec<_> = driver.into_iter().chain(self.device.clone()).collect();
        let platform = platform.join(", ");
        // Show the first frame outside libc, since `abort` or `memcpy` says less than its caller.
        let mut frames = self.backtrace.iter();
        let caller = frames.find(|frame| !frame.library.starts_with("libc.so"));
        match caller.or(self.backtrace.first()) {
            Some(frame) if platform.is_empty() => write!(f, "\n  at:     {frame}")?,
            Some(frame) => write!(f, "\n  at:     {frame} ({platform})")?,
            None => Indented("on:", &platform).fmt(f)?,
        }
        if let Cause::Panic { message: text }
        | Cause::Corrupt { detail: text }
        | Cause::DeviceLost { detail: text } = &self.cause
        {
            Indented("detail:", text).fmt(f)?;
        }
        Indented("during:", self.during.as_deref().unwrap_or_default()).fmt(f)?;
        let is_named = |it: &&StreamActivity| it.label.is_some() || !it.kernels.is_empty();
        let named = self.in_flight.iter().filter(is_named);
        let busy: Vec<_> = named.map(ToString::to_string).collect();
        Indented("busy:", &busy.join("\n")).fmt(f)?;
        Indented("dmesg:", &self.kernel_log.join("\n")).fmt(f)?;
        Diagnoses(&self.diagnoses).fmt(f)?;
        Saved(self.capture.as_deref()).fmt(f)
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signal {
                name, code: None, ..
            } => write!(f, "the GPU worker was killed by {name}"),
            Self::Signal { name, .. } => write!(f, "the GPU driver crashed with {name}"),
            Self::StackOverflow => f.write_str("the GPU driver overflowed its stack"),
            Self::OutOfMemory => f.write_str("the GPU worker was killed for lack of memory"),
            Self::Exit { status } => write!(f, "the GPU driver exited with status {status}"),
            Self::Panic { .. } => f.write_str("the GPU worker panicked"),
            Self::Corrupt { .. } => f.write_str("the GPU worker corrupted its own memory"),
            Self::Hang { limit } => write!(f, "the GPU driver hung for {limit:?}"),
            Self::DeviceLost { .. } => f.write_str("the device was lost"),
            Self::Unknown => f.write_str("the GPU worker died"),
        }
    }
}

impl Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:#x}", self.library, self.offset)?;
        self.symbol
            .iter()
            .try_for_each(|symbol| write!(f, " in {symbol}"))
    }
}

impl Display for StreamActivity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.label {
            Some(label) => write!(f, "stream {label:?}")?,
            None => f.write_str("a stream")?,
        }
        if !self.kernels.is_empty() {
            write!(
                f,
                " with unfinished launches of `{}`",
                self.kernels.join("`, `")
            )?;
        }
        Ok(())
    }
}
