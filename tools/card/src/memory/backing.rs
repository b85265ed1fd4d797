//! The sparse file that holds every buffer object.
//!
//! The driver's descriptor for the card is a duplicate of this file's, and an object's mmap offset is
//! its position in the file. So the driver's `mmap` needs help only for a dma-buf.

use std::fs;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{
    FallocateFlags, MemfdFlags, SeekFrom, fallocate, fstat, ftruncate, memfd_create, seek,
};
use rustix::io::{Errno, fcntl_dupfd_cloexec, pread, pwrite};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

const NAME: &str = "ze-card";

/// So large that no position is ever needed twice.
const FILE_SIZE: u64 = 1 << 60;

/// Touching a mapping of this offset, which is past the end of the file, raises SIGBUS.
pub const UNREACHABLE_OFFSET: u64 = FILE_SIZE;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

static BACKING: OnceLock<Backing> = OnceLock::new();

#[derive(Debug)]
pub struct Backing {
    file: OwnedFd,
    /// The file's device and inode.
    identity: (u64, u64),
    end: AtomicU64,
}

/// One contiguous mapping of the memory of several objects. It stays valid after they are gone.
#[derive(Debug)]
pub(super) struct JoinedView {
    pub start: NonNull<u8>,
    pub size: usize,
    /// The offset and size of each part in the file.
    pub parts: Vec<(u64, u64)>,
}

// SAFETY: a view only hands out the address of its memory, which belongs to no thread.
unsafe impl Send for JoinedView {}
// SAFETY: as above.
unsafe impl Sync for JoinedView {}

impl Drop for JoinedView {
    fn drop(&mut self) {
        // SAFETY: this is the view's own mapping, and whatever uses it holds the view.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.size) };
    }
}

/// This process's file, which the first call creates.
pub fn backing() -> &'static Backing {
    BACKING.get_or_init(|| {
        Backing::create().unwrap_or_else(|error| stop!("cannot create the card's memory: {error}"))
    })
}

/// Whether a file with this device and inode is the card.
pub fn is_backing(device: u64, inode: u64) -> bool {
    BACKING
        .get()
        .is_some_and(|it| it.identity == (device, inode))
}

impl Backing {
    fn create() -> io::Result<Self> {
        let file = memfd_create(NAME, MemfdFlags::CLOEXEC)?;
        ftruncate(&file, FILE_SIZE)?;
        let status = fstat(&file)?;
        Ok(Self {
            file,
            identity: (status.st_dev, status.st_ino),
            // The driver takes an offset of zero for a failure.
            end: AtomicU64::new(super::DEVICE_PAGE_SIZE),
        })
    }

    /// A new descriptor for the card.
    pub fn open(&self) -> io::Result<OwnedFd> {
        Ok(fcntl_dupfd_cloexec(&self.file, 0)?)
    }

    /// Sets zeroed pages aside, and returns their offset and the card's own mapping of them.
    pub(super) fn allocate(&self, size: u64) -> Result<(u64, NonNull<u8>), Errno> {
        let offset = self.end.fetch_add(size, Ordering::Relaxed);
        let (length, flags) = (size as usize, MapFlags::SHARED);
        // SAFETY: a mapping at an address of the kernel's choice disturbs no other.
        let start = unsafe {
            mmap(
                ptr::null_mut(),
                length,
                READ_WRITE,
                flags,
                &self.file,
                offset,
            )
        }?;
        Ok((offset, NonNull::new(start.cast()).ok_or(Errno::NOMEM)?))
    }

    /// Maps several ranges of the file, given by their offsets and sizes, one right after the other.
    pub(super) fn join(&self, parts: Vec<(u64, u64)>) -> Result<JoinedView, Errno> {
        let size = parts.iter().map(|it| it.1 as usize).sum();
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: a mapping at an address of the kernel's choice disturbs no other.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), size, ProtFlags::empty(), flags) }?;
        let view = JoinedView {
            start: NonNull::new(start.cast()).ok_or(Errno::NOMEM)?,
            size,
            parts,
        };
        let (mut next, flags) = (start, MapFlags::SHARED | MapFlags::FIXED);
        for &(offset, size) in &view.parts {
            // SAFETY: this replaces a part of the view, which nothing uses yet.
            unsafe { mmap(next, size as usize, READ_WRITE, flags, &self.file, offset) }?;
            next = next.wrapping_byte_add(size as usize);
        }
        Ok(view)
    }

    /// Copies the pages of a range that have been written to the start of another file.
    pub(super) fn copy_to(&self, range: Range<u64>, file: &OwnedFd) -> Result<(), Errno> {
        let (mut next, mut page) = (range.start, [0; super::PAGE_SIZE as usize]);
        while let Ok(offset) = seek(&self.file, SeekFrom::Data(next))
            && offset < range.end
        {
            pread(&self.file, &mut page, offset)?;
            pwrite(file, &page, offset - range.start)?;
            next = offset + super::PAGE_SIZE;
        }
        Ok(())
    }

    /// Gives pages back to the system.
    pub(super) fn discard(&self, offset: u64, size: u64) {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // A failure only wastes memory.
        let _ = fallocate(&self.file, punch, offset, size);
    }

    /// Makes the driver's mappings of these offsets raise SIGBUS from now on.
    pub(super) fn revoke(&self, offsets: Range<u64>, own_mapping: NonNull<u8>) {
        let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
        for (addresses, offset) in maps.lines().filter_map(|line| self.mapping_in(line)) {
            // The kernel may have merged neighbouring objects' mappings into one line.
            let first = offsets.start.max(offset);
            let end = offsets.end.min(offset + (addresses.end - addresses.start));
            let start = (addresses.start + (first - offset)) as usize;
            if first >= end || start == own_mapping.addr().get() {
                continue;
            }
            let (start, length) = (ptr::with_exposed_provenance_mut(start), end - first);
            let flags = MapFlags::SHARED | MapFlags::FIXED;
            // SAFETY: this replaces only the driver's mapping of the object, as Linux does when it
            // moves one.
            let replaced = unsafe {
                mmap(
                    start,
                    length as usize,
                    READ_WRITE,
                    flags,
                    &self.file,
                    UNREACHABLE_OFFSET,
                )
            };
            if let Err(error) = replaced {
                stop!("cannot take away a mapping of device memory: {error}");
            }
        }
    }

    /// The addresses and the offset in a line of `/proc/self/maps`, if it maps this file.
    fn mapping_in(&self, line: &str) -> Option<(Range<u64>, u64)> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let fields: Vec<&str> = line.split_whitespace().collect();
        let &[addresses, _, offset, _, inode, path, ..] = fields.as_slice() else {
            return None;
        };
        let (start, end) = addresses.split_once('-')?;
        let is_ours = inode.parse() == Ok(self.identity.1) && path.ends_with(NAME);
        is_ours.then_some((hex(start)?..hex(end)?, hex(offset)?))
    }
}
