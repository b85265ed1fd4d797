//! Memory mappings, and the in-memory file that the application shares with a worker.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Creates a zeroed memfd, which uses no space in `/dev/shm`. Its length is sealed, because a
/// worker that shrank it would cause a SIGBUS in the application.
pub fn sealed_file(len: usize) -> io::Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = fs::memfd_create("ze-isolate", flags)?;
    fs::ftruncate(&file, len as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// Readable and writable pages, which are unmapped on drop.
#[derive(Debug)]
pub struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and gives out only a raw pointer.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps zeroed pages that are private to this process.
    pub fn private(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE)? };
        let start = start.cast();
        Ok(Self { start, len })
    }

    /// Maps `guard` inaccessible bytes, followed by `len` zeroed bytes.
    pub fn guarded(guard: usize, len: usize) -> io::Result<Self> {
        let mapping = Self::private(guard + len)?;
        // SAFETY: the pages lie in `mapping`, which nothing uses yet.
        unsafe { mm::mprotect(mapping.start.cast(), guard, mm::MprotectFlags::empty())? };
        Ok(mapping)
    }

    /// Maps the given `(offset, length)` parts of a file at consecutive addresses. The same part
    /// may be listed more than once.
    pub fn shared(file: BorrowedFd<'_>, parts: &[(usize, usize)]) -> io::Result<Self> {
        let mapping = Self::private(parts.iter().map(|(_, len)| len).sum())?;
        let mut next = mapping.start;
        for &(offset, len) in parts {
            let flags = MapFlags::SHARED | MapFlags::FIXED;
            // SAFETY: the pages that this replaces lie in `mapping`, which nothing uses yet.
            unsafe { mm::mmap(next.cast(), len, READ_WRITE, flags, file, offset as u64)? };
            next = next.wrapping_add(len);
        }
        Ok(mapping)
    }

    /// The address of the first page.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the pages, and everything that points into them borrows it.
        let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}
