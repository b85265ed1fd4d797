//! A Level Zero context, and the code that adds detail to errors and detects a lost device behind
//! them.

use std::sync::Arc;

use ze_sys::*;

use super::result::join;
use super::{Capabilities, Device, Driver, Handle, exit};
use crate::report::{Activity, Health, Operation};
use crate::types::{Error, Result};

/// A context for all the devices of a driver.
pub(crate) struct Context {
    pub(super) driver: Arc<Driver>,
    pub(super) handle: Handle<_ze_context_handle_t>,
    /// The device that the context was created for.
    pub(crate) device: Arc<Device>,
}

impl Context {
    pub(crate) fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        let (driver, desc) = (&device.driver, ze_context_desc_t::default());
        let handle = driver.open_context(|| {
            // SAFETY: the call reads `desc` and writes a handle.
            Handle::create(|out| unsafe {
                call!(driver, zeContextCreate(driver.handle.0, &desc, out))
            })
        })?;
        Ok(Arc::new(Self {
            driver: Arc::clone(driver),
            handle,
            device: Arc::clone(device),
        }))
    }

    /// Returns a device's handle, after checking that it can be used with this context.
    pub(super) fn device_handle(&self, device: &Device) -> Result<ze_device_handle_t> {
        let is_same_driver = Arc::ptr_eq(&self.driver, &device.driver);
        (is_same_driver.then_some(device.handle.0))
            .ok_or_else(|| Error::bug("a device was used with another driver's context"))
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.driver.capabilities
    }

    /// Fails if the context or `device` is lost.
    ///
    /// Intel's driver checks for a hang by itself only in a wait that has lasted half a second, so
    /// code that makes shorter waits has to call this.
    pub(crate) fn check_status(&self, device: &Device) -> Result<()> {
        if self.capabilities().device_status {
            // SAFETY: the call takes only a handle.
            let result = unsafe { call!(self.driver, zeDeviceGetStatus(device.handle.0)) };
            if result.is_device_lost() {
                return result.check();
            }
        }
        // SAFETY: the call takes only a handle.
        let result = unsafe { call!(self.driver, zeContextGetStatus(self.handle.0)) };
        match result.check() {
            Err(error @ (Error::Driver { .. } | Error::OutOfMemory { .. })) => {
                let call = Function::zeContextGetStatus.name().to_owned();
                Err(self.driver.device_lost(Some(call), without_help(&error)))
            }
            Err(Error::Unsupported { .. }) => Ok(()),
            status => status,
        }
    }

    /// Tells the observer that a long job of this thread has advanced, so that it isn't taken for a hang.
    pub(crate) fn report_progress(&self) {
        self.driver.observer.report_progress();
    }

    pub(crate) fn health(&self) -> &Health {
        &self.driver.health
    }

    /// As [`Device::annotate_and_detect_device_loss`], but first checks whether the error is really
    /// caused by a lost device. After a hang, a driver may report only that it is out of resources.
    #[cold]
    pub(crate) fn annotate_and_detect_device_loss(
        self: &Arc<Self>,
        mut error: Error,
        activity: Activity,
        kernel: Option<&str>,
    ) -> Error {
        if matches!(error, Error::Driver { .. } | Error::OutOfMemory { .. })
            && !self.driver.health.has_failed()
            && self.is_lost(activity)
        {
            let call = match &error {
                Error::Driver { call, .. } => Some(call.clone()),
                _ => None,
            };
            error = self.driver.device_lost(call, without_help(&error));
        }
        self.device
            .annotate_and_detect_device_loss(error, activity, kernel)
    }

    fn is_lost(self: &Arc<Self>, failed: Activity) -> bool {
        // After a reset the driver rejects only submissions, so the slow check is skipped for other
        // operations.
        let needs_wait = !self.capabilities().device_status
            && (failed.timeline.is_some() || failed.operation == Operation::Wait);
        !exit::is_exiting()
            && (self.check_status(&self.device).is_err()
                || needs_wait && matches!(self.check_by_waiting(), Err(Error::DeviceLost(_))))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.driver.close_context(Handle(self.handle.0), |handle| {
            // SAFETY: this is the handle of a context that has been dropped. Each object of that
            // context held an `Arc` of it, so none is left.
            unsafe { release!(self.driver, zeContextDestroy(handle.0)) };
        });
    }
}

impl Device {
    /// Returns the value of a call that the work can do without, or `None` if it failed. No caller
    /// will see the error, so if it says that the device is lost, this marks the backend as failed.
    pub(crate) fn discard_error<T>(&self, result: Result<T>, during: Operation) -> Option<T> {
        let record_loss =
            |error| self.annotate_and_detect_device_loss(error, Activity::of(during), None);
        result.map_err(record_loss).ok()
    }

    /// Adds `activity` and the kernel's name to an error from a wrapper. If the device is lost,
    /// this marks the backend as failed. Each error from a wrapper passes through here exactly
    /// once.
    #[cold]
    pub(crate) fn annotate_and_detect_device_loss(
        &self,
        mut error: Error,
        activity: Activity,
        kernel: Option<&str>,
    ) -> Error {
        let health = &self.driver.health;
        match &mut error {
            Error::DeviceLost(_) => return health.fail(error, activity),
            Error::Driver { detail, .. } | Error::OutOfMemory { detail } => {
                *detail = join(&activity.describe(kernel), detail);
            }
            _ => {}
        }
        health.check().err().unwrap_or(error)
    }
}

/// Describes an error without its `help:` text.
fn without_help(error: &Error) -> String {
    match error {
        Error::Driver { call, code, detail } => join(
            &format!("{call} failed with {:?}", ze_result_t(*code)),
            detail,
        ),
        Error::OutOfMemory { detail } => detail.clone(),
        other => other.to_string(),
    }
}
