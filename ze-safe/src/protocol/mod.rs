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

/// The fewest steps that are worth submitting as a *batch*, which means recording them into one
/// command list. In Intel's driver, a batch costs about as much as four separate launches, plus
/// less than half of one for each launch in it.
pub const MIN_BATCH: usize = 8;
/// The most commands in a batch.
pub const MAX_BATCH: usize = 256;

/// The size of a group of replays, for a list with this many steps. The core waits once for each
/// group rather than for each replay, and lets at most two groups be unfinished. A longer list gets
/// smaller groups, because the backend needs a copy of the list for each unfinished replay.
pub(crate) fn replays_per_group(steps: usize) -> usize {
    (2048 / steps.max(1)).clamp(1, 16)
}

/// Under i915's time limit, the most unfinished pieces of work that the driver is given for one
/// engine. The core estimates a kernel's duration without looking at its arguments, so this bounds
/// the queued work when an estimate is far too low.
pub(crate) const MAX_IN_FLIGHT: usize = 64;

/// How the caller is going to wait for a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitMode {
    /// The caller's thread blocks, until the deadline if there is one. It may spin briefly before
    /// it sleeps.
    Blocking(Option<Instant>),
    /// The backend must not spin, for example because the caller is an async task.
    Async,
}

impl WaitMode {
    /// Another name for `Async`, for a caller that isn't a task, but doesn't want the backend to
    /// spin.
    pub const NO_SPIN: Self = Self::Async;
}

/// Receives the reply to a request. It is called exactly once, on any thread. It must return
/// quickly, and must not call the backend.
pub type Responder = Box<dyn FnOnce(Result<Reply<'_>>) + Send>;

/// Runs commands and requests on a driver, in this process or in a worker.
///
/// When the driver crashes, hangs or loses its device, the backend reports that to its [`Health`].
/// `Health` keeps the first error. The backend gives that error to every pending responder, and
/// wakes every waker. After that it runs nothing, and frees no memory that [`map`](Self::map) has
/// returned.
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
    /// If the backend detects a failure during the call, it returns the error. A failure of work is
    /// also stored, as [`Work`] describes.
    ///
    /// # Safety
    /// - The ids must name live objects of the right kinds, all in one context. This includes the
    ///   ids in a replayed list.
    /// - Spans must be in bounds, a launch must match its kernel's signature, and a replayed list
    ///   must have been recorded for its queue's device and engine.
    /// - Calls that concern the same timeline must not overlap.
    /// - If the driver runs in this process, a launched kernel must come from `Spirv::trusted`.
    /// - The function of an [`Op::Raw`] must have passed
    ///   [`prepare_raw_function`](Self::prepare_raw_function).
    unsafe fn post(&self, command: &Command<'_>) -> Result<()>;

    /// Prepares to call a user's function in the driver's process. With a worker, this fails if the
    /// worker is a different program, or if the function is in a shared library.
    fn prepare_raw_function(&self, function: RawFunction) -> Result<()> {
        let _ = function;
        Ok(())
    }

    /// A fast path for posting a [`Step::Launch`] that is not [internal](Work::internal).
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    ///
    /// # Safety
    /// As for `post`.
    unsafe fn launch(&self, at: Point, launch: &Launch<'_>) -> Result<()>;

    /// A fast path for posting an [`Op::Replay`] that is not [internal](Work::internal).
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

    /// Receives replies on the calling thread while a worker still has earlier commands to read,
    /// which saves waking another thread. It returns when `has_reply` is true, at about the
    /// `deadline`, after 10 ms, or when the worker runs out of commands or stalls. The caller must
    /// hold no lock.
    fn receive_during_backlog(
        &self,
        deadline: Option<Instant>,
        has_reply: &mut dyn FnMut() -> bool,
    ) {
        let _ = (deadline, has_reply);
    }

    /// Receives a worker's replies on the calling thread, and sleeps between them. It returns when
    /// `has_reply` is true, at the `deadline`, or after 2 ms. The caller must hold no lock.
    fn sleep_until_reply(&self, deadline: Option<Instant>, has_reply: &mut dyn FnMut() -> bool) {
        let _ = (deadline, has_reply);
    }

    /// Returns `Ready` if the backend can take more commands, or has failed. Otherwise it wakes
    /// `waker` when that changes. The core calls this before each operation, so it must be very
    /// cheap when it returns `Ready`.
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

    /// Declares that kernels may call `printf` from now on. The current backend and all later ones
    /// must then flush a kernel's output before they reply to a wait for it.
    fn note_may_print(&self) {}
}
