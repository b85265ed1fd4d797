//! Keeps work on the host until the device may have it.
//!
//! Work is held for two reasons:
//! - **A promise.** All the streams of an engine share one first-in, first-out hardware queue, so a
//!   device that waited for the host would stop every stream. The device is therefore never told of
//!   a promise. The work behind one stays here until it is kept.
//! - **A time limit.** i915 cancels work that is unfinished 20 seconds after its submission, so the
//!   device gets only a few seconds of work at a time. See [`pacing`].
//!
//! Once a timeline has held work, all its later work is held too, and so is any timeline that has
//! to wait for that work. A thread in [`release`] hands it to the backend in order. The backend
//! knows nothing of all this: it sees the same work, later.

mod pacing;
mod queues;
mod release;
#[cfg(all(test, feature = "cpu"))]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use pacing::{Pacer, WorkKind};
use parking_lot::{Mutex, MutexGuard};
use queues::{Action, Cleanup, Queues};
use release::ReleaseThread;

use super::Session;
use crate::protocol::{Command, Inventory, Op, Reply, Request, Responder, WaitMode, Work, request};
use crate::types::{Id, Latch, Point, Result};

/// How long a promise may hold up a wait before that gives `Error::Unsignalled`.
pub(crate) const PROMISE_LIMIT: Duration = Duration::from_secs(30);

/// With more held items than this, submitters wait for those that can be released. Work that only a
/// promise holds never makes them wait.
const MAX_HELD: usize = 16 << 10;

/// The held work of one session.
#[derive(Default)]
pub(super) struct Hold {
    /// Whether any work is held or paced. If not, nobody needs the lock.
    active: AtomicBool,
    /// Whether submitters have to wait for room.
    congested: AtomicBool,
    state: Mutex<State>,
    thread: Arc<ReleaseThread>,
}

#[derive(Default)]
struct State {
    queues: Queues,
    pacer: Pacer,
    waiting_for_room: Vec<Waker>,
    /// Replaces [`PROMISE_LIMIT`] in tests.
    promise_limit: Option<Duration>,
}

/// Whether the host has kept a promise.
#[derive(Debug)]
pub(crate) struct PromiseState {
    kept: AtomicBool,
    /// Opens when the promise is kept, or the session fails.
    pub(crate) kept_or_failed: Arc<Latch>,
}

impl PromiseState {
    pub(crate) fn is_kept(&self) -> bool {
        self.kept.load(Ordering::Acquire)
    }
}

impl Hold {
    #[inline(always)]
    pub(super) fn is_active(&self) -> bool {
        self.active.load(Ordering::Acquire)
    }

    /// Whether more work may be submitted. If not, `waker` is woken once it may.
    #[inline(always)]
    pub(super) fn poll_room(&self, waker: Option<&Waker>) -> Poll<()> {
        match self.congested.load(Ordering::Relaxed) {
            false => Poll::Ready(()),
            true => self.wait_for_room(waker),
        }
    }

    #[cold]
    fn wait_for_room(&self, waker: Option<&Waker>) -> Poll<()> {
        let Some(waker) = waker else {
            return Poll::Pending;
        };
        let waiting = &mut self.state.lock().waiting_for_room;
        if !self.congested.load(Ordering::Relaxed) {
            return Poll::Ready(());
        }
        if !waiting.iter().any(|it| it.will_wake(waker)) {
            waiting.push(waker.clone());
        }
        Poll::Pending
    }

    /// Brings the two flags up to date after a change to the state.
    fn publish(&self, State { queues, pacer, .. }: &State) {
        let active = !queues.is_empty() || pacer.is_enabled();
        let congested = queues.len() > MAX_HELD && (queues.any_ready() || pacer.any_waiting());
        self.active.store(active, Ordering::Release);
        self.congested.store(congested, Ordering::Relaxed);
    }

    fn push(&self, mut state: MutexGuard<'_, State>, at: Point, action: Action) {
        state.queues.push(at, action);
        self.publish(&state);
        if state.queues.any_ready() {
            self.thread.wake();
        }
    }
}

impl Session {
    /// Paces the work for those devices whose kernel driver limits its time.
    pub(crate) fn pace_devices(&self, inventory: &Inventory) {
        let mut state = self.hold.state.lock();
        state.pacer = Pacer::new(inventory);
        self.hold.publish(&state);
    }

    /// A new promise, which is not kept yet.
    pub(crate) fn promise(&self) -> Result<Arc<PromiseState>> {
        self.check()?;
        Ok(Arc::new(PromiseState {
            kept: AtomicBool::new(false),
            kept_or_failed: self.health.latch()?,
        }))
    }

    /// Lets the work behind a promise go. After a failure it is too late for that.
    pub(crate) fn keep_promise(&self, promise: &Arc<PromiseState>) {
        if self.check().is_ok() {
            promise.kept.store(true, Ordering::Release);
            if self.hold.is_active() {
                self.hold.state.lock().queues.unblock_behind(promise);
                self.hold.thread.wake();
            }
            promise.kept_or_failed.open();
        }
    }

    /// Holds a timeline's work from `at` on, until the promise is kept.
    pub(crate) fn await_promise(&self, at: Point, promise: &Arc<PromiseState>) -> Result<()> {
        let state = self.hold.state.lock();
        self.health.check()?;
        self.hold.thread.start(&self.this)?;
        let action = Action::AwaitPromise(Arc::clone(promise));
        self.hold.push(state, at, action);
        Ok(())
    }

    /// Whether any work may be held. This costs no lock.
    pub(crate) fn may_hold_work(&self) -> bool {
        self.hold.is_active()
    }

    /// Whether the work at a point is still on the host.
    #[inline(always)]
    pub(crate) fn is_held(&self, point: Point) -> bool {
        self.hold.is_active() && self.last_released(point) != point
    }

    /// The point itself, or if that is held, the last point before it that the backend has.
    pub(crate) fn last_released(&self, point: Point) -> Point {
        self.hold.state.lock().queues.last_released(point)
    }

    /// Calls `cleanup` once the work at all these points has gone to the backend, or the session has
    /// failed. That is at once if none of it is held. Held work names its objects by id, so this is
    /// how their destruction waits for it.
    pub(crate) fn after_release(
        &self,
        points: impl IntoIterator<Item = Point>,
        cleanup: impl FnOnce() + Send + Sync + 'static,
    ) {
        let cleanup = Arc::new(Cleanup::new(cleanup));
        if self.hold.is_active() && self.check().is_ok() {
            let queues = &mut self.hold.state.lock().queues;
            for point in points {
                if queues.is_held(point) {
                    queues.insert(point, Action::Clean(Arc::clone(&cleanup)));
                }
            }
        }
    }

    /// The last held point of each timeline that has any.
    pub(crate) fn held_ends(&self) -> Vec<Point> {
        match self.hold.is_active() && self.check().is_ok() {
            true => self.hold.state.lock().queues.ends(),
            false => Vec::new(),
        }
    }

    /// [`post`](Self::post), while some work is held or paced.
    #[inline(never)]
    pub(super) fn post_or_hold(&self, command: &Command<'_>) -> Result<()> {
        match command {
            Command::Work(work) => return self.submit_or_hold(work),
            Command::Destroy(id) if self.check().is_ok() => {
                self.hold.state.lock().pacer.before_destroy(*id, self);
            }
            _ => {}
        }
        self.post_now(command)
    }

    fn submit_or_hold(&self, work: &Work<'_>) -> Result<()> {
        let kind = WorkKind::of_work(work);
        let after = match work.op {
            Op::Await { point, .. } => Some(point),
            _ => None,
        };
        if let Some(state) = self.must_hold(work.at.timeline, after, kind) {
            let encoded = postcard::to_stdvec(work).expect("work is plain data");
            let action = Action::Work {
                encoded,
                after,
                kind,
            };
            self.hold.push(state, work.at, action);
            return Ok(());
        }
        let posted = self.post_now(&Command::Work(work.clone()));
        self.hold.state.lock().pacer.note(work.at, kind, self);
        posted
    }

    /// Starts a request, while some work is held or paced.
    #[inline(never)]
    pub(super) fn request_or_hold(
        &self,
        request: &Request<'_>,
        wait_mode: WaitMode,
        responder: Responder,
    ) {
        let held = |request, responder| Action::Request {
            request,
            asked: Instant::now(),
            responder: Some(responder),
        };
        match *request {
            Request::Download(download @ request::Download { at, .. }) => {
                let kind = WorkKind::of_request(request);
                let Some(state) = self.must_hold(at.timeline, None, kind) else {
                    self.request_now(request, wait_mode, responder);
                    return self.hold.state.lock().pacer.note(at, kind, self);
                };
                return self
                    .hold
                    .push(state, at, held(Request::Download(download), responder));
            }
            Request::Wait(request::Wait {
                point,
                inherit_failure,
            }) => {
                let queues = &mut self.hold.state.lock().queues;
                if queues.is_held(point) {
                    let wait = request::Wait {
                        point,
                        inherit_failure,
                    }
                    .into();
                    return queues.insert(point, held(wait, responder));
                }
            }
            Request::Poll(request::Poll { point }) if self.is_held(point) => {
                return responder(self.health.check().map(|()| Reply::Poll(false)));
            }
            _ => self.hold.state.lock().pacer.before_request(request),
        }
        self.request_now(request, wait_mode, responder);
    }

    /// The locked state, if new work on a timeline has to be held. `after` is a point that the work
    /// waits for.
    fn must_hold(
        &self,
        timeline: Id,
        after: Option<Point>,
        kind: WorkKind,
    ) -> Option<MutexGuard<'_, State>> {
        let mut state = self.hold.state.lock();
        let is_behind_held_work =
            state.queues.has(timeline) || after.is_some_and(|it| state.queues.is_held(it));
        // Without a thread the work can't be paced. The backend still notices a cancellation.
        let must_hold = is_behind_held_work
            || !state.pacer.admits_new(timeline, kind, self)
                && self.hold.thread.start(&self.this).is_ok();
        (must_hold && !self.health.has_failed()).then_some(state)
    }
}
