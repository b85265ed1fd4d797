//! Tells a worker's watchdog that a wait is healthy, although its own timeline shows no progress.
//!
//! The watchdog ends a wait that makes no progress for the *wait time-out*. That must not happen as
//! long as each kernel finishes within that time. Two things hide such progress from a wait:
//!
//! - The timelines of an engine share one hardware queue, so a wait may be behind the work of any
//!   other timeline, in any context. A stalled wait therefore checks all the work that was
//!   submitted before it stalled. Later work doesn't count, or a busy stream could hide a hang.
//! - The host sees only markers, and several kernels may lie between two of them. Each of those is
//!   allowed one time-out. [`LONG_WORK_PER_MARKER`] keeps their number small.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::LocalContext;
use crate::backend::ffi;
use crate::backend::timeline::MarkerKind;
use crate::report::{Activity, Operation};
use crate::types::Point;

/// Under a watchdog, a marker follows every so many pieces of
/// [long work](Activity::may_take_long), or up to four times as many while the device keeps up with
/// the host. Marking every launch would be too slow.
pub(super) const LONG_WORK_PER_MARKER: u32 = 16;

/// The most time-outs that a wait is allowed with no visible progress. Without this limit, a hang in
/// a recorded list of thousands of kernels would go unreported for days.
const MAX_TIMEOUTS: u64 = 64;

/// How many checks a stalled wait makes within one wait time-out.
const CHECKS_PER_TIMEOUT: u32 = 16;

/// What the stalled waits of one backend share. It exists only if there is a wait time-out.
pub(crate) struct WatchedContexts {
    period: Duration,
    contexts: Mutex<Vec<Weak<LocalContext>>>,
}

impl WatchedContexts {
    pub(crate) fn new(wait_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            period: wait_timeout / CHECKS_PER_TIMEOUT,
            contexts: Mutex::default(),
        })
    }

    pub(super) fn add(&self, context: &Arc<LocalContext>) {
        self.contexts.lock().push(Arc::downgrade(context));
    }

    /// Lists the timelines that have unfinished work.
    fn busy_timelines(&self) -> Vec<EarlierWork> {
        let contexts = self.contexts.lock().clone();
        let mut busy = Vec::new();
        for context in contexts.iter().filter_map(Weak::upgrade) {
            let Ok(state) = context.lock() else { continue };
            busy.extend(
                state
                    .timelines
                    .unfinished()
                    .into_iter()
                    .map(|end| EarlierWork {
                        context: Arc::downgrade(&context),
                        raw: Arc::downgrade(&state.raw),
                        end,
                        reached: None,
                    }),
            );
        }
        busy
    }
}

/// The work that one timeline had been given when a wait stalled.
struct EarlierWork {
    context: Weak<LocalContext>,
    /// Identifies the context, because a later one may reuse both the `LocalContext` and the ids.
    raw: Weak<ffi::Context>,
    end: Point,
    /// How far the timeline had got at the last check.
    reached: Option<Position>,
}

/// The sequence number up to which a timeline's work has run, and its progress in the batch after that.
type Position = (u64, usize);

impl EarlierWork {
    /// Polls the timeline. Returns its position and the amount of long work before its next marker,
    /// or `None` once it has reached `end`.
    fn poll(&self) -> Option<(Position, u32)> {
        let context = self.context.upgrade()?;
        let state = &mut *context.lock().ok()?;
        if self.raw.as_ptr() != Arc::as_ptr(&state.raw) {
            return None;
        }
        let (timeline, pools) = (state.timelines.get(self.end.timeline)?, &mut state.pools);
        let polled = timeline.poll(pools);
        let polled =
            polled.and_then(|()| timeline.ensure_waitable_marker_after(self.end.seq, pools));
        let is_busy = timeline.reached() < timeline.clamp_to_submitted(self.end.seq);
        let mut position = (timeline.position(MarkerKind::Progress), 0);
        let polled = polled.and_then(|()| timeline.progress_in_batch().map(|it| position.1 = it));
        let long_work = timeline.long_work_before_next_marker();
        state.ignore_unless_device_lost(polled, Activity::of(Operation::Wait));
        is_busy.then_some((position, long_work))
    }
}

/// Tracks one period in which a wait's timeline makes no progress. The wait creates a new
/// `ProgressCheck` whenever that timeline advances.
pub(super) struct ProgressCheck {
    last: Instant,
    earlier: Option<Vec<EarlierWork>>,
    /// The number of checks since the last one that saw progress. Counting these, and not the
    /// time, leaves out the time for which the process was stopped.
    without_progress: u64,
}

impl ProgressCheck {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            last: now,
            earlier: None,
            without_progress: 0,
        }
    }

    /// Makes a check if one is due, and reports progress if the wait may still be healthy. The
    /// caller must hold no context's lock.
    pub(super) fn run_if_due(&mut self, context: &LocalContext) {
        let scope = context.watched_contexts.as_ref();
        let Some(scope) = scope.filter(|it| self.last.elapsed() >= it.period) else {
            return;
        };
        self.last = Instant::now();
        let (mut has_advanced, mut long_work) = (false, 0);
        let earlier = self.earlier.get_or_insert_with(|| scope.busy_timelines());
        earlier.retain_mut(|work| {
            let (reached, pending) = work.poll().unzip();
            has_advanced |= reached.is_none() || reached != work.reached;
            long_work += u64::from(pending.unwrap_or(0));
            work.reached = reached;
            reached.is_some()
        });
        self.without_progress = match has_advanced {
            true => 0,
            false => self.without_progress + 1,
        };
        // With N pieces of long work, the wait may last N time-outs. The watchdog fires one
        // time-out after the last report of progress, so keep reporting for N - 1 time-outs. Report
        // for one extra check, because real progress is seen up to one check late.
        let allowed =
            long_work.min(MAX_TIMEOUTS).saturating_sub(1) * u64::from(CHECKS_PER_TIMEOUT) + 1;
        if self.without_progress <= allowed {
            context.observer.report_progress();
        }
    }
}
