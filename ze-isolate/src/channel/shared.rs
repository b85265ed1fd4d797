//! The layout of the shared memory.

#![allow(unsafe_code, reason = "views the mapping's first pages as atomics")]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::{Corrupt, CrashRecord, PollResults, ThreadStatus};
use crate::os::memory::{self, Mapping};

/// Both sides must say the same, since nothing else here has a stable format.
pub const VERSION: &str = concat!("ze-isolate ", env!("CARGO_PKG_VERSION"));

/// The bytes in a ring.
pub const CAPACITY: usize = 2 << 20;
/// A multiple of every page size.
const HEADER_LEN: usize = 64 << 10;
const CANARY: u64 = u64::from_le_bytes(*b"ze-ring!");

/// All that is not a message. It holds only atomic integers, so any bytes are valid.
#[derive(Debug)]
#[repr(C)]
pub struct Header {
    canary: AtomicU64,
    /// Whether the application wants a core dump of a crash.
    pub core_dumps: AtomicU32,
    /// Set once the worker has accepted the greeting.
    pub initialized: AtomicU32,
    rings: [RingControl; 2],
    pub poll_results: PollResults,
    /// The first belongs to the thread that reads the orders.
    pub threads: [ThreadStatus; 512],
    pub crash_record: CrashRecord,
}

const _: () = assert!(size_of::<Header>() <= HEADER_LEN);

impl Header {
    pub fn check(&self) -> Result<(), Corrupt> {
        let intact = self.canary.load(Relaxed) == CANARY;
        let overwritten = Corrupt("it overwrote the memory that it shares with the application");
        intact.then_some(()).ok_or(overwritten)
    }
}

/// What the two ends of a ring tell each other. Each part has its cache lines to itself.
#[derive(Debug)]
#[repr(C)]
pub struct RingControl {
    /// The position up to which the reader is done.
    pub(super) consumed: CachePadded<AtomicU64>,
    /// 1 while the reader has to be woken.
    pub(super) reader_parked: CachePadded<AtomicU32>,
    /// 1 while the writer has to be woken, once `consumed` reaches `wake_position`.
    pub(super) writer_parked: CachePadded<AtomicU32>,
    pub(super) wake_position: AtomicU64,
}

/// Aligned to two cache lines, because processors fetch them in pairs.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct CachePadded<T>(pub T);

/// Names one of the two rings.
#[derive(Clone, Copy, Debug)]
pub enum Direction {
    ToWorker,
    ToApplication,
}

/// One process's view of the shared memory.
#[derive(Debug)]
pub struct SharedMemory(Mapping);

impl SharedMemory {
    /// New memory, and the file through which a worker maps it.
    pub fn create() -> io::Result<(Arc<Self>, OwnedFd)> {
        let file = memory::sealed_file(HEADER_LEN + 2 * CAPACITY)?;
        let shared = Self::map(file.as_fd())?;
        shared.header().canary.store(CANARY, Relaxed);
        Ok((shared, file))
    }

    /// Each ring is mapped twice in a row, so that a message is contiguous even where it wraps.
    pub fn map(file: BorrowedFd<'_>) -> io::Result<Arc<Self>> {
        let [first, second] = [0, 1].map(|index| (HEADER_LEN + index * CAPACITY, CAPACITY));
        let mapping = Mapping::shared(file, &[(0, HEADER_LEN), first, first, second, second])?;
        Ok(Arc::new(Self(mapping)))
    }

    #[inline]
    pub fn header(&self) -> &Header {
        // SAFETY: the mapping starts with `HEADER_LEN` page-aligned bytes and lives as long as `self`.
        // A `Header` is all atomics, so the other process may write any of it at any time.
        unsafe { &*self.0.start().cast() }
    }

    #[inline]
    pub(super) fn control(&self, direction: Direction) -> &RingControl {
        &self.header().rings[direction as usize]
    }

    /// The address of a position in a ring. The `CAPACITY` bytes from there on are mapped.
    #[inline]
    pub(super) fn at(&self, direction: Direction, position: u64) -> *mut u8 {
        let ring = HEADER_LEN + direction as usize * 2 * CAPACITY;
        let offset = position as usize % CAPACITY;
        self.0.start().wrapping_add(ring + offset)
    }
}
