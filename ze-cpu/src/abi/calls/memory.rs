//! `zeMem*`, and residency.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use ze_sys::*;

use crate::abi::pointer::{Const, Mut};
use crate::abi::structure::Structure;
use crate::device::Device;
use crate::engine::MemoryKind;
use crate::error::{Error, Result, require};
use crate::memory::{Allocation, Request};
use crate::objects::HasHandle;
use crate::os;
use crate::work::Context;

/// Checks a descriptor, and returns whether its chain allows an allocation above the usual size
/// limit.
fn is_relaxed<T: Structure>(desc: Const<T>) -> Result<bool> {
    desc.descriptor()?;
    let Some(limits) = desc.extension::<ze_relaxed_allocation_limits_exp_desc_t>()? else {
        return Ok(false);
    };
    Ok(limits.read()?.flags & ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE != 0)
}

fn allocate(context: &Context, request: Request, out: Mut<*mut c_void>) -> Result {
    out.write_with(|| {
        context
            .memory
            .allocate(request)
            .map(ptr::with_exposed_provenance_mut)
    })
}

pub fn allocate_device(
    context: ze_context_handle_t,
    desc: Const<ze_device_mem_alloc_desc_t>,
    size: usize,
    alignment: usize,
    device: ze_device_handle_t,
    out: Mut<*mut c_void>,
) -> Result {
    let context = Context::get(context)?;
    let request = Request {
        kind: MemoryKind::Device,
        device: Some(context.device(device)?),
        size,
        alignment,
        relaxed: is_relaxed(desc)?,
    };
    allocate(&context, request, out)
}

pub fn allocate_host(
    context: ze_context_handle_t,
    desc: Const<ze_host_mem_alloc_desc_t>,
    size: usize,
    alignment: usize,
    out: Mut<*mut c_void>,
) -> Result {
    let request = Request {
        kind: MemoryKind::Host,
        device: None,
        size,
        alignment,
        relaxed: is_relaxed(desc)?,
    };
    allocate(&*Context::get(context)?, request, out)
}

pub fn allocate_shared(
    context: ze_context_handle_t,
    device_desc: Const<ze_device_mem_alloc_desc_t>,
    host_desc: Const<ze_host_mem_alloc_desc_t>,
    size: usize,
    alignment: usize,
    device: ze_device_handle_t,
    out: Mut<*mut c_void>,
) -> Result {
    let context = Context::get(context)?;
    let device = (!device.is_null()).then(|| context.device(device));
    let request = Request {
        kind: MemoryKind::Shared,
        device: device.transpose()?,
        size,
        alignment,
        relaxed: is_relaxed(device_desc)? | is_relaxed(host_desc)?,
    };
    allocate(&context, request, out)
}

/// Returns the allocation that contains a range. Ordinary host memory is an error here.
pub(super) fn allocation(
    context: &Context,
    address: usize,
    size: usize,
) -> Result<Arc<Allocation>> {
    context.memory.resolve(address, size)?.ok_or_else(|| {
        let message = format!("{address:#x} is in no allocation");
        Error::misuse(ZE_RESULT_ERROR_INVALID_ARGUMENT, message)
    })
}

pub fn free(context: ze_context_handle_t, pointer: *mut c_void) -> Result {
    let context = Context::get(context)?;
    let allocation = allocation(&context, pointer.addr(), 0)?;
    require!(
        !allocation.is_variable(),
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "{pointer:p} is a variable of {}",
        allocation.lifetime
    );
    require!(
        pointer.addr() == allocation.address(),
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "{pointer:p} is not the start of {}",
        allocation.lifetime
    );
    context.scheduler.check_unused(&allocation.lifetime)?;
    context.memory.free(&allocation)
}

pub fn properties(
    context: ze_context_handle_t,
    pointer: *const c_void,
    out: Mut<ze_memory_allocation_properties_t>,
    device_out: Mut<ze_device_handle_t>,
) -> Result {
    let allocation = Context::get(context)?.memory.find(pointer.addr());
    let mut properties = ze_memory_allocation_properties_t::default();
    if let Some(allocation) = &allocation {
        properties.type_ = match allocation.region.kind() {
            MemoryKind::Host => ZE_MEMORY_TYPE_HOST,
            MemoryKind::Device => ZE_MEMORY_TYPE_DEVICE,
            MemoryKind::Shared => ZE_MEMORY_TYPE_SHARED,
        };
        properties.id = allocation.id;
        properties.pageSize = os::page_size() as u64;
    }
    out.write_properties(properties)?;
    let device = allocation.and_then(|it| it.device);
    let handle = device.map_or(ptr::null_mut(), Device::handle);
    device_out.write_optional(handle)
}

pub fn address_range(
    context: ze_context_handle_t,
    pointer: *const c_void,
    base: Mut<*mut c_void>,
    size: Mut<usize>,
) -> Result {
    let Some(allocation) = Context::get(context)?.memory.find(pointer.addr()) else {
        let message = format!("{pointer:p} is in no allocation");
        return Err(Error::new(ZE_RESULT_ERROR_INVALID_ARGUMENT, message));
    };
    base.write_optional(ptr::with_exposed_provenance_mut(allocation.address()))?;
    size.write_optional(allocation.size())
}

/// All memory is always resident, so `zeContextMakeMemoryResident` and `zeContextEvictMemory` only
/// check their arguments.
pub fn set_residency(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    pointer: *mut c_void,
    size: usize,
) -> Result {
    let context = Context::get(context)?;
    context.device(device)?;
    allocation(&context, pointer.addr(), size).map(drop)
}
