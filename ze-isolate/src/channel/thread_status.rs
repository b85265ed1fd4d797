//! What one thread of the worker is doing.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use ze_safe::seam::{Activity, Verb};
use ze_sys::Function;

/// One thread's cache line. That thread alone writes it, with plain stores and no clock: the
/// watchdog tells time by seeing the counters stand still.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct ThreadStatus {
    /// The owner's id, or 0.
    thread: AtomicU32,
    /// One more than the index of the running driver function, or 0.
    function: AtomicU32,
    calls: AtomicU64,
    /// Rises with each new activity, and when a wait advances.
    steps: AtomicU64,
    activity: [AtomicU64; 3],
}

/// A copy of a [`ThreadStatus`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadSnapshot {
    pub thread: u32,
    pub function: Option<Function>,
    pub calls: u64,
    pub steps: u64,
    pub activity: Activity,
}

impl ThreadStatus {
    /// Takes the slot if it is free.
    pub fn claim(&self, thread: u32) -> bool {
        let claimed = self.thread.compare_exchange(0, thread, Relaxed, Relaxed);
        claimed.is_ok()
    }

    pub fn release(&self) {
        self.begin(Activity::default());
        self.thread.store(0, Relaxed);
    }

    #[inline]
    pub fn enter(&self, function: Function) {
        increment(&self.calls);
        let index = u32::from(function.index());
        self.function.store(index + 1, Relaxed);
    }

    #[inline]
    pub fn leave(&self) {
        self.function.store(0, Relaxed);
    }

    #[inline]
    pub fn begin(&self, activity: Activity) {
        self.record_progress();
        activity.store(&self.activity);
    }

    #[inline]
    pub fn record_progress(&self) {
        increment(&self.steps);
    }

    /// What the owner is doing, if there is one.
    pub fn snapshot(&self) -> Option<ThreadSnapshot> {
        let thread = self.thread.load(Relaxed);
        let index = self.function.load(Relaxed).wrapping_sub(1);
        (thread != 0).then(|| ThreadSnapshot {
            thread,
            function: index.try_into().ok().and_then(Function::from_index),
            calls: self.calls.load(Relaxed),
            steps: self.steps.load(Relaxed),
            activity: Activity::load(&self.activity),
        })
    }
}

impl ThreadSnapshot {
    pub fn is_busy(&self) -> bool {
        self.function.is_some() || self.activity.verb != Verb::Idle
    }
}

#[inline]
fn increment(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed).wrapping_add(1), Relaxed);
}
