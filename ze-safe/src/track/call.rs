//! One operation on a context, within one session.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::progress::Progress;
use super::{Object, Owned, Scope, Tracker};
use crate::Result;
use crate::seam::{Id, Pace, Reply, Request};
use crate::session::{Answer, Session, unexpected_reply};

/// An operation in progress. If the runtime recovers meanwhile, its session has failed, and so its
/// next step fails.
#[derive(Debug)]
pub(crate) struct Call<'a> {
    pub(super) scope: &'a Scope,
    pub(crate) session: Arc<Session>,
    pub(crate) pace: Pace,
    /// The stream or queue whose user gets this operation's result.
    pub(super) audience: Option<&'a Progress>,
    /// Whether it is part of a recovery, whose session no other operation may see yet.
    pub(super) recovering: bool,
}

/// A context's tracker, with the session that its objects exist in.
#[derive(Debug)]
pub(crate) struct Locked<'a> {
    pub(super) scope: &'a Scope,
    pub(crate) session: &'a Session,
    pub(super) tracker: Hold<'a>,
}

/// The lock itself, or a loan from its holder.
#[derive(Debug)]
pub(super) enum Hold<'a> {
    Guard(MutexGuard<'a, Tracker>),
    Lent(&'a mut Tracker),
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn new(scope: &'a Scope, session: Arc<Session>, pace: Pace) -> Self {
        Self {
            scope,
            session,
            pace,
            audience: None,
            recovering: false,
        }
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.tell(self.session.check())
    }

    /// Takes the context's lock, and deals with what has been dropped since it was last taken.
    #[inline]
    pub(crate) fn lock(&self) -> Result<Locked<'_>> {
        // Before, so as not to queue behind a recovery; after, in case there was one.
        self.check()?;
        let tracker = Hold::Guard(self.scope.tracker.lock());
        self.tell(self.session.health.check())?;
        let mut locked = Locked {
            scope: self.scope,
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
    pub(crate) fn tell<T>(&self, result: Result<T>) -> Result<T> {
        if let (Err(error), Some(audience)) = (&result, self.audience) {
            audience.note_told(error, self.session.generation);
        }
        result
    }

    /// Creates an object. If this future or its result is dropped, the object is destroyed.
    pub(crate) async fn create<'r, T: Send + 'static>(
        &self,
        request: impl FnOnce(Id) -> Request<'r>,
        take: impl FnOnce(Reply<'_>) -> Option<T> + Send + 'static,
    ) -> Result<(Owned, T)> {
        self.session.room().await;
        self.check()?;
        let mut owned = self.reserve_id();
        let answer: Answer<_> =
            self.session
                .request_with(&request(owned.id()), self.pace, move |reply| {
                    let reply = reply?;
                    owned.created();
                    Ok((owned, take(reply).ok_or_else(unexpected_reply)?))
                });
        self.tell(answer.await)
    }

    /// An id for an object of this session.
    pub(crate) fn reserve_id(&self) -> Owned {
        Owned::new(self.scope, self.session.generation)
    }
}

impl Scope {
    /// Runs `work` under the lock, with no [`Call`] and no future, if the lock is free and the backend
    /// is healthy and has room. Launches, allocations and drops nearly always find that so.
    ///
    /// The lock is merely tried, since its holder may be a recovery, or a thread that a fork has left
    /// behind.
    #[inline(always)]
    pub(crate) fn at_once<T>(&self, work: impl FnOnce(&mut Locked<'_>) -> T) -> Option<T> {
        let mut tracker = self.tracker.try_lock()?;
        // Moved out and back, which unlike a clone takes no atomic operation.
        let session = tracker.current.take_if(|session| session.is_ready())?;
        let outcome = {
            let mut locked = Locked {
                scope: self,
                session: &session,
                tracker: Hold::Lent(&mut tracker),
            };
            locked.collect();
            work(&mut locked)
        };
        tracker.current = Some(session);
        Some(outcome)
    }
}

impl Locked<'_> {
    /// Makes an object part of the context, so that a recovery rebuilds it.
    pub(crate) fn adopt(&mut self, owned: Owned, object: Object) -> Id {
        let id = owned.into_id();
        self.objects.insert(id, object);
        id
    }
}

impl Deref for Locked<'_> {
    type Target = Tracker;

    #[inline]
    fn deref(&self) -> &Tracker {
        match &self.tracker {
            Hold::Guard(tracker) => tracker,
            Hold::Lent(tracker) => tracker,
        }
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Tracker {
        match &mut self.tracker {
            Hold::Guard(tracker) => tracker,
            Hold::Lent(tracker) => tracker,
        }
    }
}
