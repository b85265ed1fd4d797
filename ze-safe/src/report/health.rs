//! Records the first fatal error of a backend, which every later call then returns.

use std::ffi::OsString;
use std::fmt::Debug;
use std::hint::cold_path;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::Activity;
use super::capture::Platform;
use super::journal::Journal;
use crate::report::diagnosis::{Evidence, Machine};
use crate::types::info::{DeviceProperties, DriverProperties};
use crate::types::{CrashReport, DeviceId, Error, Id, Latch, Result, push_weak};

/// Whether a backend still works, and if not, the error that it first failed with.
///
/// Only the first error is kept, because later ones hide the cause. After a GPU hang, for example,
/// the driver returns "out of resources" and then "device not found".
#[derive(Debug, Default)]
pub struct Health {
    first: OnceLock<Error>,
    /// Whether a failure here needs `Runtime::recover`. A failure of the build worker, for example,
    /// doesn't.
    is_session: bool,
    /// See [`blame`](Self::blame).
    blamed: OnceLock<Id>,
    /// One-shot signals that [`fail`](Self::fail) sets. They wake the waiters that have no pending
    /// request: those that wait for a promise, and the thread that releases held work.
    latches: Mutex<Vec<Weak<Latch>>>,
    pub(crate) journal: Journal,
    /// The properties of each device and of its driver, indexed by `DeviceId`.
    pub(crate) devices: OnceLock<Vec<(DriverProperties, DeviceProperties)>>,
    /// The device of the context that was last created or rebuilt. A report names it if the failure
    /// concerns no timeline.
    pub(crate) newest_device: Mutex<Option<DeviceId>>,
    /// See [`set_variables`](Self::set_variables).
    variables: Mutex<Vec<(OsString, OsString)>>,
    /// If captures are on, [`fail`](Self::fail) calls this to write the capture before it stores
    /// the first error, so every caller gets an error that has the file's path.
    pub(crate) capturer: OnceLock<Arc<dyn Capturer>>,
}

/// Writes the capture of a session's failure.
pub(crate) trait Capturer: Debug + Send + Sync {
    /// Writes the capture file, and stores its path in `error`. If no file is written, `error` gets
    /// no path.
    fn capture(&self, error: &mut Error, platform: Platform);
}

impl Health {
    /// The health of a runtime's new session.
    pub fn of_session() -> Self {
        Self {
            is_session: true,
            ..Self::default()
        }
    }

    /// Returns the first error, if there has been one.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.first.get() {
            None => Ok(()),
            Some(error) => {
                cold_path();
                Err(error.clone())
            }
        }
    }

    /// Like [`check`](Self::check). If `current` is the health of a different session, the runtime
    /// has already recovered, so the error's `needs_recovery()` is false.
    pub(crate) fn check_as_seen_from(&self, current: &Self) -> Result<()> {
        self.check()
            .map_err(|error| match std::ptr::eq(self, current) {
                true => error,
                false => error.marked_as_recovered(),
            })
    }

    /// Whether there has been an error.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.first.get().is_some()
    }

    /// Marks the backend as failed with `error`, which occurred during `activity`, unless it has
    /// failed already. Returns the first error, with its report completed.
    pub fn fail(&self, error: Error, activity: Activity) -> Error {
        let complete = || {
            let timeline = self.blamed().or(activity.timeline);
            let device = timeline.and_then(|id| self.journal.device_of(id));
            let device = device.or_else(|| *self.newest_device.lock());
            let driver_and_device = device.and_then(|id| self.devices.get()?.get(id.0 as usize));
            let driver_and_device = driver_and_device.map(|(driver, device)| (driver, device));
            let mut error = self.explain(error, driver_and_device, &[], |report| {
                report.needs_recovery = self.is_session;
                self.journal.fill_in_report(report, activity, self.blamed())
            });
            if let Some((capturer, (driver, device))) = self.capturer.get().zip(driver_and_device) {
                capturer.capture(&mut error, Platform::new(driver, device, &self.machine()));
            }
            error
        };
        let first = self.first.get_or_init(complete).clone();
        let latches = std::mem::take(&mut *self.latches.lock());
        latches
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|latch| latch.open());
        first
    }

    /// Records the timeline whose work, according to the driver, caused the loss of the device.
    /// Call this before [`fail`](Self::fail).
    pub fn blame(&self, timeline: Id) {
        self.blamed.get_or_init(|| timeline);
    }

    /// The timeline that was given to [`blame`](Self::blame).
    pub fn blamed(&self) -> Option<Id> {
        self.blamed.get().copied()
    }

    /// Creates a closed latch that opens if the backend fails. Returns the first error if it has
    /// failed already.
    pub(crate) fn latch(&self) -> Result<Arc<Latch>> {
        let latch = Arc::new(Latch::closed());
        let mut latches = self.latches.lock();
        push_weak(&mut latches, Arc::downgrade(&latch));
        self.check().map(|()| latch)
    }

    /// Records the environment variables that the driver's process has in addition to this
    /// process's, because they can affect a diagnosis.
    pub fn set_variables(&self, variables: Vec<(OsString, OsString)>) {
        *self.variables.lock() = variables;
    }

    /// Completes an error's report, if it has one, and diagnoses it, without marking the backend as
    /// failed. `modules` are the modules that were being built, and `amend` can add to the report.
    pub fn explain(
        &self,
        mut error: Error,
        driver_and_device: Option<(&DriverProperties, &DeviceProperties)>,
        modules: &[&ze_spirv::Module],
        amend: impl FnOnce(&mut CrashReport),
    ) -> Error {
        if let Error::Crashed(report) | Error::Hung(report) | Error::DeviceLost(report) = &mut error
        {
            let report = Arc::make_mut(report);
            amend(report);
            if let Some((driver, device)) = driver_and_device {
                report.driver = Some(driver.release());
                report.device = Some(device.name.clone());
            }
        }
        Evidence::explain(&mut error, &self.machine(), driver_and_device, modules);
        error
    }

    /// This machine, with the environment of the driver's process.
    pub(crate) fn machine(&self) -> Machine {
        Machine::this().with_variables(self.variables.lock().clone())
    }
}
