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
/// The most waits that don't spin at all after a yield has lost a whole time slice. The scheduler
/// gives the core back sooner to a thread that slept than to one that yielded.
const MAX_WAITS_TO_SKIP: u32 = 64;

/// An adaptive spin-wait. It times its own yields to detect that other threads want its core. That
/// happens on a single-core or overloaded machine, and when the scheduler has put the application
/// and the worker on the same core.
#[derive(Clone, Copy, Debug)]
pub struct Spinner {
    /// Whether the last yield let another thread run.
    contended: bool,
    waits_to_skip: u32,
    /// How many waits a lost time slice skips. It grows fourfold with each lost slice, and shrinks
    /// by an eighth with each wait that spins. A rare loss on an idle machine then costs little.
    back_off: u32,
}

impl Spinner {
    pub const fn new() -> Self {
        Self {
            contended: false,
            waits_to_skip: 0,
            back_off: 1,
        }
    }

    /// Whether the last yield let another thread run.
    #[inline]
    pub fn is_contended(&self) -> bool {
        self.contended
    }

    /// Whether the next wait will give up at once, as it does after a yield has lost a time slice.
    pub fn is_backing_off(&self) -> bool {
        self.waits_to_skip > 0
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
            if start.is_none() {
                self.note_spinning_wait();
            }
            let waited = now - *start.get_or_insert(now);
            if waited >= limit {
                return None;
            }
            if self.contended || waited >= BUSY_SPIN {
                yield_now();
                let yielded_for = now.elapsed();
                self.contended = yielded_for >= CONTEXT_SWITCH;
                if yielded_for >= TIME_SLICE {
                    self.note_lost_time_slice();
                }
            }
        }
    }

    fn note_spinning_wait(&mut self) {
        self.back_off = (self.back_off * 7 / 8).max(1);
    }

    fn note_lost_time_slice(&mut self) {
        self.back_off = (self.back_off * 4).min(MAX_WAITS_TO_SKIP);
        self.waits_to_skip = self.back_off;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Loses a time slice after `waits` waits that spin, and returns how many waits are then
    /// skipped.
    fn skipped_after(spinner: &mut Spinner, waits: u32) -> u32 {
        (0..waits).for_each(|_| spinner.note_spinning_wait());
        spinner.note_lost_time_slice();
        let mut polls = 0;
        while spinner.is_backing_off() {
            spinner.until(|| {
                polls += 1;
                None::<()>
            });
        }
        polls
    }

    #[test]
    fn frequent_lost_time_slices_skip_more_waits_than_rare_ones() {
        let spinner = &mut Spinner::new();
        let frequent = [1; 5].map(|waits| skipped_after(spinner, waits));
        assert_eq!(frequent, [4, 12, 40, 64, 64]);
        let rare = [30; 3].map(|waits| skipped_after(spinner, waits));
        assert_eq!(rare, [4; 3]);
    }
}
