//! Turns a call's result code into an error.

use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ze_sys::*;

use super::Driver;
use crate::report::{Activity, Operation};
use crate::types::{Cause, CrashReport, Error, Result};

/// The result code of a driver call. Convert it before the thread's next driver call, which would
/// replace the driver's description of the error.
#[must_use]
pub(super) struct CallResult<'a> {
    pub(super) driver: &'a Driver,
    pub(super) function: Function,
    pub(super) code: ze_result_t,
}

impl CallResult<'_> {
    #[inline]
    pub(super) fn check(self) -> Result<()> {
        match self.code {
            ZE_RESULT_SUCCESS => Ok(()),
            _ => Err(self.error()),
        }
    }

    /// Converts the result of a wait or query: `ZE_RESULT_NOT_READY` becomes `Ok(false)`.
    #[inline]
    pub(super) fn ready(self) -> Result<bool> {
        match self.code {
            ZE_RESULT_NOT_READY => Ok(false),
            _ => self.check().map(|()| true),
        }
    }

    /// Whether a call destroyed its object. A destructor can't return an error, so a lost device is
    /// recorded directly in the backend's health.
    pub(super) fn released(self) -> bool {
        let released = self.code == ZE_RESULT_SUCCESS;
        if self.is_device_lost() {
            let health = &self.driver.health;
            health.fail(self.error(), Activity::of(Operation::Destroy));
        }
        released
    }

    pub(super) fn is_device_lost(&self) -> bool {
        is_device_lost(self.code)
    }

    /// Converts the code into an error.
    /// [`Context::annotate_and_detect_device_loss`](super::Context::annotate_and_detect_device_loss)
    /// later adds what the backend was doing.
    #[inline(always)]
    pub(super) fn error(self) -> Error {
        // Passing the fields separately lets a `CallResult` stay in registers on the successful
        // path.
        Self::describe(self.driver, self.function, self.code)
    }

    #[cold]
    #[inline(never)]
    fn describe(driver: &Driver, function: Function, code: ze_result_t) -> Error {
        let description = driver.last_error();
        if is_device_lost(code) {
            return driver.device_lost(Some(function.name().to_owned()), description);
        }
        match code {
            ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY
            | ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
            | ZE_RESULT_ERROR_UNSUPPORTED_SIZE => Error::OutOfMemory {
                detail: join(&format!("{function} failed with {code:?}"), &description),
            },
            ZE_RESULT_ERROR_UNSUPPORTED_FEATURE | ZE_RESULT_ERROR_UNSUPPORTED_VERSION => {
                let needs = format!(
                    "a loader and a driver that implement it, of Level Zero {} or later",
                    first_version_with(function)
                );
                Error::unsupported(format!("this use of {function}"), needs)
            }
            ZE_RESULT_ERROR_INVALID_ARGUMENT if is_refused_by_lifetime_check(function) => {
                Error::Driver {
                    call: function.name().to_owned(),
                    code: code.0,
                    detail: join(LIFETIME_CHECK, &description),
                }
            }
            _ => Error::Driver {
                call: function.name().to_owned(),
                code: code.0,
                detail: description,
            },
        }
    }
}

impl Driver {
    /// Records that the device is lost, and returns the corresponding error.
    pub(super) fn device_lost(&self, call: Option<String>, detail: String) -> Error {
        self.lost.store(true, Ordering::Release);
        super::exit::note_lost_device();
        let mut report = CrashReport::new(Cause::DeviceLost { detail });
        report.call = call;
        Error::DeviceLost(Arc::new(report))
    }

    /// Returns the driver's description of this thread's last error, or an empty string.
    fn last_error(&self) -> String {
        if super::exit::is_exiting() {
            return super::exit::EXITING_PROBLEM.to_owned();
        }
        if !self.describes_errors {
            return String::new();
        }
        let mut text = ptr::null();
        // SAFETY: `describes_errors` is set only if the driver accepts this handle in this call,
        // which writes one pointer.
        let result = unsafe {
            call!(
                self,
                zeDriverGetLastErrorDescription(self.handle.0, &mut text)
            )
        };
        if result.code != ZE_RESULT_SUCCESS || text.is_null() {
            return String::new();
        }
        // SAFETY: the driver returned a C string, which stays valid until this thread's next call.
        let text = unsafe { CStr::from_ptr(text) };
        text.to_string_lossy().trim().to_owned()
    }
}

const LIFETIME_CHECK: &str = "ZE_ENABLE_HANDLE_LIFETIME is set, and with it the loader's validation \
                              layer refuses every append to an immediate list; unset it";

fn is_refused_by_lifetime_check(function: Function) -> bool {
    let variables = ["ZE_ENABLE_VALIDATION_LAYER", "ZE_ENABLE_HANDLE_LIFETIME"];
    let is_on = |name| std::env::var_os(name).is_some_and(|value| value == "1");
    function.name().starts_with("zeCommandListAppend") && variables.into_iter().all(is_on)
}

fn is_device_lost(code: ze_result_t) -> bool {
    matches!(
        code,
        ZE_RESULT_ERROR_DEVICE_LOST | ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET
    )
}

/// Returns `first: second`, or only `first` if `second` is empty.
pub(super) fn join(first: &str, second: &str) -> String {
    match second {
        "" => first.to_owned(),
        _ => format!("{first}: {second}"),
    }
}

/// Returns the Level Zero version that introduced a function. This covers only the functions that
/// the backend calls.
fn first_version_with(function: Function) -> &'static str {
    match function {
        Function::zePhysicalMemGetProperties => "1.15",
        Function::zeInitDrivers => "1.10",
        Function::zeCommandListImmediateAppendCommandListsExp
        | Function::zeCommandListGetNextCommandIdExp
        | Function::zeCommandListUpdateMutableCommandsExp => "1.9",
        Function::zeCommandListHostSynchronize => "1.6",
        Function::zesInit | Function::zesDriverGet | Function::zesDeviceGet => "1.5",
        Function::zeDevicePciGetPropertiesExt => "1.3",
        Function::zeKernelSetGlobalOffsetExp | Function::zeDeviceGetGlobalTimestamps => "1.1",
        _ => "1.0",
    }
}
