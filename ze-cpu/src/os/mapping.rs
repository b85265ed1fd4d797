//! Reserves address space, and maps pages into it.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// Up to this size, filling memory at once is quicker than the page faults of mapping it lazily.
const LAZY_ABOVE: usize = 32 << 20;

/// The size of the file that a lazy mapping repeats.
const PATTERN_FILE_SIZE: usize = 8 << 20;

/// A range of address space, which is inaccessible until it is committed.
///
/// It exposes only its address, and never a Rust reference to its bytes.
#[derive(Debug)]
pub(crate) struct Mapping {
    address: usize,
    size: usize,
}

impl Mapping {
    pub fn reserve(size: usize) -> io::Result<Self> {
        let size = size.next_multiple_of(page_size());
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let address = unsafe { map(None, size, libc::PROT_NONE, None) }?;
        Ok(Self { address, size })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Makes the range readable and writable, and fills it with `byte`.
    ///
    /// A large range becomes many copy-on-write views of one small file, and so takes memory only
    /// where it is written.
    pub fn commit(&mut self, byte: u8) -> io::Result<()> {
        if self.size <= LAZY_ABOVE {
            // SAFETY: the range is this mapping's own, and is writable once it is mapped.
            unsafe {
                map(Some(self.address), self.size, READ_WRITE, None)?;
                ptr::with_exposed_provenance_mut::<u8>(self.address).write_bytes(byte, self.size);
            }
            return Ok(());
        }
        let mut file = memory_file()?;
        file.write_all(&vec![byte; PATTERN_FILE_SIZE])?;
        for offset in (0..self.size).step_by(PATTERN_FILE_SIZE) {
            let size = PATTERN_FILE_SIZE.min(self.size - offset);
            // SAFETY: the range lies within this mapping.
            unsafe { map(Some(self.address + offset), size, READ_WRITE, Some(&file)) }?;
        }
        Ok(())
    }

    /// Makes the range a view of an empty file, in which any access raises SIGBUS.
    pub(super) fn commit_beyond_end_of_file(&mut self) -> io::Result<()> {
        let file = memory_file()?;
        // SAFETY: the range is this mapping's own.
        unsafe { map(Some(self.address), self.size, READ_WRITE, Some(&file)) }.map(drop)
    }

    /// Frees the pages but keeps the addresses reserved, so that an access faults.
    pub fn decommit(&self) {
        // SAFETY: the range is this mapping's own. On failure the pages stay until it is dropped.
        let _ = unsafe { map(Some(self.address), self.size, libc::PROT_NONE, None) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.address), self.size) };
    }
}

/// Zeroes a large range by swapping in fresh pages, which take no memory until they are written.
/// Returns whether it did.
///
/// # Safety
///
/// The range must be valid for writes, and lie in private memory that this driver allocated.
pub(crate) unsafe fn zero_lazily(start: *mut u8, size: usize) -> bool {
    if size <= LAZY_ABOVE {
        return false;
    }
    let head = start.addr().next_multiple_of(page_size()) - start.addr();
    let tail = (size - head) % page_size();
    // SAFETY: the head, the whole pages and the tail together are the caller's range.
    unsafe {
        start.write_bytes(0, head);
        start.add(size - tail).write_bytes(0, tail);
        let pages = start.add(head).expose_provenance();
        map(Some(pages), size - head - tail, READ_WRITE, None).is_ok()
    }
}

pub(crate) fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Creates an empty file in memory, which can be sealed.
pub(crate) fn memory_file() -> io::Result<File> {
    // rustix's function makes Valgrind report an uninitialised value in an optimised build.
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string.
    match unsafe { libc::memfd_create(c"ze-cpu".as_ptr(), flags) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

/// # Safety
///
/// Whatever is mapped at `address` is replaced, so it must be the caller's.
unsafe fn map(
    address: Option<usize>,
    size: usize,
    protection: c_int,
    file: Option<&File>,
) -> io::Result<usize> {
    let fixed = address.map_or(0, |_| libc::MAP_FIXED);
    let (source, fd) = file.map_or((libc::MAP_ANONYMOUS, -1), |file| (0, file.as_raw_fd()));
    let flags = libc::MAP_PRIVATE | libc::MAP_NORESERVE | fixed | source;
    let address = ptr::with_exposed_provenance_mut(address.unwrap_or(0));
    // SAFETY: the caller guarantees that it owns whatever is replaced.
    match unsafe { libc::mmap(address, size, protection, flags, fd, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        mapped => Ok(mapped.expose_provenance()),
    }
}
