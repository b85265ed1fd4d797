//! Allocations of unified shared memory, ranges within them, and the staging memory for transfers.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use ze_sys::*;

use super::{Context, Device, Handle};
use crate::protocol::Memory;
use crate::types::{Bytes, Error, Result, overlap};

const ALIGNMENT: usize = 4096;

/// One allocation of device, host or shared memory.
pub(crate) struct UsmAllocation {
    context: Arc<Context>,
    base: Handle<c_void>,
    len: u64,
    pub(crate) kind: Memory,
    /// The devices that have to evict the allocation before it is freed or made resident again.
    ///
    /// Under i915, Intel's driver adds an allocation to a list each time that it is made resident,
    /// and doesn't remove all those entries when it is freed. The next submission then crashes.
    resident_on: Mutex<Vec<Handle<_ze_device_handle_t>>>,
}

impl UsmAllocation {
    pub(crate) fn new(
        context: &Arc<Context>,
        device: &Device,
        memory: Memory,
        len: u64,
    ) -> Result<Self> {
        let driver = &context.driver;
        check_size(device, memory, len)?;
        let size = len.max(1) as usize;

        let relaxed = ze_relaxed_allocation_limits_exp_desc_t {
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
            ..Default::default()
        };
        let limit = device.properties.max_allocation;
        let chain = if len <= limit {
            ptr::null()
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
        // SAFETY: the size isn't zero, and `relaxed` outlives the call.
        let base = Handle::create(|out| unsafe {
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
            resident_on: Mutex::default(),
        })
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
        // is accessing it through a guard.
        if self.kind == Memory::Shared {
            return Ok(());
        }
        // Under xe, evicting unbinds the allocation, along with others that the driver has pooled
        // with it. A kernel that is running, or that accesses them only through a pointer table,
        // would then fault. The kernel-mode driver moves bound memory off the device by itself when
        // it needs room.
        if !resident && device.eviction_unbinds {
            return Ok(());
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
            _ => result.ok(),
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
        // SAFETY: the user of a `CommandList` keeps each allocation until the commands that use it
        // have finished.
        unsafe {
            release!(context.driver, zeMemFree(context.handle.0, self.base.0), in self.context)
        };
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

/// A block of host memory that is divided into disjoint slices by a bump allocator.
pub(crate) struct StagingBlock {
    memory: UsmAllocation,
    used: AtomicUsize,
}

impl StagingBlock {
    /// The alignment of slices. It keeps two slices out of the same cache line, and suits every
    /// copy engine.
    const SLICE_ALIGNMENT: usize = 64;

    pub(crate) fn new(context: &Arc<Context>, len: usize) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            memory: UsmAllocation::new(context, &context.device, Memory::Host, len as u64)?,
            used: AtomicUsize::new(0),
        }))
    }

    pub(crate) fn len(&self) -> usize {
        self.memory.len as usize
    }

    /// Takes the next `len` bytes. Returns `None` if the block doesn't have that many left.
    pub(crate) fn take_slice(self: &Arc<Self>, len: usize) -> Option<StagingSlice> {
        let claim = |used: usize| {
            let end = used.checked_add(len).filter(|&end| end <= self.len())?;
            Some(end.next_multiple_of(Self::SLICE_ALIGNMENT))
        };
        let order = Ordering::Relaxed;
        Some(StagingSlice {
            offset: self.used.fetch_update(order, order, claim).ok()?,
            block: Arc::clone(self),
            len,
        })
    }

    /// Makes the whole block available again. Each slice holds an `Arc` of its block, so `&mut
    /// self` proves that there are none.
    pub(crate) fn reset(&mut self) {
        *self.used.get_mut() = 0;
    }
}

/// A part of a [`StagingBlock`] that overlaps no other slice. The host either writes it before
/// passing its range to a command, or reads it after that command has finished.
pub(crate) struct StagingSlice {
    block: Arc<StagingBlock>,
    offset: usize,
    len: usize,
}

impl StagingSlice {
    pub(crate) fn range(&self) -> MemoryRange {
        let memory = &self.block.memory;
        memory.range(self.offset as u64, self.len as u64)
    }

    /// Returns the bytes of a download.
    ///
    /// # Safety
    /// The device has finished writing them.
    pub(crate) unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are live host memory that no other slice overlaps, and the caller
        // guarantees that the device has finished writing them.
        unsafe { slice::from_raw_parts(self.range().start.cast(), self.len) }
    }

    /// Calls `write` to fill the slice, and returns its range for the device to read.
    ///
    /// # Safety
    /// The slice's range has not been passed to any command.
    pub(crate) unsafe fn fill(
        self,
        write: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<MemoryRange> {
        let range = self.range();
        // SAFETY: the bytes are live host memory that no other slice overlaps, and the caller
        // guarantees that no command uses them.
        write(unsafe { slice::from_raw_parts_mut(range.start.cast(), self.len) })?;
        Ok(range)
    }

    pub(crate) fn into_block(self) -> Arc<StagingBlock> {
        self.block
    }
}
