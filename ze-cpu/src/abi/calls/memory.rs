//! `zeMem*`, and residency.

use std::ffi::c_void;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ze_sys::*;

use crate::abi::pointer::{Const, Mut};
use crate::abi::structure::{Structure, check_implemented, check_range};
use crate::device::Device;
use crate::engine::MemoryKind;
use crate::error::{Error, Result, require};
use crate::memory::{Allocation, Request, Sharing};
use crate::objects::HasHandle;
use crate::os;
use crate::work::Context;

/// Intel's `ZEX_HOST_MEM_ALLOC_FLAG_USE_HOST_PTR`. With this flag, `zeMemAllocHost` finds the address
/// of the application's own memory in its output, and uses that memory.
const USE_HOST_POINTER: u32 = 1 << 30;

/// Reads a descriptor, and whether its chain allows an allocation above the usual size
/// limit. That extension has an experimental and a standard structure.
fn read_chain<T: Structure>(desc: Const<T>, others: &[u32]) -> Result<(T, bool)> {
    type Experimental = ze_relaxed_allocation_limits_exp_desc_t;
    type Standard = ze_relaxed_allocation_limits_ext_desc_t;
    let fields =
        desc.descriptor_with(&[&[Experimental::stype(), Standard::stype()], others].concat())?;
    let mut flags = 0;
    if let Some(limits) = desc.extension::<Experimental>()? {
        flags |= limits.read()?.flags;
    }
    if let Some(limits) = desc.extension::<Standard>()? {
        flags |= limits.read()?.flags;
    }
    let max_size = ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE;
    check_implemented("the relaxed limits", flags, max_size)?;
    Ok((fields, flags == max_size))
}

/// Checks the descriptor, and returns whether it relaxes the limit on size. All the flags of the
/// specification are hints.
fn check_device_desc(desc: Const<ze_device_mem_alloc_desc_t>, others: &[u32]) -> Result<bool> {
    let (desc, is_relaxed) = read_chain(desc, others)?;
    check_implemented("device memory", desc.flags, 0x7)?;
    Ok(is_relaxed)
}

/// Like [`check_device_desc`], but also accepts `extra_flags`, and returns the flags too.
fn check_host_desc(desc: Const<ze_host_mem_alloc_desc_t>, extra_flags: u32) -> Result<(u32, bool)> {
    let (desc, is_relaxed) = read_chain(desc, &[])?;
    check_implemented("host memory", desc.flags, 0x1f | extra_flags)?;
    Ok((desc.flags, is_relaxed))
}

type Export = ze_external_memory_export_desc_t;
type Import = ze_external_memory_import_fd_t;
const DMA_BUF: u32 = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;

fn read_sharing(desc: Const<ze_device_mem_alloc_desc_t>) -> Result<Sharing> {
    let (flags, sharing) = match (desc.extension::<Import>()?, desc.extension::<Export>()?) {
        (Some(import), _) => import.read().map(|it| (it.flags, Sharing::Import(it.fd)))?,
        (None, Some(export)) => (export.read()?.flags, Sharing::Export),
        (None, None) => (0, Sharing::None),
    };
    check_implemented("external memory", flags, DMA_BUF)?;
    Ok(sharing)
}

pub fn external_properties(
    device: ze_device_handle_t,
    out: Mut<ze_device_external_memory_properties_t>,
) -> Result {
    Device::get(device)?;
    out.write_properties(ze_device_external_memory_properties_t {
        memoryAllocationImportTypes: DMA_BUF,
        memoryAllocationExportTypes: DMA_BUF,
        ..Default::default()
    })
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
        relaxed: check_device_desc(desc, &[Export::stype(), Import::stype()])?,
        sharing: read_sharing(desc)?,
        host_pointer: None,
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
    let (flags, relaxed) = check_host_desc(desc, USE_HOST_POINTER)?;
    let host_pointer = (flags & USE_HOST_POINTER != 0).then(|| out.as_const().read());
    let request = Request {
        kind: MemoryKind::Host,
        device: None,
        size,
        alignment,
        relaxed,
        sharing: Sharing::None,
        host_pointer: host_pointer
            .transpose()?
            .and_then(|it| NonNull::new(it.cast())),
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
        relaxed: check_device_desc(device_desc, &[])? | check_host_desc(host_desc, 0)?.1,
        sharing: Sharing::None,
        host_pointer: None,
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

/// Returns the allocation that the application may free through this pointer.
fn allocation_to_free(context: &Context, pointer: *mut c_void) -> Result<Arc<Allocation>> {
    let allocation = allocation(context, pointer.addr(), 0)?;
    require!(
        !allocation.is_variable(),
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "{pointer:p} is a variable of {}",
        allocation.lifetime
    );
    require!(
        !allocation.is_run(),
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "{pointer:p} is in {}, which only zeVirtualMemFree can free",
        allocation.lifetime
    );
    require!(
        pointer.addr() == allocation.address(),
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "{pointer:p} is not the start of {}",
        allocation.lifetime
    );
    Ok(allocation)
}

pub fn free(context: ze_context_handle_t, pointer: *mut c_void) -> Result {
    let context = Context::get(context)?;
    let allocation = allocation_to_free(&context, pointer)?;
    context.scheduler.check_unused(&allocation.lifetime)?;
    context.memory.free(&allocation)
}

pub fn free_with_policy(
    handle: ze_context_handle_t,
    desc: Const<ze_memory_free_ext_desc_t>,
    pointer: *mut c_void,
) -> Result {
    let context = Context::get(handle)?;
    let policy = desc.descriptor()?.freePolicy;
    let defer = ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE;
    check_range("the policy", policy, defer)?;
    let allocation = allocation_to_free(&context, pointer)?;
    if policy == defer {
        return context.free_when_unused(allocation);
    }
    if policy == ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE {
        context.scheduler.wait_until_unused(&allocation.lifetime);
    }
    free(handle, pointer)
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
    if out
        .as_const()
        .extension::<ze_external_memory_export_fd_t>()?
        .is_some()
    {
        let exported = |it: &Arc<Allocation>| it.exported.lock().as_ref().map(AsRawFd::as_raw_fd);
        let fd = allocation.as_ref().and_then(exported).ok_or_else(|| {
            let message = format!(
                "{pointer:p} was allocated without ze_external_memory_export_desc_t, so Intel's \
                 driver might export its neighbours too"
            );
            Error::misuse(ZE_RESULT_ERROR_INVALID_ARGUMENT, message)
        })?;
        out.write_extension(ze_external_memory_export_fd_t {
            flags: DMA_BUF,
            fd,
            ..Default::default()
        })?;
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
