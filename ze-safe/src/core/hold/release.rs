//! The thread that hands held work to the backend.
//!
//! It calls the backend, responders and clean-ups with no lock held. So keeping a promise never
//! waits, and neither does any other stream's work.

use std::mem;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::queues::{Action, Cleanup, FinishTime};
use super::{PROMISE_LIMIT, State};
use crate::core::Session;
use crate::core::blocking::thread_waker;
use crate::protocol::{Command, Reply, WaitMode, request};
use crate::types::{Error, Point, Result, wake};

/// How often the thread looks for waits that have run out of time, and how long it outlives the last
/// held work.
const TICK: Duration = Duration::from_millis(100);

/// The user's raw functions may run on the thread, so it gets as much stack as a main thread.
const STACK: usize = 8 << 20;

/// The thread, while there is one. It starts and ends only under the lock of the held work.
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

/// The thread doesn't keep the session alive. The clean-up of a dropped context does.
fn run(session: &Weak<Session>) {
    let waker = thread_waker();
    let failure = session.upgrade().and_then(|it| it.health.latch().ok());
    let _ = failure.as_ref().map(|it| it.poll_open(&waker));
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
    /// Hands one item to the backend, and tells whether there was one.
    fn release_one(&self, waker: &Waker) -> bool {
        if let Err(error) = self.health.check() {
            self.fail_held_work(&error);
            return false;
        }
        if self.backend.poll_room(Some(waker)).is_pending() {
            return false;
        }
        let mut state = self.hold.state.lock();
        let State { queues, pacer, .. } = &mut *state;
        pacer.unblock_waiting(|timeline| queues.unblock(timeline));
        let next = queues.take_next(|timeline, kind| pacer.admits_held(timeline, kind, self));
        let Some((at, action)) = next else {
            self.offer_room(state);
            return false;
        };

        let kind = action.kind();
        let unblocked = MutexGuard::unlocked(&mut state, || match action {
            Action::Work { encoded, .. } => {
                let work = postcard::from_bytes(&encoded).expect("this is what was encoded");
                // A failure sticks to the timeline, where a wait finds it.
                let _ = self.post_now(&Command::Work(work));
                None
            }
            Action::Request {
                request,
                responder: Some(responder),
                ..
            } => {
                self.request_now(&request, WaitMode::Async, responder);
                None
            }
            Action::Unblock(timeline) => Some(timeline),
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
        self.offer_room(state);
        true
    }

    fn expire_requests(&self) {
        let mut state = self.hold.state.lock();
        let limit = state.promise_limit.unwrap_or(PROMISE_LIMIT);
        let expired = state.queues.take_expired(limit, |it| self.watch(&[it]));
        drop(state);
        for responder in expired {
            responder(Err(Error::Unsignalled));
        }
    }

    fn fail_held_work(&self, error: &Error) {
        let mut state = self.hold.state.lock();
        let queues = mem::take(&mut state.queues);
        state.pacer = Default::default();
        self.offer_room(state);
        for action in queues.into_actions() {
            if let Action::Request {
                responder: Some(responder),
                ..
            } = action
            {
                responder(Err(error.clone()));
            }
        }
    }

    /// Unlocks the state after a change, and wakes the submitters if they have room now.
    fn offer_room(&self, mut state: MutexGuard<'_, State>) {
        self.hold.publish(&state);
        if self.hold.poll_room(None).is_ready() {
            let waiting = mem::take(&mut state.waiting_for_room);
            drop(state);
            waiting.into_iter().for_each(wake);
        }
    }

    /// Starts waiting for points that the backend has, and wakes the thread when all are reached.
    ///
    /// This is called under the lock, which keeps the timelines from being destroyed meanwhile. The
    /// responders therefore don't take that lock.
    pub(super) fn watch(&self, points: &[Point]) -> FinishTime {
        let finished = FinishTime::default();
        let (time, thread) = (Arc::clone(&finished), Arc::clone(&self.hold.thread));
        let last_answer = Arc::new(Cleanup::new(move || {
            time.get_or_init(Instant::now);
            thread.wake();
        }));
        for &point in points {
            let (inherit_failure, share) = (false, Arc::clone(&last_answer));
            let responder = Box::new(move |_: Result<Reply<'_>>| drop(share));
            self.request_now(
                &request::Wait {
                    point,
                    inherit_failure,
                }
                .into(),
                WaitMode::Async,
                responder,
            );
        }
        finished
    }
}
