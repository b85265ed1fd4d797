//! A session: one backend, from its start until its first fatal error.
//!
//! Work arrives here after [`submit`](super::submit) has checked and ordered it. The session notes
//! it in the journal, from which crash reports are made. It then passes it to the [`Backend`],
//! unless [`hold`](super::hold) has to keep it on the host.

#![allow(unsafe_code, reason = "the `Backend` trait is unsafe to call")]

use std::fmt;
use std::future::poll_fn;
use std::hint::cold_path;
use std::pin::pin;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;

use super::build_slots::BuildLimiter;
use super::capture::SessionCapture;
use super::hold::HeldWork;
use super::{ReplyFuture, block_on, oneshot};
use crate::protocol::{
    Backend, Command, Connector, DeviceEntry, Inventory, Launch, Op, RawFunction, Reply, Request,
    Responder, Restart, SharedPages, TypedRequest, WaitMode, Work, request,
};
use crate::report::capture::CaptureFolder;
use crate::report::{Activity, Health};
use crate::types::{Error, Id, NOOP_WAKER, Point, Result, Span};

/// A backend and its health. A recovery replaces the whole session, so an operation that keeps
/// using one `Session` never mixes the objects of two backends.
pub(crate) struct Session {
    pub(super) backend: Box<dyn Backend>,
    /// Whether the driver runs in this process. Such a backend always has room.
    is_in_process: bool,
    /// The work that has not been passed to the backend yet.
    pub(super) hold: HeldWork,
    pub(super) build_slots: BuildLimiter,
    /// A reference to this session, for the thread that releases held work.
    pub(super) weak_self: Weak<Self>,
    /// The first fatal error, and the journal.
    pub(crate) health: Arc<Health>,
    /// The session's number within its runtime, starting at 1.
    pub(crate) generation: u64,
    /// The errors of the files and functions that failed while a recovery was restoring buffers
    /// into this session.
    pub(crate) failed_reloads: Mutex<Vec<Error>>,
    /// The record of recent commands, if captures are on.
    pub(crate) capture: Option<Arc<SessionCapture>>,
}

impl Session {
    /// Starts a backend, and lists its devices. `restart` is `None` for the runtime's first session.
    pub(super) fn start(
        connector: &dyn Connector,
        captures: Option<&CaptureFolder>,
        generation: u64,
        restart: Option<Restart<'_>>,
    ) -> Result<(Arc<Self>, Inventory)> {
        let (backend, health) = connector.connect(restart)?;
        let (capture, backend) = match captures {
            Some(folder) => {
                let (capture, backend) = SessionCapture::start(folder, backend, &health);
                (Some(capture), backend)
            }
            None => (None, backend),
        };
        let session = Arc::new_cyclic(|weak_self| Self {
            is_in_process: backend.is_in_process(),
            backend,
            hold: HeldWork::default(),
            build_slots: BuildLimiter::default(),
            weak_self: Weak::clone(weak_self),
            health,
            generation,
            failed_reloads: Mutex::default(),
            capture,
        });
        let inventory = session.request_blocking(request::ListDevices {})?;
        session.pace_devices(&inventory);
        let with_driver = |it: &DeviceEntry| {
            let driver = &inventory.drivers[it.driver as usize];
            (driver.clone(), it.properties.clone())
        };
        (session.health.devices)
            .get_or_init(|| inventory.devices.iter().map(with_driver).collect());
        Ok((session, *inventory))
    }

    pub(crate) fn is_in_process(&self) -> bool {
        self.is_in_process
    }

    pub(crate) fn process_id(&self) -> Option<u32> {
        self.backend.process_id()
    }

    /// Returns the session's first fatal error, if there has been one.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        // `poll_room` is also where a backend detects that it is in a forked child process.
        let _ = self.backend.poll_room(None);
        self.health.check()
    }

    /// Whether the session is healthy and has room, so that work can be posted without waiting.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        (self.is_in_process || self.backend.poll_room(None).is_ready())
            && self.hold.poll_room(None).is_ready()
            && !self.health.has_failed()
    }

    /// Waits until the backend and the queues of held work have room for more work, or until the
    /// session has failed.
    #[inline]
    pub(crate) async fn wait_for_room(&self) {
        poll_fn(|task| {
            ready!(self.backend.poll_room(Some(task.waker())));
            match self.health.has_failed() {
                true => Poll::Ready(()),
                false => self.hold.poll_room(Some(task.waker())),
            }
        })
        .await;
    }

    /// Passes a command to the backend, or holds it on the host if that is necessary.
    #[inline(always)]
    pub(crate) fn post(&self, command: &Command<'_>) -> Result<()> {
        if let Command::Work(_) = command {
            self.health.journal.note(command.activity());
        }
        match self.hold.is_holding_or_pacing() {
            false => self.post_now(command),
            true => self.post_or_hold(command),
        }
    }

    /// Passes a command to the backend, without checking whether it should be held.
    #[inline(always)]
    pub(super) fn post_now(&self, command: &Command<'_>) -> Result<()> {
        // SAFETY: the callers meet each condition of `Backend::post`:
        // - Ids come from handles, which keep their objects alive and which other contexts refuse.
        //   An object that held work names is destroyed only after that work is released.
        // - Spans come from buffers, whose bounds `Buffer::slice` checks.
        // - Launches come from `api/launch/check.rs`, which checks them against the signature.
        // - A queue refuses a list that was recorded for another device or engine.
        // - Modules come from `api/module`, which requires them to be trusted if the driver runs in
        //   this process.
        // - `api/stream/raw.rs` calls `prepare_raw_function` before it submits an `Op::Raw`.
        // - One thread at a time posts a timeline's work: the holder of the context's lock, or,
        //   while the timeline has held work, the one thread that releases it.
        unsafe { self.backend.post(command) }
    }

    /// Posts work that is not internal: the user's work, or a recovery's restoring of contents.
    #[inline(always)]
    pub(crate) fn post_work(&self, at: Point, op: Op<'_>) -> Result<Point> {
        let internal = false;
        self.post(&Command::Work(Work { at, internal, op }))
            .map(|()| at)
    }

    /// Posts a launch through the backend's fast path, or holds it on the host if that is necessary.
    #[inline(always)]
    pub(crate) fn launch(&self, at: Point, launch: &Launch<'_>) -> Result<()> {
        self.health
            .journal
            .note(Activity::launch(at, launch.kernel()));
        match self.hold.is_holding_or_pacing() {
            false => self.launch_now(at, launch),
            true => {
                cold_path();
                self.launch_or_hold(at, launch)
            }
        }
    }

    /// Passes a launch to the backend, without checking whether it should be held.
    #[inline(always)]
    pub(super) fn launch_now(&self, at: Point, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: as in `post_now`.
        unsafe { self.backend.launch(at, launch) }
    }

    /// Posts a replay through the backend's fast path, unless work may have to be held.
    #[inline(always)]
    pub(crate) fn replay(&self, at: Point, list: Id) -> Result<()> {
        if self.hold.is_holding_or_pacing() {
            return self.post_work(at, Op::Replay(list)).map(drop);
        }
        self.health.journal.note(Activity::replay(at, list));
        // SAFETY: as in `post_now`.
        unsafe { self.backend.replay(at, list) }
    }

    /// Starts a request, and returns a future of what `on_reply` makes of its reply. `on_reply`
    /// runs on the thread that receives the reply, even if the future has been dropped.
    pub(super) fn request_with<T: Send + 'static>(
        &self,
        request: &Request<'_>,
        wait_mode: WaitMode,
        on_reply: impl FnOnce(Result<Reply<'_>>) -> Result<T> + Send + 'static,
    ) -> ReplyFuture<T> {
        self.health.journal.note(request.activity());
        let (sender, reply) = oneshot();
        let responder = Box::new(move |reply: Result<Reply<'_>>| sender.send(on_reply(reply)));
        match self.hold.is_holding_or_pacing() && self.check().is_ok() {
            false => self.request_now(request, wait_mode, responder),
            true => self.request_or_hold(request, wait_mode, responder),
        }
        reply
    }

    /// Passes a request to the backend, without checking whether it should be held.
    pub(super) fn request_now(
        &self,
        request: &Request<'_>,
        wait_mode: WaitMode,
        responder: Responder,
    ) {
        // SAFETY: as in `post_now`. The timeline that a wait names can't be destroyed during this
        // call, because the caller holds its handle, the context's lock or the lock of the held
        // work.
        unsafe { self.backend.request(request, wait_mode, responder) };
    }

    /// Starts a request, and returns the future of its reply.
    pub(crate) fn request<'a, R: TypedRequest + Into<Request<'a>>>(
        &self,
        request: R,
        wait_mode: WaitMode,
    ) -> ReplyFuture<R::Output> {
        let output: fn(Reply<'_>) -> _ = R::output;
        self.request_with(&request.into(), wait_mode, move |reply| {
            output(reply?).ok_or_else(unexpected_reply)
        })
    }

    /// The fast path of a wait. Returns `None` if the point is held or is not reached soon. See
    /// [`Backend::try_wait`].
    #[inline(always)]
    pub(crate) fn try_wait(
        &self,
        point: Point,
        fails_if_timeline_failed: bool,
        wait_mode: WaitMode,
    ) -> Option<Result<()>> {
        if self.is_held(point) {
            return None;
        }
        // SAFETY: as in `request_now`.
        let outcome = unsafe {
            self.backend
                .try_wait(point, fails_if_timeline_failed, wait_mode)
        }?;
        self.health.journal.note(Activity::wait(point));
        Some(outcome)
    }

    /// Like [`try_wait`](Self::try_wait), but never spins. In process it asks the driver once. With
    /// a worker it always returns `None`, since asking would take a round trip.
    #[inline(always)]
    pub(crate) fn poll(&self, point: Point, fails_if_timeline_failed: bool) -> Option<Result<()>> {
        self.try_wait(point, fails_if_timeline_failed, WaitMode::NO_SPIN)
    }

    /// Awaits the reply to a wait or a small download. If a worker is still busy with earlier
    /// commands, a blocking caller receives the worker's replies itself for a while, so that the
    /// supervisor thread doesn't have to wake it. The caller must hold no lock.
    pub(super) async fn await_reply<F: Future>(&self, reply: F, wait_mode: WaitMode) -> F::Output {
        (self.receive_then_await(reply, wait_mode, <dyn Backend>::receive_during_backlog)).await
    }

    /// Like [`await_reply`](Self::await_reply), for a chunk of a large download. A blocking caller
    /// sleeps, and never spins.
    pub(super) async fn await_chunk<F: Future>(&self, reply: F, wait_mode: WaitMode) -> F::Output {
        (self.receive_then_await(reply, wait_mode, <dyn Backend>::sleep_until_reply)).await
    }

    /// Lets a blocking caller `receive` replies on its own thread for a while, and then awaits `reply`.
    async fn receive_then_await<F: Future>(
        &self,
        reply: F,
        wait_mode: WaitMode,
        receive: impl FnOnce(&(dyn Backend + 'static), Option<Instant>, &mut dyn FnMut() -> bool),
    ) -> F::Output {
        let (mut reply, mut polled) = (pin!(reply), Poll::Pending);
        if let WaitMode::Blocking(deadline) = wait_mode {
            receive(&*self.backend, deadline, &mut || {
                if polled.is_pending() {
                    polled = reply.as_mut().poll(&mut Context::from_waker(NOOP_WAKER));
                }
                polled.is_ready()
            });
        }
        match polled {
            Poll::Ready(output) => output,
            Poll::Pending => reply.await,
        }
    }

    /// Makes a request, and blocks for its reply.
    pub(crate) fn request_blocking<'a, R: TypedRequest + Into<Request<'a>>>(
        &self,
        request: R,
    ) -> Result<R::Output> {
        self.check()?;
        block_on(|wait_mode| self.request(request, wait_mode))
    }

    /// Compiles a native binary, after waiting if too many builds are running. With a worker,
    /// modules are compiled one at a time, in the build worker. A driver in this process runs up to
    /// one build for each CPU core.
    pub(crate) async fn compile(
        &self,
        request: request::Compile<'_>,
        wait_mode: WaitMode,
    ) -> Result<request::BuildOutput> {
        let limit = match self.is_in_process() {
            true => thread::available_parallelism().map_or(1, usize::from),
            false => 1,
        };
        let slot = self.build_slots.acquire(limit).await;
        self.check()?;
        let reply = self.request_with(&request.into(), wait_mode, move |reply| {
            drop(slot);
            request::Compile::output(reply?).ok_or_else(unexpected_reply)
        });
        reply.await
    }

    /// Returns an error unless the driver's process can call a user's function.
    pub(crate) fn prepare_raw_function(&self, function: RawFunction) -> Result<()> {
        self.backend.prepare_raw_function(function)
    }

    /// The address of host or shared memory, if the driver runs in this process.
    pub(crate) fn map(&self, span: Span) -> Result<Option<NonNull<u8>>> {
        // SAFETY: this is called only for a staging slot that has just been allocated, and for a
        // guard, which borrows the host or shared buffer that contains the span.
        unsafe { self.backend.map(span) }
    }

    /// Maps a new allocation of `len` bytes, if the worker has placed it at an `offset` in the file
    /// that it shares with the application.
    pub(super) fn map_shared(&self, offset: Option<u64>, len: u64) -> Option<Arc<SharedPages>> {
        self.backend.shared_file()?.map(offset?, len).map(Arc::new)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("backend", &self.backend)
            .field("generation", &self.generation)
            .finish_non_exhaustive()
    }
}

/// The error for a reply of the wrong kind or length.
pub(super) fn unexpected_reply() -> Error {
    Error::Worker {
        problem: "the driver's process sent a reply that doesn't match the request".into(),
        help: "its memory may be corrupt: start a new runtime".into(),
    }
}
