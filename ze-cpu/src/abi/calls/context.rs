//! `zeContext*`.

use std::ptr;
use std::sync::LazyLock;

use ze_sys::*;

use super::driver;
use crate::abi::entry::{self, Export};
use crate::abi::pointer::{Const, Mut};
use crate::abi::structure::check_implemented;
use crate::device::Device;
use crate::error::{Result, require};
use crate::leaks::LiveObjects;
use crate::misuse::require_unless_lenient;
use crate::objects::{HasHandle, registry};
use crate::work::Context;

fn check_descriptor(desc: Const<ze_context_desc_t>) -> Result {
    check_implemented("a context", desc.descriptor()?.flags, ZE_CONTEXT_FLAG_TBD)
}

pub fn create(
    driver: ze_driver_handle_t,
    desc: Const<ze_context_desc_t>,
    out: Mut<ze_context_handle_t>,
) -> Result {
    driver::check(driver)?;
    check_descriptor(desc)?;
    out.write_with(|| Ok(Context::new(Device::ROOTS.into()).register()))
}

pub fn create_for_devices(
    driver: ze_driver_handle_t,
    desc: Const<ze_context_desc_t>,
    count: u32,
    devices: Mut<ze_device_handle_t>,
    out: Mut<ze_context_handle_t>,
) -> Result {
    if count == 0 {
        return create(driver, desc, out);
    }
    driver::check(driver)?;
    check_descriptor(desc)?;
    // SAFETY: `count` is the length of `devices`.
    let devices = unsafe { devices.as_const().slice(count as usize) }?;
    let devices = devices.iter().map(|&handle| Device::get(handle));
    out.write_with(|| Ok(Context::new(devices.collect::<Result<_>>()?).register()))
}

/// `zeDriverGetDefaultContext`. It is the only call that returns a handle instead of a result code,
/// so it has its own wrapper. The handle is null after an error.
#[derive(Clone, Copy)]
pub struct GetDefault;

impl Export<()> for GetDefault {
    type Extern = unsafe extern "C" fn(ze_driver_handle_t) -> ze_context_handle_t;

    fn export<Name: Fn() -> Function + Copy>(self, _: Name) -> Self::Extern {
        static HANDLE: LazyLock<usize> = LazyLock::new(|| {
            let mut context = Context::new(Device::ROOTS.into());
            context.is_default = true;
            context.register().addr()
        });
        extern "C" fn call(driver: ze_driver_handle_t) -> ze_context_handle_t {
            let function = Function::zeDriverGetDefaultContext;
            match entry::enter(function, driver.addr(), || driver::check(driver)) {
                ZE_RESULT_SUCCESS => ptr::without_provenance_mut(*HANDLE),
                _ => ptr::null_mut(),
            }
        }
        call
    }
}

/// A context has to be empty, unless it is lost. In that case its objects are destroyed with it.
pub fn destroy(handle: ze_context_handle_t) -> Result {
    let context = Context::get(handle)?;
    require!(
        !context.is_default,
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "{} is the default context, which belongs to the driver",
        context.lifetime
    );
    let mut left = LiveObjects::among(&registry::all_of(&context));
    left.contexts = 0;
    let is_too_early = left.total() > 0 && !context.scheduler.is_lost();
    require_unless_lenient!(
        !is_too_early,
        ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
        "{} is destroyed before its objects, which would leak: {left}",
        context.lifetime
    );
    Context::destroy(handle)?;
    if is_too_early {
        // As with Intel's driver, the application can still destroy the objects.
        return Ok(());
    }
    for object in registry::all_of(&context) {
        registry::remove(&*object);
    }
    let memory = &context.memory;
    memory.free_virtual_memory();
    (memory.allocations().iter()).try_for_each(|allocation| memory.free(allocation))
}

pub fn status(context: ze_context_handle_t) -> Result {
    Context::get(context)?.scheduler.status()
}

/// The CPU's caches are coherent, so there is nothing to flush.
pub fn system_barrier(context: ze_context_handle_t, device: ze_device_handle_t) -> Result {
    Context::get(context)?.device(device).map(drop)
}
