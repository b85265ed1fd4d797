//! The release thread, which passes held work to the backend.
//!
//! It unlocks the held work while it posts an item, or calls a responder or a clean-up function.
//! Other threads can therefore keep promises and submit work even while one of those calls is slow.

use std::mem;
use std::sync::{Arc, Weak};
use std::task::{Context, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::queues::{Cleanup, FinishTime, HeldItem};
use super::{HeldState, PROMISE_LIMIT};
use crate::core::Session;
use crate::protocol::{Command, Reply, WaitMode, request};
use crate::types::{Error, Point, Result, StoredWaker, thread_waker};

/// How often the thread checks for requests that have timed out, and how long it stays alive after
/// the last held work.
const TICK: Duration = Duration::from_millis(100);

/// The user's raw functions may run on the thread, so it gets as much stack as a main thread.
const STACK: usize = 8 << 20;

/// The release thread, if it is running. It starts and ends only under the lock of the held work.
#[derive(Default)]
pub(super) struct ReleaseThread(Mutex<Option<Thread>>);

impl ReleaseThread {
    pub(super) fn start(&self, session: &Weak<Session>) -> Result<()> {
        let mut running = self.0.lock();
        if running.is_none() {
            let builder = thread::Builder::new().name("ze-release".into());
            let session = Weak::clone(session);
            let started = builder.stack_size(STACK).spawn(move || run(&session));
            *running = Some(started.map_err(Error::no_thread)?.thread().clone());
        }
        Ok(())
    }

    pub(super) fn wake(&self) {
        self.0.lock().iter().for_each(Thread::unpark);
    }
}

/// The thread's main loop. It holds only a weak reference, so it doesn't keep the session alive. If
/// a dropped context still has held work, the clean-up function that is queued after that work
/// keeps the session alive until the work has been released.
fn run(session: &Weak<Session>) {
    let waker = thread_waker();
    // Register to be woken if the session fails.
    let failure = session.upgrade().and_then(|it| it.health.latch().ok());
    let mut failed = failure.as_ref().map(|it| Box::pin(it.opened()));
    if let Some(failed) = &mut failed {
        let _ = failed.as_mut().poll(&mut Context::from_waker(&waker));
    }
    let (mut last_tick, mut last_busy) = (Instant::now(), Instant::now());
    while let Some(session) = session.upgrade() {
        let progressed = session.release_one(&waker);
        if last_tick.elapsed() >= TICK {
            session.expire_requests();
            last_tick = Instant::now();
        }
        let state = session.hold.state.lock();
        if progressed || !state.queues.is_empty() {
            last_busy = Instant::now();
        } else if last_busy.elapsed() >= TICK {
            *session.hold.thread.0.lock() = None;
            return;
        }
        drop(state);
        drop(session);
        if !progressed {
            thread::park_timeout(TICK);
        }
    }
}

impl Session {
    /// Releases one item. Returns `false` if none can be released now.
    fn release_one(&self, waker: &Waker) -> bool {
        if let Err(error) = self.health.check() {
            self.fail_held_work(&error);
            return false;
        }
        if self.backend.poll_room(Some(waker)).is_pending() {
            return false;
        }
        let mut state = self.hold.state.lock();
        let HeldState { queues, pacer, .. } = &mut *state;
        pacer.unblock_waiting(|timeline| queues.unblock(timeline));
        let next = queues.take_next(|timeline, kind| pacer.admits_held(timeline, kind, self));
        let Some((at, item)) = next else {
            self.unlock_and_wake_submitters(state);
            return false;
        };

        let (kind, needs_marker) = (
            item.kind(),
            state.pacer.next_submission_needs_marker(at.timeline),
        );
        let unblocked = MutexGuard::unlocked(&mut state, || match item {
            HeldItem::Work { encoded, .. } => {
                if needs_marker {
                    let _ = self.post_now(&Command::MarkerAtNextLaunch(at.timeline));
                }
                let work = postcard::from_bytes(&encoded)
                    .expect("these bytes were serialised from a `Work`");
                // The backend stores a failure on the timeline, and the next wait returns it.
                let _ = self.post_now(&Command::Work(work));
                None
            }
            HeldItem::Request {
                request,
                responder: Some(responder),
                ..
            } => {
                self.request_now(&request, WaitMode::NO_SPIN, responder);
                None
            }
            HeldItem::Unblock(timeline) => Some(timeline),
            other => {
                drop(other);
                None
            }
        });
        if let Some(kind) = kind {
            state.pacer.note(at, kind, self);
        }
        state.queues.finish(at);
        if let Some(timeline) = unblocked {
            state.queues.unblock(timeline);
        }
        self.unlock_and_wake_submitters(state);
        true
    }

    /// Fails the requests that a promise has blocked for too long.
    fn expire_requests(&self) {
        let mut state = self.hold.state.lock();
        let limit = state.promise_limit.unwrap_or(PROMISE_LIMIT);
        let expired = state
            .queues
            .take_expired(limit, |it| self.watch_finish(&[it]));
        drop(state);
        for responder in expired {
            responder(Err(Error::Unsignalled));
        }
    }

    /// Drops all held work after the session has failed, and replies to held requests with `error`.
    fn fail_held_work(&self, error: &Error) {
        let mut state = self.hold.state.lock();
        let queues = mem::take(&mut state.queues);
        state.pacer = Default::default();
        self.unlock_and_wake_submitters(state);
        for item in queues.into_items() {
            if let HeldItem::Request {
                responder: Some(responder),
                ..
            } = item
            {
                responder(Err(error.clone()));
            }
        }
    }

    /// Unlocks the state after a change, and wakes the submitters if they have room now.
    fn unlock_and_wake_submitters(&self, mut state: MutexGuard<'_, HeldState>) {
        self.hold.update_flags(&state);
        if self.hold.poll_room(None).is_ready() {
            let waiting = mem::take(&mut state.waiting_for_room);
            drop(state);
            waiting.into_values().for_each(StoredWaker::wake);
        }
    }

    /// Starts waiting for released points. When the device has run the work up to all of them, it
    /// sets the returned time and wakes the release thread.
    ///
    /// The caller holds the lock of the held work, which keeps the timelines from being destroyed
    /// during the call. A responder may run before this returns, so it must not take that lock.
    pub(super) fn watch_finish(&self, points: &[Point]) -> FinishTime {
        let finished = FinishTime::default();
        let (time, thread) = (Arc::clone(&finished), Arc::clone(&self.hold.thread));
        let on_last_reply = Arc::new(Cleanup::new(move || {
            time.get_or_init(Instant::now);
            thread.wake();
        }));
        for &point in points {
            let reference = Arc::clone(&on_last_reply);
            let responder = Box::new(move |_: Result<Reply<'_>>| drop(reference));
            let wait = request::WaitForProgress { point };
            self.request_now(&wait.into(), WaitMode::NO_SPIN, responder);
        }
        finished
    }
}
