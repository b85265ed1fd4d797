//! The delays and hangs that a test asks for.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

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
        static LAUNCHES: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());
        let launch = *LAUNCHES
            .lock()
            .entry(name.into())
            .and_modify(|it| *it += 1)
            .or_insert(1);
        if (settings().hang.as_ref()).is_some_and(|(kernel, nth)| kernel == name && launch == *nth)
        {
            // A kernel that hangs can't be preempted, so cancelling its request doesn't end it.
            thread::sleep(settings().reset_time);
            return Err(Abort::Hang);
        }
        let mut slow = settings().slow.iter();
        let slow = slow.find(|((kernel, first), _)| kernel == name && launch >= *first);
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
