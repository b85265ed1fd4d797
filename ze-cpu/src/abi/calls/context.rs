//! `zeContext*`.

use ze_sys::*;

use super::driver;
use crate::abi::pointer::{Const, Mut};
use crate::device::Device;
use crate::error::{Result, require};
use crate::leaks::LiveObjects;
use crate::objects::{HasHandle, registry};
use crate::work::Context;

pub fn create(
    driver: ze_driver_handle_t,
    desc: Const<ze_context_desc_t>,
    out: Mut<ze_context_handle_t>,
) -> Result {
    driver::check(driver)?;
    desc.descriptor()?;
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
    desc.descriptor()?;
    // SAFETY: `count` is the length of `devices`.
    let devices = unsafe { devices.as_const().slice(count as usize) }?;
    let devices = devices.iter().map(|&handle| Device::get(handle));
    out.write_with(|| Ok(Context::new(devices.collect::<Result<_>>()?).register()))
}

/// A context has to be empty, unless it is lost. In that case its objects are destroyed with it.
pub fn destroy(handle: ze_context_handle_t) -> Result {
    let context = Context::get(handle)?;
    let is_ours = |owner: Option<&Context>| owner.is_some_and(|it| it.handle() == handle);
    let mut left = LiveObjects::matching(is_ours);
    left.contexts = 0;
    require!(
        left.total() == 0 || context.scheduler.is_lost(),
        ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
        "{} is destroyed before its objects, which would leak: {left}",
        context.lifetime
    );
    Context::destroy(handle)?;
    for object in registry::all() {
        if is_ours(object.context()) {
            registry::remove(&*object);
        }
    }
    let memory = &context.memory;
    (memory.allocations().iter()).try_for_each(|allocation| memory.free(allocation))
}

pub fn status(context: ze_context_handle_t) -> Result {
    Context::get(context)?.scheduler.status()
}

/// The CPU's caches are coherent, so there is nothing to flush.
pub fn system_barrier(context: ze_context_handle_t, device: ze_device_handle_t) -> Result {
    Context::get(context)?.device(device).map(drop)
}
