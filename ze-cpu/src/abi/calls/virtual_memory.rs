//! `zeVirtualMem*` and `zePhysicalMem*`.

use std::ffi::c_void;
use std::ptr;

use ze_sys::*;

use crate::abi::pointer::Mut;
use crate::abi::structure::{check_implemented, check_range};
use crate::error::{Error, Result};
use crate::memory::page_size_for;
use crate::objects::HasHandle;
use crate::work::Context;

/// The requested start is only a hint, and is ignored.
pub fn reserve(
    context: ze_context_handle_t,
    _start: *const c_void,
    size: usize,
    out: Mut<*mut c_void>,
) -> Result {
    let memory = &Context::get(context)?.memory;
    out.write_with(|| memory.reserve(size).map(ptr::with_exposed_provenance_mut))
}

pub fn free(context: ze_context_handle_t, start: *const c_void, size: usize) -> Result {
    let memory = &Context::get(context)?.memory;
    memory.free_reservation(start.addr(), size)
}

pub fn page_size(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    size: usize,
    out: Mut<usize>,
) -> Result {
    Context::get(context)?.device(device)?;
    out.write(page_size_for(size))
}

pub fn create_physical(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: Mut<ze_physical_mem_desc_t>,
    out: Mut<ze_physical_mem_handle_t>,
) -> Result {
    let (context, desc) = (Context::get(context)?, desc.as_const().descriptor()?);
    let on_device = ZE_PHYSICAL_MEM_FLAG_ALLOCATE_ON_DEVICE;
    check_implemented("physical memory", desc.flags, on_device)?;
    let device = context.device(device)?;
    let create = || context.memory.create_physical(device, desc.size);
    out.write_with(|| create().map(ptr::without_provenance_mut))
}

pub fn destroy_physical(context: ze_context_handle_t, memory: ze_physical_mem_handle_t) -> Result {
    let context = Context::get(context)?;
    context.memory.destroy_physical(memory.addr())
}

pub fn map(
    context: ze_context_handle_t,
    start: *const c_void,
    size: usize,
    memory: ze_physical_mem_handle_t,
    offset: usize,
    access: ze_memory_access_attribute_t,
) -> Result {
    let context = Context::get(context)?;
    check_range(
        "the access",
        access.0,
        ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY.0,
    )?;
    if access != ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE {
        return Err(Error::not_implemented("mappings that can't be written"));
    }
    context
        .memory
        .map(start.addr(), size, memory.addr(), offset)
}

pub fn unmap(context: ze_context_handle_t, start: *const c_void, size: usize) -> Result {
    let context = Context::get(context)?;
    let check_unused = |mapping: &_| context.scheduler.check_unused(mapping);
    context.memory.unmap(start.addr(), size, check_unused)
}
