//! Thin wrappers over the C API, and all of the backend's calls into it.
//!
//! A wrapper makes each call well formed. Its handle is live, because it owns it and keeps its
//! parent alive. A call that isn't thread-safe takes `&mut self`. Descriptors start from their
//! `Default`, and an extension is chained only if the driver lists it. A `SAFETY` comment here takes
//! those three facts as given.
//!
//! A wrapper can't see when the device has finished with it. That is the one duty of the code above:
//! whatever a list was given is kept until its timeline has passed that point. Once the backend has
//! failed nobody can know that, so from then on dropping a wrapper leaks its object.

#![allow(unsafe_code, reason = "these modules call the C API")]

/// Calls a function of a [`Driver`] in view of the observer, and gives its [`CallResult`].
macro_rules! call {
    ($driver:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $driver.observe(ze_sys::Function::$function, |api| api.$function($($argument),*))
    };
}

/// Makes a call that destroys an object, unless the backend has failed. If the driver refuses, the
/// object lives on, and so its parent must too.
macro_rules! release {
    ($driver:expr, $function:ident $arguments:tt $(, in $parent:expr)?) => {
        if !$driver.has_failed() && !call!($driver, $function $arguments).released() {
            $(std::mem::forget(Arc::clone(&$parent));)?
        }
    };
}

mod answer;
mod capabilities;
mod context;
mod device;
mod event;
pub(super) mod exit;
mod kernel;
mod list;
mod load;
mod memory;
mod module;
mod probe;
mod queue;
mod sysman;

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use answer::CallResult;
use capabilities::Capabilities;
pub(super) use context::Context;
pub(super) use device::{Device, EngineGroup};
pub(super) use event::{Event, EventKind, EventPool};
pub(super) use kernel::Kernel;
pub(super) use list::CommandList;
pub(super) use load::{load, open};
pub(super) use memory::{Allocation, MemoryRange, StagingBlock, StagingSlice};
pub(super) use module::{Module, SpirvInput};
pub(super) use probe::HANG_CHECK;
pub(super) use queue::{Fence, Queue};
use ze_sys::{_ze_driver_handle_t, Api, Function, ZE_RESULT_ERROR_UNINITIALIZED, ze_result_t};

use super::Observer;
use crate::report::Health;
use crate::types::info::{DriverProperties, Version};
use crate::types::{Error, Result};

/// One driver, as one backend sees it.
pub(super) struct Driver {
    api: &'static Api,
    observer: Option<&'static dyn Observer>,
    health: Arc<Health>,
    /// Set as soon as a call reports a lost device, which is before `health` hears of it.
    lost: AtomicBool,
    /// Null while the library starts.
    handle: Handle<_ze_driver_handle_t>,
    describes_errors: bool,
    set_bounds: Option<kernel::SetBounds>,
    pub(super) properties: DriverProperties,
    capabilities: Capabilities,
    slow_destroys: list::SlowDestroys,
}

impl Driver {
    #[inline(always)]
    fn observe(
        &self,
        function: Function,
        call: impl FnOnce(&Api) -> ze_result_t,
    ) -> CallResult<'_> {
        let code = exit::unless_exiting(function, || match self.observer {
            None => call(self.api),
            Some(observer) => {
                observer.enter(function);
                let code = call(self.api);
                observer.leave();
                code
            }
        });
        let code = code.unwrap_or(ZE_RESULT_ERROR_UNINITIALIZED);
        CallResult {
            driver: self,
            function,
            code,
        }
    }

    fn has_failed(&self) -> bool {
        self.lost.load(Ordering::Acquire) || self.health.has_failed()
    }

    fn has_extension(&self, name: &CStr) -> bool {
        self.properties.has_extension(&name.to_string_lossy())
    }
}

/// The driver's name for one of its objects.
struct Handle<T>(*mut T);

// SAFETY: a handle is never dereferenced here, and the C API ties none to a thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`. The wrappers take `&mut self` for calls that aren't thread-safe.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Runs a call that writes a new handle.
    fn create<'a>(call: impl FnOnce(&mut *mut T) -> CallResult<'a>) -> Result<Self> {
        let mut handle = ptr::null_mut();
        call(&mut handle).ok()?;
        Ok(Self(handle))
    }
}

/// Runs a count-then-fill call. `call` gets a null array, then one with room for the count.
fn enumerate<'a, T: Clone + Default>(
    mut call: impl FnMut(&mut u32, *mut T) -> CallResult<'a>,
) -> Result<Vec<T>> {
    let mut count = 0;
    call(&mut count, ptr::null_mut()).ok()?;
    let mut items = vec![T::default(); count as usize];
    if count > 0 {
        call(&mut count, items.as_mut_ptr()).ok()?;
        items.truncate(count as usize);
    }
    Ok(items)
}

/// Runs a call that fills in one structure.
fn query<'a, T: Default>(call: impl FnOnce(&mut T) -> CallResult<'a>) -> Result<T> {
    let mut value = T::default();
    call(&mut value).ok()?;
    Ok(value)
}

/// Takes a refusal as "there is none", unless it is the end of the device.
fn if_any<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error @ Error::DeviceLost(_)) => Err(error),
        answer => Ok(answer.ok()),
    }
}

/// The text in a C array, which may lack its NUL.
fn text(array: &[c_char]) -> String {
    let bytes: &[u8] = bytemuck::cast_slice(array);
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}

fn version(packed: u32) -> Version {
    Version::new((packed >> 16) as u16, packed as u16)
}
