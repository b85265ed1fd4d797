//! Converts readings of a device's timer, whose counter wraps around, into durations.

use std::time::Duration;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// The rate and the width of the timer that timestamps a device's kernels.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeviceClock {
    /// The timer advances by `ticks` ticks every `nanos` nanoseconds.
    nanos: u64,
    ticks: u64,
    /// Selects the bits of a timestamp that are valid.
    mask: u64,
}

impl DeviceClock {
    pub(super) fn from_frequency(hertz: u64, valid_bits: u32) -> Self {
        Self::new(NANOS_PER_SECOND, hertz, valid_bits)
    }

    pub(super) fn from_period(nanos: u64, valid_bits: u32) -> Self {
        Self::new(nanos, 1, valid_bits)
    }

    fn new(nanos: u64, ticks: u64, valid_bits: u32) -> Self {
        let mask = match valid_bits {
            1..64 => (1 << valid_bits) - 1,
            _ => u64::MAX,
        };
        Self { nanos, ticks, mask }
    }

    /// Returns the time between two timestamps. The result is correct as long as less than one full
    /// period of the counter lies between them.
    pub(super) fn between(self, start: u64, end: u64) -> Duration {
        let ticks = u128::from(end.wrapping_sub(start) & self.mask);
        let nanos = (ticks * u128::from(self.nanos)).checked_div(self.ticks.into());
        Duration::from_nanos(nanos.unwrap_or(0).try_into().unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_correct_across_a_counter_wrap() {
        let narrow = DeviceClock::from_period(50, 32);
        assert_eq!(narrow.between(0xffff_fffe, 8).as_nanos(), 500);
        let wide = DeviceClock::from_period(50, 64);
        assert_eq!(wide.between(u64::MAX - 1, 8).as_nanos(), 500);
    }

    #[test]
    fn a_frequency_is_not_rounded_to_whole_nanoseconds() {
        let clock = DeviceClock::from_frequency(19_200_000, 64);
        assert_eq!(clock.between(5, 19_200_005), Duration::from_secs(1));
    }

    #[test]
    fn a_timer_with_no_frequency_reads_zero() {
        assert_eq!(
            DeviceClock::from_frequency(0, 0).between(1, 9),
            Duration::ZERO
        );
    }
}
