//! Lets all the waits for one point share one request.
//!
//! A backend keeps a request until its point is reached, even if nothing awaits the reply any more.
//! A caller that polls with a short time-out would therefore add a request with each poll. Instead,
//! a wait shares the request that is already pending for its point.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Session;
use crate::protocol::{Request, WaitMode};
use crate::report::Completion;
use crate::types::{Error, Latch, Point, Result};

/// A wait that a promise blocks fails [`PROMISE_LIMIT`](super::PROMISE_LIMIT) after its request was
/// sent. So a wait for a held point shares only a request that is younger than this, or it would
/// fail too early.
const MAX_AGE_TO_SHARE_WHILE_HELD: Duration = Duration::from_secs(1);

/// A wait request, whose reply any number of futures can await.
#[derive(Debug)]
pub(crate) struct SharedWait {
    point: Point,
    started: Instant,
    outcome: OnceLock<Result<()>>,
    replied: Latch,
}

impl SharedWait {
    pub(super) async fn outcome(&self) -> Result<()> {
        if self.outcome.get().is_none() {
            self.replied.opened().await;
        }
        let outcome = self.outcome.get().cloned();
        outcome.expect("the latch opens after the outcome is stored")
    }
}

/// The session's generation, the point's sequence number, and `fails_if_timeline_failed`.
type Key = (u64, u64, bool);

/// The wait requests of one timeline that have no reply yet.
#[derive(Debug, Default)]
pub(super) struct PendingWaits(Arc<Mutex<FxHashMap<Key, Arc<SharedWait>>>>);

impl PendingWaits {
    /// Returns a pending request for the same wait, if there is one.
    pub(super) fn find(
        &self,
        session: &Session,
        point: Point,
        fails_if_timeline_failed: bool,
    ) -> Option<Arc<SharedWait>> {
        let key = (session.generation, point.seq, fails_if_timeline_failed);
        let wait = self.0.lock().get(&key).cloned()?;
        (wait.started.elapsed() < MAX_AGE_TO_SHARE_WHILE_HELD || !session.is_held(point))
            .then_some(wait)
    }

    /// Sends a new request. Its reply updates `completion`, even if nothing awaits it any more.
    pub(super) fn request(
        &self,
        session: &Session,
        point: Point,
        fails_if_timeline_failed: bool,
        completion: Arc<Completion>,
    ) -> Arc<SharedWait> {
        let key = (session.generation, point.seq, fails_if_timeline_failed);
        let wait = Arc::new(SharedWait {
            point,
            started: Instant::now(),
            outcome: OnceLock::new(),
            replied: Latch::closed(),
        });
        let (pending, own) = (Arc::clone(&self.0), Arc::clone(&wait));
        let request = Request::wait(point, fails_if_timeline_failed);
        drop(
            session.request_with(&request, WaitMode::NO_SPIN, move |reply| {
                if reply.is_ok() {
                    completion.note_synchronized(point.seq);
                }
                let mut pending = pending.lock();
                if pending.get(&key).is_some_and(|it| Arc::ptr_eq(it, &own)) {
                    pending.remove(&key);
                }
                own.outcome.get_or_init(|| reply.map(drop));
                drop(pending);
                own.replied.open();
                Ok(())
            }),
        );
        let mut pending = self.0.lock();
        if wait.outcome.get().is_none() {
            pending.insert(key, Arc::clone(&wait));
        }
        drop(pending);
        wait
    }
}

/// The last request that was made to wait for a stream, an event or a fence. It lets a series of
/// waits with time-outs see a reply that arrives between two of them.
#[derive(Debug, Default)]
pub(crate) struct LastWait(Mutex<Option<Arc<SharedWait>>>);

impl LastWait {
    pub(super) fn set(&self, wait: &Arc<SharedWait>) {
        *self.0.lock() = Some(Arc::clone(wait));
    }

    /// Takes the reply to the last request, if that was for `point` and its reply has arrived.
    pub(super) fn take_outcome(&self, point: Point) -> Option<Result<()>> {
        let has_reply = |it: &mut Arc<SharedWait>| it.point == point && it.outcome.get().is_some();
        let outcome = self.0.lock().take_if(has_reply)?.outcome.get().cloned();
        // Ignore an earlier `Unsignalled` error, so that the caller waits again: the promise may
        // have been kept by now.
        outcome.filter(|it| !matches!(it, Err(Error::Unsignalled)))
    }
}
