//! The messages between the safe types and a driver, and the [`Backend`] trait that carries them.
//!
//! ```text
//! safe types → Backend ─┬→ native backend → ze-sys → Intel's loader, or ze-cpu
//!                       └→ remote backend → ring ═► worker → native backend → …
//! ```
//!
//! Everything that crosses is plain data, which names objects by [`Id`](crate::types::Id)s that the caller picks.
//! A [`Command`] goes one way; a [`Request`] gets a [`Reply`]. Both take effect in the order in
//! which they are given.
//!
//! The seam knows no driver events. A stream or queue is a *timeline*: each piece of [`Work`]
//! carries a sequence number, and waits name a [`Point`]. The native backend signals an event only
//! where somebody needs one, so an ordinary launch costs none.

#![allow(
    unsafe_code,
    reason = "the traits here are unsafe to call and to implement"
)]

mod arguments;
mod command;
mod inventory;
mod migration;
mod raw_function;
pub mod request;

use std::fmt::Debug;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

pub(crate) use arguments::BoundArgument;
pub use arguments::{Argument, ArgumentWriter, Arguments, PackedArgument};
pub use command::{Access, Command, FileStamp, Launch, Mode, Op, Pitch, Shape, Step, Work};
pub use inventory::{DeviceEntry, Inventory};
pub(crate) use migration::{MigrationGuard, lock_migration};
pub use raw_function::{RawFunction, anchor};
pub use request::{Memory, Reply, ReplyKind, Request, TimelineKind, TypedRequest};

use crate::report::Health;
use crate::types::{Error, Point, Result, Span};

/// The most bytes that one [`Op::Upload`], [`Op::UploadFile`] or [`Request::Download`] moves.
pub const CHUNK: usize = 256 << 10;

/// How the caller is going to wait for a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitMode {
    /// Its thread sleeps, until the deadline if there is one. Spinning for some microseconds first
    /// is welcome.
    Blocking(Option<Instant>),
    /// It is a task, and its thread has other things to do.
    Async,
}

/// Takes the answer to a request, exactly once and on any thread. It is quick, and doesn't call
/// the backend.
pub type Responder = Box<dyn FnOnce(Result<Reply<'_>>) + Send>;

/// A way to reach a driver.
///
/// When the driver dies, hangs or loses its device, the backend tells its [`Health`], then gives
/// the error that this returns to every open responder, and wakes every waker. From then on it
/// does nothing, and frees nothing that [`map`](Self::map) has returned.
///
/// Dropping a backend never blocks.
///
/// # Safety
/// An implementation does what each command and request documents. Above all, a [`Reply::Wait`]
/// to a wait means that the device no longer touches mapped memory on behalf of that work.
pub unsafe trait Backend: Debug + Send + Sync {
    /// Carries out a command, now or later. This never waits, for the device or for
    /// [room](Self::poll_room).
    ///
    /// # Errors
    /// A backend that learns of a failure at once returns it. Either way it sticks: see [`Work`].
    ///
    /// # Safety
    /// The ids name live objects of the right kind and of one context, spans are in bounds, and a
    /// launch fits its kernel's signature. Calls that concern one timeline come one at a
    /// time. In this process, the kernel must also be trusted.
    unsafe fn post(&self, command: &Command<'_>) -> Result<()>;

    /// Posts the user's launch on a stream, as a [`Step::Launch`] would. This is the one command
    /// whose every instruction shows, so it has a short way.
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    ///
    /// # Safety
    /// As for `post`.
    unsafe fn launch(&self, at: Point, launch: &Launch<'_>) -> Result<()>;

    /// Starts a request, and returns without waiting for the device, a build or room.
    ///
    /// # Safety
    /// As for [`post`](Self::post), but a wait or poll may come from any thread at any time.
    unsafe fn request(&self, request: &Request<'_>, wait_mode: WaitMode, responder: Responder);

    /// The outcome of a [`Request::Wait`], if that comes while the caller can still spin, which at
    /// [`WaitMode::Async`] is one look at most. A short wait so needs no responder, no allocation and no
    /// other thread.
    ///
    /// After `None` at a blocking pace, the request has to follow, since the backend may be keeping an
    /// error for it. It should be made at `Pace::Async`, since the spinning has been done.
    ///
    /// # Safety
    /// As for that request.
    unsafe fn try_wait(
        &self,
        point: Point,
        inherit_failure: bool,
        wait_mode: WaitMode,
    ) -> Option<Result<()>>;

    /// Whether the backend has caught up with its commands, or has failed. If not, it wakes
    /// `waker` once that is so. Callers ask before each operation, which bounds the backlog, so
    /// the usual answer must cost next to nothing.
    fn poll_room(&self, waker: Option<&Waker>) -> Poll<()>;

    /// Whether the driver runs in this process, where a kernel can reach the application's memory.
    fn is_in_process(&self) -> bool;

    /// The address of a span of host or shared memory, if the driver runs in this process.
    ///
    /// # Errors
    /// The failure that sticks to the span.
    ///
    /// # Safety
    /// The span lies in a live host or shared allocation.
    unsafe fn map(&self, span: Span) -> Result<Option<NonNull<u8>>>;

    /// The worker's process id, if there is a worker.
    fn process_id(&self) -> Option<u32>;
}

/// Starts a runtime's backends: the first one, and another at each recovery.
///
/// # Safety
/// Each backend is new, and reports to the given [`Health`].
pub unsafe trait Connector: Debug + Send + Sync {
    /// Starts a backend. `after` is what ended the last one. This may block, and may back off.
    ///
    /// # Errors
    /// Whatever keeps the driver from starting, or [`Error::RestartLimit`].
    fn connect(&self, health: Arc<Health>, after: Option<&Error>) -> Result<Box<dyn Backend>>;

    /// Says that a kernel may print from now on. What it prints has to come out before a wait for it
    /// is answered, in this backend and in later ones.
    fn expect_output(&self) {}
}
