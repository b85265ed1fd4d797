//! A context, whose objects and timelines are all protected by one lock.
//!
//! The core submits a context's work one piece at a time, so finer locks would only add cost. No thread
//! waits for the device's work or sends a reply while it holds the lock. The lock order is
//! `delivery`, then `state`, then the [migration lock](crate::protocol::lock_migration).
//!
//! | module | job |
//! |---|---|
//! | `create` | creates and queries objects |
//! | `growable` | creates and resizes the memory of growable buffers |
//! | `work` | submits work to a timeline |
//! | `batch` | submits consecutive commands of a stream together |
//! | `profile` | times work on the device, while a profile is being recorded |
//! | `wait` | completes short waits and downloads on the caller's thread |
//! | `waiter` | the *waiter*, a thread for each timeline, which completes the slow waits and downloads |
//! | `monitor` | the *monitor*, a thread that detects cancelled work and GPU resets |
//! | `progress` | tells a worker's watchdog that a slow wait is healthy |
//! | `destroy` | destroys objects once the device has finished with them |

#![allow(
    unsafe_code,
    reason = "replays and downloads depend on the protocol's rules"
)]

mod batch;
mod create;
mod destroy;
#[allow(unsafe_code, reason = "memory must not be unmapped while it is in use")]
mod growable;
mod monitor;
mod profile;
mod progress;
mod wait;
mod waiter;
mod work;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use destroy::PendingDestroy;
use monitor::Monitoring;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock};
use profile::ContextProfile;
use progress::LONG_WORK_PER_MARKER;
pub(super) use progress::WatchedContexts;

use super::LocalOptions;
use super::failures::PoisonedRanges;
use super::ffi::{self, exit};
use super::objects::{ObjectTable, unknown_id};
use super::pools::ResourcePools;
use super::threads::ObserverHandle;
use super::timeline::TimelineSet;
use crate::protocol::SharedFile;
use crate::report::{Activity, Health};
use crate::types::{Cause, Error, Id, Result};

/// The backend's side of one context. After the context is destroyed, this value is reused for
/// another.
pub(super) struct LocalContext {
    id: AtomicU32,
    /// `None` once the context has been destroyed. The driver's objects are thus freed even if some
    /// thread still holds an `Arc` of this value.
    state: Mutex<Option<LocalContextState>>,
    /// Lets `close` wait for the replies that are being sent, which may still use the context's
    /// staging memory. Each waiter thread holds a read lock while it sends replies, and `close`
    /// tries for a short time to take the write lock.
    delivery: RwLock<()>,
    health: Arc<Health>,
    shared_file: Option<Arc<SharedFile>>,
    observer: ObserverHandle,
    /// The contexts whose work a wait may be stuck behind, or `None` if there is no wait time-out.
    /// The watchdog reports no hang while that work advances.
    watched_contexts: Option<Arc<WatchedContexts>>,
}

/// Everything that a context's lock protects. The fields are dropped in the order of their
/// declaration, which is a valid order for destroying the driver's objects.
pub(super) struct LocalContextState {
    pub(super) timelines: TimelineSet,
    profile: ContextProfile,
    pending_destroys: VecDeque<PendingDestroy>,
    pub(super) objects: ObjectTable,
    poisoned: PoisonedRanges,
    pub(super) pools: ResourcePools,
    raw: Arc<ffi::Context>,
    /// Set when the context is closed. The state is then kept only until its timelines have
    /// finished.
    closed: bool,
    monitoring: Monitoring,
    /// The usual number of pieces of long work between two markers of a stream.
    pub(super) long_work_per_marker: u32,
    /// Whether the context has ever allocated shared memory that the driver migrates between the
    /// host and the device.
    migrates_memory: bool,
    /// Caches `migrates_memory || profile.is_on`, so that a launch tests one flag instead of two.
    migrates_or_is_profiling: bool,
    /// Whether the context has ever loaded a module that calls `printf`. If so, markers use
    /// barriers. Polling a launch's own event would make Intel's driver empty the `printf` buffer
    /// while later launches are writing to it.
    pub(super) may_print: bool,
    /// When the driver was last asked whether the device is lost, by a poll or while closing.
    status_checked: Instant,
}

impl LocalContext {
    /// Creates a value with no driver context. It counts as destroyed until it is
    /// [opened](Self::open).
    pub(super) fn vacant(
        options: &LocalOptions,
        health: &Arc<Health>,
        watched_contexts: &Option<Arc<WatchedContexts>>,
    ) -> Arc<Self> {
        let context = Arc::new(Self {
            id: AtomicU32::default(),
            state: Mutex::default(),
            delivery: RwLock::default(),
            health: Arc::clone(health),
            shared_file: options.shared_file.clone(),
            observer: ObserverHandle(options.observer),
            watched_contexts: watched_contexts.clone(),
        });
        watched_contexts.iter().for_each(|it| it.add(&context));
        exit::register_call_lock(&context);
        context
    }

    pub(super) fn open(&self, id: Id, raw: Arc<ffi::Context>) {
        self.id.store(id.0, Ordering::Relaxed);
        let long_work_per_marker = match self.watched_contexts {
            None => u32::MAX,
            Some(_) if raw.device.properties.kind.is_gpu() => LONG_WORK_PER_MARKER,
            // A marker costs the CPU device little, and lets the watchdog report a hang sooner.
            Some(_) => 1,
        };
        *self.state.lock() = Some(LocalContextState {
            timelines: TimelineSet::default(),
            profile: ContextProfile::default(),
            pending_destroys: VecDeque::new(),
            objects: ObjectTable::default(),
            poisoned: PoisonedRanges::new(self.shared_file.clone()),
            pools: ResourcePools::new(&raw),
            raw,
            closed: false,
            monitoring: Monitoring::NotNeeded,
            long_work_per_marker,
            migrates_memory: false,
            migrates_or_is_profiling: false,
            may_print: false,
            status_checked: Instant::now(),
        });
    }

    pub(super) fn id(&self) -> Id {
        Id(self.id.load(Ordering::Relaxed))
    }

    /// The ids of the context's objects and timelines.
    pub(super) fn object_ids(&self) -> Vec<Id> {
        let Ok(state) = self.lock() else {
            return Vec::new();
        };
        let objects = state.objects.table.iter().map(|(id, _)| id);
        let timelines = state.timelines.iter().map(|it| it.id);
        objects.chain(timelines).collect()
    }

    pub(super) fn is_open(&self) -> bool {
        self.lock().is_ok_and(|state| !state.closed)
    }

    /// Whether the context has been destroyed.
    pub(super) fn is_destroyed(&self) -> bool {
        self.state.lock().is_none()
    }

    /// Whether the context has been destroyed and no thread refers to it any more, so that this
    /// value can be reused. This never blocks on the lock.
    pub(super) fn is_reusable(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1 && self.state.try_lock().is_some_and(|it| it.is_none())
    }

    #[inline]
    pub(super) fn lock(&self) -> Result<MappedMutexGuard<'_, LocalContextState>> {
        MutexGuard::try_map(self.state.lock(), Option::as_mut)
            .map_err(|_| unknown_id("context", self.id()))
    }
}

impl exit::DriverCallLock for LocalContext {
    fn is_idle(&self, deadline: Instant) -> bool {
        let is_idle = |state: &LocalContextState| state.timelines.unfinished().is_empty();
        let state = self.state.try_lock_until(deadline);
        state.is_some_and(|it| it.as_ref().is_none_or(is_idle))
    }

    fn wait_for_holder(&self) {
        drop(self.state.lock());
    }
}

impl Drop for LocalContext {
    fn drop(&mut self) {
        // The device may still be using any state that is left, so leak it. After a failure it can
        // be dropped, because the `ffi` wrappers then leak their driver objects themselves.
        if !self.health.has_failed() {
            mem::forget(self.state.get_mut().take());
        }
    }
}

impl LocalContextState {
    /// Whether a launch or a replay can skip the checks of `submit_locked`.
    #[inline(always)]
    pub(super) fn allows_fast_path(&self) -> bool {
        !self.timelines.has_queued_waits()
            && self.poisoned.is_empty()
            && self.monitoring != Monitoring::NeedsStart
            && !self.migrates_or_is_profiling
    }

    /// Call this after a change to `migrates_memory`, or to whether a profile is being recorded.
    fn update_fast_path(&mut self) {
        self.migrates_or_is_profiling = self.migrates_memory || self.profile.is_on;
    }

    /// Adds the activity and the kernel's name to a driver error. If the device is lost, this also
    /// marks the backend as failed. See [`ffi::Context::annotate_and_detect_device_loss`].
    #[cold]
    pub(super) fn annotate_and_detect_device_loss(
        &self,
        error: Error,
        activity: Activity,
    ) -> Error {
        if let Some(Cause::DeviceLost { detail }) = error.report().map(|it| &it.cause)
            && let Some(timeline) = self.timelines.iter().find(|it| it.is_named_in(detail))
        {
            self.raw.health().blame(timeline.id);
        }
        let kernel = activity.subject.and_then(|id| self.objects.kernel(id).ok());
        let kernel = kernel.map(RefCell::borrow);
        let name = kernel.as_ref().map(|kernel| kernel.name.as_str());
        self.raw
            .annotate_and_detect_device_loss(error, activity, name)
    }

    /// Fails if the kernel-mode driver may have cancelled work on any of the context's timelines.
    /// All of them matter, because work that has finished may have read the output of cancelled
    /// work.
    #[inline]
    fn check_not_cancelled(&self) -> Result<()> {
        if self.monitoring == Monitoring::NotNeeded {
            return Ok(());
        }
        let mut timelines = self.timelines.iter();
        timelines.try_for_each(|it| it.check_not_cancelled())
    }

    /// Discards an error, but marks the backend as failed if the device is lost. Use this for calls
    /// that will be tried again.
    #[inline]
    fn ignore_unless_device_lost(&self, outcome: Result<()>, activity: Activity) {
        if let Err(error) = outcome {
            self.annotate_and_detect_device_loss(error, activity);
        }
    }
}
