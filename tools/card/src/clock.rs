//! The card's timer, and waits that sleep instead of spinning.

use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Ticks of the card's timer in a second.
pub const FREQUENCY: u32 = 19_200_000;

const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// The time on one of the host's clocks.
pub fn host_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// The card's timer, which keeps exact step with the host's raw clock.
pub fn ticks() -> u64 {
    (host_time(ClockId::MonotonicRaw).as_nanos() * u128::from(FREQUENCY) / 1_000_000_000) as u64
}

/// Calls `check` until it returns a value. The sleeps between the calls grow as the wait goes on.
///
/// The host signals the GPU with plain stores to memory, so there is nothing to block on.
pub fn poll<T>(mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        thread::sleep((start.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// Converts a time-out in nanoseconds, as an ioctl gives it, to a deadline. A negative time-out
/// means that there is no deadline.
pub fn deadline(timeout: i64) -> Option<Instant> {
    Instant::now().checked_add(Duration::from_nanos(timeout.try_into().ok()?))
}
