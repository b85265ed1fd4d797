//! Converts readings of a device's timer, whose counter wraps around, into durations and into times
//! on the host's clock.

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

/// Readings of the host's clock, in nanoseconds, and of a device's timer at the same moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct ClockPair {
    pub(super) host: u64,
    pub(super) ticks: u64,
    pub(super) clock: DeviceClock,
}

impl ClockPair {
    /// How many nanoseconds a timestamp may seem to be off, because the clocks drift apart.
    pub(super) const SLACK: i128 = NANOS_PER_SECOND as i128;

    /// Returns the host's time for a timestamp. The counter wraps, on an Arc A770 every few minutes,
    /// so this is the first such time from about `earliest` on.
    pub(super) fn host_time_of(self, timestamp: u64, earliest: u64) -> u64 {
        let DeviceClock { nanos, ticks, mask } = self.clock;
        let (nanos, ticks) = (i128::from(nanos.max(1)), i128::from(ticks.max(1)));
        let first = (i128::from(earliest) - i128::from(self.host) - Self::SLACK) * ticks / nanos;
        let later = timestamp.wrapping_sub(self.ticks.wrapping_add(first as u64)) & mask;
        let host = i128::from(self.host) + (first + i128::from(later)) * nanos / ticks;
        host.clamp(0, u64::MAX.into()) as u64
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
    fn a_timestamp_is_placed_on_the_hosts_clock_across_any_number_of_wraps() {
        const HERTZ: u64 = 19_200_000;
        // An A770's timer has 36 bits, of which a timestamp keeps 32. It wraps after 224 seconds.
        for (bits, ticks) in [(32, (9 << 32) - 5), (32, 3), (64, u64::MAX - HERTZ)] {
            let clock = DeviceClock::from_frequency(HERTZ, bits);
            let host = 5000 * NANOS_PER_SECOND;
            let pair = ClockPair { host, ticks, clock };
            for (seconds, earliest) in [(0, 0), (2, 0), (220, 0), (230, 100), (1000, 999)] {
                let timestamp = ticks.wrapping_add(seconds * HERTZ) & clock.mask;
                let placed = pair.host_time_of(timestamp, host + earliest * NANOS_PER_SECOND);
                assert_eq!(placed, host + seconds * NANOS_PER_SECOND);
            }
            let just_before = ticks.wrapping_sub(192) & clock.mask;
            assert_eq!(pair.host_time_of(just_before, host), host - 10_000);
        }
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
