//! What the application and a worker share: two rings of messages, and a page of state that still
//! tells what the worker was doing once it is dead.
//!
//! The worker trusts the application. The application trusts nothing here: it holds references only
//! to atomics, copies a message out before it looks at it, and keeps its own cursors private.

mod launch;
mod message;
mod poll_results;
mod ring;
mod shared;
mod spin;
mod thread_status;

pub use launch::FlatLaunch;
pub use message::{
    ControlMessage, EncodedError, HostMessage, Invocation, REFUSED_FUNCTION, WorkerMessage, decode,
    encode,
};
pub use poll_results::PollResults;
pub use ring::{Reader, Writer};
pub use shared::{Direction, Header, SharedMemory, VERSION};
pub use spin::Spinner;
pub use thread_status::{ThreadSnapshot, ThreadStatus};

pub use crate::os::crash_record::{CrashRecord, ExitReason};

/// What the worker has written makes no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt(pub &'static str);
