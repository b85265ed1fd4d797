//! The state of an event or a fence.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::{Condvar, Mutex};

use crate::lifetime::{Kind, Lifetime};

/// Something that a command sets when it finishes, and that others wait for.
///
/// A *flag* stays set until it is reset. A *counter* belongs to one command, and counts how often
/// that has run. A wait for a counter is over when the executions that were submitted before the
/// wait have finished, so a counter needs no reset.
#[derive(Debug)]
pub(crate) struct Signal {
    pub lifetime: Arc<Lifetime>,
    /// Whether it records the start and end times of the command that sets it.
    pub is_timed: bool,
    /// How often a counter's command has been submitted. It is `None` for a flag.
    submitted: Option<AtomicU64>,
    /// How often it has been set since its last reset.
    finished: AtomicU64,
    times: [AtomicU32; 2],
    /// The executors that sleep until it is next set.
    sleepers: Mutex<Vec<Arc<Condvar>>>,
}

impl Signal {
    pub fn flag(lifetime: Arc<Lifetime>, is_timed: bool, is_set: bool) -> Arc<Self> {
        Arc::new(Self {
            lifetime,
            is_timed,
            submitted: None,
            finished: AtomicU64::new(is_set.into()),
            times: Default::default(),
            sleepers: Mutex::default(),
        })
    }

    /// A counter has a lifetime of its own, since its event may be destroyed while work is pending.
    pub fn counter(is_timed: bool) -> Arc<Self> {
        Arc::new(Self {
            lifetime: Lifetime::new(Kind::Event, None),
            is_timed,
            submitted: Some(AtomicU64::new(0)),
            finished: AtomicU64::new(0),
            times: Default::default(),
            sleepers: Mutex::default(),
        })
    }

    /// Notes that a command which sets this signal has been submitted.
    pub(super) fn note_submission(&self) {
        if let Some(submitted) = &self.submitted {
            submitted.fetch_add(1, Relaxed);
        }
    }

    /// The count that a wait which starts now has to see.
    pub(super) fn target(&self) -> u64 {
        (self.submitted.as_ref()).map_or(1, |it| it.load(Relaxed).max(1))
    }

    pub(super) fn has_reached(&self, target: u64) -> bool {
        self.finished.load(Acquire) >= target
    }

    pub(super) fn set(&self, [start, end]: [u32; 2]) {
        self.times[0].store(start, Relaxed);
        self.times[1].store(end, Relaxed);
        self.finished.fetch_add(1, Release);
        for sleeper in self.sleepers.lock().drain(..) {
            sleeper.notify_one();
        }
    }

    /// Makes the next [`set`](Self::set) notify `sleeper`. Both are called under the scheduler's lock,
    /// so no notification is missed.
    pub(super) fn notify_when_set(&self, sleeper: &Arc<Condvar>) {
        let mut sleepers = self.sleepers.lock();
        if !sleepers.last().is_some_and(|it| Arc::ptr_eq(it, sleeper)) {
            sleepers.push(Arc::clone(sleeper));
        }
    }

    pub(super) fn reset(&self) {
        self.finished.store(0, Relaxed);
    }

    /// When the command that set it started and ended.
    pub(super) fn times(&self) -> [u32; 2] {
        self.times.each_ref().map(|time| time.load(Relaxed))
    }
}
