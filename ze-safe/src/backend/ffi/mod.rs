//! Thin wrappers over the C API. All of the backend's driver calls are made here.
//!
//! Every `SAFETY` comment in this folder relies on three rules without repeating them:
//! - A wrapper's handle is valid, because the wrapper owns it and keeps its parent object alive.
//! - A call that isn't thread-safe takes `&mut self`, or is an `unsafe fn` that says so.
//! - Descriptors start from their `Default`, and an extension structure is chained only if the
//!   driver lists that extension.
//!
//! A wrapper can't tell when the device has finished with an object. The device gets work only
//! through command lists, so that duty is the safety requirement of creating a [`CommandList`]: the
//! list, and everything that its commands refer to, must be kept until those commands have
//! finished. Once the backend has failed, it is impossible to know when that is, so from then on
//! dropping a wrapper leaks its driver object.
//!
//! The `unsafe` methods of [`Kernel`], [`ArgumentSetter`] and [`Fence`] share one more requirement:
//! the caller holds an [`exit::DriverCallLock`], so that the driver can't shut down during the
//! call.

#![allow(unsafe_code, reason = "these modules call the C API")]

/// Calls a function of a [`Driver`] through [`Driver::observe`], and returns a [`CallResult`].
macro_rules! call {
    ($driver:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $driver.observe(ze_sys::Function::$function, |api| api.$function($($argument),*))
    };
}

/// Makes a call that destroys an object, unless the backend has failed. If the call fails, the
/// object still exists and still depends on its parent. With `on_failure_leak_parent: parent`, the
/// parent is then leaked.
macro_rules! release {
    ($driver:expr, $function:ident $arguments:tt $(, on_failure_leak_parent: $parent:expr)?) => {
        if !$driver.has_failed() && !call!($driver, $function $arguments).released() {
            $(std::mem::forget(Arc::clone(&$parent));)?
        }
    };
}

mod background;
mod capabilities;
mod context;
mod deferred_frees;
mod device;
pub(super) mod dma_buf;
mod event;
pub(super) mod exit;
mod features;
mod kernel;
mod list;
mod load;
mod memory;
mod module;
mod probe;
pub mod properties;
mod queue;
mod reservation;
mod result;
mod staging;
mod sysman;

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use capabilities::Capabilities;
pub(super) use context::Context;
pub(super) use device::Device;
use device::EngineGroup;
pub(super) use event::{Event, EventKind, EventPool};
pub(super) use kernel::{ArgumentSetter, Kernel, KernelArgument};
pub(super) use list::{CommandId, CommandList, Mutations};
pub(super) use load::{load, open};
pub(super) use memory::{MemoryRange, UsmAllocation};
pub(super) use module::{Module, SpirvInput};
pub(super) use probe::HANG_CHECK;
pub(super) use queue::{Fence, Queue};
pub(super) use reservation::Reservation;
use result::CallResult;
pub(super) use staging::{StagingBlock, StagingSlice};
use ze_sys::{_ze_driver_handle_t, Api, Function, ZE_RESULT_ERROR_UNINITIALIZED, ze_result_t};

use super::threads::ObserverHandle;
use crate::report::{Health, RunningCall};
use crate::types::info::{DriverProperties, Version};
use crate::types::{Error, Result};

/// One Level Zero driver, with the state that one backend keeps for it.
pub(super) struct Driver {
    api: &'static Api,
    observer: ObserverHandle,
    health: Arc<Health>,
    /// Set as soon as a call reports a lost device, which is before the error is recorded in
    /// `health`.
    lost: AtomicBool,
    /// This is null until the loader has listed the drivers.
    handle: Handle<_ze_driver_handle_t>,
    /// Whether `zeDriverGetLastErrorDescription` can be called with `handle`.
    describes_errors: bool,
    set_bounds: Option<kernel::SetBounds>,
    set_recorded_bounds: Option<list::SetRecordedBounds>,
    pub(super) properties: DriverProperties,
    capabilities: Capabilities,
    slow_destroys: background::SlowDestroys,
    deferred_frees: OnceLock<&'static deferred_frees::DeferredFrees>,
    has_started_sysman: AtomicBool,
}

impl Driver {
    /// Makes a driver call, and records it for the watchdog and crash reports.
    /// [`exit::unless_exiting`] decides whether it is skipped while the process exits.
    #[inline(always)]
    fn observe(
        &self,
        function: Function,
        call: impl FnOnce(&Api) -> ze_result_t,
    ) -> CallResult<'_> {
        self.call_without_recording(
            function,
            #[inline(always)]
            |api| {
                let _record = self.record_call(function);
                call(api)
            },
        )
    }

    /// Tells the watchdog and crash reports that this thread is in `function`, until the returned
    /// value is dropped.
    #[inline(always)]
    fn record_call(&self, function: Function) -> Option<RunningCall> {
        self.observer.status().map(|it| it.begin_call(function))
    }

    /// Like [`observe`](Self::observe), for a caller that has already recorded the call.
    #[inline(always)]
    fn call_without_recording(
        &self,
        function: Function,
        call: impl FnOnce(&Api) -> ze_result_t,
    ) -> CallResult<'_> {
        let _lock = self.lock_deferred_frees(function);
        #[cfg(test)]
        let _running = self.observer.0.map(|it| it.count_call(function));
        let code = exit::unless_exiting(
            function,
            #[inline(always)]
            || call(self.api),
        );
        CallResult {
            driver: self,
            function,
            code: code.unwrap_or(ZE_RESULT_ERROR_UNINITIALIZED),
        }
    }

    fn has_failed(&self) -> bool {
        self.lost.load(Ordering::Acquire) || self.health.has_failed()
    }

    /// Returns the address of a function that only some drivers have, or null.
    fn extension_function(&self, name: &CStr) -> Result<*mut c_void> {
        let (name, mut address) = (name.as_ptr(), ptr::null_mut());
        // SAFETY: the name is a C string, and the call writes one pointer.
        let result = unsafe {
            call!(
                self,
                zeDriverGetExtensionFunctionAddress(self.handle.0, name, &mut address)
            )
        };
        Ok(none_on_error(result.check())?.map_or(ptr::null_mut(), |()| address))
    }

    fn has_extension(&self, name: &CStr) -> bool {
        self.properties.has_extension(&name.to_string_lossy())
    }
}

/// A Level Zero handle that can be shared between threads.
struct Handle<T>(*mut T);

// SAFETY: a handle is never dereferenced here, and Level Zero doesn't tie handles to threads.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`. The wrappers take `&mut self` for calls that aren't thread-safe.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Runs a call that writes a new handle.
    fn create<'a>(call: impl FnOnce(&mut *mut T) -> CallResult<'a>) -> Result<Self> {
        query(call).map(Self)
    }
}

/// Runs a call that lists items. `call` first gets a null array, to query the count, and then an
/// array with room for that many items.
fn enumerate<'a, N: Copy + Default + TryInto<usize>, T: Clone + Default>(
    mut call: impl FnMut(&mut N, *mut T) -> CallResult<'a>,
) -> Result<Vec<T>> {
    let len = |count: N| count.try_into().unwrap_or(0);
    let mut count = N::default();
    call(&mut count, ptr::null_mut()).check()?;
    let mut items = vec![T::default(); len(count)];
    if !items.is_empty() {
        call(&mut count, items.as_mut_ptr()).check()?;
        items.truncate(len(count));
    }
    Ok(items)
}

/// Runs a call that fills in one structure.
fn query<'a, T: Default>(call: impl FnOnce(&mut T) -> CallResult<'a>) -> Result<T> {
    let mut value = T::default();
    call(&mut value).check()?;
    Ok(value)
}

/// Turns any error into `None`, except for a lost device.
fn none_on_error<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error @ Error::DeviceLost(_)) => Err(error),
        result => Ok(result.ok()),
    }
}

/// Converts a C character array, which may lack a terminating NUL, into a string.
fn text(array: &[c_char]) -> String {
    let bytes: &[u8] = bytemuck::cast_slice(array);
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}

fn version(packed: u32) -> Version {
    Version::new((packed >> 16) as u16, packed as u16)
}
