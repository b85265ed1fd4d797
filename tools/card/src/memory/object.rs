//! Buffer objects: the pieces of memory that the GPU can be given.

use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

use super::backing::{JoinedView, UNREACHABLE_OFFSET, backing};
use super::{ADDRESS_BITS, PAGE_SIZE};
use crate::settings::settings;

static DEVICE_MEMORY_USED: AtomicU64 = AtomicU64::new(0);

/// Bytes of device memory that objects take. Linux evicts what exceeds the card's size.
pub fn device_memory_used() -> u64 {
    let wanted = DEVICE_MEMORY_USED.load(Ordering::Relaxed);
    wanted.min(settings().memory)
}

/// Where an object has to be while the GPU uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In system memory, or wherever there is room.
    Anywhere,
    Device,
}

#[derive(Debug)]
pub struct Object {
    start: NonNull<u8>,
    size: u64,
    storage: Storage,
    /// Whether the GPU has been given it. Until then Linux neither places nor pins it.
    is_placed: AtomicBool,
    /// The last view that began with this object. Under i915, every batch asks for it again.
    pub(super) joined: Mutex<Option<Arc<JoinedView>>>,
    /// The file that holds its memory in place of the backing file, once it is shared.
    dma_buf: OnceLock<OwnedFd>,
}

#[derive(Debug)]
enum Storage {
    /// Pages of the backing file, of which `start` is the card's own mapping.
    File { offset: u64, placement: Placement },
    /// The process's own pages.
    User { read_only: bool },
}

// SAFETY: an object only hands out the address of its memory, which belongs to no thread.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    /// An object of zeroed memory.
    pub fn create(size: u64, placement: Placement) -> Result<Arc<Self>, Errno> {
        if size == 0 || !size.is_multiple_of(PAGE_SIZE) {
            return Err(Errno::INVAL);
        }
        if size >> ADDRESS_BITS != 0 {
            return Err(Errno::TOOBIG);
        }
        let (offset, start) = backing().allocate(size)?;
        Ok(Self::new(start, size, Storage::File { offset, placement }))
    }

    /// An object over the process's own pages.
    ///
    /// Linux would pin them. The card can't, so it crashes if they are unmapped while it uses them.
    pub fn over_user_pages(address: u64, size: u64, read_only: bool) -> Result<Arc<Self>, Errno> {
        if size == 0 || !(address | size).is_multiple_of(PAGE_SIZE) {
            return Err(Errno::INVAL);
        }
        let start = NonNull::new(ptr::with_exposed_provenance_mut(address as usize));
        let start = start.ok_or(Errno::FAULT)?;
        Ok(Self::new(start, size, Storage::User { read_only }))
    }

    fn new(start: NonNull<u8>, size: u64, storage: Storage) -> Arc<Self> {
        Arc::new(Self {
            start,
            size,
            storage,
            is_placed: AtomicBool::new(false),
            joined: Mutex::default(),
            dma_buf: OnceLock::new(),
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Its position in the backing file, if it is there.
    pub(super) fn file_offset(&self) -> Option<u64> {
        match self.storage {
            Storage::File { offset, .. } if self.dma_buf().is_none() => Some(offset),
            _ => None,
        }
    }

    pub fn dma_buf(&self) -> Option<&OwnedFd> {
        self.dma_buf.get()
    }

    /// Returns its dma-buf. The first call moves its contents there.
    pub fn export(&self) -> Result<&OwnedFd, Errno> {
        if let Some(offset) = self.file_offset() {
            let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
            let file = memfd_create("ze-card-dma-buf", flags)?;
            ftruncate(&file, self.size)?;
            fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
            backing().copy_to(offset..offset + self.size, &file)?;
            self.move_to(file)?;
        }
        self.dma_buf().ok_or(Errno::NODEV)
    }

    /// Makes a file of its size the memory of an object from [`create`](Self::create).
    pub fn move_to(&self, file: OwnedFd) -> Result<(), Errno> {
        let (file, start) = (
            self.dma_buf.get_or_init(|| file),
            self.start.as_ptr().cast(),
        );
        let (access, flags) = (
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::SHARED | MapFlags::FIXED,
        );
        // SAFETY: this replaces the card's own mapping of the object, with one of the same size.
        unsafe { mmap(start, self.size as usize, access, flags, file, 0) }.map(drop)
    }

    /// Bytes of device memory that it needs while the GPU uses it.
    pub fn device_size(&self) -> u64 {
        match self.storage {
            Storage::File {
                placement: Placement::Device,
                ..
            } => self.size,
            _ => 0,
        }
    }

    /// When the CPU touches an object, Linux moves it into the part of device memory that the BAR
    /// maps, unless it is too large for that.
    fn exceeds_bar(&self) -> bool {
        self.device_size() > settings().bar
    }

    /// The offset at which the driver can map it.
    pub fn mmap_offset(&self) -> Result<u64, Errno> {
        match self.storage {
            Storage::User { .. } => Err(Errno::NODEV),
            _ if self.exceeds_bar() && self.is_placed.load(Ordering::Relaxed) => {
                Ok(UNREACHABLE_OFFSET)
            }
            Storage::File { offset, .. } => Ok(offset),
        }
    }

    /// Gets it ready for the GPU: moves it to device memory, or checks the process's pages.
    pub fn place(&self) -> Result<(), Errno> {
        if self.is_placed.load(Ordering::Relaxed) {
            return Ok(());
        }
        match self.storage {
            Storage::User { read_only } => self.fault_in(read_only)?,
            _ if self.device_size() > settings().memory => return Err(Errno::TOOBIG),
            Storage::File { offset, .. } if self.exceeds_bar() => {
                backing().revoke(offset..offset + self.size, self.start);
            }
            Storage::File { .. } => {}
        }
        if !self.is_placed.swap(true, Ordering::Relaxed) {
            DEVICE_MEMORY_USED.fetch_add(self.device_size(), Ordering::Relaxed);
        }
        Ok(())
    }

    /// Fails where pinning would: on pages that are missing, or that lack the permission.
    fn fault_in(&self, read_only: bool) -> Result<(), Errno> {
        let advice = if read_only {
            Advice::LinuxPopulateRead
        } else {
            Advice::LinuxPopulateWrite
        };
        // SAFETY: this advice changes no byte, and the kernel checks the range.
        unsafe { madvise(self.start.as_ptr().cast(), self.size as usize, advice) }
            .map_err(|_| Errno::FAULT)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if *self.is_placed.get_mut() {
            DEVICE_MEMORY_USED.fetch_sub(self.device_size(), Ordering::Relaxed);
        }
        if let Storage::File { offset, .. } = self.storage {
            // SAFETY: this is the card's own mapping, and whatever uses it holds the object.
            let _ = unsafe { munmap(self.start.as_ptr().cast(), self.size as usize) };
            backing().discard(offset, self.size);
        }
    }
}
