//! One life of a backend, from its start to its first fatal error.
//!
//! This is the only module that calls the seam. It is safe to use within the crate because
//! everything that reaches it has passed through `track`.

#![allow(unsafe_code, reason = "the seam is unsafe to call")]

mod answer;
mod block;
mod ids;
mod latch;

use std::future::poll_fn;
use std::ptr::NonNull;
use std::sync::Arc;

pub(crate) use answer::{Answer, on_thread, oneshot};
pub(crate) use block::{block_on, block_on_with};
pub(crate) use ids::Ids;
pub(crate) use latch::Latch;

use crate::seam::{
    Activity, Backend, Command, Connector, Health, Launch, Pace, Point, Reply, Request, Span,
};
use crate::{Error, Result};

/// A backend and its health. A recovery replaces the whole session, so an operation that holds on
/// to one never mixes the objects of two backends.
#[derive(Debug)]
pub(crate) struct Session {
    backend: Box<dyn Backend>,
    pub(crate) health: Arc<Health>,
    /// Counts a runtime's sessions, from 1.
    pub(crate) generation: u64,
}

impl Session {
    pub(crate) fn start(
        connector: &dyn Connector,
        generation: u64,
        after: Option<&Error>,
    ) -> Result<Self> {
        let health = Arc::<Health>::default();
        let backend = connector.connect(Arc::clone(&health), after)?;
        Ok(Self {
            backend,
            health,
            generation,
        })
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
        self.backend.poll_room(None).is_ready() && !self.health.has_failed()
    }

    /// Waits until the backend has caught up, or has failed.
    #[inline]
    pub(crate) async fn room(&self) {
        poll_fn(|task| self.backend.poll_room(Some(task.waker()))).await;
    }

    #[inline(always)]
    pub(crate) fn post(&self, command: &Command<'_>) -> Result<()> {
        if let Command::Work(_) = command {
            self.health.journal.note(command.activity());
        }
        // SAFETY: ids come from handles, which keep their objects alive and are refused by other
        // contexts; spans come from `Buffer::slice`; launches from `launch::Checked`; modules from
        // `module::build`, which demands trust in this process. Work is posted only by
        // `track::Locked`, under the context's lock.
        unsafe { self.backend.post(command) }
    }

    #[inline(always)]
    pub(crate) fn launch(&self, at: Point, launch: &Launch<'_>) -> Result<()> {
        self.health.journal.note(Activity::launch(at, launch));
        // SAFETY: as in `post`.
        unsafe { self.backend.launch(at, launch) }
    }

    /// Starts a request. `settle` sees the outcome on whichever thread has it, even if nobody is
    /// waiting any more.
    pub(crate) fn request_with<T: Send + 'static>(
        &self,
        request: &Request<'_>,
        pace: Pace,
        settle: impl FnOnce(Result<Reply<'_>>) -> Result<T> + Send + 'static,
    ) -> Answer<T> {
        self.health.journal.note(request.activity());
        let (sender, answer) = oneshot();
        let responder = Box::new(move |reply: Result<Reply<'_>>| sender.send(settle(reply)));
        // SAFETY: as in `post`. A wait names a timeline that its handle or the context's lock keeps
        // alive.
        unsafe { self.backend.request(request, pace, responder) };
        answer
    }

    /// Starts a request, of whose reply `take` picks the expected kind.
    pub(crate) fn request<T: Send + 'static>(
        &self,
        request: &Request<'_>,
        pace: Pace,
        take: impl FnOnce(Reply<'_>) -> Option<T> + Send + 'static,
    ) -> Answer<T> {
        self.request_with(request, pace, |reply| {
            take(reply?).ok_or_else(unexpected_reply)
        })
    }

    /// The outcome of a wait, if it comes while the caller can still spin. See [`Backend::try_wait`].
    #[inline(always)]
    pub(crate) fn try_wait(&self, point: Point, inherit: bool, pace: Pace) -> Option<Result<()>> {
        // SAFETY: as in `request_with`.
        let outcome = unsafe { self.backend.try_wait(point, inherit, pace) }?;
        self.health.journal.note(Activity::wait(point));
        Some(outcome)
    }

    /// Makes a request, and blocks for its reply.
    pub(crate) fn ask<T: Send + 'static>(
        &self,
        request: &Request<'_>,
        take: impl FnOnce(Reply<'_>) -> Option<T> + Send + 'static,
    ) -> Result<T> {
        self.check()?;
        block_on(|pace| self.request(request, pace, take))
    }

    /// The address of host or shared memory, if the driver runs in this process.
    pub(crate) fn map(&self, span: Span) -> Result<Option<NonNull<u8>>> {
        // SAFETY: only a guard maps, and it borrows a host or shared buffer that the span lies in.
        unsafe { self.backend.map(span) }
    }
}

/// Picks [`Reply::Done`].
pub(crate) fn done(reply: Reply<'_>) -> Option<()> {
    matches!(reply, Reply::Done).then_some(())
}

pub(crate) fn unexpected_reply() -> Error {
    Error::Worker {
        problem: "the driver's process gave an answer that doesn't fit the question".into(),
        help: "its memory may be corrupt: start a new runtime".into(),
    }
}
