//! Decides when a worker has hung.
//!
//! The worker reads no clock. The watchdog samples its counters, and adds up the time for which they
//! stand still. A tick counts for little more than its period however late it comes, so time for
//! which the application itself was stopped, suspended or starved is not held against the worker.

use std::time::Duration;

use ze_safe::seam::Verb;

use crate::builder::Limits;
use crate::channel::Snapshot;

/// What can be seen of a worker at one moment.
#[derive(Debug, Default)]
pub struct Sample {
    /// By slot. The first reads the orders.
    pub threads: Vec<Option<Snapshot>>,
    pub unread_from: Option<u64>,
    pub oldest_unanswered: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hang {
    pub limit: Duration,
    pub thread: Snapshot,
}

#[derive(Debug)]
pub struct Watchdog {
    limits: Limits,
    /// By slot: the time in one call, and the time in one activity with no progress.
    threads: Vec<[Stillness; 2]>,
    /// These two catch a worker that claims to be idle while it has something to do, because it is
    /// stopped, or corrupt, or not a worker at all.
    orders: Stillness,
    answers: Stillness,
}

impl Watchdog {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            threads: Vec::new(),
            orders: Stillness::default(),
            answers: Stillness::default(),
        }
    }

    /// The time between ticks.
    pub fn period(&self) -> Duration {
        let Limits { call, build, wait } = self.limits;
        let shortest = [call, build, wait].into_iter().flatten().min();
        let period = shortest.unwrap_or(Duration::MAX) / 16;
        period.clamp(Duration::from_millis(5), Duration::from_secs(1))
    }

    /// `excused` says whether something outside the worker holds it up.
    pub fn tick(
        &mut self,
        sample: &Sample,
        elapsed: Duration,
        excused: impl FnOnce() -> bool,
    ) -> Option<Hang> {
        let all_idle = !sample.threads.iter().flatten().any(Snapshot::is_busy);
        let owes = sample.unread_from.or(sample.oldest_unanswered).is_some();
        let step = if (owes || !all_idle) && excused() {
            Duration::ZERO
        } else {
            elapsed.min(2 * self.period())
        };

        let mut hangs = Vec::new();
        let mut judge = |clock: &mut Stillness, mark, limit: Option<Duration>, thread| {
            let still = clock.advance(mark, step);
            let exceeded = limit.filter(|&limit| still > limit);
            hangs.extend(exceeded.map(|limit| Hang { limit, thread }));
        };
        let Limits { call, build, wait } = self.limits;
        self.threads
            .resize_with(sample.threads.len(), Default::default);
        for (thread, [in_call, in_activity]) in sample.threads.iter().zip(&mut self.threads) {
            let thread = thread.unwrap_or_default();
            let calling = thread.function.is_some();
            let (for_call, for_activity) = match thread.activity.verb {
                Verb::Idle => (call.filter(|_| calling), None),
                Verb::Build | Verb::Load => (None, build),
                Verb::Wait | Verb::Download => (call.filter(|_| calling), wait),
                // One call may outlast the limit for waits, but a loop of calls is a wait.
                _ => (
                    call,
                    wait.filter(|_| in_call.mark != Some((thread.steps, thread.calls))),
                ),
            };
            judge(
                in_call,
                Some((thread.steps, thread.calls)),
                for_call,
                thread,
            );
            judge(in_activity, Some((thread.steps, 0)), for_activity, thread);
        }

        let reader = sample
            .threads
            .first()
            .copied()
            .flatten()
            .unwrap_or_default();
        let unread = sample.unread_from.filter(|_| !reader.is_busy());
        judge(&mut self.orders, unread.map(|at| (at, 0)), call, reader);
        let steps = sample.threads.iter().flatten().map(|thread| thread.steps);
        let steps = steps.fold(0, u64::wrapping_add);
        let unanswered = sample.oldest_unanswered.filter(|_| all_idle);
        let unanswered = unanswered.map(|tag| (tag, steps));
        judge(&mut self.answers, unanswered, wait, reader);
        // A thread that is stuck in the driver may hold a lock that the others are waiting for.
        hangs
            .into_iter()
            .min_by_key(|it| it.thread.function.is_none())
    }
}

/// How long a pair of counters has stood still.
#[derive(Debug, Default)]
struct Stillness {
    mark: Option<(u64, u64)>,
    time: Duration,
}

impl Stillness {
    fn advance(&mut self, mark: Option<(u64, u64)>, step: Duration) -> Duration {
        let still = mark.is_some() && mark == self.mark;
        self.time = if still {
            self.time + step
        } else {
            Duration::ZERO
        };
        self.mark = mark;
        self.time
    }
}

#[cfg(test)]
mod tests {
    use ze_safe::seam::Activity;
    use ze_sys::Function;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const LIMITS: Limits = Limits {
        call: Some(Duration::from_secs(30)),
        build: Some(Duration::from_secs(200)),
        wait: Some(Duration::from_secs(100)),
    };

    /// The limit that is exceeded within 1,000 ticks, each `elapsed` apart, and after how many.
    fn hang(elapsed: Duration, sample: impl Fn(u64) -> Sample) -> Option<(u64, u64)> {
        let mut watchdog = Watchdog::new(LIMITS);
        (0..1000).find_map(|tick| {
            let hang = watchdog.tick(&sample(tick), elapsed, || false)?;
            Some((hang.limit.as_secs(), tick))
        })
    }

    fn calling(verb: Verb, calls: u64, steps: u64) -> Sample {
        let thread = Snapshot {
            thread: 1,
            function: Some(Function::zeInit),
            calls,
            steps,
            activity: Activity::of(verb),
        };
        Sample {
            threads: vec![Some(thread)],
            ..Sample::default()
        }
    }

    #[test]
    fn each_kind_of_stall_has_its_own_limit() {
        assert_eq!(
            hang(SECOND, |_| calling(Verb::Launch, 1, 1)),
            Some((30, 31))
        );
        assert_eq!(hang(SECOND, |_| calling(Verb::Wait, 1, 1)), Some((30, 31)));
        assert_eq!(
            hang(SECOND, |n| calling(Verb::Wait, n, 1)),
            Some((100, 101))
        );
        assert_eq!(
            hang(SECOND, |n| calling(Verb::Copy, n, 1)),
            Some((100, 101))
        );
        assert_eq!(
            hang(SECOND, |_| calling(Verb::Build, 1, 1)),
            Some((200, 201))
        );
    }

    #[test]
    fn progress_and_idleness_are_never_a_hang() {
        assert_eq!(hang(SECOND, |n| calling(Verb::Wait, n, n / 90)), None);
        assert_eq!(hang(SECOND, |_| Sample::default()), None);
    }

    #[test]
    fn idle_worker_that_owes_something_has_hung() {
        let owing = |unread_from, oldest_unanswered| Sample {
            threads: Vec::new(),
            unread_from,
            oldest_unanswered,
        };
        assert_eq!(hang(SECOND, |_| owing(Some(8), None)), Some((30, 31)));
        assert_eq!(hang(SECOND, |_| owing(None, Some(1))), Some((100, 101)));
    }

    #[test]
    fn late_tick_counts_for_two_periods_at_most() {
        let stalled = |_| calling(Verb::Launch, 1, 1);
        assert_eq!(hang(3600 * SECOND, stalled), Some((30, 16)));
    }

    #[test]
    fn excused_time_does_not_count() {
        let (mut watchdog, stalled) = (Watchdog::new(LIMITS), calling(Verb::Launch, 1, 1));
        assert!((0..1000).all(|_| watchdog.tick(&stalled, SECOND, || true).is_none()));
    }
}
