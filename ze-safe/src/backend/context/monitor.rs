//! The thread that watches a context's work even while nobody waits for it.
//!
//! Only two kinds of device need one:
//! - Under i915, work counts as done only if it was seen to finish within the kernel's time limit.
//!   So somebody has to look in time.
//! - A driver with no device status notices a GPU reset only inside a long wait, which would be
//!   wrong on the thread of a poll or of a wait with a time-out.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::{Context, State};
use crate::backend::ffi::HANG_CHECK;
use crate::backend::timeline::Signal;
use crate::report::{Activity, Operation};
use crate::types::Result;

/// The longest time between two looks, and how many looks there are within a time limit at least.
const LONGEST_PERIOD: Duration = Duration::from_millis(250);
const LOOKS_PER_LIMIT: u32 = 16;

/// How long the thread outlives the context's last work.
const LINGER: Duration = Duration::from_secs(1);

/// A long wait spins, so one is made only after this time with no progress. The time doubles for as
/// long as the stall lasts, up to the second limit.
const FIRST_HANG_CHECK: Duration = Duration::from_millis(500);
const LAST_HANG_CHECK: Duration = Duration::from_secs(4);

/// Whether a context needs the thread, and has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Monitoring {
    Needless,
    Stopped,
    Running,
}

impl Context {
    /// Makes sure that the work which is about to be submitted will be watched.
    pub(super) fn start_monitor(self: &Arc<Self>, state: &mut State) -> Result<()> {
        if state.monitoring == Monitoring::Stopped {
            let monitor = Monitor {
                context: Arc::clone(self),
                last_busy: Instant::now(),
                pause: FIRST_HANG_CHECK,
                last_check: Instant::now(),
                checks: 0,
            };
            self.threads.spawn("ze-monitor", || monitor.run())?;
            state.monitoring = Monitoring::Running;
        }
        Ok(())
    }
}

struct Monitor {
    context: Arc<Context>,
    last_busy: Instant,
    /// How long after `last_check` the next long wait may start.
    pause: Duration,
    last_check: Instant,
    /// Counts the long waits, so that stalled timelines take turns.
    checks: usize,
}

impl Monitor {
    fn run(mut self) {
        let (context, activity) = (Arc::clone(&self.context), Activity::of(Operation::Wait));
        while let Ok(mut state) = context.lock()
            && !context.health.has_failed()
        {
            if state.timelines.iter().any(|it| !it.is_idle()) {
                self.last_busy = Instant::now();
            } else if self.last_busy.elapsed() > LINGER {
                state.monitoring = Monitoring::Stopped;
                return;
            }
            let polled = state.poll_all();
            state.tolerate(polled, activity);
            let limits = state.timelines.iter();
            let limit = limits.filter_map(|it| it.device.request_timeout).min();
            let period = limit.map_or(LONGEST_PERIOD, |it| {
                LONGEST_PERIOD.min(it / LOOKS_PER_LIMIT)
            });
            let stalled = self.stalled_signal(&state);
            drop(state);

            let Some(signal) = stalled else {
                thread::sleep(period);
                continue;
            };
            let waited = signal.wait(HANG_CHECK).map(drop);
            self.last_check = Instant::now();
            if let Ok(mut state) = context.lock() {
                state.tolerate(waited, activity);
                signal.give_back(&mut state.pools);
            }
        }
    }

    /// What to make a long wait for, if it is time for one.
    fn stalled_signal(&mut self, state: &State) -> Option<Signal> {
        if state.raw.capabilities().device_status {
            return None;
        }
        let timelines = state.timelines.iter();
        let stalled = timelines.filter(|it| it.unfinished_for() >= FIRST_HANG_CHECK);
        let mut signals: Vec<_> = stalled.filter_map(|it| it.next_signal()).collect();
        if signals.is_empty() {
            self.pause = FIRST_HANG_CHECK;
            return None;
        }
        if self.last_check.elapsed() < self.pause {
            return None;
        }
        self.pause = LAST_HANG_CHECK.min(self.pause * 2);
        self.checks += 1;
        Some(signals.swap_remove(self.checks % signals.len()))
    }
}

impl State {
    /// Finds out how far each timeline has come, and places a marker behind what is left.
    pub(super) fn poll_all(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for timeline in self.timelines.iter_mut() {
            let polled = timeline.poll(&mut self.pools);
            let marked = polled.and_then(|()| timeline.cover(u64::MAX, &mut self.pools));
            // One refusal must not keep the other timelines from being looked at in time.
            if outcome.is_ok() || matches!(marked, Err(crate::types::Error::DeviceLost(_))) {
                outcome = marked;
            }
        }
        outcome
    }
}
