//! The state of an event or a fence.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use crate::lifetime::Lifetime;

/// A flag that stays set until it is reset. It is only accessed under the scheduler's lock, so
/// relaxed atomics are enough.
#[derive(Debug)]
pub(crate) struct Signal {
    pub lifetime: Arc<Lifetime>,
    /// Whether it records the start and end times of the command that sets it.
    pub is_timed: bool,
    is_set: AtomicBool,
    times: [AtomicU32; 2],
}

impl Signal {
    pub fn new(lifetime: Arc<Lifetime>, is_timed: bool, is_set: bool) -> Arc<Self> {
        Arc::new(Self {
            lifetime,
            is_timed,
            is_set: is_set.into(),
            times: Default::default(),
        })
    }

    pub(super) fn is_set(&self) -> bool {
        self.is_set.load(Relaxed)
    }

    pub(super) fn set(&self, [start, end]: [u32; 2]) {
        self.times[0].store(start, Relaxed);
        self.times[1].store(end, Relaxed);
        self.is_set.store(true, Relaxed);
    }

    pub(super) fn reset(&self) {
        self.is_set.store(false, Relaxed);
    }

    /// When the command that set it started and ended.
    pub(super) fn times(&self) -> [u32; 2] {
        self.times.each_ref().map(|time| time.load(Relaxed))
    }
}
