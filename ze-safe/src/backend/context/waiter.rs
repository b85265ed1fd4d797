//! The waiter thread, which replies to a timeline's pending waits as their points are reached.
//!
//! Just after it has seen progress, when more is likely, the waiter stays awake. After that it sleeps
//! between polls, for a small fraction of the time that it has waited so far.
//!
//! To stay awake it makes short blocking calls to the driver, without the context's lock. On an Intel
//! GPU it spins between polls instead. That driver would only spin too, and its waits aren't safe while
//! another thread uses the same event or queue: a wait can then report unfinished work as done.

use std::sync::Arc;
use std::thread::Thread;
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::progress::ProgressCheck;
use super::{LocalContext, LocalContextState};
use crate::backend::timeline::{
    LocalTimeline, MarkerKind, MarkerSignal, PendingWait, ReplyPayload, WaitQueue,
};
use crate::report::{Activity, Operation};
use crate::types::{Id, Point, Result};

/// After it sees progress, the waiter stays awake for up to `AWAKE_PERIOD`. Between two polls it blocks
/// in the driver for up to `BLOCKING_TIMEOUT`, or spins for `SPIN_TIME`.
const AWAKE_PERIOD: Duration = Duration::from_millis(2);
const BLOCKING_TIMEOUT: Duration = Duration::from_micros(250);
const SPIN_TIME: Duration = Duration::from_micros(10);

/// Each sleep lasts for the time without progress divided by `BACKOFF`, clamped between `MIN_SLEEP`
/// and `MAX_SLEEP`.
const BACKOFF: u32 = 16;
const MIN_SLEEP: Duration = Duration::from_micros(50);
const MAX_SLEEP: Duration = Duration::from_millis(10);

/// How often a stalled wait checks the device's status.
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(100);

/// How long a waiter with no pending waits keeps running before it exits.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

impl LocalContext {
    /// Places a marker for `point`, and wakes the timeline's waiter. Returns the queue to insert
    /// the wait into, and the sequence number that it has to wait for.
    pub(super) fn prepare_waiter<'a>(
        self: &Arc<Self>,
        state: &'a mut LocalContextState,
        point: Point,
        needed: MarkerKind,
    ) -> Result<(&'a mut WaitQueue, u64)> {
        let timeline = state.timelines.find(point.timeline)?;
        timeline.ensure_marker_after(needed, point.seq, &mut state.pools)?;
        self.wake_waiter(timeline)?;
        let seq = timeline.clamp_to_submitted(point.seq);
        Ok((&mut timeline.waits, seq))
    }

    /// Wakes or starts the timeline's waiter, which runs as soon as the lock is free.
    fn wake_waiter(self: &Arc<Self>, timeline: &mut LocalTimeline) -> Result<()> {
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
                timeline.waits.waiter = Some(self.observer.spawn("ze-wait", || waiter.run())?);
            }
        }
        Ok(())
    }
}

struct Waiter {
    context: Arc<LocalContext>,
    id: Id,
    activity: Activity,
    stall: Option<Stall>,
    idle_since: Option<Instant>,
}

/// A period of waiting during which the timeline has not advanced.
struct Stall {
    /// The sequence numbers that the timeline has got to, and that its first pending wait needs.
    position: (u64, Option<u64>),
    since: Instant,
    checked: Instant,
    progress_check: ProgressCheck,
}

/// What the waiter does next, after it has released the lock.
enum WaiterAction {
    Deliver(Vec<PendingWait>, Result<()>),
    Block(MarkerSignal),
    Spin,
    Sleep(Duration),
    Exit,
}

impl Waiter {
    fn run(mut self) {
        let context = Arc::clone(&self.context);
        let mut blocked = Ok(());
        loop {
            let Ok(mut state) = context.lock() else {
                return;
            };
            let action = self.next_action(&mut state, mem::replace(&mut blocked, Ok(())));
            drop(state);
            match action {
                WaiterAction::Deliver(waits, outcome) => self.deliver(waits, &outcome),
                WaiterAction::Block(signal) => {
                    blocked = signal.wait(BLOCKING_TIMEOUT).map(drop);
                    if let Ok(mut state) = context.lock() {
                        signal.release(&mut state.pools);
                    }
                }
                WaiterAction::Spin => {
                    let start = Instant::now();
                    while start.elapsed() < SPIN_TIME {
                        thread::yield_now();
                    }
                }
                WaiterAction::Sleep(time) => {
                    if let Some(stall) = &mut self.stall {
                        stall.progress_check.run_if_due(&context);
                    }
                    thread::park_timeout(time);
                }
                WaiterAction::Exit => return,
            }
        }
    }

    fn deliver(&self, waits: Vec<PendingWait>, outcome: &Result<()>) {
        let _delivering = self.context.delivery.read_recursive();
        // SAFETY: `poll` pairs an `Ok` outcome only with waits whose points have been reached.
        let deliver =
            |wait: PendingWait| unsafe { wait.payload.deliver(outcome.clone(), wait.responder) };
        let blocks: Vec<_> = waits.into_iter().filter_map(deliver).collect();
        if let Ok(mut state) = self.context.lock() {
            for block in blocks {
                state.pools.staging.release(block);
            }
            if let Some(timeline) = self.timeline(&mut state) {
                timeline.waits.delivering = false;
            }
        }
    }

    /// Returns the waiter's timeline, or `None` if that has been destroyed. The thread is compared
    /// too, because the id may have been reused for another timeline.
    fn timeline<'a>(&self, state: &'a mut LocalContextState) -> Option<&'a mut LocalTimeline> {
        let is_own = |waiter: &Thread| waiter.id() == thread::current().id();
        state
            .timelines
            .get(self.id)
            .filter(|it| it.waits.waiter.as_ref().is_some_and(is_own))
    }

    /// Chooses the next action, and fails all the pending waits if there is an error. `blocked` is
    /// the outcome of the last [`WaiterAction::Block`].
    fn next_action(&mut self, state: &mut LocalContextState, blocked: Result<()>) -> WaiterAction {
        let health = self.context.health.check();
        let polled = health.and_then(|()| {
            let polled = blocked.and_then(|()| self.poll(state));
            polled.map_err(|error| state.annotate_and_detect_device_loss(error, self.activity))
        });
        let Some(timeline) = self.timeline(state) else {
            return WaiterAction::Exit;
        };
        let waits = &mut timeline.waits;
        let action = match polled {
            Ok(action) => action,
            Err(error) if !waits.pending.is_empty() => {
                WaiterAction::Deliver(waits.pending.drain(..).collect(), Err(error))
            }
            Err(_) => WaiterAction::Exit,
        };
        match action {
            WaiterAction::Deliver(..) => waits.delivering = true,
            WaiterAction::Exit => waits.waiter = None,
            WaiterAction::Block(_) | WaiterAction::Spin | WaiterAction::Sleep(_) => {}
        }
        action
    }

    /// Polls the timeline, and removes the waits whose points have been reached.
    fn poll(&mut self, state: &mut LocalContextState) -> Result<WaiterAction> {
        let Some(timeline) = self.timeline(state) else {
            return Ok(WaiterAction::Exit);
        };
        if timeline.waits.pending.is_empty() {
            return Ok(self.idle());
        }
        self.idle_since = None;
        self.report_activity(activity_of(timeline));
        let timeline = state.timelines.find(self.id)?;
        match timeline.waits.needs_only_progress() {
            true => timeline.poll_markers(&mut state.pools)?,
            false => timeline.poll(&mut state.pools)?,
        }

        let (reached, executed) = (timeline.reached(), timeline.position(MarkerKind::Progress));
        let first = timeline.waits.pending.front().map(|wait| wait.seq);
        if timeline.waits.any_due(reached, executed) {
            state.check_not_cancelled()?;
            let due = (state.timelines.find(self.id)?.waits).take_due(reached, executed);
            state.destroy_unused();
            self.context.observer.report_progress();
            return Ok(WaiterAction::Deliver(due, self.context.health.check()));
        }
        self.stalled(state, (executed, first))
    }

    fn idle(&mut self) -> WaiterAction {
        self.report_activity(Activity::default());
        self.stall = None;
        let idle = self.idle_since.get_or_insert_with(Instant::now).elapsed();
        IDLE_TIMEOUT
            .checked_sub(idle)
            .map_or(WaiterAction::Exit, WaiterAction::Sleep)
    }

    /// Chooses how to pass the time while no wait can be completed. This also reports
    /// progress to the observer, and periodically checks the device's status.
    fn stalled(
        &mut self,
        state: &mut LocalContextState,
        position: (u64, Option<u64>),
    ) -> Result<WaiterAction> {
        let (observer, now) = (self.context.observer, Instant::now());
        let stall = self.stall.get_or_insert_with(|| Stall::new(position, now));
        if stall.position.0 != position.0 {
            observer.report_progress();
            *stall = Stall::new(position, now);
        } else if stall.position != position {
            (stall.position, stall.since) = (position, now);
        }

        let timeline = state.timelines.find(self.id)?;
        if now - stall.checked >= CHECK_EVERY {
            stall.checked = now;
            state.raw.check_status(&timeline.device)?;
        }
        let waited = now - stall.since;
        let sleep = WaiterAction::Sleep(pause_after(waited));
        Ok(match waited < AWAKE_PERIOD {
            true if timeline.device.is_intel_gpu() => WaiterAction::Spin,
            true => timeline.next_signal().map_or(sleep, WaiterAction::Block),
            false => sleep,
        })
    }

    fn report_activity(&mut self, activity: Activity) {
        if self.activity != activity {
            self.activity = activity;
            self.context.observer.report_activity(activity);
        }
    }
}

impl Stall {
    fn new(position: (u64, Option<u64>), now: Instant) -> Self {
        Self {
            position,
            since: now,
            checked: now,
            progress_check: ProgressCheck::new(now),
        }
    }
}

/// How long to sleep between two polls, after this long with no progress.
pub(super) fn pause_after(stalled: Duration) -> Duration {
    (stalled / BACKOFF).clamp(MIN_SLEEP, MAX_SLEEP)
}

fn activity_of(timeline: &LocalTimeline) -> Activity {
    let (operation, bytes) = match timeline.waits.pending.front().map(|wait| &wait.payload) {
        Some(ReplyPayload::Bytes(slice)) => (Operation::Download, slice.range().len()),
        Some(&ReplyPayload::Copied(len)) => (Operation::Download, len),
        _ => (Operation::Wait, 0),
    };
    Activity {
        operation,
        timeline: Some(timeline.id),
        subject: None,
        bytes,
    }
}
