//! The backend's staging memory, through which small transfers are copied.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Context, MemoryRange, UsmAllocation};
use crate::protocol::Memory;
use crate::types::Result;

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
