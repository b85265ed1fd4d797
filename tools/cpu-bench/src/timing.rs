//! Measures CPU time, which other work on the machine disturbs less than it does wall-clock time.

use std::time::Duration;

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

/// The least CPU time that all the threads of this process take for one of `runs` calls.
pub fn best_time(runs: usize, mut run: impl FnMut() -> Result<()>) -> Result<Duration> {
    let now = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    (0..runs).try_fold(Duration::MAX, |best, _| {
        let start = now()?;
        run()?;
        Ok(best.min(now()? - start))
    })
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
