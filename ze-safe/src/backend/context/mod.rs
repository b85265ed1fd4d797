//! A context: its objects and timelines, under one lock.
//!
//! The seam gives a context its work one piece at a time, so a finer lock would only cost more.
//! Nobody waits for the device while holding it, and nobody replies.
//!
//! Lock order: `delivery`, then `state`, then the lock on migration.

#![allow(
    unsafe_code,
    reason = "replays and downloads depend on the protocol's rules"
)]

mod create;
mod destroy;
mod monitor;
mod wait;
mod waiter;
mod work;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use destroy::PendingDestroy;
use monitor::Monitoring;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock};

use super::LocalOptions;
use super::failures::PoisonedRanges;
use super::ffi::{self, exit};
use super::objects::{Objects, unknown};
use super::pools::ResourcePools;
use super::threads::Threads;
use super::timeline::Timelines;
use crate::report::{Activity, Health};
use crate::types::{Error, Id, Result};

pub(super) struct Context {
    id: AtomicU32,
    /// Empty once the context is destroyed, which must not wait for the last thread to let go of it.
    state: Mutex<Option<State>>,
    /// Shared by the waiters while they reply, and may still hold staging.
    delivery: RwLock<()>,
    health: Arc<Health>,
    threads: Threads,
}

/// The fields are in an order in which the driver can destroy them.
pub(super) struct State {
    pub(super) timelines: Timelines,
    pending_destroys: VecDeque<PendingDestroy>,
    pub(super) objects: Objects,
    poisoned: PoisonedRanges,
    pub(super) pools: ResourcePools,
    raw: Arc<ffi::Context>,
    /// Set once the context is destroyed. It then lasts until its timelines have finished.
    closed: bool,
    monitoring: Monitoring,
    /// Whether it has had shared memory that the driver migrates.
    migrates_memory: bool,
    /// When a poll last asked the driver whether the device is lost.
    status_checked: Instant,
}

impl Context {
    /// One that is over, until it is [opened](Self::open).
    pub(super) fn shell(options: &LocalOptions, health: &Arc<Health>) -> Arc<Self> {
        let context = Arc::new(Self {
            id: AtomicU32::default(),
            state: Mutex::default(),
            delivery: RwLock::default(),
            health: Arc::clone(health),
            threads: Threads(options.observer),
        });
        exit::watch_lock(&context);
        context
    }

    pub(super) fn open(&self, id: Id, raw: Arc<ffi::Context>) {
        self.id.store(id.0, Ordering::Relaxed);
        *self.state.lock() = Some(State {
            timelines: Timelines::default(),
            pending_destroys: VecDeque::new(),
            objects: Objects::default(),
            poisoned: PoisonedRanges::default(),
            pools: ResourcePools::new(&raw),
            raw,
            closed: false,
            monitoring: Monitoring::Needless,
            migrates_memory: false,
            status_checked: Instant::now(),
        });
    }

    pub(super) fn id(&self) -> Id {
        Id(self.id.load(Ordering::Relaxed))
    }

    pub(super) fn is_open(&self) -> bool {
        self.lock().is_ok_and(|state| !state.closed)
    }

    /// Whether the driver no longer has it.
    pub(super) fn is_over(&self) -> bool {
        self.state.lock().is_none()
    }

    /// Whether it is over, and no thread of its last life is left. This never waits for a busy one.
    pub(super) fn is_spare(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1 && self.state.try_lock().is_some_and(|it| it.is_none())
    }

    #[inline]
    pub(super) fn lock(&self) -> Result<MappedMutexGuard<'_, State>> {
        MutexGuard::try_map(self.state.lock(), Option::as_mut)
            .map_err(|_| unknown("context", self.id()))
    }
}

impl exit::CallLock for Context {
    fn wait_until_free(&self, deadline: Instant) {
        drop(self.state.try_lock_until(deadline));
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // Whatever is left was never seen to finish. After a failure the wrappers leak by themselves.
        if !self.health.has_failed() {
            mem::forget(self.state.get_mut().take());
        }
    }
}

impl State {
    /// Whether work can skip the steps for earlier failures, queued waits, a stopped monitor and
    /// migration.
    #[inline(always)]
    pub(super) fn is_routine(&self) -> bool {
        !self.timelines.has_queued_waits()
            && self.poisoned.is_empty()
            && self.monitoring != Monitoring::Stopped
            && !self.migrates_memory
    }

    /// Completes an error of the driver's. See [`ffi::Context::explain`].
    #[cold]
    pub(super) fn explain(&self, error: Error, activity: Activity) -> Error {
        let kernel = activity.subject.and_then(|id| self.objects.kernel(id).ok());
        let name = kernel.map(|kernel| kernel.name.as_str());
        self.raw.explain(error, activity, name)
    }

    /// Fails if the kernel may have cancelled any of the context's work. Work that has finished may
    /// have read what that should have written.
    #[inline]
    fn check_not_cancelled(&self) -> Result<()> {
        if self.monitoring == Monitoring::Needless {
            return Ok(());
        }
        let mut timelines = self.timelines.iter();
        timelines.try_for_each(|it| it.check_not_cancelled())
    }

    /// Takes the outcome of a chore that can wait until next time. Only a lost device matters.
    #[inline]
    fn tolerate(&self, chore: Result<()>, activity: Activity) {
        if let Err(error) = chore {
            self.explain(error, activity);
        }
    }
}
