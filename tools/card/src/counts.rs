//! Counts what would cost time on a real card.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What is counted, in the order in which `ze_card_counts` returns it.
#[derive(Clone, Copy)]
pub enum Counter {
    Ioctls,
    /// Batches that an engine has started, and parts that the driver has added to a running ring.
    Submissions,
    /// Commands that write the GPU's caches back to memory.
    CacheFlushes,
    /// Submissions that have launched at least [`MANY_LAUNCHES`] of the application's kernels.
    LongSubmissions,
}

pub const MANY_LAUNCHES: u32 = 8;

static COUNTS: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

impl Counter {
    pub fn add_if(self, condition: bool) {
        COUNTS[self as usize].fetch_add(condition.into(), Relaxed);
    }
}

/// Gives this process's counts so far. A test finds this function with `dlsym`.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn ze_card_counts(counts: &mut [u64; 4]) {
    *counts = COUNTS.each_ref().map(|it| it.load(Relaxed));
}
