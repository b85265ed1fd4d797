//! Waits briefly for the other process without sleeping, as long as that costs nobody a core.

use std::hint::spin_loop;
use std::thread::yield_now;
use std::time::{Duration, Instant};

/// How long to spin with no system call.
const BUSY_SPIN: Duration = Duration::from_micros(20);
/// How long to wait in all. A sleep and a wake-up take about half of this.
const MAX_SPIN: Duration = Duration::from_micros(100);
/// A yield that takes this long has let another thread run.
const CONTEXT_SWITCH: Duration = Duration::from_nanos(1500);
/// One that takes this long has given a whole time slice away.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// The waits that go straight to sleep after that, since the scheduler favours a sleeper.
const WAITS_TO_SKIP: u32 = 64;

/// Learns from its own yields whether the core is wanted. That covers one core, a crowded machine,
/// and a scheduler that has put both processes side by side.
#[derive(Clone, Copy, Debug)]
pub struct Spinner {
    contended: bool,
    waits_to_skip: u32,
}

impl Spinner {
    pub const fn new() -> Self {
        Self {
            contended: false,
            waits_to_skip: 0,
        }
    }

    /// Whether the last yield let another thread run.
    #[inline]
    pub fn is_contended(&self) -> bool {
        self.contended
    }

    /// What `ready` gives, if it does so soon. If not, it is time to sleep.
    #[inline]
    pub fn until<T>(&mut self, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        if self.waits_to_skip > 0 {
            self.waits_to_skip -= 1;
            return ready();
        }
        let mut start = None;
        loop {
            for _ in 0..if self.contended { 1 } else { 64 } {
                if let Some(outcome) = ready() {
                    return Some(outcome);
                }
                spin_loop();
            }
            let now = Instant::now();
            let waited = now - *start.get_or_insert(now);
            if waited >= MAX_SPIN {
                return None;
            }
            if self.contended || waited >= BUSY_SPIN {
                yield_now();
                let yielded_for = now.elapsed();
                self.contended = yielded_for >= CONTEXT_SWITCH;
                self.waits_to_skip = if yielded_for >= TIME_SLICE {
                    WAITS_TO_SKIP
                } else {
                    0
                };
            }
        }
    }
}
