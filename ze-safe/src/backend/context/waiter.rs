//! The thread that sees a timeline's waits through.
//!
//! Intel's driver spins for as long as a call of its waits, and no call can be interrupted. So the
//! waiter blocks in the driver only briefly, and only just after progress, when more is likely.
//! After that it polls, and sleeps in between for a small part of the time that it has waited.

use std::sync::Arc;
use std::thread::Thread;
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::{Context, State};
use crate::backend::timeline::{Payload, Signal, Timeline, Wait, Waits};
use crate::report::{Activity, Operation};
use crate::types::{Id, Point, Result};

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
        let timeline = state.timelines.find(point.timeline)?;
        timeline.cover(point.seq, &mut state.pools)?;
        self.wake_waiter(timeline)?;
        let seq = timeline.clamp(point.seq);
        Ok((&mut timeline.waits, seq))
    }

    /// Has the timeline's waiter look at it, as soon as the lock is free.
    fn wake_waiter(self: &Arc<Self>, timeline: &mut Timeline) -> Result<()> {
        match &timeline.waits.waiter {
            Some(waiter) => waiter.unpark(),
            None => {
                let waiter = Waiter {
                    context: Arc::clone(self),
                    id: timeline.id,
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
    id: Id,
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
    StagingBlock(Signal),
    Sleep(Duration),
    End,
}

impl Waiter {
    fn run(mut self) {
        let context = Arc::clone(&self.context);
        let mut blocked = Ok(());
        loop {
            let Ok(mut state) = context.lock() else {
                return;
            };
            let next = self.decide(&mut state, mem::replace(&mut blocked, Ok(())));
            drop(state);
            match next {
                Next::Deliver(waits, outcome) => self.deliver(waits, &outcome),
                Next::StagingBlock(signal) => {
                    blocked = signal.wait(SLICE).map(drop);
                    if let Ok(mut state) = context.lock() {
                        signal.give_back(&mut state.pools);
                    }
                }
                Next::Sleep(time) => thread::park_timeout(time),
                Next::End => return,
            }
        }
    }

    fn deliver(&self, waits: Vec<Wait>, outcome: &Result<()>) {
        let _delivering = self.context.delivery.read_recursive();
        // SAFETY: `watch` gives `Ok` only together with waits whose points have been reached.
        let deliver = |wait: Wait| unsafe { wait.payload.deliver(outcome.clone(), wait.responder) };
        let blocks: Vec<_> = waits.into_iter().filter_map(deliver).collect();
        if let Ok(mut state) = self.context.lock() {
            for block in blocks {
                state.pools.staging.give_back(block);
            }
            if let Some(timeline) = self.timeline(&mut state) {
                timeline.waits.delivering = false;
            }
        }
    }

    /// The waiter's timeline, unless that has been destroyed. Its id may be another's by now.
    fn timeline<'a>(&self, state: &'a mut State) -> Option<&'a mut Timeline> {
        let is_own = |waiter: &Thread| waiter.id() == thread::current().id();
        state
            .timelines
            .get(self.id)
            .filter(|it| it.waits.waiter.as_ref().is_some_and(is_own))
    }

    /// `blocked` is the outcome of the last [`Next::StagingBlock`].
    fn decide(&mut self, state: &mut State, blocked: Result<()>) -> Next {
        let health = self.context.health.check();
        let watched = health.and_then(|()| {
            let watched = blocked.and_then(|()| self.watch(state));
            watched.map_err(|error| state.explain(error, self.activity))
        });
        let Some(timeline) = self.timeline(state) else {
            return Next::End;
        };
        let waits = &mut timeline.waits;
        let next = match watched {
            Ok(next) => next,
            Err(error) if !waits.open.is_empty() => {
                Next::Deliver(waits.open.drain(..).collect(), Err(error))
            }
            Err(_) => Next::End,
        };
        match next {
            Next::Deliver(..) => waits.delivering = true,
            Next::End => waits.waiter = None,
            Next::StagingBlock(_) | Next::Sleep(_) => {}
        }
        next
    }

    fn watch(&mut self, state: &mut State) -> Result<Next> {
        let Some(timeline) = self.timeline(state) else {
            return Ok(Next::End);
        };
        if timeline.waits.open.is_empty() {
            return Ok(self.idle());
        }
        self.idle_since = None;
        self.announce(activity_of(timeline));
        let timeline = state.timelines.find(self.id)?;
        timeline.poll(&mut state.pools)?;

        let reached = timeline.reached();
        let first = timeline.waits.open.front().map(|wait| wait.seq);
        if first.is_some_and(|seq| seq <= reached) {
            state.check_not_cancelled()?;
            let open = &mut state.timelines.find(self.id)?.waits.open;
            let due = open.partition_point(|wait| wait.seq <= reached);
            let due = open.drain(..due).collect();
            state.destroy_unused();
            self.context.threads.progress();
            return Ok(Next::Deliver(due, self.context.health.check()));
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

        let (timelines, pools) = (&mut state.timelines, &mut state.pools);
        let check = now - stall.checked >= CHECK_EVERY;
        if check {
            let upstream = timelines.upstream_progress(self.id, pools)?;
            if upstream != stall.upstream {
                threads.progress();
            }
            (stall.checked, stall.upstream) = (now, upstream);
        }

        let timeline = timelines.find(self.id)?;
        if check {
            state.raw.check_status(&timeline.device)?;
        }
        let waited = now - stall.since;
        let signal = (waited < EAGER).then(|| timeline.next_signal()).flatten();
        Ok(signal.map_or(Next::Sleep(pause_after(waited)), Next::StagingBlock))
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

/// How long to sleep between two polls, after this long with no progress.
pub(super) fn pause_after(stalled: Duration) -> Duration {
    (stalled / BACKOFF).clamp(MIN_SLEEP, MAX_SLEEP)
}

fn activity_of(timeline: &Timeline) -> Activity {
    let (operation, bytes) = match timeline.waits.open.front().map(|wait| &wait.payload) {
        Some(Payload::Bytes(piece)) => (Operation::Download, piece.region().len()),
        _ => (Operation::Wait, 0),
    };
    Activity {
        operation,
        timeline: Some(timeline.id),
        subject: None,
        bytes,
    }
}
