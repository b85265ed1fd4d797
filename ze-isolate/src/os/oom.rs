//! Distinguishes a kill by Linux's out-of-memory (OOM) killer from any other SIGKILL.
//!
//! Linux names the killed process only in its log, which needs root to read. But `/proc/vmstat`
//! counts OOM kills, including those within a control group. A SIGKILL just after that count has
//! risen is assumed to be one of them.

use std::time::{Duration, Instant};

/// The time between samples.
const PERIOD: Duration = Duration::from_secs(1);

/// The two most recent samples of the system's count of OOM kills.
#[derive(Debug)]
pub struct OomCounter {
    /// The count is compared with the older sample, because the newer may have been taken after the
    /// kill but before the process exited.
    older: u64,
    newer: u64,
    sampled: Instant,
}

impl OomCounter {
    /// Takes the first sample.
    #[expect(clippy::new_without_default, reason = "it takes a sample")]
    pub fn new() -> Self {
        let kills = kills();
        Self {
            older: kills,
            newer: kills,
            sampled: Instant::now(),
        }
    }

    /// Takes a new sample if one is due.
    pub fn tick(&mut self) {
        if self.sampled.elapsed() >= PERIOD {
            self.older = std::mem::replace(&mut self.newer, kills());
            self.sampled = Instant::now();
        }
    }

    /// Whether there has been an OOM kill in about the last two periods.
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
