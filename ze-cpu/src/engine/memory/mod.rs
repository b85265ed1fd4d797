//! The memory that kernels see.
//!
//! The top byte of an address identifies its address space, and is zero for allocations. Private,
//! local and program-scope memory have addresses that no host pointer can have. A generic pointer
//! therefore needs no separate mark for its space, and the host faults if it dereferences one by
//! mistake.

mod map;
mod raw;
mod written;
mod zeroed;

use std::fmt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub use map::{Lookup, MemoryMap};
pub use raw::{Bytes, prefetch};
pub use written::Written;
pub use zeroed::ZeroedWords;

/// The contents of undefined values and of uninitialised private and local memory. It is a NaN in
/// every float type, and easy to recognise as an integer.
pub const POISON: u64 = 0xFFFA_FFFA_FFFA_FFFA;

/// Whether a pointer belongs to the `size` bytes at `start`. One that is just past their end does,
/// unless another allocation could begin there.
pub fn reaches(start: u64, size: u64, address: u64) -> bool {
    let offset = address.wrapping_sub(start);
    offset < size || (offset == size && !crate::engine_config::ALLOCATIONS_TOUCH)
}

/// An address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global = 0,
    Private = 1,
    Local = 2,
}

impl Space {
    const SHIFT: u32 = 56;

    pub fn of(address: u64) -> Self {
        match address >> Self::SHIFT {
            1 => Self::Private,
            2 => Self::Local,
            _ => Self::Global,
        }
    }

    /// The address of the private or local object with this tag. Objects are 4 GiB apart, so an
    /// address that is out of bounds is still nearest to its own object.
    pub fn address(self, tag: u64) -> u64 {
        (self as u64) << Self::SHIFT | tag << 32
    }

    /// The tag of the private or local object that is nearest to an address.
    pub fn nearest_tag(address: u64) -> u64 {
        (address.wrapping_add(1 << 31) >> 32) & 0xFF_FFFF
    }
}

/// How an allocation was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    Host,
    Device,
    Shared,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host",
            Self::Device => "device",
            Self::Shared => "shared",
        })
    }
}

/// An allocation: a range of addresses, and the host memory behind it.
#[derive(Debug)]
pub struct Region {
    address: u64,
    kind: MemoryKind,
    bytes: Bytes,
    freed: AtomicBool,
    written: OnceLock<Written>,
}

impl Region {
    fn from_bytes(address: u64, kind: MemoryKind, bytes: Bytes) -> Arc<Self> {
        Arc::new(Self {
            address,
            kind,
            bytes,
            freed: AtomicBool::new(false),
            written: OnceLock::new(),
        })
    }

    /// Zeroed memory for a program-scope variable, at an address that is never used again.
    pub(super) fn for_variable(size: usize) -> Arc<Self> {
        const GAP: u64 = 4096;
        static NEXT: AtomicU64 = AtomicU64::new((3 << Space::SHIFT) + GAP);
        let extent = (size as u64).next_multiple_of(GAP) + GAP;
        let address = NEXT.fetch_add(extent, Ordering::Relaxed);
        Self::from_bytes(address, MemoryKind::Device, Bytes::zeroed(size))
    }

    /// Its first address, as kernels see it.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// How it was allocated.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// The host address of its bytes, which for device memory differs from [`Self::address`].
    pub fn backing(&self) -> NonNull<u8> {
        self.bytes.start()
    }

    /// Makes all its bytes count as uninitialised, until they are marked in [`Self::written`].
    pub fn track_writes(&self) {
        self.written.get_or_init(|| Written::new(self.size()));
    }

    /// The bytes that have been written, if that is tracked.
    pub fn written(&self) -> Option<&Written> {
        self.written.get()
    }

    pub(super) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(super) fn is_freed(&self) -> bool {
        self.freed.load(Ordering::Relaxed)
    }

    /// Whether the address is inside it, or just past its end.
    pub(super) fn reaches(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) <= self.size() as u64
    }
}

/// A program-scope variable.
#[derive(Debug)]
pub struct Variable {
    pub name: Option<Arc<str>>,
    pub region: Arc<Region>,
    pub constant: bool,
}
