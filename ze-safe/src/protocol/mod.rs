//! The protocol: the messages between the core and a backend, and the [`Backend`] trait that
//! carries them.
//!
//! ```text
//! core → Backend ─┬→ local backend → ze-sys → Intel's loader, or ze-cpu
//!                 └→ remote backend → ring buffer ═► worker → local backend → …
//! ```
//!
//! Every message is plain data, so that it can be sent to a worker process. It names objects by
//! [`Id`]s that the core picks. A [`Command`] gets no reply, and a [`Request`]
//! gets a [`Reply`]. Both take effect in the order in which they are sent.
//!
//! # Terms
//! - To *post* a command is to pass it to the backend.
//! - A *timeline* is a stream or a queue. Each piece of [`Work`] on it has a *sequence number*,
//!   which is higher than that of the work before it.
//! - A [`Point`] is a timeline with a sequence number. It is *reached* when the timeline has
//!   finished all its work up to that number, and that work's writes are visible.
//! - A [`Span`] is a range of bytes in one allocation.
//! - A *marker* is an event or fence that the device signals at a point. [`Op::Mark`] asks for one.
//! - A span is *poisoned* if the work that should have written it failed. See [`Work`].
//!
//! The protocol has no driver events: a wait names a point instead. The local backend signals an
//! event only where one is needed, so an ordinary launch doesn't pay for one.

#![allow(
    unsafe_code,
    reason = "the traits here are unsafe to call and to implement"
)]

mod arguments;
mod command;
mod descriptor;
mod inventory;
mod migration;
mod raw_function;
pub mod request;
pub(crate) mod reservation;
mod shared_file;
mod step;

use std::fmt::Debug;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

pub(crate) use arguments::BoundArgument;
pub use arguments::{Argument, ArgumentWriter, Arguments, PackedArgument};
pub use command::{Command, DerivedList, Op, Work};
pub use descriptor::Descriptor;
pub use inventory::{DeviceEntry, DeviceFeatures, Inventory};
pub(crate) use migration::{MigrationGuard, lock_migration};
pub use raw_function::{RawFunction, anchor};
pub use request::{Memory, Reply, ReplyKind, Request, TimelineKind, TypedRequest};
pub use shared_file::SharedFile;
pub(crate) use shared_file::SharedPages;
pub use step::{Access, Launch, LaunchExtras, Mode, Pitch, Shape, Step};

use crate::report::Health;
use crate::types::{Error, Id, Point, Result, Span};

/// The most bytes that one [`Op::Upload`], or the reply to one [`Request::Download`], carries.
pub const MAX_INLINE_BYTES: usize = 256 << 10;

/// A worker starts a batch only if at least `MIN_BATCH` commands are waiting, and a batch holds at
/// most [`MAX_BATCH`]. In Intel's driver, a batch has a fixed cost of about four single launches,
/// and each launch in it costs less than half as much as a single one.
pub const MIN_BATCH: usize = 8;
/// See [`MIN_BATCH`].
pub const MAX_BATCH: usize = 256;

/// The core counts the replays of a list in groups, and lets at most two groups be unfinished. A
/// group has up to 16 replays. The core waits only once for each group, so its replays share the
/// cost of one round trip to a worker. The replays of a group run at most 2048 steps in all, except
/// that a group always has at least one replay, however long the list is.
pub(crate) fn replays_per_group(steps: usize) -> usize {
    (2048 / steps.max(1)).clamp(1, 16)
}

/// Under i915's time limit, the most submissions in flight on an engine, however short they are
/// expected to be. Estimates ignore a kernel's arguments, so this limits how much work is already
/// queued if new arguments suddenly make a kernel much slower.
pub(crate) const MAX_IN_FLIGHT: usize = 64;

/// How the caller is going to wait for a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitMode {
    /// The caller's thread sleeps, until the deadline if there is one. The backend may first spin
    /// for up to 50 µs, or 100 µs with a worker. While a worker still has earlier commands to read,
    /// the thread may also [poll for the reply](Backend::receive_during_backlog) for up to 10 ms.
    Blocking(Option<Instant>),
    /// The backend must not spin, for example because the caller is an async task.
    Async,
}

/// Receives the reply to a request. It is called exactly once, on any thread. It must return
/// quickly, and must not call the backend.
pub type Responder = Box<dyn FnOnce(Result<Reply<'_>>) + Send>;

/// Runs commands and requests on a driver, in this process or in a worker.
///
/// When the driver crashes, hangs or loses its device, the backend reports that to its [`Health`].
/// It passes the error that `Health` returns to every pending responder, and wakes every waker.
/// After that it runs nothing, and frees no memory that [`map`](Self::map) has returned.
///
/// Dropping a backend never waits for the device or for a worker.
///
/// # Safety
/// An implementation must do what each command and request documents. In particular, it may send a
/// [`Reply::Wait`] only when the work up to that point no longer accesses mapped memory.
pub unsafe trait Backend: Debug + Send + Sync {
    /// Runs a command, now or later. This never waits for the device's work or for
    /// [room](Self::poll_room).
    ///
    /// # Errors
    /// If the backend detects a failure during the call, it returns the error. Whether or not it
    /// does, it stores the failure as [`Work`] describes.
    ///
    /// # Safety
    /// - The ids must name live objects of the right kinds, all in one context. For a replay, so
    ///   must those that its list names.
    /// - Spans must be in bounds, a launch must match its kernel's signature, and a replayed list
    ///   must have been recorded for its queue's device and engine.
    /// - Calls that concern the same timeline must not overlap.
    /// - If the driver runs in this process, a launched kernel must be trusted.
    unsafe fn post(&self, command: &Command<'_>) -> Result<()>;

    /// Has the same effect as posting the user's [`Step::Launch`] on a stream. It is a fast path,
    /// because launches are the most frequent command.
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    ///
    /// # Safety
    /// As for `post`.
    unsafe fn launch(&self, at: Point, launch: &Launch<'_>) -> Result<()>;

    /// Has the same effect as posting the user's [`Op::Replay`], and is a fast path for it.
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    ///
    /// # Safety
    /// As for `post`.
    unsafe fn replay(&self, at: Point, list: Id) -> Result<()>;

    /// Starts a request, and returns without waiting for the device, a build or room.
    ///
    /// # Safety
    /// As for [`post`](Self::post), but a wait or poll may come from any thread at any time.
    unsafe fn request(&self, request: &Request<'_>, wait_mode: WaitMode, responder: Responder);

    /// The fast path of a [`Request::Wait`], which needs no responder, no allocation and no other
    /// thread. It spins briefly with [`WaitMode::Blocking`], and polls at most once with
    /// [`WaitMode::Async`]. It returns `None` if it has no result by then.
    ///
    /// If a blocking call returns `None`, the caller must send the request next, because the
    /// backend may have stored an error for it. That request should use `WaitMode::Async`, so that
    /// it doesn't spin again.
    ///
    /// # Safety
    /// As for that request.
    unsafe fn try_wait(
        &self,
        point: Point,
        fails_if_timeline_failed: bool,
        wait_mode: WaitMode,
    ) -> Option<Result<()>>;

    /// Waits while a worker is still passing earlier commands to the driver, and delivers the
    /// replies that arrive. It returns as soon as `has_reply` is true, or within about 100 µs of
    /// the `deadline`. It also gives up after 10 ms, or if the worker makes no progress. The caller
    /// must hold no lock.
    fn receive_during_backlog(
        &self,
        deadline: Option<Instant>,
        has_reply: &mut dyn FnMut() -> bool,
    ) {
        let _ = (deadline, has_reply);
    }

    /// Like [`receive_during_backlog`](Self::receive_during_backlog), for a reply that takes too
    /// long to spin for. The thread sleeps until a worker wakes it, but for 2 ms at most.
    fn sleep_until_reply(&self, deadline: Option<Instant>, has_reply: &mut dyn FnMut() -> bool) {
        let _ = (deadline, has_reply);
    }

    /// Whether the backend has room for more commands, or has failed. If neither is true, it wakes
    /// `waker` once one is. The core calls this before each operation, to limit the commands that a
    /// worker has yet to read, so it must be very cheap when there is room.
    fn poll_room(&self, waker: Option<&Waker>) -> Poll<()>;

    /// Whether the driver runs in this process, where a kernel can reach the application's memory.
    fn is_in_process(&self) -> bool;

    /// The address of a span of host or shared memory, if the driver runs in this process.
    ///
    /// # Errors
    /// If the span is poisoned, the error that poisoned it.
    ///
    /// # Safety
    /// The span must lie in a live host or shared allocation.
    unsafe fn map(&self, span: Span) -> Result<Option<NonNull<u8>>>;

    /// The file that holds the worker's host memory, if there is a worker.
    fn shared_file(&self) -> Option<&Arc<SharedFile>> {
        None
    }

    /// The worker's process id, if there is a worker.
    fn process_id(&self) -> Option<u32>;
}

/// Why a recovery needs a new backend.
#[derive(Clone, Copy, Debug)]
pub struct Restart<'a> {
    /// The error that ended the previous backend.
    pub last_error: &'a Error,
    /// The number of restarts that have already failed in this recovery.
    pub failed_restarts: u32,
}

/// Starts a runtime's backends: the first one, and another at each recovery.
///
/// # Safety
/// Each backend that it returns must be new, and must report its failure to the [`Health`] that
/// comes with it.
pub unsafe trait Connector: Debug + Send + Sync {
    /// Starts a backend. `restart` is `None` for the first one. This may block, and may sleep
    /// between restarts that follow each other quickly.
    ///
    /// # Errors
    /// The reason that the driver can't start, or [`Error::RestartLimit`].
    fn connect(&self, restart: Option<Restart<'_>>) -> Result<(Box<dyn Backend>, Arc<Health>)>;

    /// Declares that kernels may call `printf` from now on. This backend and all later ones must
    /// then flush a kernel's output before they reply to a wait for it.
    fn note_may_print(&self) {}
}
