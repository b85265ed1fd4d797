//! Spins briefly while waiting for the other process, and backs off when another thread needs the
//! core.

use std::hint::spin_loop;
use std::thread::yield_now;
use std::time::{Duration, Instant};

/// How long to spin before starting to yield the core.
const BUSY_SPIN: Duration = Duration::from_micros(20);
/// How long to spin and yield in total, by default. A sleep and a wake-up take about half of this.
pub(super) const DEFAULT_SPIN: Duration = Duration::from_micros(100);
/// If a yield takes this long, another thread ran in the meantime.
const CONTEXT_SWITCH: Duration = Duration::from_nanos(1500);
/// If a yield takes this long, another thread ran for a whole time slice.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// The number of waits that don't spin at all after a yield has lost a whole time slice. The
/// scheduler gives the core back sooner to a thread that slept than to one that yielded.
const WAITS_TO_SKIP: u32 = 64;

/// An adaptive spin-wait. It times its own yields to detect that other threads want its core. That
/// happens on a single-core or overloaded machine, and when the scheduler has put the application
/// and the worker on the same core.
#[derive(Clone, Copy, Debug)]
pub struct Spinner {
    /// Whether the last yield let another thread run.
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

    /// Makes the next wait give up at once, because it is expected to be long. A wait whose limit is
    /// above the default still spins.
    pub fn skip_next_spin(&mut self) {
        self.waits_to_skip = self.waits_to_skip.max(1);
    }

    /// Polls `ready` until it returns a value. Returns `None` if that takes too long, and the
    /// caller should then sleep instead.
    #[inline]
    pub fn until<T>(&mut self, ready: impl FnMut() -> Option<T>) -> Option<T> {
        self.for_at_most(DEFAULT_SPIN, ready)
    }

    /// As [`until`](Self::until), with another limit. A limit above the default comes from
    /// `Builder::spin_time`. The user has asked for it, so such a wait always spins, even while
    /// `waits_to_skip` makes other waits give up at once.
    #[inline]
    pub fn for_at_most<T>(
        &mut self,
        limit: Duration,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        if self.waits_to_skip > 0 && limit <= DEFAULT_SPIN {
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
            if waited >= limit {
                return None;
            }
            if self.contended || waited >= BUSY_SPIN {
                yield_now();
                let yielded_for = now.elapsed();
                self.contended = yielded_for >= CONTEXT_SWITCH;
                if yielded_for >= TIME_SLICE {
                    self.waits_to_skip = WAITS_TO_SKIP;
                }
            }
        }
    }
}
