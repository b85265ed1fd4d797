//! The memory that the application shares with a worker. It holds a ring buffer of messages for
//! each direction, and a header that records what the worker is doing. The application can still
//! read that header after the worker has died.
//!
//! The worker trusts the application, but a driver may have corrupted the worker, so the
//! application trusts nothing in this memory. It holds references only to atomics, copies each
//! message out before decoding it, and keeps its ring positions in private memory.

mod launch;
mod message;
mod queue_progress;
mod ring;
mod shared;
mod spin;
mod spin_wait_results;

pub use launch::FlatLaunch;
pub use message::{
    ApplicationMessage, ControlMessage, EncodedError, Invocation, Replay, SpinWait, WorkerMessage,
    decode, encode,
};
pub use queue_progress::QueueProgress;
pub use ring::{Reader, Writer};
pub use shared::{Direction, Header, SharedMemory, VERSION};
pub use spin::Spinner;
pub use spin_wait_results::SpinWaitResults;

pub use crate::os::crash_record::{CrashRecord, ExitReason};

/// The error for invalid data from the worker. The text becomes the detail of the crash report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt(pub &'static str);
