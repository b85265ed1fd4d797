//! Tells a kill for lack of memory from any other SIGKILL.
//!
//! The kernel says which process it chose only in its log, which needs root. But it counts its
//! kills, those within a control group too, and a count that has just risen is evidence enough.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct OomCounter {
    /// Two samples, since the newer may fall between the kill and the end of the process.
    older: u64,
    newer: u64,
    sampled: Instant,
}

impl OomCounter {
    pub fn new() -> Self {
        let kills = kills();
        Self {
            older: kills,
            newer: kills,
            sampled: Instant::now(),
        }
    }

    /// Forgets kills that are no longer recent.
    pub fn tick(&mut self) {
        if self.sampled.elapsed() >= PERIOD {
            self.older = std::mem::replace(&mut self.newer, kills());
            self.sampled = Instant::now();
        }
    }

    pub fn has_just_risen(&self) -> bool {
        kills() > self.older
    }
}

fn kills() -> u64 {
    let counters = std::fs::read_to_string("/proc/vmstat").unwrap_or_default();
    let mut lines = counters.lines();
    let count = lines.find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
    count.unwrap_or(0)
}
