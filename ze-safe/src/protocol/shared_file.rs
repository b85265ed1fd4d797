//! The in-memory file that holds a worker's host memory, so that the application can map it too.
//!
//! The worker appends each allocation to the file, gives its pages to the driver, and tells the
//! application their offset. Offsets are never reused: freeing an allocation punches a hole, which
//! takes no memory. Each process therefore needs only one file descriptor in all, and one mapping
//! for each allocation.
//!
//! The application trusts nothing about this file. It is sealed against shrinking, and each range is
//! checked against its length, so no access can fault. The worker can change the bytes at any time,
//! so [`SharedPages`] gives out only raw pointers.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

/// The most allocations that are mapped at once. Linux allows a process 65,530 mappings by default.
const MAX_MAPPINGS: usize = 8192;
/// An allocation of less than [`SMALL`] bytes is mapped only while there are fewer mappings than
/// this, so that many small buffers leave room for the large ones, which gain most.
const MAX_MAPPINGS_FOR_SMALL: usize = 1024;
const SMALL: u64 = 1 << 20;

/// One process's handle to the file.
#[derive(Debug)]
pub struct SharedFile {
    file: File,
    /// The first page, which holds the flag of [`has_poison`](Self::has_poison).
    header: Mapping,
    /// The offset of the next allocation. Only the worker uses it.
    end: Mutex<u64>,
    /// Whether allocations may be placed in the file. This is false under strict overcommit
    /// (`vm.overcommit_memory = 2`), where touching a new page of the file can raise SIGBUS.
    is_usable: bool,
}

impl SharedFile {
    /// Creates the file, in the application.
    ///
    /// # Errors
    /// If the process has run out of descriptors or memory.
    pub fn create() -> io::Result<Arc<Self>> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = fs::memfd_create("ze-host-memory", flags)?;
        fs::ftruncate(&file, page_size() as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Self::open(file)
    }

    /// Opens the file that the application has created.
    ///
    /// # Errors
    /// If its first page can't be mapped.
    pub fn open(file: OwnedFd) -> io::Result<Arc<Self>> {
        let (file, header_len) = (File::from(file), page_size() as u64);
        let overcommit = std::fs::read("/proc/sys/vm/overcommit_memory");
        Ok(Arc::new(Self {
            header: Mapping::new(&file, 0, header_len)?,
            file,
            end: Mutex::new(header_len),
            is_usable: !overcommit.is_ok_and(|mode| mode.starts_with(b"2")),
        }))
    }

    /// Appends and maps `len` zeroed bytes, in the worker. Returns `None` if a limit prevents that.
    pub(crate) fn allocate(self: &Arc<Self>, len: u64) -> Option<SharedPages> {
        let mut end = self.end.lock();
        let new_end = end.checked_add(len.checked_next_multiple_of(page_size() as u64)?)?;
        // Growing a file beyond the process's limit would raise SIGXFSZ.
        let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        if !self.has_room_for(len) || new_end > limit {
            return None;
        }
        self.file.set_len(new_end).ok()?;
        self.map(std::mem::replace(&mut *end, new_end), len)
    }

    /// Maps an allocation. Returns `None` if the range is invalid, or a limit prevents that.
    pub(crate) fn map(self: &Arc<Self>, offset: u64, len: u64) -> Option<SharedPages> {
        if offset == 0 || !self.has_room_for(len) {
            return None;
        }
        Some(SharedPages {
            mapping: Mapping::new(&self.file, offset, len).ok()?,
            file: Arc::clone(self),
            offset,
        })
    }

    fn has_room_for(self: &Arc<Self>, len: u64) -> bool {
        let limit = match len {
            ..SMALL => MAX_MAPPINGS_FOR_SMALL,
            _ => MAX_MAPPINGS,
        };
        // Each `SharedPages` holds one reference, and there are only a few others.
        self.is_usable && Arc::strong_count(self) < limit
    }

    /// Records that failed work has poisoned some memory.
    pub(crate) fn note_poison(&self) {
        self.poison_flag().store(1, Ordering::Release);
    }

    /// Whether the worker has ever poisoned memory. Until it has, the application can use the output
    /// of finished work without asking the worker whether it is valid.
    pub(crate) fn has_poison(&self) -> bool {
        self.poison_flag().load(Ordering::Acquire) != 0
    }

    fn poison_flag(&self) -> &AtomicU32 {
        // SAFETY: the page is mapped while `self` lives, and this process uses it only as an atomic.
        unsafe { self.header.start.cast().as_ref() }
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// One allocation in the [`SharedFile`], mapped into this process.
#[derive(Debug)]
pub(crate) struct SharedPages {
    mapping: Mapping,
    file: Arc<SharedFile>,
    offset: u64,
}

impl SharedPages {
    /// The allocation's offset in the file.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    pub(crate) fn file(&self) -> &SharedFile {
        &self.file
    }

    /// The address of `range`, which stays valid as long as `self`.
    pub(crate) fn pointer(&self, range: &Range<u64>) -> NonNull<[u8]> {
        assert!(range.start <= range.end && range.end <= self.mapping.len as u64);
        // SAFETY: the range lies within the mapping.
        let first = unsafe { self.mapping.start.add(range.start as usize) };
        NonNull::slice_from_raw_parts(first, (range.end - range.start) as usize)
    }

    /// Gives the memory back to the system. The application does this only once the worker is dead.
    pub(crate) fn free(self) {
        self.punch_hole();
    }

    /// Like [`free`](Self::free), but the addresses stay valid until the process ends, and read as
    /// zeros. The mapping still counts towards the limit, which bounds how many are left behind.
    pub(crate) fn free_but_keep_mapped(self) {
        self.punch_hole();
        std::mem::forget(self);
    }

    fn punch_hole(&self) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let len = self.mapping.len.next_multiple_of(page_size());
        // On failure, the memory is freed with the file.
        let _ = fs::fallocate(&self.file.file, flags, self.offset, len as u64);
    }
}

/// A readable and writable range of the file, which is unmapped on drop.
#[derive(Debug)]
struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and holds only a raw pointer.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Fails unless the range starts at a page and lies within the file.
    fn new(file: &File, offset: u64, len: u64) -> io::Result<Self> {
        if offset.saturating_add(len) > file.metadata()?.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (len, protection) = (len as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe {
            mm::mmap(
                ptr::null_mut(),
                len,
                protection,
                MapFlags::SHARED,
                file,
                offset,
            )
        }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and whatever points into it keeps the value alive.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn worker_can_neither_shrink_the_file_nor_name_a_range_outside_it() {
        let application = SharedFile::create().unwrap();
        let worker = SharedFile::open(application.as_fd().try_clone_to_owned().unwrap()).unwrap();
        let page = page_size() as u64;
        let offset = worker.allocate(page).unwrap().offset();
        assert!(application.map(offset, page).is_some());
        for (offset, len) in [
            (offset, page + 1),
            (offset + 1, 1),
            (0, 1),
            (!0 - page + 1, page),
        ] {
            assert!(application.map(offset, len).is_none(), "{offset} {len}");
        }
        assert!(worker.file.set_len(page).is_err());
    }

    #[test]
    fn mappings_are_bounded_and_small_allocations_leave_room_for_large_ones() {
        let file = SharedFile::create().unwrap();
        let allocate = |len| Vec::from_iter((0..100_000).filter_map(|_| file.allocate(len)));
        let (small, large) = (allocate(256), allocate(SMALL));
        assert_eq!(small.len(), MAX_MAPPINGS_FOR_SMALL - 1);
        assert_eq!(large.len(), MAX_MAPPINGS - MAX_MAPPINGS_FOR_SMALL);
    }
}
