//! Limits the rate of restarts, so that a worker that keeps crashing is not restarted for ever.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ze_safe::__private::make;
use ze_safe::{Error, Result};

use crate::builder::RestartLimit;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl RestartLimit {
    /// The delay before a restart, when `used` restarts have already happened within the window. It
    /// grows with the square of `used / count`. The delays total at most a third of the window.
    /// With longer ones, old restarts could expire before a crash loop reached the limit.
    fn pause(self, used: u32) -> Duration {
        let share = f64::from(used) / f64::from(self.count);
        let longest = LONGEST_PAUSE.min(self.window / self.count);
        longest.mul_f64(share * share)
    }
}

/// Enforces a [`RestartLimit`] by remembering the times of recent restarts.
#[derive(Debug)]
pub struct RestartLimiter {
    limit: RestartLimit,
    recent: Mutex<VecDeque<Instant>>,
}

impl RestartLimiter {
    pub fn new(limit: RestartLimit) -> Self {
        let recent = Mutex::default();
        Self { limit, recent }
    }

    /// Sleeps for the back-off delay, and counts one restart. If the limit has been reached,
    /// returns `Error::RestartLimit` with `last`, the error that ended the previous worker.
    ///
    /// The `failed_restarts` of the current recovery count towards the limit even if they are older
    /// than its window. Otherwise workers that hang could each outlast the window, and the recovery
    /// would never end.
    pub fn wait_for_restart(&self, last: &Error, failed_restarts: u32) -> Result<()> {
        let expired = |at: &mut Instant| at.elapsed() >= self.limit.window;
        while self.recent.lock().pop_front_if(expired).is_some() {}
        let restarts = failed_restarts.max(self.recent.lock().len() as u32);
        if restarts >= self.limit.count {
            tracing::error!(target: "ze_isolate", restarts, "the worker has reached its restart limit");
            return Err(make::restart_limit(restarts, last.clone()));
        }
        let pause = self.limit.pause(restarts);
        tracing::info!(target: "ze_isolate", restarts, ?pause, "restarting the worker");
        std::thread::sleep(pause);
        self.recent.lock().push_back(Instant::now());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_start_at_nothing_grow_and_fit_in_the_window() {
        for (count, seconds) in [(1, 1), (20, 60), (1000, 1), (3, u64::MAX)] {
            let window = Duration::from_secs(seconds);
            let pauses = (0..count).map(|used| RestartLimit { count, window }.pause(used));
            let pauses: Vec<_> = pauses.collect();
            assert_eq!(pauses[0], Duration::ZERO);
            assert!(pauses.is_sorted() && pauses.iter().all(|&it| it < LONGEST_PAUSE));
            assert!(pauses.iter().sum::<Duration>() <= window / 3);
        }
    }
}
