//! The state of one API call on a context, and the context's lock as such a call holds it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::Session;
use super::checkpoint_watch::CheckpointWatch;
use super::profiler::ProfileTimer;
use super::progress::Progress;
use super::session::unexpected_reply;
use super::{ContextShared, IdGuard, TrackedObject, Tracker};
use crate::protocol::{Reply, Request, TypedRequest, WaitMode};
use crate::types::{Id, Result};

/// An API call in progress. It keeps the session that it started in. If the runtime recovers
/// meanwhile, that session has failed, so the call's next step returns the session's error.
#[derive(Debug)]
pub(crate) struct CallState<'a> {
    pub(super) context: &'a ContextShared,
    pub(crate) session: Arc<Session>,
    pub(crate) wait_mode: WaitMode,
    /// The progress of the stream or queue that the call was made on, if any. See
    /// [`mark_reported_if_fatal`](Self::mark_reported_if_fatal).
    pub(super) timeline_progress: Option<&'a Progress>,
    /// Whether the call is part of a recovery. The new session is not complete yet, so this call
    /// must not cache it for the fast path, where other calls would find it.
    pub(super) recovering: bool,
    /// The checkpoint that this call is downloading, if any.
    pub(super) checkpoint: Option<Arc<CheckpointWatch>>,
}

/// A context's locked tracker, with the session that its objects exist in.
#[derive(Debug)]
pub(crate) struct LockedContext<'a> {
    pub(super) context: &'a ContextShared,
    pub(crate) session: &'a Session,
    pub(super) tracker: MutexGuard<'a, Tracker>,
}

impl CallState<'_> {
    /// Returns the session's fatal error, if there has been one.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.mark_reported_if_fatal(self.session.check())
    }

    /// Takes the context's lock, and processes the drop queue. It fails if the session has failed.
    #[inline]
    pub(crate) fn lock(&self) -> Result<LockedContext<'_>> {
        // The first check avoids waiting for the lock while a recovery holds it. The second detects
        // a failure or a recovery that happened while this thread waited.
        self.check()?;
        let tracker = self.context.tracker.lock();
        self.mark_reported_if_fatal(self.session.health.check())?;
        let mut locked = LockedContext {
            context: self.context,
            session: &self.session,
            tracker,
        };
        // A recovery must not cache its session, because other threads would then use it before the
        // recovery has finished. It must not process drops either, because that could return a
        // block that it is restoring to the pool.
        if !self.recovering {
            locked.cached_session.set_if_empty(&self.session);
            locked.process_drops();
        }
        Ok(locked)
    }

    /// Returns `result` unchanged. If it is a crash, a hang or a lost device, this records that the
    /// caller's stream has reported it, so that the stream doesn't report it again after a
    /// recovery. Inside `Runtime::retry` it records nothing.
    #[inline]
    pub(crate) fn mark_reported_if_fatal<T>(&self, result: Result<T>) -> Result<T> {
        if let (Err(error), Some(timeline_progress)) = (&result, self.timeline_progress) {
            (self.context.runtime).note_error_returned(timeline_progress, error, &self.session);
        }
        result
    }

    /// Starts timing a named period of the host's time, for each profile that the runtime is
    /// recording. It ends when the returned value is dropped.
    #[inline(always)]
    pub(crate) fn profile(
        &self,
        name: &'static str,
        detail: impl FnOnce() -> String,
    ) -> Option<Box<ProfileTimer>> {
        (self.context.runtime.profiles).start_timer(name, self.wait_mode, detail)
    }

    /// Like [`profile`](Self::profile), for the time that the call waits for a timeline.
    #[inline(always)]
    pub(super) fn profile_wait(
        &self,
        name: &'static str,
        timeline: Id,
    ) -> Option<Box<ProfileTimer>> {
        self.profile(name, || {
            self.session.health.journal.describe_timeline(timeline)
        })
    }

    /// Creates an object. If this future or its result is dropped, the object is destroyed.
    pub(crate) async fn create<'r, R: TypedRequest + Into<Request<'r>>>(
        &self,
        request: impl FnOnce(Id) -> R,
    ) -> Result<(IdGuard, R::Output)> {
        self.session.wait_for_room().await;
        self.check()?;
        let mut id_guard = self.reserve_id();
        let (request, output): (_, fn(Reply<'_>) -> _) = (request(id_guard.id()).into(), R::output);
        let reply = self
            .session
            .request_with(&request, self.wait_mode, move |reply| {
                let reply = reply?;
                id_guard.mark_created();
                Ok((id_guard, output(reply).ok_or_else(unexpected_reply)?))
            });
        self.mark_reported_if_fatal(reply.await)
    }

    /// Reserves an id for an object that is to be created in this session.
    pub(crate) fn reserve_id(&self) -> IdGuard {
        loop {
            let id_guard = IdGuard::new(self.context, self.session.generation);
            // Skip the id of a destroyed timeline that still has held items, because a new timeline
            // with that id would inherit their state. A skipped id is freed when the context is
            // next locked.
            if !self.session.has_held_items(id_guard.id()) {
                return id_guard;
            }
        }
    }
}

impl LockedContext<'_> {
    /// Makes an object part of the context, so that a recovery rebuilds it.
    pub(crate) fn adopt(&mut self, id_guard: IdGuard, object: TrackedObject) -> Id {
        let id = id_guard.into_id();
        self.objects.insert(id, object);
        id
    }
}

impl Deref for LockedContext<'_> {
    type Target = Tracker;

    #[inline]
    fn deref(&self) -> &Tracker {
        &self.tracker
    }
}

impl DerefMut for LockedContext<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Tracker {
        &mut self.tracker
    }
}
