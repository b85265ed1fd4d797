//! One operation on a context, within one session.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::Session;
use super::progress::Progress;
use super::session::unexpected_reply;
use super::{ContextShared, IdGuard, TrackedObject, Tracker};
use crate::protocol::{Reply, Request, TypedRequest, WaitMode};
use crate::types::{Id, Result};

/// An operation in progress. If the runtime recovers meanwhile, its session has failed, and so its
/// next step fails.
#[derive(Debug)]
pub(crate) struct CallState<'a> {
    pub(super) shared: &'a ContextShared,
    pub(crate) session: Arc<Session>,
    pub(crate) wait_mode: WaitMode,
    /// The stream or queue whose user gets this operation's result.
    pub(super) caller_stream: Option<&'a Progress>,
    /// Whether it is part of a recovery, whose session no other operation may see yet.
    pub(super) recovering: bool,
}

/// A context's tracker, with the session that its objects exist in.
#[derive(Debug)]
pub(crate) struct LockedContext<'a> {
    pub(super) shared: &'a ContextShared,
    pub(crate) session: &'a Session,
    pub(super) tracker: TrackerLock<'a>,
}

/// The lock itself, or a loan from its holder.
#[derive(Debug)]
pub(super) enum TrackerLock<'a> {
    Guard(MutexGuard<'a, Tracker>),
    Lent(&'a mut Tracker),
}

impl<'a> CallState<'a> {
    #[inline]
    pub(crate) fn new(
        shared: &'a ContextShared,
        session: Arc<Session>,
        wait_mode: WaitMode,
    ) -> Self {
        Self {
            shared,
            session,
            wait_mode,
            caller_stream: None,
            recovering: false,
        }
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.note_reported(self.session.check())
    }

    /// Takes the context's lock, and deals with what has been dropped since it was last taken.
    #[inline]
    pub(crate) fn lock(&self) -> Result<LockedContext<'_>> {
        // Before, so as not to queue behind a recovery; after, in case there was one.
        self.check()?;
        let tracker = TrackerLock::Guard(self.shared.tracker.lock());
        self.note_reported(self.session.health.check())?;
        let mut locked = LockedContext {
            shared: self.shared,
            session: &self.session,
            tracker,
        };
        // What is dropped during a recovery must stay as it is until its restoration is over.
        if !self.recovering {
            locked
                .current
                .get_or_insert_with(|| Arc::clone(&self.session));
            locked.collect();
        }
        Ok(locked)
    }

    /// Passes a result on, and notes whether it gives the news of the session's end.
    #[inline]
    pub(crate) fn note_reported<T>(&self, result: Result<T>) -> Result<T> {
        if let (Err(error), Some(caller_stream)) = (&result, self.caller_stream) {
            caller_stream.note_told(error, self.session.generation);
        }
        result
    }

    /// Creates an object. If this future or its result is dropped, the object is destroyed.
    pub(crate) async fn create<'r, R: TypedRequest + Into<Request<'r>>>(
        &self,
        request: impl FnOnce(Id) -> R,
    ) -> Result<(IdGuard, R::Output)> {
        self.session.wait_for_room().await;
        self.check()?;
        let mut owned = self.reserve_id();
        let (request, output): (_, fn(Reply<'_>) -> _) = (request(owned.id()).into(), R::output);
        let answer = self
            .session
            .request_with(&request, self.wait_mode, move |reply| {
                let reply = reply?;
                owned.mark_created();
                Ok((owned, output(reply).ok_or_else(unexpected_reply)?))
            });
        self.note_reported(answer.await)
    }

    /// An id for an object of this session.
    pub(crate) fn reserve_id(&self) -> IdGuard {
        IdGuard::new(self.shared, self.session.generation)
    }
}

impl LockedContext<'_> {
    /// Makes an object part of the context, so that a recovery rebuilds it.
    pub(crate) fn adopt(&mut self, owned: IdGuard, object: TrackedObject) -> Id {
        let id = owned.into_id();
        self.objects.insert(id, object);
        id
    }
}

impl Deref for LockedContext<'_> {
    type Target = Tracker;

    #[inline]
    fn deref(&self) -> &Tracker {
        match &self.tracker {
            TrackerLock::Guard(tracker) => tracker,
            TrackerLock::Lent(tracker) => tracker,
        }
    }
}

impl DerefMut for LockedContext<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Tracker {
        match &mut self.tracker {
            TrackerLock::Guard(tracker) => tracker,
            TrackerLock::Lent(tracker) => tracker,
        }
    }
}
