//! The devices' timer.

use crate::os;

pub(crate) const NANOSECONDS_PER_TICK: u64 = 50;
pub(crate) const TICKS_PER_SECOND: u64 = 1_000_000_000 / NANOSECONDS_PER_TICK;

/// The global timestamp.
pub(crate) fn ticks() -> u64 {
    os::host_nanoseconds() / NANOSECONDS_PER_TICK
}

/// A kernel timestamp. It has 32 bits, as on an Arc A770, so it wraps every 215 seconds.
pub(crate) fn kernel_ticks() -> u32 {
    ticks() as u32
}
