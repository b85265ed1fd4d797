//! The only code that touches the bytes of a kernel's memory.
//!
//! Work items on several threads share these bytes, and a faulty kernel can race on them. So no
//! plain Rust reference to them ever exists, and every access is atomic. Each access is also
//! checked against the length here, even if the caller has checked it already.
#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::{MemoryKind, Region};

/// Host memory that any thread may read and write. A clone refers to the same memory.
#[derive(Clone, Debug)]
pub struct Bytes {
    start: NonNull<u8>,
    len: usize,
    _owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: `_owner`, which is `Send`, keeps the memory valid wherever it goes.
unsafe impl Send for Bytes {}
// SAFETY: every access through `&Bytes` is atomic.
unsafe impl Sync for Bytes {}

impl Region {
    /// An allocation that kernels see at `address`, which is below 2⁴⁸ and equal to `backing`
    /// modulo 8.
    ///
    /// # Safety
    ///
    /// While `owner` lives, `backing` must be valid for reads and writes of `size` initialised bytes,
    /// and there must be no reference to them.
    pub unsafe fn new(
        address: u64,
        size: usize,
        kind: MemoryKind,
        backing: NonNull<u8>,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Arc<Self> {
        debug_assert_eq!(address % 8, backing.addr().get() as u64 % 8);
        let bytes = Bytes {
            start: backing,
            len: size,
            _owner: owner,
        };
        Self::from_bytes(address, kind, bytes)
    }
}

/// Evaluates `$body` with `$cell` bound to the atomic integer of `$size` bytes at `$offset`. If
/// there is no aligned atomic of that size there, evaluates `$otherwise`.
macro_rules! with_cell {
    ($bytes:expr, $offset:expr, $size:expr, |$cell:ident| $body:expr, $otherwise:expr) => {
        with_cell!(@ $bytes, $offset, $size, $cell, $body, $otherwise,
            4 => AtomicU32, 8 => AtomicU64, 1 => AtomicU8, 2 => AtomicU16)
    };
    (@ $bytes:expr, $offset:expr, $size:expr, $cell:ident, $body:expr, $otherwise:expr,
        $($width:literal => $atomic:ty),*) => {{
        let place = $bytes.place($offset, $size);
        match $size {
            $($width if place.addr().is_multiple_of($width) => {
                // SAFETY: `place` checked that these bytes are inside the memory, which lives as long
                // as `self`. The guard checked the alignment. No plain reference to them exists.
                let $cell = unsafe { <$atomic>::from_ptr(place.cast()) };
                $body
            })*
            _ => $otherwise,
        }
    }};
}

// The macro converts between `u64` and every integer width, including `u64` itself.
#[allow(clippy::useless_conversion)]
impl Bytes {
    /// New memory, aligned to 8 bytes, that holds zeros.
    pub fn zeroed(len: usize) -> Self {
        let words = (0..len.div_ceil(8)).map(|_| AtomicU64::new(0));
        let words = Arc::new(words.collect::<Vec<_>>());
        Self {
            start: NonNull::from(words.as_slice()).cast(),
            len,
            _owner: words,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    fn place(&self, offset: usize, size: usize) -> *mut u8 {
        assert!(size <= self.len && offset <= self.len - size);
        self.start.as_ptr().wrapping_add(offset)
    }

    /// Reads a little-endian number of up to 8 bytes.
    #[inline(always)]
    pub fn load(&self, offset: usize, size: usize) -> u64 {
        with_cell!(
            self,
            offset,
            size,
            |cell| cell.load(Relaxed).into(),
            self.load_bytewise(offset, size)
        )
    }

    /// Writes a little-endian number of up to 8 bytes.
    #[inline(always)]
    pub fn store(&self, offset: usize, size: usize, value: u64) {
        with_cell!(
            self,
            offset,
            size,
            |cell| cell.store(value as _, Relaxed),
            self.store_bytewise(offset, size, value)
        );
    }

    #[cold]
    fn load_bytewise(&self, offset: usize, size: usize) -> u64 {
        (0..size).fold(0, |value, i| value | self.load(offset + i, 1) << (8 * i))
    }

    #[cold]
    fn store_bytewise(&self, offset: usize, size: usize, value: u64) {
        (0..size).for_each(|i| self.store(offset + i, 1, value >> (8 * i)));
    }

    /// Replaces an aligned number atomically, and returns the old one.
    pub fn update(&self, offset: usize, size: usize, change: impl Fn(u64) -> u64) -> u64 {
        with_cell!(
            self,
            offset,
            size,
            |cell| {
                let update = cell.fetch_update(SeqCst, SeqCst, |old| Some(change(old.into()) as _));
                update.unwrap_or_else(|old| old).into()
            },
            unreachable!("atomics are checked for alignment")
        )
    }

    /// Repeats a pattern over memory whose length is a multiple of 8.
    pub fn fill(&self, pattern: u64) {
        (0..self.len)
            .step_by(8)
            .for_each(|offset| self.store(offset, 8, pattern));
    }

    /// Copies `size` bytes from `source`, in ascending order.
    pub fn copy_from(&self, offset: usize, source: &Self, source_offset: usize, size: usize) {
        let step = 1 << (offset | source_offset | size | 8).trailing_zeros();
        for done in (0..size).step_by(step) {
            self.store(offset + done, step, source.load(source_offset + done, step));
        }
    }
}

/// Starts loading the memory at an address into the CPU's cache, ready to be written, on processors
/// that have an instruction for that. The address need not be valid.
#[inline(always)]
pub fn prefetch(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect on the program's state, and never faults. The x86-64
    // processors that lack this one run it as a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, nomem, preserves_flags));
    }
}
