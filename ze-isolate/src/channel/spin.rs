//! Waits briefly for the other process without sleeping, as long as that costs nobody a core.

use std::hint::spin_loop;
use std::thread::yield_now;
use std::time::{Duration, Instant};

/// How long to spin with no system call.
const SPIN: Duration = Duration::from_micros(20);
/// How long to wait in all. A sleep and a wake-up take about half of this.
const PATIENCE: Duration = Duration::from_micros(100);
/// A yield that takes this long has let another thread run.
const SWITCH: Duration = Duration::from_nanos(1500);
/// One that takes this long has given a whole time slice away.
const SLICE: Duration = Duration::from_micros(500);
/// The waits that go straight to sleep after that, since the scheduler favours a sleeper.
const RESTS: u32 = 64;

/// Learns from its own yields whether the core is wanted. That covers one core, a crowded machine,
/// and a scheduler that has put both processes side by side.
#[derive(Clone, Copy, Debug)]
pub struct Spinner {
    crowded: bool,
    rests: u32,
}

impl Spinner {
    pub const fn new() -> Self {
        Self {
            crowded: false,
            rests: 0,
        }
    }

    /// Whether the last yield let another thread run.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.crowded
    }

    /// What `ready` gives, if it does so soon. If not, it is time to sleep.
    #[inline]
    pub fn until<T>(&mut self, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        if self.rests > 0 {
            self.rests -= 1;
            return ready();
        }
        let mut start = None;
        loop {
            for _ in 0..if self.crowded { 1 } else { 64 } {
                if let Some(outcome) = ready() {
                    return Some(outcome);
                }
                spin_loop();
            }
            let now = Instant::now();
            let waited = now - *start.get_or_insert(now);
            if waited >= PATIENCE {
                return None;
            }
            if self.crowded || waited >= SPIN {
                yield_now();
                let away = now.elapsed();
                self.crowded = away >= SWITCH;
                self.rests = if away >= SLICE { RESTS } else { 0 };
            }
        }
    }
}
