//! Allocations of unified shared memory, and ranges within them.

use std::ffi::c_void;
use std::mem;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use ze_sys::*;

use super::background::When;
use super::capabilities::reuses_freed_host_pointers;
use super::{Context, Device, Handle, Reservation};
use crate::protocol::{Memory, SharedFile, SharedPages};
use crate::types::{Bytes, Error, Result, overlap};

const ALIGNMENT: usize = 4096;

/// Intel's driver is assumed to give a device allocation above this size memory of its own, and not
/// a part of a pool. Release 26.27 pools allocations of up to 2 MiB, so this leaves a margin.
const MAX_POOLED_BY_DRIVER: u64 = 16 << 20;

/// Intel's `ZEX_HOST_MEM_ALLOC_FLAG_USE_HOST_PTR`. With this flag, `zeMemAllocHost` reads an
/// address from its output parameter, and uses the existing pages at that address instead of
/// allocating new ones. It is for drivers that lack the standard extension for that, and the
/// loader's validation layer refuses it.
const USE_HOST_POINTER: u32 = 1 << 30;

/// One allocation of device, host or shared memory.
pub(crate) struct UsmAllocation {
    context: Arc<Context>,
    base: Handle<c_void>,
    pub(super) len: u64,
    pub(crate) kind: Memory,
    /// The pages of host memory that is shared with the application.
    pages: Option<SharedPages>,
    /// The addresses and the memory, if the allocation is growable.
    reservation: Option<Reservation>,
    /// The record of its dma-buf, if it has one. It is dropped after the allocation has been freed.
    pub(super) dma_buf: Option<Arc<dyn Send + Sync>>,
    /// The devices that have to evict the allocation before it is freed or made resident again.
    ///
    /// Under i915, Intel's driver adds an allocation to a list each time that it is made resident,
    /// and doesn't remove all those entries when it is freed. The next submission then crashes.
    resident_on: Mutex<Vec<Handle<_ze_device_handle_t>>>,
    /// Whether it has to be freed [`When::AfterOtherCalls`].
    needs_deferred_free: AtomicBool,
}

impl UsmAllocation {
    pub(crate) fn new(
        context: &Arc<Context>,
        device: &Device,
        memory: Memory,
        len: u64,
    ) -> Result<Self> {
        check_size(device, memory, len)?;
        // SAFETY: there is no host pointer.
        unsafe { Self::allocate(context, device, memory, len, None, ptr::null()) }
    }

    /// Allocates device memory, with a structure chained to its descriptor.
    ///
    /// # Safety
    /// `extension` points to a valid structure that `zeMemAllocDevice` accepts.
    pub(super) unsafe fn extended(
        context: &Arc<Context>,
        device: &Device,
        len: u64,
        extension: *const c_void,
    ) -> Result<Self> {
        check_size(device, Memory::Device, len)?;
        // SAFETY: there is no host pointer, and the caller guarantees the extension.
        unsafe { Self::allocate(context, device, Memory::Device, len, None, extension) }
    }

    /// Allocates host memory in the file that is shared with the application. If the file has no
    /// room or the driver refuses its pages, this allocates ordinary host memory instead.
    pub(crate) fn in_file(
        context: &Arc<Context>,
        device: &Device,
        file: &Arc<SharedFile>,
        len: u64,
    ) -> Result<Self> {
        check_size(device, Memory::Host, len)?;
        if context.capabilities().host_pointers
            && let Some(pages) = file.allocate(len)
        {
            let start = pages.pointer(&(0..len)).cast();
            // SAFETY: the pages are new. If the driver uses them, the allocation keeps them mapped.
            match unsafe {
                Self::allocate(context, device, Memory::Host, len, Some(start), ptr::null())
            } {
                Ok(mut allocation) => {
                    // A driver that ignores the flag returns memory of its own.
                    allocation.pages = (allocation.base.0 == start.as_ptr()).then_some(pages);
                    return Ok(allocation);
                }
                Err(error @ Error::DeviceLost(_)) => return Err(error),
                Err(_) => pages.free(),
            }
        }
        Self::new(context, device, Memory::Host, len)
    }

    /// # Safety
    /// `host_pointer` must be the start of `len` bytes of pages that are in no allocation. If the
    /// new allocation has that address, they must stay mapped until it has been freed.
    /// `extension` must be null, or as for [`extended`](Self::extended) if there is no host pointer.
    unsafe fn allocate(
        context: &Arc<Context>,
        device: &Device,
        memory: Memory,
        len: u64,
        host_pointer: Option<NonNull<c_void>>,
        extension: *const c_void,
    ) -> Result<Self> {
        let driver = &context.driver;
        let size = len.max(1) as usize;

        let mapping = host_pointer
            .filter(|_| driver.has_extension(ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME))
            .map(|start| ze_external_memmap_sysmem_ext_desc_t {
                pSystemMemory: start.as_ptr(),
                size: len.next_multiple_of(ALIGNMENT as u64),
                ..Default::default()
            });
        let rest = (mapping.as_ref()).map_or(extension, |it| ptr::from_ref(it).cast());
        // Intel's driver finds this structure only at the start of the chain.
        let relaxed = ze_relaxed_allocation_limits_exp_desc_t {
            pNext: rest,
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
            ..Default::default()
        };
        let limit = device.properties.max_allocation;
        let chain = if len <= limit {
            rest
        } else if driver.has_extension(ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME)
            || driver.has_extension(ZE_RELAXED_ALLOCATION_LIMITS_EXT_NAME)
        {
            ptr::from_ref(&relaxed).cast()
        } else {
            return Err(Error::unsupported(
                format!("an allocation of more than {limit} bytes"),
                "a driver with relaxed allocation limits, of Level Zero 1.1 or later",
            ));
        };
        let on_device = ze_device_mem_alloc_desc_t {
            pNext: chain,
            ..Default::default()
        };
        let mut on_host = ze_host_mem_alloc_desc_t::default();
        if memory == Memory::Host {
            on_host.pNext = chain;
        }

        let (owner, device) = (context.handle.0, context.device_handle(device)?);
        // SAFETY: the size isn't zero, the chain outlives the call, and the caller guarantees that
        // the host pointer is valid.
        let base = Handle::create(|out| unsafe {
            if let (Some(start), None) = (host_pointer, &mapping) {
                (*out, on_host.flags) = (start.as_ptr(), USE_HOST_POINTER);
            }
            match memory {
                Memory::Device => call!(
                    driver,
                    zeMemAllocDevice(owner, &on_device, size, ALIGNMENT, device, out)
                ),
                Memory::Host => call!(
                    driver,
                    zeMemAllocHost(owner, &on_host, size, ALIGNMENT, out)
                ),
                Memory::Shared => call!(
                    driver,
                    zeMemAllocShared(owner, &on_device, &on_host, size, ALIGNMENT, device, out)
                ),
            }
        })?;
        Ok(Self {
            context: Arc::clone(context),
            base,
            len,
            kind: memory,
            pages: None,
            dma_buf: None,
            reservation: None,
            resident_on: Mutex::default(),
            needs_deferred_free: AtomicBool::new(false),
        })
    }

    /// A growable allocation, with a length of zero.
    pub(crate) fn reserved(context: &Arc<Context>, reservation: Reservation) -> Self {
        Self {
            context: Arc::clone(context),
            base: Handle(reservation.base.0),
            len: 0,
            kind: Memory::Device,
            pages: None,
            dma_buf: None,
            reservation: Some(reservation),
            resident_on: Mutex::default(),
            needs_deferred_free: AtomicBool::new(false),
        }
    }

    /// Sets a growable allocation's length, up to what is mapped, and returns the old one.
    pub(crate) fn set_len(&mut self, len: u64) -> u64 {
        let mapped = self.reservation.as_ref().map(Reservation::mapped);
        let len = mapped.map_or(self.len, |mapped| len.min(mapped));
        mem::replace(&mut self.len, len)
    }

    /// Maps or unmaps a growable allocation's memory, to leave enough for its own length and `len`.
    ///
    /// # Safety
    /// As for [`Reservation::map_for_len`].
    pub(crate) unsafe fn map_for_len(&mut self, len: u64) -> Result<()> {
        let len = len.max(self.len);
        // SAFETY: this function has the same requirements.
        (self.reservation.as_mut()).map_or(Ok(()), |it| unsafe { it.map_for_len(len) })
    }

    /// The allocation's offset in the shared file, if it is there.
    pub(crate) fn offset_in_file(&self) -> Option<u64> {
        self.pages.as_ref().map(SharedPages::offset)
    }

    /// Returns `len` bytes from `offset` on, truncated at the end of the allocation.
    #[inline]
    pub(crate) fn range(&self, offset: u64, len: u64) -> MemoryRange {
        let whole = MemoryRange {
            start: self.base.0,
            offset: 0,
            len: self.len,
        };
        whole.part(offset, len)
    }

    /// Makes the allocation resident on a device, or evicts it. Intel's driver does neither for a
    /// part of an allocation.
    pub(crate) fn set_resident(&self, device: &Device, resident: bool) -> Result<()> {
        // Intel's driver migrates resident shared memory at every submission, even while the host
        // is accessing it through a guard. A growable allocation has to stay resident. It consists
        // of several pieces of physical memory, and a launch would make resident only the piece
        // that the kernel's argument points into.
        if self.kind == Memory::Shared || self.reservation.is_some() {
            return Ok(());
        }
        // Under xe, evicting unbinds the allocation, along with others that the driver has pooled
        // with it. A kernel that is running, or that accesses them only through a pointer table,
        // would then fault. The kernel-mode driver moves bound memory off the device by itself when
        // it needs room.
        if !resident && device.eviction_unbinds {
            return Ok(());
        }
        // The driver also evicts a pool by itself, when the last allocation in it that was made
        // resident is freed. So none is made resident, and a pool is bound when work first uses it.
        if device.eviction_unbinds
            && self.kind == Memory::Device
            && self.len <= MAX_POOLED_BY_DRIVER
        {
            return Ok(());
        }
        if resident && device.submits_resident_memory() {
            self.needs_deferred_free.store(true, Ordering::Relaxed);
        }
        let (driver, owner) = (&self.context.driver, self.context.handle.0);
        let (start, len) = (self.base.0, self.len as usize);
        let (needs_eviction, device) = (
            !device.eviction_unbinds,
            self.context.device_handle(device)?,
        );
        let mut resident_on = self.resident_on.lock();
        if resident && resident_on.iter().any(|it| it.0 == device) {
            return Ok(());
        }
        // SAFETY: the range is that of this allocation.
        let result = unsafe {
            if resident {
                call!(
                    driver,
                    zeContextMakeMemoryResident(owner, device, start, len)
                )
            } else {
                call!(driver, zeContextEvictMemory(owner, device, start, len))
            }
        };
        match result.code {
            // Intel's driver has no residency manager for a device that it only simulates.
            ZE_RESULT_ERROR_UNINITIALIZED => Err(Error::unsupported(
                "control of residency",
                "a driver with a real device",
            )),
            _ => result.check(),
        }?;
        resident_on.retain(|it| it.0 != device);
        resident_on.extend((resident && needs_eviction).then_some(Handle(device)));
        Ok(())
    }
}

/// Rejects a size that can never be allocated. Drivers round a size up without checking for
/// overflow, and Intel's aborts if it can't reserve the addresses for host memory.
fn check_size(device: &Device, memory: Memory, len: u64) -> Result<()> {
    let (limit, what) = if memory != Memory::Device && device.is_intel_gpu() {
        let system = rustix::system::sysinfo();
        let units = system.totalram.saturating_add(system.totalswap);
        let bytes = units.saturating_mul(system.mem_unit.into());
        (bytes, "the host's memory and swap space")
    } else {
        (1 << 46, "the address space")
    };
    if len > limit {
        let detail = format!("{} is more than {what}", Bytes(len));
        return Err(Error::OutOfMemory { detail });
    }
    Ok(())
}

impl Drop for UsmAllocation {
    fn drop(&mut self) {
        // A reservation frees itself.
        if self.reservation.is_some() {
            return;
        }
        let (context, len) = (&self.context, self.len as usize);
        for device in self.resident_on.get_mut() {
            // SAFETY: the range is that of this allocation, and the device is the same driver's.
            unsafe {
                release!(
                    context.driver,
                    zeContextEvictMemory(context.handle.0, device.0, self.base.0, len)
                )
            };
        }
        if *self.needs_deferred_free.get_mut() {
            let evicted = Self {
                context: Arc::clone(context),
                base: Handle(self.base.0),
                pages: self.pages.take(),
                dma_buf: self.dma_buf.take(),
                reservation: None,
                resident_on: Mutex::default(),
                needs_deferred_free: AtomicBool::new(false),
                ..*self
            };
            return (context.driver).destroy_in_background(evicted, When::AfterOtherCalls);
        }
        // SAFETY: the user of a `CommandList` keeps each allocation until the commands that use it
        // have finished.
        let free = || unsafe { call!(context.driver, zeMemFree(context.handle.0, self.base.0)) };
        if context.driver.has_failed() {
            // The device, or a guard in the application, may still be using the pages.
            mem::forget(self.pages.take());
            return;
        }
        if reuses_freed_host_pointers(&context.driver.properties)
            && let Some(pages) = self.pages.take()
        {
            // Discard the pages' contents before `zeMemFree`. Once that has been called, the driver
            // may give the same pages to another thread's allocation, whose data a later discard
            // would erase.
            pages.free_but_keep_mapped();
        }
        if !free().released() {
            // The allocation still exists, so it keeps its context and its pages.
            mem::forget((Arc::clone(context), self.pages.take()));
        } else if let Some(pages) = self.pages.take() {
            pages.free();
        }
    }
}

/// A range of bytes within an allocation. Like a raw pointer, it doesn't keep the allocation alive.
#[derive(Clone, Copy)]
pub(crate) struct MemoryRange {
    pub(super) start: *mut c_void,
    /// How far `start` is into the allocation.
    pub(super) offset: u64,
    pub(super) len: u64,
}

impl MemoryRange {
    /// Returns `len` bytes from `offset` on, truncated at the end of this range.
    #[inline]
    pub(crate) fn part(self, offset: u64, len: u64) -> Self {
        let offset = offset.min(self.len);
        Self {
            start: self.start.wrapping_byte_add(offset as usize),
            offset: self.offset + offset,
            len: len.min(self.len - offset),
        }
    }

    #[inline]
    pub(crate) fn len(self) -> u64 {
        self.len
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        let range = |it: Self| it.address()..it.address() + it.len;
        overlap(&range(self), &range(other))
    }

    pub(crate) fn offset(self) -> u64 {
        self.offset
    }

    pub(crate) fn start(self) -> Option<NonNull<u8>> {
        NonNull::new(self.start.cast())
    }

    pub(crate) fn address(self) -> u64 {
        self.start.expose_provenance() as u64
    }

    /// Returns the pointer to pass to a kernel or a raw function. It is null for an empty range,
    /// whose start may lie just past the end of its allocation.
    #[inline]
    pub(super) fn pointer(self) -> *mut c_void {
        match self.len {
            0 => ptr::null_mut(),
            _ => self.start,
        }
    }
}
