//! The monitor thread, which polls a context's work even while the application isn't waiting for
//! it.
//!
//! It is needed in only two cases:
//! - i915 silently cancels work that exceeds its time limit. Work therefore counts as done only if
//!   it was seen to finish within that limit, so it has to be polled in time.
//! - A driver without a working `zeDeviceGetStatus` detects a GPU reset only during a *long wait*,
//!   which is a single driver call that blocks for over half a second. A caller that is polling, or
//!   waiting with a time-out, must not be blocked for that long, so the monitor makes the call.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::{LocalContext, LocalContextState};
use crate::backend::ffi::HANG_CHECK;
use crate::backend::timeline::MarkerSignal;
use crate::report::{Activity, Operation};
use crate::types::{Error, Result};

/// The monitor polls at least once every `LONGEST_PERIOD`, and at least `POLLS_PER_LIMIT` times
/// within i915's time limit.
const LONGEST_PERIOD: Duration = Duration::from_millis(250);
const POLLS_PER_LIMIT: u32 = 16;

/// How long the thread keeps running after the context's last work has finished.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// A long wait keeps a core busy, so the monitor makes one only after `FIRST_HANG_CHECK` with no
/// progress. The pause between such waits then doubles, up to `MAX_HANG_CHECK_PAUSE`.
const FIRST_HANG_CHECK: Duration = Duration::from_millis(500);
const MAX_HANG_CHECK_PAUSE: Duration = Duration::from_secs(4);

/// Whether a context needs the monitor thread, and whether that is running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Monitoring {
    NotNeeded,
    NeedsStart,
    Running,
}

impl LocalContext {
    /// Starts the monitor thread, if it is needed and isn't running. This is called before work is
    /// submitted.
    pub(super) fn start_monitor_thread_if_needed(
        self: &Arc<Self>,
        state: &mut LocalContextState,
    ) -> Result<()> {
        if state.monitoring == Monitoring::NeedsStart {
            let monitor = Monitor {
                context: Arc::clone(self),
                last_busy: Instant::now(),
                pause: FIRST_HANG_CHECK,
                last_check: Instant::now(),
                checks: 0,
            };
            self.observer.spawn("ze-monitor", || monitor.run())?;
            state.monitoring = Monitoring::Running;
        }
        Ok(())
    }
}

struct Monitor {
    context: Arc<LocalContext>,
    last_busy: Instant,
    /// How long after `last_check` the next long wait may start.
    pause: Duration,
    last_check: Instant,
    /// The number of long waits so far, which is used to rotate among the stalled timelines.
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
            } else if self.last_busy.elapsed() > IDLE_TIMEOUT {
                state.monitoring = Monitoring::NeedsStart;
                return;
            }
            let polled = state.poll_all();
            state.ignore_unless_device_lost(polled, activity);
            let limits = state.timelines.iter();
            let limit = limits.filter_map(|it| it.device.time_limit).min();
            let period = limit.map_or(LONGEST_PERIOD, |it| {
                LONGEST_PERIOD.min(it / POLLS_PER_LIMIT)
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
                state.ignore_unless_device_lost(waited, activity);
                signal.release(&mut state.pools);
            }
        }
    }

    /// If a long wait is due, returns the event or fence of a stalled timeline to wait for.
    fn stalled_signal(&mut self, state: &LocalContextState) -> Option<MarkerSignal> {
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
        self.pause = MAX_HANG_CHECK_PAUSE.min(self.pause * 2);
        self.checks += 1;
        Some(signals.swap_remove(self.checks % signals.len()))
    }
}

impl LocalContextState {
    /// Polls every timeline, and places a marker after any work that is still unfinished.
    pub(super) fn poll_all(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for timeline in self.timelines.iter_mut() {
            let polled = timeline.poll(&mut self.pools);
            let marked = polled
                .and_then(|()| timeline.ensure_waitable_marker_after(u64::MAX, &mut self.pools));
            // Keep going after an error, so that the other timelines are still polled in time.
            if outcome.is_ok() || matches!(marked, Err(Error::DeviceLost(_))) {
                outcome = marked;
            }
        }
        outcome
    }
}
