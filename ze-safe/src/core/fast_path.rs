//! Takes a context's lock without creating a [`CallState`](super::CallState) or a future. Launches,
//! replays, allocations and drops nearly always get it this way.

#![allow(unsafe_code, reason = "borrows the session from the locked tracker")]

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::attempt::with_attempt_session;
use super::context::Tracker;
use super::{ContextShared, LockedContext, Session};

/// A tracker's session, cached so that the fast path need not lock the runtime to get it. A recovery
/// clears it, and the next operation that locks the context sets it.
#[derive(Debug, Default)]
pub(super) struct CachedSession(Option<Arc<Session>>);

impl CachedSession {
    #[inline]
    pub(super) fn set_if_empty(&mut self, session: &Arc<Session>) {
        self.0.get_or_insert_with(|| Arc::clone(session));
    }
}

impl ContextShared {
    /// Locks the context, processes its drop queue, and calls `work`. The second argument of `work`
    /// says whether this thread is running an attempt of `Runtime::retry`.
    ///
    /// Returns `None` if the lock is taken, if the session has failed, has no room or is not cached
    /// yet, or if this thread's attempt began in an earlier session. It never blocks on the lock,
    /// because a recovery may hold it. In a forked child, it may even be held by a thread that no
    /// longer exists.
    #[inline(always)]
    pub(super) fn try_fast_path<T>(
        &self,
        work: impl FnOnce(&mut LockedContext<'_>, bool) -> Option<T>,
    ) -> Option<T> {
        let tracker = self.tracker.try_lock()?;
        let session = tracker
            .cached_session
            .0
            .as_ref()
            .filter(|it| it.is_ready())?;
        let attempt_has_this_session =
            with_attempt_session(self.runtime.key(), |it| Arc::ptr_eq(it, session));
        if attempt_has_this_session == Some(false) {
            return None;
        }
        let mut locked = LockedContext {
            context: self,
            // SAFETY: only `lock_for_recovery` drops this `Arc`, and it has to take the lock that
            // `locked` holds. The reference can't outlive `work`. A clone would cost two atomic
            // operations.
            session: unsafe { &*Arc::as_ptr(session) },
            tracker,
        };
        locked.process_drops();
        let is_in_retry = attempt_has_this_session.is_some();
        work(&mut locked, is_in_retry)
    }

    /// Locks the tracker, and clears its cached session.
    pub(super) fn lock_for_recovery(&self) -> MutexGuard<'_, Tracker> {
        let mut tracker = self.tracker.lock();
        tracker.cached_session.0 = None;
        tracker
    }
}
