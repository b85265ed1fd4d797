//! Records what each of a worker's threads is doing, for the watchdog and for crash reports.
//! `ze-isolate` keeps these records in memory that the application can read. They are defined here so
//! that the backend can update them inline, which it does for every driver call.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use ze_sys::Function;

use super::{Activity, Operation};

thread_local! {
    /// This thread's status. It has no destructor, so that accessing it takes a single load.
    static CURRENT: Cell<Option<&'static ThreadStatus>> = const { Cell::new(None) };
}

/// What one thread is doing. Only that thread writes it. To stay cheap, it uses relaxed stores and
/// no timestamps: the watchdog measures how long the counters stay unchanged.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct ThreadStatus {
    /// The id of the thread, or 0 if this entry is free.
    thread: AtomicU32,
    /// One more than the index of the driver function that is running, or 0 if there is none.
    function: AtomicU32,
    /// The number of driver calls that the thread has started. Those that set the arguments of one
    /// launch count as one.
    calls: AtomicU64,
    /// Counts progress: it increases with each new activity, and when the work being waited for
    /// advances.
    progress: AtomicU64,
    /// The encoded [`Activity`]: the operation, such as a launch or an upload, that the thread is
    /// serving.
    activity: [AtomicU64; 3],
}

/// Records the end of a driver call when it is dropped.
pub(crate) struct RunningCall(&'static ThreadStatus);

impl Drop for RunningCall {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.function.store(0, Relaxed);
    }
}

/// A copy of a `ThreadStatus`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadSnapshot {
    /// The thread's id.
    pub thread: u32,
    /// The driver function that is running.
    pub function: Option<Function>,
    /// The count of driver calls.
    pub calls: u64,
    /// The count of progress.
    pub progress: u64,
    /// The operation that the thread is serving.
    pub activity: Activity,
}

impl ThreadStatus {
    /// The calling thread's status. Only the registered threads of a worker have one.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        CURRENT.get()
    }

    /// Sets the calling thread's status, which it must have [claimed](Self::claim).
    pub fn set_current(status: Option<&'static Self>) {
        CURRENT.set(status);
    }

    /// Assigns this entry to `thread` if it is free, and returns whether it was.
    pub fn claim(&self, thread: u32) -> bool {
        let claimed = self.thread.compare_exchange(0, thread, Relaxed, Relaxed);
        claimed.is_ok()
    }

    /// Frees this entry for another thread.
    pub fn release(&self) {
        self.begin(Activity::default());
        self.thread.store(0, Relaxed);
    }

    /// Records that a driver call is running, until the result is dropped.
    #[inline(always)]
    pub(crate) fn begin_call(&'static self, function: Function) -> RunningCall {
        increment(&self.calls);
        let index = u32::from(function.index());
        self.function.store(index + 1, Relaxed);
        RunningCall(self)
    }

    /// Records the start of a new activity.
    #[inline(always)]
    pub fn begin(&self, activity: Activity) {
        self.record_progress();
        activity.store(&self.activity);
    }

    /// Records that the current activity has advanced.
    #[inline]
    pub(crate) fn record_progress(&self) {
        increment(&self.progress);
    }

    /// Copies the entry, or returns `None` if no thread has claimed it.
    pub fn snapshot(&self) -> Option<ThreadSnapshot> {
        let thread = self.thread.load(Relaxed);
        let index = self.function.load(Relaxed).wrapping_sub(1);
        (thread != 0).then(|| ThreadSnapshot {
            thread,
            function: index.try_into().ok().and_then(Function::from_index),
            calls: self.calls.load(Relaxed),
            progress: self.progress.load(Relaxed),
            activity: Activity::load(&self.activity),
        })
    }
}

impl ThreadSnapshot {
    /// Whether the thread is in a driver call, or has an activity.
    pub fn is_busy(&self) -> bool {
        self.function.is_some() || self.activity.operation != Operation::Idle
    }
}

/// Increments a counter that only this thread writes, which needs no atomic read-modify-write.
#[inline]
fn increment(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed).wrapping_add(1), Relaxed);
}
