//! A reserved range of addresses, and the physical memory that is mapped into it.

use std::ffi::c_void;
use std::sync::Arc;
use std::{mem, ptr};

use ze_sys::*;

use super::background::When;
use super::{Context, Device, Handle};
use crate::protocol::reservation::{PAGE, mapped_len};
use crate::report::{Activity, Operation};
use crate::types::{Bytes, Error, Result};

/// The longest reservation. Drivers round a size up without checking for overflow.
const MAX_CAPACITY: u64 = 1 << 46;

/// Device memory that grows and shrinks in place, in [pieces](crate::protocol::reservation).
pub(crate) struct Reservation {
    context: Arc<Context>,
    device: Arc<Device>,
    pub(super) base: Handle<c_void>,
    capacity: u64,
    /// The mapped pieces, in the order of their addresses. There are no gaps between them.
    pieces: Vec<Piece>,
}

/// A block of physical memory, which is mapped as a whole. Under i915, Intel's driver would place
/// the rest of a partly mapped block over its neighbours.
struct Piece {
    context: Arc<Context>,
    memory: Handle<_ze_physical_mem_handle_t>,
    offset: u64,
    len: u64,
}

impl Reservation {
    pub(crate) fn new(context: &Arc<Context>, device: &Arc<Device>, capacity: u64) -> Result<Self> {
        if !context.capabilities().virtual_memory {
            return Err(Error::unsupported(
                "a growable buffer",
                "a driver with virtual memory, such as Intel's release 23.26 or later; without \
                 that, allocate the whole capacity with `device_buffer`",
            ));
        }
        if capacity > MAX_CAPACITY {
            let detail = format!("{} is more than the address space", Bytes(capacity));
            return Err(Error::OutOfMemory { detail });
        }
        let capacity = capacity.max(1).next_multiple_of(PAGE);
        // SAFETY: the size is a whole number of pages, and the driver picks the address.
        let base = Handle::create(|out| unsafe {
            call!(
                context.driver,
                zeVirtualMemReserve(context.handle.0, ptr::null(), capacity as usize, out)
            )
        })?;
        Ok(Self {
            context: Arc::clone(context),
            device: Arc::clone(device),
            base,
            capacity,
            pieces: Vec::new(),
        })
    }

    /// The number of bytes that have memory behind them.
    pub(crate) fn mapped(&self) -> u64 {
        self.pieces.last().map_or(0, |it| it.offset + it.len)
    }

    /// Maps or unmaps pieces, so that just those that hold the first `len` bytes are left. If it
    /// can't map them all, it maps none.
    ///
    /// # Safety
    /// No unfinished command uses a piece that this unmaps. A list that was recorded while such a
    /// piece was mapped doesn't run again.
    pub(crate) unsafe fn map_for_len(&mut self, len: u64) -> Result<()> {
        let (before, wanted) = (self.mapped(), mapped_len(len, self.capacity));
        let mut grown = Ok(());
        while grown.is_ok() && self.mapped() < wanted {
            grown = self.map_next();
        }
        let keep = if grown.is_ok() { wanted } else { before };
        // SAFETY: either the caller guarantees that the pieces are unused, or they are new.
        grown.and(unsafe { self.unmap_from(keep) })
    }

    fn map_next(&mut self) -> Result<()> {
        let (driver, owner) = (&self.context.driver, self.context.handle.0);
        let (device, offset) = (self.context.device_handle(&self.device)?, self.mapped());
        let len = mapped_len(offset + 1, self.capacity) - offset;
        let mut desc = ze_physical_mem_desc_t {
            size: len as usize,
            ..Default::default()
        };
        // SAFETY: the size is a whole number of pages.
        let memory = Handle::create(|out| unsafe {
            call!(driver, zePhysicalMemCreate(owner, device, &mut desc, out))
        })?;
        let (start, access) = (self.address(offset), ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE);
        // SAFETY: the range is whole pages of this reservation that are not mapped, and the new
        // memory has its length.
        let mapped = unsafe {
            call!(
                driver,
                zeVirtualMemMap(owner, start, desc.size, memory.0, 0, access)
            )
        }
        .check();
        self.pieces.push(Piece {
            context: Arc::clone(&self.context),
            memory,
            offset,
            len,
        });
        if mapped.is_err() {
            // Intel's driver keeps the mapping if it only failed to make the memory resident.
            // SAFETY: no command has seen the piece.
            let _ = unsafe { self.unmap_from(offset) };
            mem::forget(self.pieces.pop_if(|it| it.offset == offset));
        }
        mapped
    }

    /// Frees the pieces from `offset` on. If the backend has failed they stay mapped, and are still
    /// listed, since a resize that has not seen the failure yet must not map over them.
    ///
    /// # Safety
    /// As for [`map_for_len`](Self::map_for_len).
    unsafe fn unmap_from(&mut self, offset: u64) -> Result<()> {
        let (driver, owner) = (&self.context.driver, self.context.handle.0);
        let needs_eviction = self.device.submits_resident_memory();
        while let Some(piece) = self.pieces.last().filter(|it| it.offset >= offset)
            && !driver.has_failed()
        {
            let (start, len) = (self.address(piece.offset), piece.len as usize);
            // Otherwise other contexts would go on submitting the piece, with an address of zero.
            if needs_eviction {
                let device = self.device.handle.0;
                // SAFETY: the range is that of one piece.
                unsafe { release!(driver, zeContextEvictMemory(owner, device, start, len)) };
            }
            // SAFETY: the range is exactly that of the piece, which the caller guarantees to be unused.
            let unmapped = unsafe { call!(driver, zeVirtualMemUnmap(owner, start, len)) }.check();
            // A destructor or a rollback can't return this error, so it is recorded here.
            if let Err(error @ Error::DeviceLost(_)) = &unmapped {
                (driver.health).fail(error.clone(), Activity::of(Operation::Destroy));
            }
            unmapped?;
            let piece = self.pieces.pop();
            if needs_eviction {
                driver.destroy_in_background(piece, When::AfterOtherCalls);
            }
        }
        Ok(())
    }

    fn address(&self, offset: u64) -> *mut c_void {
        self.base.0.wrapping_byte_add(offset as usize)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the user of a `CommandList` keeps each allocation until the commands that use it
        // have finished for the last time.
        if unsafe { self.unmap_from(0) }.is_err() {
            // Some memory is still mapped, so it is leaked with its addresses.
            return mem::forget(mem::take(&mut self.pieces));
        }
        let (context, len) = (&self.context, self.capacity as usize);
        // SAFETY: the range is the whole reservation, and nothing is mapped in it.
        unsafe {
            release!(context.driver, zeVirtualMemFree(context.handle.0, self.base.0, len), on_failure_leak_parent: self.context);
        }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let context = &self.context;
        // SAFETY: a piece is dropped only once it has been unmapped, or the backend has failed.
        unsafe {
            release!(context.driver, zePhysicalMemDestroy(context.handle.0, self.memory.0), on_failure_leak_parent: self.context);
        }
    }
}
