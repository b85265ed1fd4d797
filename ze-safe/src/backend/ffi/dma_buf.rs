//! Device memory that is shared as a dma-buf.
//!
//! Drivers differ in which descriptors they close, and Intel's can hand out the same memory twice.
//! This module hides both from the rest of the backend.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::ptr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ze_sys::*;

use super::capabilities::{closes_exported_descriptors, closes_imported_descriptors};
use super::{Context, Device, Driver, UsmAllocation, query};
use crate::protocol::Descriptor;
use crate::types::{Error, Result, push_weak};

const DMA_BUF: u32 = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;

/// The device and inode of a dma-buf, which are the same for all its descriptors.
type Identity = (u64, u64);

/// The last dma-buf that this process has exported from each address.
static EXPORTED: Mutex<BTreeMap<u64, Identity>> = Mutex::new(BTreeMap::new());
/// The dma-bufs that this process's allocations have.
static IN_USE: Mutex<Vec<Weak<Sharing>>> = Mutex::new(Vec::new());

/// What an allocation keeps for as long as it is a dma-buf.
struct Sharing {
    identity: Identity,
    driver: Arc<Driver>,
    /// The driver's own descriptor, if the driver never closes it.
    _abandoned: Option<OwnedFd>,
}

/// Allocates device memory that is a dma-buf by itself, and that no one else has ever seen.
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
    // Intel's driver keeps freed allocations and returns them again, even though another process may
    // still have their dma-bufs. Those are set aside until it has to make a new one.
    let mut reused = Vec::new();
    loop {
        // SAFETY: this is an extension of a device allocation's descriptor, and it outlives the call.
        let mut allocation = unsafe {
            UsmAllocation::extended(context, device, len, ptr::from_ref(&export).cast())
        }?;
        let (file, sharing) = export_once(context, &allocation)?;
        let (identity, address) = (sharing.identity, allocation.range(0, 0).address());
        let sharing = Arc::new(sharing);
        push_weak(&mut IN_USE.lock(), Arc::downgrade(&sharing));
        allocation.keep(sharing);
        if EXPORTED.lock().insert(address, identity) != Some(identity) {
            return Ok((allocation, file));
        }
        reused.push(allocation);
    }
}

fn export_once(context: &Context, allocation: &UsmAllocation) -> Result<(Descriptor, Sharing)> {
    let mut export = ze_external_memory_export_fd_t {
        flags: DMA_BUF,
        fd: -1,
        ..Default::default()
    };
    let mut properties = ze_memory_allocation_properties_t {
        pNext: ptr::from_mut(&mut export).cast(),
        ..Default::default()
    };
    let (driver, start) = (&context.driver, allocation.range(0, 0).start);
    // SAFETY: the pointer is the start of a live allocation, and both structures outlive the call.
    unsafe {
        call!(
            driver,
            zeMemGetAllocProperties(context.handle.0, start, &mut properties, ptr::null_mut())
        )
    }
    .ok()?;
    if export.fd < 0 {
        return Err(unsupported());
    }
    let is_ours = !closes_exported_descriptors(&driver.properties);
    // SAFETY: the descriptor stays open at least until the allocation is freed. If the driver never
    // closes it, it has no other owner, since each allocation is exported only once.
    let (file, abandoned) = unsafe {
        let abandoned = is_ours.then(|| OwnedFd::from_raw_fd(export.fd));
        (BorrowedFd::borrow_raw(export.fd), abandoned)
    };
    let sharing = Sharing {
        identity: identify(file)?,
        driver: Arc::clone(driver),
        _abandoned: abandoned,
    };
    Ok((Descriptor::duplicate(file)?, sharing))
}

/// Makes an allocation of the first `len` bytes of a dma-buf, which has at least that many.
pub(crate) fn import(
    context: &Arc<Context>,
    device: &Device,
    file: &Descriptor,
    len: u64,
) -> Result<UsmAllocation> {
    check_support(device, |it| it.memoryAllocationImportTypes)?;
    let sharing = claim(&context.driver, identify(file.get()?)?)?;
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
    allocation.keep(sharing);
    Ok(allocation)
}

/// Refuses a dma-buf that an allocation of this process has already. Linux would give the driver
/// the same handle for both, which i915 rejects in one submission and release 22.43 closes twice.
fn claim(driver: &Arc<Driver>, identity: Identity) -> Result<Arc<Sharing>> {
    let mut in_use = IN_USE.lock();
    let is_same = |it: Arc<Sharing>| it.identity == identity && !it.driver.has_failed();
    if in_use.iter().filter_map(Weak::upgrade).any(is_same) {
        return Err(Error::invalid(
            "the driver's process already has a buffer for this dma-buf",
            "use that buffer, or drop it first; two runtimes can share a dma-buf if one has a worker",
        ));
    }
    let sharing = Arc::new(Sharing {
        identity,
        driver: Arc::clone(driver),
        _abandoned: None,
    });
    push_weak(&mut in_use, Arc::downgrade(&sharing));
    Ok(sharing)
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
