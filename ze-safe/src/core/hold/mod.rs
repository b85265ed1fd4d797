//! Held work: work that has been accepted from the caller, but has to stay on the host for now.
//!
//! Work is held for two reasons:
//! - **A promise.** All the streams of an engine share one first-in, first-out hardware queue, so
//!   if one stream waited there for the host, all would stop. The backend therefore never sees a
//!   promise. Work that waits for one stays here until the host *keeps* the promise by signalling
//!   its event.
//! - **A time limit.** i915 cancels work that is unfinished 20 seconds after the driver got it, so
//!   the device gets only a few seconds of work at a time. This is called [`pacing`].
//!
//! While any of a timeline's work is held, all its later work is held too, and so is another
//! timeline's work that has to wait for the held work. Each such timeline has a queue in
//! [`queues`]. A background thread in [`release`] *releases* the work, which means passing it to
//! the backend in order. The backend gets the same work, only later. Pacing also sends messages of
//! its own: `WaitForProgress` requests, to learn when work has run, and `MarkerAtNextLaunch` hints,
//! which make those waits cheaper.

mod engine;
mod estimates;
mod list_kinds;
mod pacing;
mod queues;
mod release;
#[cfg(all(test, feature = "cpu"))]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use estimates::WorkKind;
use pacing::Pacer;
use parking_lot::{Mutex, MutexGuard};
use queues::{Cleanup, HeldItem, Queues};
use release::ReleaseThread;
use rustc_hash::FxHashMap;

use super::Session;
use crate::protocol::{
    Command, Inventory, Launch, Op, Reply, Request, Responder, WaitMode, Work, request,
};
use crate::types::{Id, Latch, Point, Result, StoredWaker};

/// How long a wait may be blocked by a promise before it returns `Error::Unsignalled`.
pub(crate) const PROMISE_LIMIT: Duration = Duration::from_secs(30);

/// With more held items than this, submissions wait until some have been released. Items that may
/// be waiting for a promise don't count, because waiting for their release could deadlock.
const MAX_HELD: usize = 16 << 10;

/// The held work of one session.
#[derive(Default)]
pub(super) struct HeldWork {
    /// Whether any work is held or paced. If not, a submission need not lock `state`.
    active: AtomicBool,
    /// Whether submitters have to wait for room.
    congested: AtomicBool,
    state: Mutex<HeldState>,
    thread: Arc<ReleaseThread>,
}

/// The held items and the state of pacing.
#[derive(Default)]
struct HeldState {
    queues: Queues,
    pacer: Pacer,
    /// The wakers of the submitters that wait for room, by the addresses that identify them.
    waiting_for_room: FxHashMap<(usize, usize), StoredWaker>,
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

impl HeldWork {
    #[inline(always)]
    pub(super) fn is_holding_or_pacing(&self) -> bool {
        self.active.load(Ordering::Acquire)
    }

    /// Whether more work may be submitted. If not, `waker` is woken once it may.
    #[inline(always)]
    pub(super) fn poll_room(&self, waker: Option<&Waker>) -> Poll<()> {
        match self.congested.load(Ordering::Relaxed) {
            false => Poll::Ready(()),
            true => self.register_for_room(waker),
        }
    }

    #[cold]
    fn register_for_room(&self, waker: Option<&Waker>) -> Poll<()> {
        let Some(waker) = waker else {
            return Poll::Pending;
        };
        // A waker is the user's code, so it is cloned and dropped outside the lock.
        let waker = StoredWaker::new(waker);
        let mut state = self.state.lock();
        if !self.congested.load(Ordering::Relaxed) {
            return Poll::Ready(());
        }
        let _replaced = state.waiting_for_room.insert(waker.key(), waker);
        drop(state);
        Poll::Pending
    }

    /// Updates `active` and `congested` after a change to the state.
    fn update_flags(&self, HeldState { queues, pacer, .. }: &HeldState) {
        let active = !queues.is_empty() || pacer.is_enabled();
        let congested =
            queues.releasable_len() > MAX_HELD && (queues.any_ready() || pacer.any_waiting());
        self.active.store(active, Ordering::Release);
        self.congested.store(congested, Ordering::Relaxed);
    }

    /// Adds an item to its timeline's queue, and wakes the release thread if it has work to do.
    fn push(&self, mut state: MutexGuard<'_, HeldState>, at: Point, item: HeldItem) {
        state.queues.push(at, item);
        self.update_flags(&state);
        if state.queues.any_ready() {
            self.thread.wake();
        }
    }
}

impl Session {
    /// Enables pacing for the devices whose kernel-mode driver has a time limit.
    pub(crate) fn pace_devices(&self, inventory: &Inventory) {
        let mut state = self.hold.state.lock();
        state.pacer = Pacer::new(inventory, !self.is_in_process());
        self.hold.update_flags(&state);
    }

    /// A new promise, which is not kept yet.
    pub(crate) fn promise(&self) -> Result<Arc<PromiseState>> {
        self.check()?;
        Ok(Arc::new(PromiseState {
            kept: AtomicBool::new(false),
            kept_or_failed: self.health.latch()?,
        }))
    }

    /// Keeps a promise, which unblocks the work that waits for it. This does nothing if the session
    /// has failed.
    pub(crate) fn keep_promise(&self, promise: &Arc<PromiseState>) {
        if self.check().is_ok() {
            promise.kept.store(true, Ordering::Release);
            // The lock orders this with the release thread, which may be about to check the promise.
            (self.hold.state.lock().queues).unblock_waiters_of_promise(promise);
            if self.hold.is_holding_or_pacing() {
                self.hold.thread.wake();
            }
            promise.kept_or_failed.open();
        }
    }

    /// Holds a timeline's work from `at` on, until the promise is kept.
    pub(crate) fn await_promise(&self, at: Point, promise: &Arc<PromiseState>) -> Result<()> {
        let state = self.hold.state.lock();
        self.health.check()?;
        self.hold.thread.start(&self.weak_self)?;
        let item = HeldItem::AwaitPromise(Arc::clone(promise));
        self.hold.push(state, at, item);
        Ok(())
    }

    /// Whether the work at a point is still on the host.
    #[inline(always)]
    pub(crate) fn is_held(&self, point: Point) -> bool {
        self.hold.is_holding_or_pacing() && self.last_released(point) != point
    }

    /// Whether a timeline with this id has held items. That can be true even after the timeline has
    /// been destroyed.
    pub(super) fn has_held_items(&self, timeline: Id) -> bool {
        self.hold.is_holding_or_pacing()
            && self.check().is_ok()
            && self.hold.state.lock().queues.has(timeline)
    }

    /// Returns `point` if it is not held, and otherwise the last released point of its timeline.
    pub(crate) fn last_released(&self, point: Point) -> Point {
        self.hold.state.lock().queues.last_released(point)
    }

    /// Calls `cleanup` once the work at all these points has been released, or the session has
    /// failed. If none of it is held, that is at once. This is used to delay the destruction of
    /// objects that held work names.
    pub(crate) fn after_release(
        &self,
        points: impl IntoIterator<Item = Point>,
        cleanup: impl FnOnce() + Send + Sync + 'static,
    ) {
        // Each held point gets a clone of this `Arc`, which is dropped when that point is released.
        // Dropping the last clone calls the function.
        let cleanup = Arc::new(Cleanup::new(cleanup));
        if self.hold.is_holding_or_pacing() && self.check().is_ok() {
            let queues = &mut self.hold.state.lock().queues;
            for point in points {
                if queues.is_held(point) {
                    queues.insert(point, HeldItem::Cleanup(Arc::clone(&cleanup)));
                }
            }
        }
    }

    /// For each timeline with held items, a point that is released only after all of them.
    pub(crate) fn last_held_points(&self) -> Vec<Point> {
        match self.hold.is_holding_or_pacing() && self.check().is_ok() {
            true => self.hold.state.lock().queues.last_points(),
            false => Vec::new(),
        }
    }

    /// The path that [`post`](Self::post) takes while any work is held or paced.
    #[inline(never)]
    pub(super) fn post_or_hold(&self, command: &Command<'_>) -> Result<()> {
        match command {
            Command::Work(work) => return self.post_work_or_hold(work),
            Command::Destroy(id) if self.check().is_ok() => {
                self.hold.state.lock().pacer.before_destroy(*id, self);
            }
            Command::DeriveList(list) => self.hold.state.lock().pacer.before_derive(list),
            _ => {}
        }
        self.post_now(command)
    }

    /// The path that [`launch`](Self::launch) takes while any work is held or paced.
    #[inline(never)]
    pub(super) fn launch_or_hold(&self, at: Point, launch: &Launch<'_>) -> Result<()> {
        let kind = WorkKind::of_launch(launch);
        let mut state = self.hold.state.lock();
        if self.must_hold(&mut state, at.timeline, None, kind) {
            let item = HeldItem::work(&launch.to_work(at), None, kind);
            self.hold.push(state, at, item);
            return Ok(());
        }
        let needs_marker = state.pacer.next_submission_needs_marker(at.timeline);
        drop(state);
        if needs_marker {
            // The result can be ignored: this is only a hint, and after a fatal error the launch
            // below returns that error.
            let _ = self.post_now(&Command::MarkerAtNextLaunch(at.timeline));
        }
        let posted = self.launch_now(at, launch);
        self.hold.state.lock().pacer.note(at, kind, self);
        posted
    }

    fn post_work_or_hold(&self, work: &Work<'_>) -> Result<()> {
        let after = match work.op {
            Op::Await { point, .. } => Some(point),
            _ => None,
        };
        let mut state = self.hold.state.lock();
        let kind = state.pacer.kind_of(work);
        if self.must_hold(&mut state, work.at.timeline, after, kind) {
            self.hold
                .push(state, work.at, HeldItem::work(work, after, kind));
            return Ok(());
        }
        drop(state);
        let posted = self.post_now(&Command::Work(work.clone()));
        self.hold.state.lock().pacer.note(work.at, kind, self);
        posted
    }

    /// The path that a request takes while any work is held or paced. A download is held like other
    /// work, and a wait for a held point is held until that point is released.
    #[inline(never)]
    pub(super) fn request_or_hold(
        &self,
        request: &Request<'_>,
        wait_mode: WaitMode,
        responder: Responder,
    ) {
        let held = |request, responder| HeldItem::Request {
            request,
            requested_at: Instant::now(),
            responder: Some(responder),
        };
        match *request {
            Request::Download(download @ request::Download { at, .. }) => {
                let kind = WorkKind::of_request(request);
                let mut state = self.hold.state.lock();
                if !self.must_hold(&mut state, at.timeline, None, kind) {
                    drop(state);
                    self.request_now(request, wait_mode, responder);
                    return self.hold.state.lock().pacer.note(at, kind, self);
                }
                return self
                    .hold
                    .push(state, at, held(Request::Download(download), responder));
            }
            Request::Wait(request::Wait {
                point,
                fails_if_timeline_failed,
            }) => {
                let queues = &mut self.hold.state.lock().queues;
                if queues.is_held(point) {
                    let wait = Request::wait(point, fails_if_timeline_failed);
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

    /// Whether new work on `timeline` has to be held. `after` is a point that the work waits for.
    #[inline(always)]
    fn must_hold(
        &self,
        state: &mut HeldState,
        timeline: Id,
        after: Option<Point>,
        kind: WorkKind,
    ) -> bool {
        let is_behind_held_work =
            state.queues.has(timeline) || after.is_some_and(|it| state.queues.is_held(it));
        // If the release thread can't be started, the work is posted without pacing. If i915 then
        // cancels the work, the backend still reports that.
        let must_hold = is_behind_held_work
            || !state.pacer.admits_new(timeline, kind, self)
                && self.hold.thread.start(&self.weak_self).is_ok();
        must_hold && !self.health.has_failed()
    }
}
