//! A checked range of memory that a command reads or writes.

use std::ptr;
use std::sync::Arc;

use ze_sys::*;

use super::{Allocation, ContextMemory, PitchedLayout};
use crate::engine::{MemoryKind, Written};
use crate::error::{Result, require};
use crate::lifetime::Lifetime;
use crate::os;

/// A range in an allocation, which the span keeps alive, or in the application's ordinary host
/// memory.
#[derive(Debug)]
pub(crate) struct Span {
    allocation: Option<Arc<Allocation>>,
    /// The host address of the bytes. For device memory it differs from the address that the
    /// application sees.
    bytes: usize,
    size: usize,
}

impl Span {
    /// # Safety
    ///
    /// If the range is ordinary host memory, it must be valid whenever this span is read or written.
    pub unsafe fn new(memory: &ContextMemory, address: usize, size: usize) -> Result<Self> {
        require!(
            address != 0,
            ZE_RESULT_ERROR_INVALID_NULL_POINTER,
            "the memory's address is null"
        );
        require!(
            size > 0,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "the range at {address:#x} is empty"
        );
        let allocation = memory.resolve(address, size)?;
        require!(
            isize::try_from(size).is_ok() && address.checked_add(size).is_some(),
            ZE_RESULT_ERROR_INVALID_SIZE,
            "{size} bytes at {address:#x} do not fit in the address space"
        );
        let bytes = allocation.as_ref().map_or(address, |it| {
            it.region.backing().as_ptr().expose_provenance() + (address - it.address())
        });
        Ok(Self {
            allocation,
            bytes,
            size,
        })
    }

    pub fn allocation(&self) -> Option<&Allocation> {
        self.allocation.as_deref()
    }

    /// What has to stay alive while a command uses the span.
    pub fn lifetimes(&self) -> impl Iterator<Item = &Arc<Lifetime>> {
        self.allocation.iter().flat_map(|it| {
            let offset = self.bytes - it.region.backing().addr().get();
            it.lifetimes(offset, self.size)
        })
    }

    /// Returns `None` for ordinary host memory.
    pub fn kind(&self) -> Option<MemoryKind> {
        self.allocation().map(|it| it.region.kind())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.bytes < other.bytes + other.size && other.bytes < self.bytes + self.size
    }

    /// A pointer that is valid for `size` bytes.
    fn at(&self, offset: usize, size: usize) -> *mut u8 {
        assert!(offset <= self.size && size <= self.size - offset);
        ptr::with_exposed_provenance_mut(self.bytes + offset)
    }

    /// The record of which bytes of the allocation are initialised, if it keeps one, and the span's
    /// offset in the allocation.
    fn written(&self) -> Option<(&Written, usize)> {
        let region = &self.allocation()?.region;
        Some((
            region.written()?,
            self.bytes - region.backing().addr().get(),
        ))
    }

    /// Notes that `size` bytes at `offset` are as initialised as those at `from` in `source`.
    fn note_copy(&self, offset: usize, source: &Self, from: usize, size: usize) {
        if let Some((written, start)) = self.written() {
            let (source, source_start) = source.written().unzip();
            let from = source_start.unwrap_or(0) + from;
            written.mark_copied(start + offset, source, from..from + size);
        }
    }

    /// Reads the three group counts of an indirect launch.
    pub fn read_counts(&self) -> [u32; 3] {
        let start = self.at(0, size_of::<[u32; 3]>());
        // SAFETY: `at` checks the range, and any bytes are valid integers.
        unsafe { start.cast::<[u32; 3]>().read_unaligned() }
    }

    pub fn copy_from(&self, source: &Self) {
        self.note_copy(0, source, 0, self.size);
        // SAFETY: `at` checks both ranges.
        unsafe { ptr::copy(source.at(0, self.size), self.at(0, self.size), self.size) };
    }

    pub fn copy_rows_from(
        &self,
        layout: &PitchedLayout,
        source: &Self,
        source_layout: &PitchedLayout,
    ) {
        let width = layout.width();
        for (to, from) in layout.rows().zip(source_layout.rows()) {
            self.note_copy(to, source, from, width);
            // SAFETY: `at` checks both ranges.
            unsafe { ptr::copy(source.at(from, width), self.at(to, width), width) };
        }
    }

    /// Repeats `pattern`, whose length divides this span's.
    pub fn fill(&self, pattern: &[u8]) {
        /// A block of this size stays in the first-level cache while it is copied.
        const BLOCK: usize = 8 << 10;

        if let Some((written, start)) = self.written() {
            written.mark(start..start + self.size);
        }
        let start = self.at(0, self.size);
        if pattern.iter().all(|&byte| byte == pattern[0]) {
            // SAFETY: `at` checked the range. An allocation that is not borrowed, a run or a dma-buf
            // has private pages that the driver mapped.
            unsafe {
                let is_zeroed = match self.allocation().filter(|_| pattern[0] == 0) {
                    Some(it) if it.is_run() || it.is_dma_buf => {
                        os::discard_shared(start, self.size)
                    }
                    Some(it) if !it.is_borrowed => os::zero_lazily(start, self.size),
                    _ => false,
                };
                if !is_zeroed {
                    start.write_bytes(pattern[0], self.size);
                }
            }
            return;
        }
        let block = pattern.repeat(self.size.min(BLOCK).div_ceil(pattern.len()));
        for offset in (0..self.size).step_by(block.len()) {
            let size = block.len().min(self.size - offset);
            // SAFETY: `at` checks the range, and the block is a separate, long enough allocation.
            unsafe { ptr::copy_nonoverlapping(block.as_ptr(), self.at(offset, size), size) };
        }
    }
}
