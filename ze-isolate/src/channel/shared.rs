//! The layout of the shared memory.

#![allow(unsafe_code, reason = "views the mapping's first pages as atomics")]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use ze_safe::__private::{ThreadSnapshot, ThreadStatus};

use super::spin::DEFAULT_SPIN;
use super::{Corrupt, CrashRecord, QueueProgress, SpinWaitResults};
use crate::os::memory::{self, Mapping};

/// Sent in the handshake. The application and the worker must have the same version, because
/// neither the messages nor the layout of the shared memory is stable.
pub const VERSION: &str = concat!("ze-isolate ", env!("CARGO_PKG_VERSION"));

/// The size of each ring, in bytes.
pub const CAPACITY: usize = 2 << 20;
/// The space reserved for the [`Header`]. It is a multiple of every page size.
const HEADER_LEN: usize = 64 << 10;
/// The value of the header's first word. Any other value means that the worker has overwritten it.
const CANARY: u64 = u64::from_le_bytes(*b"ze-ring!");

/// The shared state other than the messages. It holds only atomic integers, so any bit pattern is
/// valid.
#[derive(Debug)]
#[repr(C)]
pub struct Header {
    canary: AtomicU64,
    /// Whether the application wants a core dump of a crash.
    pub core_dumps: AtomicU32,
    /// How long the worker spins for its next message before it sleeps.
    pub spin_nanoseconds: AtomicU64,
    /// Set once the worker has accepted the handshake and installed its crash handlers.
    pub started_as_worker: AtomicU32,
    /// Set by the worker when it receives SIGTERM, and cleared by the supervisor thread.
    pub got_sigterm: AtomicU32,
    /// 1 while one of the application's threads sleeps on this word, to read the next reply itself.
    /// The worker then wakes that thread instead of the supervisor thread.
    pub caller_is_sleeping: AtomicU32,
    rings: [RingControl; 2],
    pub spin_wait_results: SpinWaitResults,
    pub queue_progress: QueueProgress,
    /// One entry for each registered thread of the worker. The first belongs to its main thread.
    pub threads: [ThreadStatus; 512],
    pub crash_record: CrashRecord,
}

const _: () = assert!(size_of::<Header>() <= HEADER_LEN);

impl Header {
    /// What each of the worker's threads is doing. Unused entries are `None`.
    pub fn snapshots(&self) -> impl Iterator<Item = Option<ThreadSnapshot>> {
        self.threads.iter().map(ThreadStatus::snapshot)
    }

    /// Checks that the worker has not overwritten the start of the header.
    pub fn check(&self) -> Result<(), Corrupt> {
        let intact = self.canary.load(Relaxed) == CANARY;
        let overwritten =
            Corrupt("the worker overwrote the memory that it shares with the application");
        intact.then_some(()).ok_or(overwritten)
    }
}

/// The state that a ring's reader and writer share. It is padded to avoid false sharing.
#[derive(Debug)]
#[repr(C)]
pub struct RingControl {
    /// The position up to which the reader has finished reading.
    pub(super) consumed: CachePadded<AtomicU64>,
    /// 1 while the reader is parked and needs a wake-up for the next record.
    pub(super) reader_parked: CachePadded<AtomicU32>,
    /// 1 while the writer is parked and needs a wake-up when `consumed` reaches `wake_position`.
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
    /// Creates and maps the shared memory. Also returns the file that the worker has to map.
    pub fn create() -> io::Result<(Arc<Self>, OwnedFd)> {
        let file = memory::sealed_file(HEADER_LEN + 2 * CAPACITY)?;
        let shared = Self::map(file.as_fd())?;
        let header = shared.header();
        header.canary.store(CANARY, Relaxed);
        (header.spin_nanoseconds).store(DEFAULT_SPIN.as_nanos() as u64, Relaxed);
        Ok((shared, file))
    }

    /// Maps the shared memory in `file`. Each ring is mapped twice in a row, so that a record is
    /// contiguous even where it wraps around the end of the ring.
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
