//! Pages that can be mapped at several addresses, and ranges of addresses to map them into.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

use super::Mapping;

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// Zeroed pages, which take memory only where they are touched. They live until this value and all
/// their other mappings are gone.
#[derive(Debug)]
pub(crate) struct SharedPages(Mapping);

impl SharedPages {
    pub fn new(size: usize) -> io::Result<Self> {
        let range = Mapping::reserve(size)?;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        replace(&range, 0, size, flags, -1)?;
        Ok(Self(range))
    }

    pub fn size(&self) -> usize {
        self.0.size()
    }

    pub fn fill(&mut self, byte: u8) {
        let start = ptr::with_exposed_provenance_mut::<u8>(self.0.address());
        // SAFETY: the whole range is writable, and no reference to it exists.
        unsafe { start.write_bytes(byte, self.size()) };
    }

    /// Maps `size` bytes from `from` on into `range`, in place of what is at `offset` there.
    pub fn map_into(
        &self,
        from: usize,
        size: usize,
        range: &Mapping,
        offset: usize,
    ) -> io::Result<()> {
        assert!(from + size <= self.size() && offset + size <= range.size());
        let source = ptr::with_exposed_provenance_mut(self.0.address() + from);
        let target = ptr::with_exposed_provenance_mut::<libc::c_void>(range.address() + offset);
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: with an old size of zero, this makes a second mapping of shared pages. It replaces
        // only a part of `range`, to whose bytes no reference exists.
        match unsafe { libc::mremap(source, 0, size, flags, target) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

/// Maps the first `size` bytes of a file, so that other processes see the writes.
pub(crate) fn map_file(file: BorrowedFd<'_>, size: usize) -> io::Result<Mapping> {
    let range = Mapping::reserve(size)?;
    replace(&range, 0, range.size(), libc::MAP_SHARED, file.as_raw_fd())?;
    Ok(range)
}

/// Takes shared pages out of a range. Their addresses stay accessible, because a kernel that has
/// started already may still touch them.
pub(crate) fn unmap_shared(range: &Mapping, offset: usize, size: usize) -> io::Result<()> {
    replace(
        range,
        offset,
        size,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        -1,
    )
}

/// Zeroes whole shared pages by giving their memory back. Returns whether it did.
///
/// # Safety
///
/// The range must be valid for writes.
pub(crate) unsafe fn discard_shared(start: *mut u8, size: usize) -> bool {
    // SAFETY: this only zeroes the caller's range. It fails unless that starts at a page.
    size.is_multiple_of(super::page_size())
        && unsafe { libc::madvise(start.cast(), size, libc::MADV_REMOVE) } == 0
}

fn replace(range: &Mapping, offset: usize, size: usize, flags: c_int, fd: c_int) -> io::Result<()> {
    assert!(offset + size <= range.size());
    let start = ptr::with_exposed_provenance_mut(range.address() + offset);
    let flags = flags | libc::MAP_FIXED | libc::MAP_NORESERVE;
    // SAFETY: this replaces only a part of `range`, to whose bytes no reference exists.
    match unsafe { libc::mmap(start, size, READ_WRITE, flags, fd, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
