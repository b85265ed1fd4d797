//! The thread that sees a timeline's waits through.
//!
//! Intel's driver spins for as long as a call of its waits, and no call can be interrupted. So the
//! waiter blocks in the driver only briefly, and only just after progress, when more is likely.
//! After that it polls, and sleeps in between for a small part of the time that it has waited.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::{Context, State};
use crate::Result;
use crate::native::timeline::{Key, Payload, Signal, Timeline, Wait, Waits};
use crate::seam::{Activity, Point, Verb};

/// For how long after progress the waiter blocks in the driver, and for how long in one call.
const EAGER: Duration = Duration::from_millis(2);
const SLICE: Duration = Duration::from_micros(250);

/// A sleep is the time without progress divided by this, within the limits that follow.
const BACKOFF: u32 = 16;
const MIN_SLEEP: Duration = Duration::from_micros(50);
const MAX_SLEEP: Duration = Duration::from_millis(10);

/// How often a stalled wait looks at the device, and at the timelines that it waits for.
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(100);

/// How long a waiter with nothing to wait for stays.
const LINGER: Duration = Duration::from_secs(1);

impl Context {
    /// Gets ready to hand over a wait. Returns where it goes, and the number that it waits for.
    pub(super) fn prepare_waiter<'a>(
        self: &Arc<Self>,
        state: &'a mut State,
        point: Point,
    ) -> Result<(&'a mut Waits, u64)> {
        let (key, timeline) = state.timelines.find(point.timeline)?;
        timeline.cover(point.seq, &mut state.supplies)?;
        self.wake_waiter(key, timeline)?;
        let seq = timeline.clamp(point.seq);
        Ok((&mut timeline.waits, seq))
    }

    /// Has the timeline's waiter look at it, as soon as the lock is free.
    pub(super) fn wake_waiter(self: &Arc<Self>, key: Key, timeline: &mut Timeline) -> Result<()> {
        match &timeline.waits.waiter {
            Some(waiter) => waiter.unpark(),
            None => {
                let waiter = Waiter {
                    context: Arc::clone(self),
                    key,
                    activity: Activity::default(),
                    stall: None,
                    idle_since: None,
                };
                timeline.waits.waiter = Some(self.threads.spawn("ze-wait", || waiter.run())?);
            }
        }
        Ok(())
    }
}

struct Waiter {
    context: Arc<Context>,
    key: Key,
    activity: Activity,
    stall: Option<Stall>,
    idle_since: Option<Instant>,
}

/// A stretch of waiting in which the timeline has not moved.
struct Stall {
    /// How far it had come, and the first point that was waited for.
    position: (u64, Option<u64>),
    since: Instant,
    checked: Instant,
    upstream: u64,
}

/// What the waiter does next, without the lock.
enum Next {
    Deliver(Vec<Wait>, Result<()>),
    Block(Signal),
    Sleep(Duration),
    End,
}

impl Waiter {
    fn run(mut self) {
        let context = Arc::clone(&self.context);
        let mut blocked = Ok(());
        loop {
            let mut place = context.state.lock();
            let Some(state) = &mut *place else { return };
            let next = self.decide(state, mem::replace(&mut blocked, Ok(())));
            State::drop_if_over(&mut place);
            drop(place);
            match next {
                Next::Deliver(waits, outcome) => self.deliver(waits, &outcome),
                Next::Block(signal) => {
                    blocked = signal.wait(SLICE).map(drop);
                    if let Ok(mut state) = context.lock() {
                        signal.give_back(&mut state.supplies);
                    }
                }
                Next::Sleep(time) => thread::park_timeout(time),
                Next::End => return,
            }
        }
    }

    fn deliver(&self, waits: Vec<Wait>, outcome: &Result<()>) {
        let _delivering = self.context.delivery.read_recursive();
        let deliver = |wait: Wait| wait.payload.deliver(outcome.clone(), wait.responder);
        let blocks: Vec<_> = waits.into_iter().filter_map(deliver).collect();
        if let Ok(mut state) = self.context.lock() {
            for block in blocks {
                state.supplies.staging.give_back(block);
            }
            if let Some(timeline) = state.timelines.get(self.key) {
                timeline.waits.delivering = false;
            }
        }
    }

    /// `blocked` is the outcome of the last [`Next::Block`].
    fn decide(&mut self, state: &mut State, blocked: Result<()>) -> Next {
        let health = self.context.health.check();
        let watched = health.and_then(|()| {
            let watched = blocked.and_then(|()| self.watch(state));
            watched.map_err(|error| state.explain(error, self.activity))
        });
        let Some(timeline) = state.timelines.get(self.key) else {
            return Next::End;
        };
        let waits = &mut timeline.waits;
        let next = match watched {
            Ok(next) => next,
            Err(error) if !waits.open.is_empty() => {
                Next::Deliver(waits.open.drain(..).collect(), Err(error))
            }
            // A closed timeline has nobody to tell, and the driver may do better later.
            Err(_) if !self.context.health.has_failed() => Next::Sleep(LINGER),
            Err(_) => Next::End,
        };
        match next {
            Next::Deliver(..) => waits.delivering = true,
            Next::End => waits.waiter = None,
            Next::Block(_) | Next::Sleep(_) => {}
        }
        next
    }

    fn watch(&mut self, state: &mut State) -> Result<Next> {
        let Some(timeline) = state.timelines.get(self.key) else {
            return Ok(Next::End);
        };
        if timeline.waits.open.is_empty() && !timeline.closed {
            return Ok(self.idle());
        }
        self.idle_since = None;
        self.announce(activity_of(timeline));
        timeline.poll(&mut state.supplies)?;
        if timeline.closed {
            timeline.cover(u64::MAX, &mut state.supplies)?;
        }

        let reached = timeline.reached();
        let first = timeline.waits.open.front().map(|wait| wait.seq);
        if first.is_some_and(|seq| seq <= reached) {
            state.check_not_cancelled()?;
            let Some(timeline) = state.timelines.get(self.key) else {
                return Ok(Next::End);
            };
            let open = &mut timeline.waits.open;
            let due = open.partition_point(|wait| wait.seq <= reached);
            let due = open.drain(..due).collect();
            state.reap();
            self.context.threads.progress();
            return Ok(Next::Deliver(due, self.context.health.check()));
        }
        if state.remove_if_over(self.key) {
            state.reap();
            return Ok(Next::End);
        }
        self.stalled(state, (reached, first))
    }

    fn idle(&mut self) -> Next {
        self.announce(Activity::default());
        self.stall = None;
        let idle = self.idle_since.get_or_insert_with(Instant::now).elapsed();
        LINGER.checked_sub(idle).map_or(Next::End, Next::Sleep)
    }

    /// Decides how to pass the time while nothing can be answered.
    fn stalled(&mut self, state: &mut State, position: (u64, Option<u64>)) -> Result<Next> {
        let (threads, now) = (self.context.threads, Instant::now());
        let stall = self.stall.get_or_insert_with(|| Stall::new(position, now));
        if stall.position.0 != position.0 {
            threads.progress();
            *stall = Stall::new(position, now);
        } else if stall.position != position {
            (stall.position, stall.since) = (position, now);
        }

        let (timelines, supplies) = (&mut state.timelines, &mut state.supplies);
        let check = now - stall.checked >= CHECK_EVERY;
        if check {
            let upstream = timelines.upstream_progress(self.key, supplies)?;
            if upstream != stall.upstream {
                threads.progress();
            }
            (stall.checked, stall.upstream) = (now, upstream);
        }

        let Some(timeline) = timelines.get(self.key) else {
            return Ok(Next::End);
        };
        if check {
            state.raw.check_status(&timeline.device)?;
        }
        let waited = now - stall.since;
        let signal = (waited < EAGER).then(|| timeline.next_signal()).flatten();
        let sleep = Next::Sleep((waited / BACKOFF).clamp(MIN_SLEEP, MAX_SLEEP));
        Ok(signal.map_or(sleep, Next::Block))
    }

    fn announce(&mut self, activity: Activity) {
        if self.activity != activity {
            self.activity = activity;
            self.context.threads.activity(activity);
        }
    }
}

impl Stall {
    fn new(position: (u64, Option<u64>), now: Instant) -> Self {
        Self {
            position,
            since: now,
            checked: now,
            upstream: 0,
        }
    }
}

fn activity_of(timeline: &Timeline) -> Activity {
    let (verb, bytes) = match timeline.waits.open.front().map(|wait| &wait.payload) {
        Some(Payload::Bytes(piece)) => (Verb::Download, piece.region().len()),
        _ => (Verb::Wait, 0),
    };
    Activity {
        verb,
        // A closed timeline's id may be another's by now.
        timeline: (!timeline.closed).then_some(timeline.id),
        subject: None,
        bytes,
    }
}
