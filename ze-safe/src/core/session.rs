//! One life of a backend, from its start to its first fatal error.
//!
//! This is the only module that calls a backend. All work reaches it through [`LockedContext`](super::LockedContext),
//! which has checked and ordered it.

#![allow(unsafe_code, reason = "the seam is unsafe to call")]

use std::fmt;
use std::future::poll_fn;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};
use std::task::{Poll, ready};

use super::hold::Hold;
use super::{ReplyFuture, block_on, oneshot};
use crate::protocol::{
    Backend, Command, Connector, Inventory, Launch, Op, Reply, Request, Responder, TypedRequest,
    WaitMode, Work, request,
};
use crate::report::{Activity, Health};
use crate::types::{Error, Point, Result, Span};

/// A backend and its health. A recovery replaces the whole session, so an operation that holds on
/// to one never mixes the objects of two backends.
pub(crate) struct Session {
    pub(super) backend: Box<dyn Backend>,
    pub(super) hold: Hold,
    pub(super) this: Weak<Self>,
    pub(crate) health: Arc<Health>,
    /// Counts a runtime's sessions, from 1.
    pub(crate) generation: u64,
}

impl Session {
    /// Starts a backend, and lists its devices. `after` is the error that ended the last session.
    pub(super) fn start(
        connector: &dyn Connector,
        generation: u64,
        after: Option<&Error>,
    ) -> Result<(Arc<Self>, Inventory)> {
        let health = Arc::<Health>::default();
        let backend = connector.connect(Arc::clone(&health), after)?;
        let session = Arc::new_cyclic(|this| Self {
            backend,
            hold: Hold::default(),
            this: Weak::clone(this),
            health,
            generation,
        });
        let inventory = session.request_blocking(request::ListDevices {})?;
        session.pace_devices(&inventory);
        Ok((session, *inventory))
    }

    pub(crate) fn is_in_process(&self) -> bool {
        self.backend.is_in_process()
    }

    pub(crate) fn process_id(&self) -> Option<u32> {
        self.backend.process_id()
    }

    /// The first fatal error, if there has been one.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        // This is also where a backend notices that it is in a forked child.
        let _ = self.backend.poll_room(None);
        self.health.check()
    }

    /// Whether work can be posted at once.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        self.backend.poll_room(None).is_ready()
            && self.hold.poll_room(None).is_ready()
            && !self.health.has_failed()
    }

    /// Waits until the backend has caught up, or has failed.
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

    #[inline(always)]
    pub(crate) fn post(&self, command: &Command<'_>) -> Result<()> {
        if let Command::Work(_) = command {
            self.health.journal.note(command.activity());
        }
        match self.hold.is_active() {
            false => self.post_now(command),
            true => self.post_or_hold(command),
        }
    }

    #[inline(always)]
    pub(super) fn post_now(&self, command: &Command<'_>) -> Result<()> {
        // SAFETY: ids come from handles, which keep their objects alive and are refused by other
        // contexts; spans come from `Buffer::slice`; launches from `launch::Checked`; modules from
        // `module::build`, which demands trust in this process. A timeline's work is posted by
        // `track::LockedContext` under the context's lock, or while it has held work, by the one thread that
        // releases that. Objects that held work names are destroyed only after its release.
        unsafe { self.backend.post(command) }
    }

    /// Posts work that the user asked for.
    #[inline(always)]
    pub(crate) fn post_work(&self, at: Point, op: Op<'_>) -> Result<Point> {
        let internal = false;
        self.post(&Command::Work(Work { at, internal, op }))
            .map(|()| at)
    }

    /// Posts a launch, by the backend's fast path.
    #[inline(always)]
    pub(crate) fn launch(&self, at: Point, launch: &Launch<'_>) -> Result<()> {
        self.health
            .journal
            .note(Activity::launch(at, launch.kernel()));
        if self.hold.is_active() {
            return self.post_or_hold(&Command::Work(launch.to_work(at)));
        }
        // SAFETY: as in `post_now`.
        unsafe { self.backend.launch(at, launch) }
    }

    /// Starts a request. `settle` gets its reply on whichever thread has that, even if nobody is
    /// waiting any more.
    pub(super) fn request_with<T: Send + 'static>(
        &self,
        request: &Request<'_>,
        wait_mode: WaitMode,
        settle: impl FnOnce(Result<Reply<'_>>) -> Result<T> + Send + 'static,
    ) -> ReplyFuture<T> {
        self.health.journal.note(request.activity());
        let (sender, answer) = oneshot();
        let responder = Box::new(move |reply: Result<Reply<'_>>| sender.send(settle(reply)));
        match self.hold.is_active() && self.check().is_ok() {
            false => self.request_now(request, wait_mode, responder),
            true => self.request_or_hold(request, wait_mode, responder),
        }
        answer
    }

    pub(super) fn request_now(
        &self,
        request: &Request<'_>,
        wait_mode: WaitMode,
        responder: Responder,
    ) {
        // SAFETY: as in `post_now`. A wait names a timeline that is kept alive by its handle, by the
        // context's lock or by the lock of the held work.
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

    /// The outcome of a wait, if it comes while the caller can still spin. See [`Backend::try_wait`].
    #[inline(always)]
    pub(crate) fn try_wait(
        &self,
        point: Point,
        inherit_failure: bool,
        wait_mode: WaitMode,
    ) -> Option<Result<()>> {
        if self.is_held(point) {
            return None;
        }
        // SAFETY: as in `request_now`.
        let outcome = unsafe { self.backend.try_wait(point, inherit_failure, wait_mode) }?;
        self.health.journal.note(Activity::wait(point));
        Some(outcome)
    }

    /// Makes a request, and blocks for its reply.
    pub(crate) fn request_blocking<'a, R: TypedRequest + Into<Request<'a>>>(
        &self,
        request: R,
    ) -> Result<R::Output> {
        self.check()?;
        block_on(|wait_mode| self.request(request, wait_mode))
    }

    /// The address of host or shared memory, if the driver runs in this process.
    pub(crate) fn map(&self, span: Span) -> Result<Option<NonNull<u8>>> {
        // SAFETY: only a guard maps, and it borrows a host or shared buffer that the span lies in.
        unsafe { self.backend.map(span) }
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

pub(super) fn unexpected_reply() -> Error {
    Error::Worker {
        problem: "the driver's process gave an answer that doesn't fit the question".into(),
        help: "its memory may be corrupt: start a new runtime".into(),
    }
}
