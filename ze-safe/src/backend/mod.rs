//! The local backend, which is the only code that calls a driver. It implements the protocol's
//! [`Backend`] trait in the same way for Intel's driver and for the CPU device, and it runs either
//! in the application or in a worker.
//!
//! | module | job |
//! |---|---|
//! | `requests` | passes each request to its context, or to a background thread |
//! | `backlog` | splits a worker's backlog of commands into batches |
//! | `throttle` | limits a worker's submissions in flight, under i915's time limit |
//! | `registry` | finds the context that an object belongs to |
//! | `context` | submits work, waits and destroys objects, under one lock for each context |
//! | `objects` | the table of a context's objects |
//! | `timeline` | the progress of each stream and queue, and the order between them |
//! | `launch`, `groups` | turns a launch into driver calls, and chooses its group size |
//! | `commands` | turns copies and fills into the commands of a list |
//! | `pools` | reusable events and staging memory |
//! | `profile` | turns the timestamps of profiled work into times on the host's clock |
//! | `failures` | records errors on timelines and on memory |
//! | `clock`, `options`, `threads` | timestamp arithmetic, settings and thread creation |
//! | `ffi` | thin wrappers over the C API |
//!
//! # Terms
//!
//! - A *timeline* is a stream (an immediate command list) or a command queue. Each piece of work on
//!   it has a *sequence number*. A *point* is a timeline together with a sequence number, and it is
//!   *reached* when the device has completed all the work up to it, and its writes are visible. A
//!   point is *executed* when its work has run, even if the writes are still in the device's
//!   caches.
//! - A *marker* is an event or fence that the device signals after some work. Its
//!   [`MarkerKind`](timeline::MarkerKind) says whether it only shows progress, or also lets the host or
//!   another timeline wait for that point.
//! - A worker's *backlog* is the commands in its ring that it has not read yet.
//! - A *batch* is consecutive work of one stream that is recorded into a list and submitted at once.
//! - *Long work* is a command that may run for a long time, such as a kernel or a large copy. In a
//!   worker, each such command may run for as long as the *wait time-out*
//!   (`ze_isolate::Builder::wait_timeout`) before it counts as hung. See `context/progress.rs`.
//! - A *step* is an operation that a recorded list or a batch can hold.
//! - The *monitor* is a thread that polls for finished work, under i915's time limit or if the
//!   driver can't report a reset.
//! - A *span* is a range of bytes in an allocation. Bytes are *poisoned* if the work that should
//!   have written them has failed.
//! - The backend's *staging* is host memory for the bytes that travel inside a command or reply. It
//!   is allocated in *staging blocks*, and each copy uses a *slice* of one. Larger transfers use
//!   the core's staging slots instead.
//! - An *activity* describes what a thread is doing, for error messages and crash reports.
//! - The *observer* is how a worker learns what each thread is doing, for the watchdog and for
//!   crash reports. A backend in the application has none.
//! - The backend has *failed* once its [`Health`] holds a fatal error, such as a lost device.
//!
//! In these modules a "kernel" is a GPU kernel, and Linux's i915 or xe is the "kernel-mode driver".

mod backlog;
mod clock;
mod commands;
mod context;
mod failures;
mod ffi;
mod groups;
mod launch;
mod objects;
mod options;
mod pools;
mod profile;
mod registry;
mod requests;
#[cfg(all(test, feature = "cpu"))]
mod tests;
mod threads;
mod throttle;
mod timeline;

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Poll, Waker};

use context::LocalContext;
use ffi::Device;
pub(crate) use ffi::exit::unless_process_is_exiting;
pub use ffi::properties;
use objects::unknown_id;
pub use options::{LocalOptions, Observer};
use parking_lot::Mutex;
use registry::ContextRegistry;
use ze_sys::Api;

use crate::protocol::{Backend, Command, Inventory, Launch, Op, Request, Responder, WaitMode};
use crate::report::Health;
use crate::report::diagnosis::{Evidence, Machine};
use crate::types::{DeviceId, DriverChoice, Error, Id, Point, Result, Span};

/// A backend that calls a driver in this process. Several can exist at once.
pub struct LocalBackend {
    registry: ContextRegistry,
    devices: Vec<Arc<Device>>,
    inventory: Inventory,
    /// Whether the kernel-mode driver of any device cancels work that takes too long.
    has_time_limit: bool,
    options: LocalOptions,
    /// All the backend's contexts. They share the device's hardware queues, so one context's work
    /// may be stuck behind another's. A slow wait therefore polls all of them, and doesn't count as
    /// a hang while any of them advances. This is `None` if there is no wait time-out.
    watched_contexts: Option<Arc<context::WatchedContexts>>,
    /// Whether a profile is being recorded. The lock is held while this value is passed to the
    /// contexts, so that a context that is being created can't miss a change.
    is_profiling: Mutex<bool>,
    uncollected_profile_times: Arc<profile::FinishedWork>,
    health: Arc<Health>,
}

impl LocalBackend {
    /// Loads the driver and lists its devices.
    ///
    /// # Errors
    /// [`Error::NoDevice`] if there is no loader, driver or device, and
    /// [`Error::Invalid`] for a mistyped setting of the CPU device.
    pub fn open(options: LocalOptions, health: Arc<Health>) -> Result<Self> {
        let choice = options.driver;
        let mut opened = ffi::open(choice).and_then(|api| Self::start(api, options, health));
        if let (DriverChoice::System, Err(Error::NoDevice { detail, diagnoses })) =
            (choice, &mut opened)
        {
            *diagnoses = Evidence::no_device(&Machine::this(), detail).diagnose();
        }
        opened
    }

    fn start(api: &'static Api, options: LocalOptions, health: Arc<Health>) -> Result<Self> {
        let (devices, inventory) = ffi::load(api, &options, &health)?;
        Ok(Self {
            registry: ContextRegistry::default(),
            has_time_limit: devices.iter().any(|it| it.time_limit.is_some()),
            devices,
            inventory,
            watched_contexts: options.wait_timeout.map(context::WatchedContexts::new),
            is_profiling: Mutex::default(),
            uncollected_profile_times: Arc::default(),
            options,
            health,
        })
    }

    /// Tests whether every device can run a command. After a GPU reset, Intel's driver still
    /// initialises successfully but can't run any work.
    pub(crate) fn devices_run_work(&self) -> Result<bool> {
        for device in &self.devices {
            if !device.runs_work()? {
                return Ok(false);
            }
        }
        // The device may have been lost while `runs_work` dropped its objects. Only `health`
        // records that.
        self.health.check().map(|()| true)
    }

    /// Returns the context that an object belongs to, or the backend's error if it has failed.
    #[inline(always)]
    fn context_of(&self, id: Id) -> Result<&Arc<LocalContext>> {
        self.health.check()?;
        self.registry
            .get(id)
            .ok_or_else(|| unknown_id("object", id))
    }

    /// The last point of a timeline that is known to have been reached. This doesn't call the driver.
    pub fn last_reached(&self, timeline: Id) -> Option<Point> {
        self.context_of(timeline).ok()?.last_reached(timeline)
    }

    fn device(&self, DeviceId(index): DeviceId) -> Result<&Arc<Device>> {
        self.health.check()?;
        let device = self.devices.get(index as usize);
        device.ok_or_else(|| unknown_id("device", Id(index)))
    }

    fn destroy(&self, id: Id) -> Result<()> {
        self.health.check()?;
        match self.registry.get(id) {
            // The object's creation failed, so there is nothing to destroy.
            None => Ok(()),
            Some(context) if context.id() == id => {
                self.registry.remove_context(id);
                context.close()
            }
            Some(context) => context.destroy(id).map(|()| self.registry.remove(id)),
        }
    }
}

#[allow(unsafe_code, reason = "`Backend` is an unsafe trait")]
// SAFETY: a wait succeeds only after the driver has reported that its timeline has reached the
// point, and a backend that has failed frees nothing.
unsafe impl Backend for LocalBackend {
    #[inline]
    unsafe fn post(&self, command: &Command<'_>) -> Result<()> {
        match *command {
            Command::Work(ref work) => {
                let context = self.context_of(work.at.timeline)?;
                if let Op::Timed { timer: id, .. }
                | Op::Raw {
                    output: Some(id), ..
                } = work.op
                {
                    self.registry.add(id, work.at.timeline);
                }
                // SAFETY: `submit` has the same requirements as this function.
                unsafe { context.submit(work) }
            }
            Command::Destroy(id) => self.destroy(id),
            // `CommandList::update` makes a new list from an old one.
            Command::DeriveList(ref list) => {
                self.context_of(list.base)?.derive_list(list)?;
                self.registry.add(list.id, list.base);
                Ok(())
            }
            Command::ClearPoison(span) => self.context_of(span.allocation)?.clear_poison(span),
            Command::SetLength { allocation, len } => {
                self.context_of(allocation)?.set_length(allocation, len)
            }
            Command::MarkerAtNextLaunch(id) => {
                let mut state = self.context_of(id)?.lock()?;
                state
                    .timelines
                    .find(id)
                    .map(|it| it.request_marker_at_next_launch())
            }
        }
    }

    #[inline]
    unsafe fn launch(&self, at: Point, launch: &Launch<'_>) -> Result<()> {
        self.context_of(at.timeline)?.launch(at, launch)
    }

    #[inline]
    unsafe fn replay(&self, at: Point, list: Id) -> Result<()> {
        // SAFETY: the caller guarantees that the list is for the queue's engine.
        unsafe { self.context_of(at.timeline)?.replay(at, list) }
    }

    #[inline]
    unsafe fn request(&self, request: &Request<'_>, wait_mode: WaitMode, responder: Responder) {
        // SAFETY: `route` has the same requirements as this function.
        unsafe { self.route(request, wait_mode, responder) };
    }

    #[inline]
    unsafe fn try_wait(
        &self,
        point: Point,
        fails_if_timeline_failed: bool,
        wait_mode: WaitMode,
    ) -> Option<Result<()>> {
        self.context_of(point.timeline)
            .ok()?
            .try_wait(point, fails_if_timeline_failed, wait_mode)
    }

    fn poll_room(&self, _: Option<&Waker>) -> Poll<()> {
        Poll::Ready(())
    }

    fn is_in_process(&self) -> bool {
        true
    }

    unsafe fn map(&self, span: Span) -> Result<Option<NonNull<u8>>> {
        self.context_of(span.allocation)?.map(span)
    }

    fn process_id(&self) -> Option<u32> {
        None
    }
}

impl Drop for LocalBackend {
    fn drop(&mut self) {
        for context in self.registry.contexts() {
            if !self.health.has_failed() && context.is_open() {
                // A destructor can't return an error, so a context that fails to close is leaked.
                let _ = context.close();
            }
        }
    }
}

impl fmt::Debug for LocalBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalBackend")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
