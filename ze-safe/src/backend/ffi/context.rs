//! A context, and the verdict on errors that arise in one.

use std::sync::Arc;

use ze_sys::*;

use super::answer::join;
use super::{Capabilities, Device, Driver, Handle, exit};
use crate::report::{Activity, Operation};
use crate::types::{Error, Result};

/// A context for all the devices of a driver.
pub(crate) struct Context {
    pub(super) driver: Arc<Driver>,
    pub(super) handle: Handle<_ze_context_handle_t>,
    /// The device that it was made for.
    pub(crate) device: Arc<Device>,
}

impl Context {
    pub(crate) fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        let (driver, desc) = (&device.driver, ze_context_desc_t::default());
        // SAFETY: the call reads `desc` and writes a handle.
        let handle = Handle::create(|out| unsafe {
            call!(driver, zeContextCreate(driver.handle.0, &desc, out))
        })?;
        Ok(Arc::new(Self {
            driver: Arc::clone(driver),
            handle,
            device: Arc::clone(device),
        }))
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.driver.capabilities
    }

    /// Fails if the context or `device` is lost.
    ///
    /// Intel's driver looks for a hang only in a wait that has lasted half a second, so short waits
    /// must ask.
    pub(crate) fn check_status(&self, device: &Device) -> Result<()> {
        if self.capabilities().device_status {
            // SAFETY: the call takes only a handle.
            let answer = unsafe { call!(self.driver, zeDeviceGetStatus(device.handle.0)) };
            if answer.is_loss() {
                return answer.ok();
            }
        }
        // SAFETY: the call takes only a handle.
        let answer = unsafe { call!(self.driver, zeContextGetStatus(self.handle.0)) };
        match answer.ok() {
            Err(error @ (Error::Driver { .. } | Error::OutOfMemory { .. })) => {
                let call = Function::zeContextGetStatus.name().to_owned();
                Err(self.driver.loss(Some(call), gist(&error)))
            }
            Err(Error::Unsupported { .. }) => Ok(()),
            status => status,
        }
    }

    /// As [`Device::explain`], but first finds out whether a refusal only hides a lost device: after
    /// a hang, a driver answers "out of resources".
    #[cold]
    pub(crate) fn explain(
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
            error = self.driver.loss(call, gist(&error));
        }
        self.device.explain(error, activity, kernel)
    }

    fn is_lost(self: &Arc<Self>, refused: Activity) -> bool {
        // A reset makes the driver refuse only submissions, so nothing else is worth a long wait.
        let needs_wait = !self.capabilities().device_status
            && (refused.timeline.is_some() || refused.operation == Operation::Wait);
        !exit::is_exiting()
            && (self.check_status(&self.device).is_err()
                || needs_wait && matches!(self.check_by_waiting(), Err(Error::DeviceLost(_))))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: each object of the context holds it, so none is left.
        unsafe { release!(self.driver, zeContextDestroy(self.handle.0)) };
    }
}

impl Device {
    /// Completes an error that came from a wrapper during `activity`, and ends the backend if the
    /// device is lost. Each such error passes through here exactly once.
    #[cold]
    pub(crate) fn explain(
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

/// A refusal with no advice attached.
fn gist(error: &Error) -> String {
    match error {
        Error::Driver { call, code, detail } => join(
            &format!("{call} failed with {:?}", ze_result_t(*code)),
            detail,
        ),
        Error::OutOfMemory { detail } => detail.clone(),
        other => other.to_string(),
    }
}
