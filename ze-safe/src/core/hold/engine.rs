//! The unfinished work of one paced engine, and the rule for how much there may be.
//!
//! Submissions are grouped into *intervals*, and the end of each interval is awaited in the
//! background. For each kind of work in an interval, the interval's duration is divided by the
//! number of submissions of that kind, and the result updates that kind's estimate.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::estimates::{Estimates, WorkKind};
use super::queues::FinishTime;
use crate::core::Session;
use crate::protocol::MAX_IN_FLIGHT;
use crate::types::{Id, Point};

/// An engine's allowance of work is split into this many intervals, so that the device still has work while the
/// host reacts to the end of one.
const INTERVALS: u32 = 4;
const INTERVAL_LEN: usize = MAX_IN_FLIGHT / INTERVALS as usize;

/// A worker gives the driver at most [`MAX_IN_FLIGHT`] unfinished submissions of each timeline, and
/// leaves further commands in its ring. If all the engine's work is on one timeline, the core can
/// therefore send the worker more than `MAX_IN_FLIGHT` submissions, which lets the worker make
/// batches. Such a run of work is a *burst*. The worker's other commands wait behind it, so its
/// expected duration may be at most the engine's time budget divided by this: 50 ms by default.
const BURSTS_PER_BUDGET: u32 = 100;

/// The most submissions in an interval of such a burst.
const MAX_INTERVAL_LEN: usize = 4096;

/// The unfinished work of one engine.
#[derive(Default)]
pub(super) struct PacedEngine {
    budget: Duration,
    /// How long a burst may be expected to take, if the driver runs in a worker.
    burst: Option<Duration>,
    /// The interval that new work joins.
    open: Option<Interval>,
    /// The intervals that are being waited for, oldest first.
    closed: VecDeque<(Interval, FinishTime)>,
    /// The time at which the last interval that was removed from `closed` finished.
    last_finish: Option<Instant>,
    /// The number of submissions in all the intervals, and their expected duration.
    len: usize,
    expected: Duration,
    /// The timeline of the latest submission, and how many in a row were on it.
    streak: Option<(Id, usize)>,
    pub(super) estimates: Estimates,
    /// The timelines whose held work is waiting for room on this engine.
    pub(super) waiting: Vec<Id>,
    /// Whether an interval has finished since the waiting timelines were last unblocked.
    pub(super) has_shrunk: bool,
}

/// Consecutive submissions to one engine, whose total duration is measured.
struct Interval {
    started: Instant,
    /// Its last point on each timeline.
    ends: SmallVec<[Point; 2]>,
    counts: FxHashMap<WorkKind, u32>,
    len: usize,
    expected: Duration,
}

impl PacedEngine {
    pub(super) fn new(budget: Duration, driver_is_in_worker: bool) -> Self {
        Self {
            budget,
            burst: driver_is_in_worker.then(|| budget / BURSTS_PER_BUDGET),
            ..Self::default()
        }
    }

    /// Whether work of this kind may go to the backend. An idle engine accepts any work. If the work
    /// has to wait, the open interval is closed, so that the release thread is woken as the work in
    /// flight finishes.
    #[inline]
    pub(super) fn has_room(&mut self, timeline: Id, kind: WorkKind, session: &Session) -> bool {
        self.retire_intervals();
        let limit = match self.len < MAX_IN_FLIGHT {
            true => Some(self.budget),
            false => self.burst_time_limit_for(timeline),
        };
        let expected = self.expected + self.estimates.get(kind, self.budget);
        let has_room = self.len == 0 || limit.is_some_and(|it| expected <= it);
        if !has_room {
            self.close_interval(session);
        }
        has_room
    }

    /// How long a burst may be, if all the unfinished work is on this timeline.
    fn burst_time_limit_for(&self, timeline: Id) -> Option<Duration> {
        let is_alone = |(id, streak)| id == timeline && streak >= self.len;
        self.burst.filter(|_| self.streak.is_some_and(is_alone))
    }

    /// Counts work that the backend has just been given.
    #[inline]
    pub(super) fn note(&mut self, at: Point, kind: WorkKind, session: &Session) {
        let expected = self.estimates.get(kind, self.budget);
        (self.len, self.expected) = (self.len + 1, self.expected + expected);
        let streak = self.streak.filter(|it| it.0 == at.timeline);
        self.streak = Some((at.timeline, streak.map_or(1, |it| it.1 + 1)));
        let burst = self.burst_time_limit_for(at.timeline);

        let open = self.open.get_or_insert_with(|| Interval {
            started: Instant::now(),
            ends: SmallVec::new(),
            counts: FxHashMap::default(),
            len: 0,
            expected: Duration::ZERO,
        });
        match open.ends.iter_mut().find(|it| it.timeline == at.timeline) {
            Some(end) => *end = at,
            None => open.ends.push(at),
        }
        *open.counts.entry(kind).or_default() += 1;
        (open.len, open.expected) = (open.len + 1, open.expected + expected);

        // In a burst, an interval may grow beyond `INTERVAL_LEN` submissions, but only until its
        // expected duration, or the time since it was opened, reaches a quarter of the burst's
        // limit. The second condition gets a kernel that has become slower measured again soon.
        let is_early_in_burst = || {
            let taken = open.expected.max(open.started.elapsed());
            open.len < MAX_INTERVAL_LEN && burst.is_some_and(|it| taken < it / INTERVALS)
        };
        if open.len.is_multiple_of(INTERVAL_LEN) && !is_early_in_burst()
            || open.expected * INTERVALS >= self.budget
        {
            self.close_interval(session);
        }
    }

    /// In process, whether the next submission will fill the open interval. With a worker this is
    /// always false.
    #[inline]
    pub(super) fn next_ends_interval(&self) -> bool {
        let len = self.open.as_ref().map_or(0, |it| it.len);
        self.burst.is_none() && len + 1 == INTERVAL_LEN
    }

    /// The timelines that have work in the open interval.
    pub(super) fn open_timelines(&self) -> impl Iterator<Item = Id> {
        self.open
            .iter()
            .flat_map(|it| &it.ends)
            .map(|it| it.timeline)
    }

    /// Forgets what was measured for a destroyed kernel, and what the unfinished intervals would
    /// measure, because a new kernel has taken its id.
    pub(super) fn forget_kernel(&mut self, id: Id) {
        self.estimates.forget(id);
        let closed = self.closed.iter_mut().map(|(interval, _)| interval);
        for interval in closed.chain(&mut self.open) {
            interval.counts.retain(|kind, _| kind.subject != Some(id));
        }
    }

    /// Ends the open interval, and starts waiting for it in the background.
    #[inline(never)]
    pub(super) fn close_interval(&mut self, session: &Session) {
        if let Some(interval) = self.open.take() {
            let finished = session.watch_finish(&interval.ends);
            self.closed.push_back((interval, finished));
        }
    }

    /// Removes the intervals that have finished, and updates the estimates from their durations.
    #[inline]
    pub(super) fn retire_intervals(&mut self) {
        while let Some(&finished) = self.closed.front().and_then(|(_, time)| time.get())
            && let Some((interval, _)) = self.closed.pop_front()
        {
            let started = interval
                .started
                .max(self.last_finish.unwrap_or(interval.started));
            let duration = finished.saturating_duration_since(started);
            (self.last_finish, self.has_shrunk) = (Some(finished.max(started)), true);
            (self.len, self.expected) =
                (self.len - interval.len, self.expected - interval.expected);
            // Only the whole interval is timed, so each kind of work in it is assumed to have taken
            // all of that time.
            for (kind, count) in interval.counts {
                self.estimates.update(kind, duration / count, self.budget);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn new_kernel_is_not_timed_by_the_launches_of_an_old_one_with_its_id() {
        let (budget, started) = (Duration::from_secs(5), Instant::now());
        let kinds = [7, 8].map(|id| {
            let mut kind = WorkKind::of_replay(Some(0));
            kind.subject = Some(Id(id));
            kind
        });
        let interval = Interval {
            started,
            ends: SmallVec::new(),
            counts: kinds.into_iter().zip([1, 1]).collect(),
            len: 0,
            expected: Duration::ZERO,
        };
        let mut engine = PacedEngine::new(budget, false);
        engine
            .closed
            .push_back((interval, Arc::new(started.into())));
        engine.forget_kernel(Id(7));
        engine.retire_intervals();
        let [new, other] = kinds.map(|it| engine.estimates.get(it, budget));
        assert!(new == budget && other < budget, "{new:?}, {other:?}");
    }
}
