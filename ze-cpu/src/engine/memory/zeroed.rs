//! A large array of atomic words, which takes memory only where it is used.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

/// Words that start as zero. The allocator would clear them all at once if it reused memory.
pub struct ZeroedWords(NonNull<[AtomicU64]>);

// SAFETY: the value owns its mapping, which any thread may unmap.
unsafe impl Send for ZeroedWords {}
// SAFETY: a shared reference gives access only to atomics.
unsafe impl Sync for ZeroedWords {}

impl ZeroedWords {
    /// Returns `None` if there is no memory. If much of the array will be used, `is_dense` asks for
    /// huge pages, which save most page faults and TLB misses.
    pub fn new(count: usize, is_dense: bool) -> Option<Self> {
        let size = count.checked_mul(size_of::<AtomicU64>())?;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return None;
        }
        if is_dense {
            // SAFETY: the range is the new mapping, and the advice doesn't change its contents.
            unsafe { libc::madvise(start, size, libc::MADV_HUGEPAGE) };
        }
        NonNull::new(ptr::slice_from_raw_parts_mut(start.cast(), count)).map(Self)
    }
}

impl Deref for ZeroedWords {
    type Target = [AtomicU64];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, starts as zeros, and lives as long as `self`.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for ZeroedWords {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own mapping, and no reference to it is left.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of_val::<[_]>(self)) };
    }
}
