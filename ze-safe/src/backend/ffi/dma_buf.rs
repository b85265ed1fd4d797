//! Device memory that is shared as a dma-buf.
//!
//! Drivers differ in which descriptors they close, and Intel's can hand out the same memory twice.
//! This module hides both from the rest of the backend.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Weak};
use std::{mem, ptr};

use parking_lot::Mutex;
use ze_sys::*;

use super::capabilities::{closes_exported_descriptors, closes_imported_descriptors};
use super::{Context, Device, Driver, Handle, UsmAllocation, query};
use crate::protocol::Descriptor;
use crate::protocol::reservation::PAGE;
use crate::types::{Error, Result, push_weak};

const DMA_BUF: u32 = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
/// The page size of physical memory that is shorter than a [`PAGE`].
const SMALL_PAGE: u64 = 64 << 10;

/// The device and inode of a dma-buf, which are the same for all its descriptors.
type Identity = (u64, u64);

/// The last dma-buf that this process has exported from each address.
static EXPORTED: Mutex<BTreeMap<u64, Identity>> = Mutex::new(BTreeMap::new());
/// The dma-bufs that this process's allocations have.
static IN_USE: Mutex<Vec<Weak<DmaBufRecord>>> = Mutex::new(Vec::new());

/// What an allocation keeps for as long as it is a dma-buf.
struct DmaBufRecord {
    identity: Identity,
    driver: Arc<Driver>,
    /// The driver's own descriptor, if the driver never closes it.
    _driver_descriptor: Option<OwnedFd>,
}

/// Allocates device memory that has a dma-buf to itself, and has never been exported before.
pub(crate) fn allocate_exportable(
    context: &Arc<Context>,
    device: &Device,
    len: u64,
) -> Result<(UsmAllocation, Descriptor)> {
    check_support(device, |it| it.memoryAllocationExportTypes)?;
    // Without this structure, Intel's driver may export a whole pool of small allocations.
    let export = ze_external_memory_export_desc_t {
        flags: DMA_BUF,
        ..Default::default()
    };
    // On a B580, Intel's driver caches freed allocations and returns them again, even though another
    // process may still have their dma-bufs. It never caches one that was imported.
    if context.capabilities().physical_exports {
        let file = export_physical_memory(context, device, len, &export)?;
        return Ok((import(context, device, &file, len)?, file));
    }
    // The cached allocations are held until the driver has to make a new one.
    let mut reused = Vec::new();
    loop {
        // SAFETY: this is an extension of a device allocation's descriptor, and it outlives the call.
        let mut allocation = unsafe {
            UsmAllocation::extended(context, device, len, ptr::from_ref(&export).cast())
        }?;
        let (file, record) = export_allocation(context, &allocation)?;
        let (identity, address) = (record.identity, allocation.range(0, 0).address());
        let record = Arc::new(record);
        push_weak(&mut IN_USE.lock(), Arc::downgrade(&record));
        allocation.dma_buf = Some(record);
        if EXPORTED.lock().insert(address, identity) != Some(identity) {
            return Ok((allocation, file));
        }
        reused.push(allocation);
    }
}

/// Creates a dma-buf of at least `len` bytes, for which the driver has no allocation.
fn export_physical_memory(
    context: &Context,
    device: &Device,
    len: u64,
    export: &ze_external_memory_export_desc_t,
) -> Result<Descriptor> {
    let (driver, owner) = (&context.driver, context.handle.0);
    let device = context.device_handle(device)?;
    let mut desc = ze_physical_mem_desc_t {
        pNext: ptr::from_ref(export).cast(),
        size: len.next_multiple_of(if len < PAGE { SMALL_PAGE } else { PAGE }) as usize,
        ..Default::default()
    };
    // SAFETY: the size is a whole number of pages, and `export` outlives the call.
    let memory = Handle::create(|out| unsafe {
        call!(driver, zePhysicalMemCreate(owner, device, &mut desc, out))
    })?;
    let exported = query_descriptor(|next| {
        let mut properties = ze_physical_mem_properties_t {
            pNext: next,
            ..Default::default()
        };
        // SAFETY: the memory is alive, and both structures outlive the call.
        unsafe {
            call!(
                driver,
                zePhysicalMemGetProperties(owner, memory.0, &mut properties)
            )
        }
        .check()
    });
    let exported = exported.map(|number| {
        // SAFETY: the descriptor stays open at least until the memory is destroyed.
        let file = unsafe { BorrowedFd::borrow_raw(number) };
        (number, identify(file), Descriptor::duplicate(file))
    });
    // SAFETY: the memory has never been mapped. Its dma-buf keeps the pages alive.
    unsafe { release!(driver, zePhysicalMemDestroy(owner, memory.0)) };
    let (number, identity, file) = exported?;
    // SAFETY: the dma-buf is new, so if `number` still refers to it, it is the driver's descriptor.
    // That has no owner any more, since the driver only knew it as part of the memory.
    unsafe { close_if_same(number, identity?) };
    file
}

/// Closes a descriptor, unless the driver has closed it. The specification doesn't say who has to.
///
/// # Safety
/// If `number` is open and refers to this dma-buf, the caller owns it.
unsafe fn close_if_same(number: RawFd, identity: Identity) {
    // SAFETY: zero is a valid value for every field. `fstat` accepts a number that is not open, and
    // the caller owns a descriptor that passes the test.
    unsafe {
        let mut status = mem::zeroed::<libc::stat>();
        if libc::fstat(number, &mut status) == 0 && (status.st_dev, status.st_ino) == identity {
            drop(OwnedFd::from_raw_fd(number));
        }
    }
}

/// Returns the driver's descriptor for some memory. `get_properties` has to query that memory's
/// properties, with its argument as their `pNext`.
fn query_descriptor(get_properties: impl FnOnce(*mut c_void) -> Result<()>) -> Result<RawFd> {
    let mut export = ze_external_memory_export_fd_t {
        flags: DMA_BUF,
        fd: -1,
        ..Default::default()
    };
    get_properties(ptr::from_mut(&mut export).cast())?;
    (export.fd >= 0)
        .then_some(export.fd)
        .ok_or_else(unsupported)
}

fn export_allocation(
    context: &Context,
    allocation: &UsmAllocation,
) -> Result<(Descriptor, DmaBufRecord)> {
    let (driver, start) = (&context.driver, allocation.range(0, 0).start);
    let number = query_descriptor(|next| {
        let mut properties = ze_memory_allocation_properties_t {
            pNext: next,
            ..Default::default()
        };
        // SAFETY: the pointer is the start of a live allocation, and both structures outlive the call.
        unsafe {
            call!(
                driver,
                zeMemGetAllocProperties(context.handle.0, start, &mut properties, ptr::null_mut())
            )
        }
        .check()
    })?;
    let is_ours = !closes_exported_descriptors(&driver.properties);
    // SAFETY: the descriptor stays open at least until the allocation is freed. If the driver never
    // closes it, it has no other owner, since each allocation is exported only once.
    let (file, driver_descriptor) = unsafe {
        let driver_descriptor = is_ours.then(|| OwnedFd::from_raw_fd(number));
        (BorrowedFd::borrow_raw(number), driver_descriptor)
    };
    let record = DmaBufRecord {
        identity: identify(file)?,
        driver: Arc::clone(driver),
        _driver_descriptor: driver_descriptor,
    };
    Ok((Descriptor::duplicate(file)?, record))
}

/// Makes an allocation of the first `len` bytes of a dma-buf, which has at least that many.
pub(crate) fn import(
    context: &Arc<Context>,
    device: &Device,
    file: &Descriptor,
    len: u64,
) -> Result<UsmAllocation> {
    check_support(device, |it| it.memoryAllocationImportTypes)?;
    let record = register_import(&context.driver, identify(file.get()?)?)?;
    let file = file.to_owned()?;
    let import = ze_external_memory_import_fd_t {
        flags: DMA_BUF,
        fd: file.as_raw_fd(),
        ..Default::default()
    };
    // SAFETY: this is an extension of a device allocation's descriptor, and it outlives the call.
    let imported =
        unsafe { UsmAllocation::extended(context, device, len, ptr::from_ref(&import).cast()) };
    let mut allocation = imported.map_err(|error| match error {
        Error::Driver { code, .. } if code == ZE_RESULT_ERROR_INVALID_ARGUMENT.0 => Error::invalid(
            format!(
                "the descriptor is not a dma-buf that {} can use",
                device.properties.name
            ),
            "pass one that this library, Vulkan or VA-API has exported for that device",
        ),
        error => error,
    })?;
    if closes_imported_descriptors(&context.driver.properties) {
        let _ = file.into_raw_fd();
    }
    allocation.dma_buf = Some(record);
    Ok(allocation)
}

/// Refuses a dma-buf that an allocation of this process has already. Linux would give the driver
/// the same handle for both, which i915 rejects in one submission and release 22.43 closes twice.
fn register_import(driver: &Arc<Driver>, identity: Identity) -> Result<Arc<DmaBufRecord>> {
    let mut in_use = IN_USE.lock();
    let is_same = |it: Arc<DmaBufRecord>| it.identity == identity && !it.driver.has_failed();
    if in_use.iter().filter_map(Weak::upgrade).any(is_same) {
        return Err(Error::invalid(
            "the driver's process already has a buffer for this dma-buf",
            "use that buffer, or drop it and call `trim` on its context; two runtimes can share a \
             dma-buf if one has a worker",
        ));
    }
    let record = Arc::new(DmaBufRecord {
        identity,
        driver: Arc::clone(driver),
        _driver_descriptor: None,
    });
    push_weak(&mut in_use, Arc::downgrade(&record));
    Ok(record)
}

fn identify(file: BorrowedFd<'_>) -> Result<Identity> {
    let status = rustix::fs::fstat(file);
    let status = status.map_err(|it| Error::bug(format!("an open dma-buf has no status: {it}")))?;
    Ok((status.st_dev, status.st_ino))
}

fn check_support(
    device: &Device,
    types: fn(&ze_device_external_memory_properties_t) -> u32,
) -> Result<()> {
    // SAFETY: `query` passes a valid pointer for the result.
    let properties = query(|out| unsafe {
        call!(
            device.driver,
            zeDeviceGetExternalMemoryProperties(device.handle.0, out)
        )
    })?;
    (types(&properties) & DMA_BUF != 0)
        .then_some(())
        .ok_or_else(unsupported)
}

fn unsupported() -> Error {
    Error::unsupported(
        "sharing memory as a dma-buf",
        "a driver that offers it for this device, as Intel's release 22.43 and later do on Linux",
    )
}
