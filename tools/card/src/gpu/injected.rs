//! The delays and hangs that a test asks for.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::streamer::Streamer;
use super::{Abort, Result};
use crate::clock;
use crate::settings::settings;

/// How soon a sleeping batch notices that it was cancelled.
const LONGEST_SLEEP: Duration = Duration::from_millis(5);

impl Streamer<'_> {
    /// Waits while the queue is paused, and then for the random delay. This is called before each
    /// kernel and blit.
    pub(super) fn before_work(&mut self) -> Result {
        self.wait_until(|| Ok(!self.queue.is_paused()))?;
        let delay = settings().delay.mul_f64(self.engine.random.f64());
        self.sleep(delay)
    }

    /// Makes a kernel slow, or hang, if the settings name it.
    pub(super) fn before_kernel(&self, name: &str) -> Result {
        static LAUNCHES: AtomicU64 = AtomicU64::new(0);
        if let Some((kernel, launch)) = &settings().hang
            && kernel == name
            && LAUNCHES.fetch_add(1, Ordering::Relaxed) + 1 == *launch
        {
            // A kernel that hangs can't be preempted, so cancelling its request doesn't end it.
            thread::sleep(settings().reset_time);
            return Err(Abort::Hang);
        }
        let slow = settings().slow.iter().find(|(kernel, _)| kernel == name);
        slow.map_or(Ok(()), |&(_, time)| self.sleep(time))
    }

    /// Polls until a condition holds, or the batch is cancelled.
    pub(super) fn wait_until(&self, condition: impl Fn() -> Result<bool>) -> Result {
        clock::poll(|| {
            let holds = self.check_cancelled().and_then(|()| condition());
            holds.map(|holds| holds.then_some(())).transpose()
        })
    }

    fn sleep(&self, time: Duration) -> Result {
        let end = Instant::now() + time;
        while let Some(rest) = end.checked_duration_since(Instant::now()) {
            thread::sleep(rest.min(LONGEST_SLEEP));
            self.check_cancelled()?;
        }
        Ok(())
    }
}
