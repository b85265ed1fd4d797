//! Mirrors: the application's copies of host or shared buffers, for guards that can't point to the
//! driver's memory. See [`host_access`](super::host_access).

#![allow(
    unsafe_code,
    reason = "guards point to separate parts of one allocation"
)]

use std::alloc::{self, Layout};
use std::ops::Range;
use std::ptr::NonNull;

use parking_lot::Mutex;

use crate::types::{Error, Result};

/// The strictest alignment that an element may have.
pub(crate) const MAX_ALIGN: usize = 4096;

/// Zeroed bytes, aligned for any element that fits in them.
#[derive(Debug)]
pub(super) struct Mirror {
    allocation: NonNull<u8>,
    layout: Layout,
    start: usize,
    len: usize,
    /// Held while a range is copied from shared pages, so that a second guard of that range waits
    /// for the copy. It is taken before the context's lock.
    pub(super) refreshing: Mutex<()>,
}

// SAFETY: it owns plain bytes, and gives out only raw pointers to them.
unsafe impl Send for Mirror {}
// SAFETY: as above.
unsafe impl Sync for Mirror {}

impl Mirror {
    pub(super) fn new(len: usize) -> Result<Self> {
        let no_room = || Error::OutOfMemory {
            detail: format!("can't allocate {len} bytes for the host's copy of a buffer"),
        };
        // With a large alignment, `alloc_zeroed` would write every byte. Aligning within a larger
        // allocation lets it return untouched zero pages instead.
        let align = len.min(MAX_ALIGN).next_power_of_two();
        let layout = Layout::array::<u8>(len.saturating_add(align)).map_err(|_| no_room())?;
        // SAFETY: the layout's size is at least `align`, which is at least 1.
        let allocation =
            NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(no_room)?;
        let start = allocation.addr().get().wrapping_neg() % align;
        Ok(Self {
            allocation,
            layout,
            start,
            len,
            refreshing: Mutex::default(),
        })
    }

    /// The address of `range`, which stays valid as long as the mirror.
    pub(super) fn pointer(&self, range: &Range<u64>) -> NonNull<[u8]> {
        assert!(range.start <= range.end && range.end <= self.len as u64);
        // SAFETY: `start < align`, so `start + len` bytes lie in the allocation, and so does `range`.
        let first = unsafe { self.allocation.add(self.start + range.start as usize) };
        NonNull::slice_from_raw_parts(first, (range.end - range.start) as usize)
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        // SAFETY: `new` got this pointer for this layout.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) }
    }
}
