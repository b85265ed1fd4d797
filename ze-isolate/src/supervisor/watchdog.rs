//! Decides when a worker has hung.
//!
//! The worker publishes counters, not timestamps. The watchdog samples those counters at regular
//! ticks, and adds up the time for which they stay unchanged. A tick that comes late counts as at
//! most twice the normal interval. Time during which the application itself was stopped, suspended
//! or starved of CPU therefore doesn't count towards a time-out.

use std::time::Duration;

use ze_safe::__private::{Operation, ThreadSnapshot};

use crate::builder::Timeouts;

/// The state of a worker at one tick.
#[derive(Debug, Default)]
pub struct Sample {
    /// One entry for each thread status in the shared header. The first is the main thread's.
    pub threads: Vec<Option<ThreadSnapshot>>,
    /// The worker's position in the command ring, if it has messages left to read.
    pub reader_position_if_behind: Option<u64>,
    /// The tag of the oldest request that has no reply yet.
    pub oldest_pending: Option<u64>,
}

/// A time-out that has expired, and the thread that exceeded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hang {
    /// The time-out.
    pub limit: Duration,
    /// The thread.
    pub thread: ThreadSnapshot,
}

/// Tracks how long each part of a worker has made no progress.
#[derive(Debug, Default)]
pub struct Watchdog {
    timeouts: Timeouts,
    /// For each thread, two timers: the time in its current driver call, and the time since it last
    /// reported progress.
    threads: Vec<[StallTimer; 2]>,
    /// This timer and the next detect a worker that appears idle although it has work to do. That
    /// happens if it is stopped or corrupt, or if the program is not a worker at all.
    unread_messages: StallTimer,
    pending_requests: StallTimer,
}

impl Watchdog {
    /// A watchdog whose timers are all at zero.
    pub fn new(timeouts: Timeouts) -> Self {
        Self {
            timeouts,
            ..Self::default()
        }
    }

    /// The time between ticks.
    pub fn period(&self) -> Duration {
        let Timeouts { call, build, wait } = self.timeouts;
        let shortest = [call, build, wait].into_iter().flatten().min();
        let period = shortest.unwrap_or(Duration::MAX) / 16;
        period.clamp(Duration::from_millis(5), Duration::from_secs(1))
    }

    /// Advances the timers by `elapsed`, and returns the hang if a time-out has expired. No time is
    /// counted while `is_blocked_externally` is true, as when a debugger has stopped the worker.
    pub fn tick(
        &mut self,
        sample: &Sample,
        elapsed: Duration,
        is_blocked_externally: impl FnOnce() -> bool,
    ) -> Option<Hang> {
        let all_idle = !sample.threads.iter().flatten().any(ThreadSnapshot::is_busy);
        let has_work = sample
            .reader_position_if_behind
            .or(sample.oldest_pending)
            .is_some();
        let step = if (has_work || !all_idle) && is_blocked_externally() {
            Duration::ZERO
        } else {
            elapsed.min(2 * self.period())
        };

        let mut hangs = Vec::new();
        let mut check =
            |timer: &mut StallTimer, counters, step, limit: Option<Duration>, thread| {
                let stalled = timer.advance(counters, step);
                let exceeded = limit.filter(|&limit| stalled > limit);
                hangs.extend(exceeded.map(|limit| Hang { limit, thread }));
            };
        let Timeouts { call, build, wait } = self.timeouts;
        self.threads
            .resize_with(sample.threads.len(), Default::default);
        for (thread, [in_call, in_activity]) in sample.threads.iter().zip(&mut self.threads) {
            let thread = thread.unwrap_or_default();
            let calling = thread.function.is_some();
            let counters = Some((thread.progress, thread.calls));
            let mut activity_step = step;
            let (call_limit, progress_limit) = match thread.activity.operation {
                Operation::Idle => (call.filter(|_| calling), None),
                Operation::Start => (call, None),
                Operation::Build | Operation::Load => (None, build),
                Operation::Wait | Operation::Download => (call.filter(|_| calling), wait),
                // The time within a single long call counts only towards the call time-out. A thread
                // that keeps making calls without progress is polling, so the wait time-out applies.
                _ => {
                    if in_call.counters == counters {
                        activity_step = Duration::ZERO;
                    }
                    (call, wait)
                }
            };
            check(in_call, counters, step, call_limit, thread);
            let progress = Some((thread.progress, 0));
            check(in_activity, progress, activity_step, progress_limit, thread);
        }

        let main_thread = sample.threads.first().and_then(|it| *it);
        let main_thread = main_thread.unwrap_or_default();
        let unread = sample
            .reader_position_if_behind
            .filter(|_| !main_thread.is_busy());
        let unread = unread.map(|position| (position, 0));
        check(&mut self.unread_messages, unread, step, call, main_thread);
        let threads = sample.threads.iter().flatten();
        let progress = threads.fold(0, |sum, it| it.progress.wrapping_add(sum));
        // While the worker has unread messages, the timer above applies the call time-out. Don't
        // also apply the wait time-out then, unless there is no call time-out.
        let call_timeout_applies = sample.reader_position_if_behind.is_some() && call.is_some();
        let pending = sample
            .oldest_pending
            .filter(|_| all_idle && !call_timeout_applies);
        let pending = pending.map(|tag| (tag, progress));
        check(&mut self.pending_requests, pending, step, wait, main_thread);
        // Prefer to blame a thread that is in a driver call, because it may hold a lock that the
        // other threads are waiting for.
        let is_outside_driver = |hang: &Hang| hang.thread.function.is_none();
        let mut hang = hangs.into_iter().min_by_key(is_outside_driver)?;
        if is_outside_driver(&hang) {
            // This thread may be waiting for one that is stuck in the driver and has not timed out
            // yet. If there is such a thread, blame it instead.
            hang.thread = self
                .thread_near_call_time_out(sample)
                .unwrap_or(hang.thread);
        }
        Some(hang)
    }

    /// A thread whose current driver call has used up more than half of the call time-out.
    fn thread_near_call_time_out(&self, sample: &Sample) -> Option<ThreadSnapshot> {
        let limit = self.timeouts.call?;
        let has_call_time_out = |thread: &ThreadSnapshot| {
            thread.function.is_some()
                && !matches!(
                    thread.activity.operation,
                    Operation::Build | Operation::Load
                )
        };
        let mut threads = sample.threads.iter().zip(&self.threads);
        threads.find_map(|(thread, [in_call, _])| {
            thread.filter(|it| has_call_time_out(it) && in_call.time > limit / 2)
        })
    }
}

/// Measures how long a pair of counters has stayed unchanged.
#[derive(Debug, Default)]
struct StallTimer {
    counters: Option<(u64, u64)>,
    time: Duration,
}

impl StallTimer {
    /// Adds `step` if the counters are unchanged, and otherwise resets the timer. `None` means that
    /// there is nothing to wait for. Returns the total.
    fn advance(&mut self, counters: Option<(u64, u64)>, step: Duration) -> Duration {
        if counters.is_some() && counters == self.counters {
            self.time += step;
        } else {
            (self.counters, self.time) = (counters, Duration::ZERO);
        }
        self.time
    }
}

#[cfg(test)]
mod tests {
    use ze_safe::__private::Activity;
    use ze_sys::Function;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const TIMEOUTS: Timeouts = Timeouts {
        call: Some(Duration::from_secs(30)),
        build: Some(Duration::from_secs(200)),
        wait: Some(Duration::from_secs(100)),
    };

    /// Runs up to 1,000 ticks, `elapsed` apart. Returns the time-out that expired, in seconds, and
    /// the tick at which it did.
    fn hang(elapsed: Duration, sample: impl Fn(u64) -> Sample) -> Option<(u64, u64)> {
        let mut watchdog = Watchdog::new(TIMEOUTS);
        (0..1000).find_map(|tick| {
            let hang = watchdog.tick(&sample(tick), elapsed, || false)?;
            Some((hang.limit.as_secs(), tick))
        })
    }

    fn calling(operation: Operation, calls: u64, progress: u64) -> Sample {
        let thread = ThreadSnapshot {
            thread: 1,
            function: Some(Function::zeInit),
            calls,
            progress,
            activity: Activity::of(operation),
        };
        Sample {
            threads: vec![Some(thread)],
            ..Sample::default()
        }
    }

    #[test]
    fn each_kind_of_stall_has_its_own_limit() {
        assert_eq!(
            hang(SECOND, |_| calling(Operation::Launch, 1, 1)),
            Some((30, 31))
        );
        assert_eq!(
            hang(SECOND, |_| calling(Operation::Wait, 1, 1)),
            Some((30, 31))
        );
        assert_eq!(
            hang(SECOND, |n| calling(Operation::Wait, n, 1)),
            Some((100, 101))
        );
        assert_eq!(
            hang(SECOND, |n| calling(Operation::Copy, n, 1)),
            Some((100, 101))
        );
        assert_eq!(
            hang(SECOND, |_| calling(Operation::Build, 1, 1)),
            Some((200, 201))
        );
    }

    #[test]
    fn slow_calls_and_a_slow_start_do_not_count_towards_the_wait_time_out() {
        let slow_calls = |n| calling(Operation::Allocate, n / 25, 1);
        assert_eq!(hang(SECOND, slow_calls), None);
        assert_eq!(hang(SECOND, |n| calling(Operation::Start, n, 1)), None);
        let stuck = |_| calling(Operation::Start, 1, 1);
        assert_eq!(hang(SECOND, stuck), Some((30, 31)));
    }

    #[test]
    fn wait_that_times_out_first_blames_a_hung_call_but_not_a_slow_load() {
        let (call, mut waiter) = (TIMEOUTS.wait, calling(Operation::Wait, 1, 1).threads[0]);
        waiter.as_mut().unwrap().function = None;
        let blamed = |operation| {
            let mut watchdog = Watchdog::new(Timeouts { call, ..TIMEOUTS });
            let hang = (0..1000).find_map(|tick: u64| {
                let mut sample = calling(operation, tick.min(2), tick.min(2));
                sample.threads.push(waiter);
                watchdog.tick(&sample, SECOND, || false)
            });
            hang.unwrap().thread.activity.operation
        };
        assert_eq!(blamed(Operation::Launch), Operation::Launch);
        assert_eq!(blamed(Operation::Load), Operation::Wait);
    }

    #[test]
    fn progress_and_idleness_are_never_a_hang() {
        assert_eq!(hang(SECOND, |n| calling(Operation::Wait, n, n / 90)), None);
        assert_eq!(hang(SECOND, |_| Sample::default()), None);
    }

    #[test]
    fn unread_request_has_the_wait_time_out_only_if_there_is_no_call_time_out() {
        let unread = Sample {
            threads: Vec::new(),
            reader_position_if_behind: Some(0),
            oldest_pending: Some(0),
        };
        let wait = Some(SECOND);
        for call in [Some(100 * SECOND), None] {
            let mut watchdog = Watchdog::new(Timeouts {
                call,
                wait,
                ..TIMEOUTS
            });
            let period = watchdog.period();
            let hang = (0..2000).find_map(|_| watchdog.tick(&unread, period, || false));
            assert_eq!(hang.map(|it| it.limit), call.or(wait));
        }
    }

    #[test]
    fn idle_worker_with_outstanding_work_has_hung() {
        let with_work = |reader_position_if_behind, oldest_pending| Sample {
            threads: Vec::new(),
            reader_position_if_behind,
            oldest_pending,
        };
        assert_eq!(hang(SECOND, |_| with_work(Some(8), None)), Some((30, 31)));
        assert_eq!(hang(SECOND, |_| with_work(None, Some(1))), Some((100, 101)));
    }

    #[test]
    fn late_tick_counts_for_two_periods_at_most() {
        let stalled = |_| calling(Operation::Launch, 1, 1);
        assert_eq!(hang(3600 * SECOND, stalled), Some((30, 16)));
    }

    #[test]
    fn time_spent_blocked_externally_does_not_count() {
        let (mut watchdog, stalled) = (Watchdog::new(TIMEOUTS), calling(Operation::Launch, 1, 1));
        assert!((0..1000).all(|_| watchdog.tick(&stalled, SECOND, || true).is_none()));
    }
}
