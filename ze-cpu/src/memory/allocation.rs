//! One allocation: an address range, and the bytes behind it.
//!
//! For host and shared memory the two are the same. A device allocation's address range stays
//! inaccessible and its bytes live elsewhere, so that the host faults on it as it would with a GPU.

use std::any::Any;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::dma_buf;
use crate::device::Device;
use crate::engine::{MemoryKind, Region};
use crate::error::{Result, require};
use crate::lifetime::{Kind, Lifetime};
use crate::os::{Mapping, map_file, page_size};
use crate::settings::settings;

/// The byte that fills fresh memory, so that a read of uninitialised memory is noticed.
const POISON: u8 = 0xA5;
/// The byte that does so when any optional check is on. Repeated, it is a NaN in every float type,
/// whereas [`POISON`] is a tiny number that a sum hides.
const NAN_POISON: u8 = 0xFF;

/// Device memory up to this size comes from the heap, because Linux limits the number of mappings
/// in a process.
const HEAP_UP_TO: usize = 64 << 10;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// The byte that fills fresh memory under the present settings.
pub(super) fn poison() -> u8 {
    if settings().checks.any() {
        NAN_POISON
    } else {
        POISON
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub kind: MemoryKind,
    pub device: Option<Device>,
    pub size: usize,
    pub alignment: usize,
    /// Whether the relaxed-limits descriptor lifted the limit on size.
    pub relaxed: bool,
    /// The application's own memory, to use instead of new pages.
    pub host_pointer: Option<NonNull<u8>>,
    pub sharing: Sharing,
}

/// Whether device memory is a [dma-buf](super::dma_buf).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    None,
    Export,
    Import(RawFd),
}

#[derive(Debug)]
pub(crate) struct Allocation {
    /// A program-scope variable shares the lifetime of its module.
    pub lifetime: Arc<Lifetime>,
    pub(super) context: Arc<Lifetime>,
    pub device: Option<Device>,
    pub region: Arc<Region>,
    /// Identifies the allocation. Unlike an address, an id is never reused.
    pub id: u64,
    /// The reserved address range. A program-scope variable needs none, because the engine gives it
    /// an address that no host memory can have. Neither does the application's own memory.
    pub(super) addresses: Option<Arc<Mapping>>,
    /// Whether the bytes are the application's own, so that their pages must not be replaced.
    pub(super) is_borrowed: bool,
    /// Whether the bytes are a dma-buf's, so that their pages must not be replaced either.
    pub(super) is_dma_buf: bool,
    /// The descriptor that the application gets for the allocation, until it is freed.
    pub exported: Mutex<Option<OwnedFd>>,
    /// The addresses and lifetime of each mapping, if this is a [run](super::reservation) of them.
    mappings: Vec<(Range<usize>, Arc<Lifetime>)>,
}

impl Sharing {
    pub(super) fn check(self, size: usize) -> Result {
        let Self::Import(fd) = self else {
            return Ok(());
        };
        // SAFETY: this call accepts any number.
        let is_open = unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0;
        require!(
            is_open,
            ze_sys::ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the descriptor {fd} is not open"
        );
        // SAFETY: the descriptor is open, and the application lends it for the call.
        dma_buf::check(unsafe { BorrowedFd::borrow_raw(fd) }, size)
    }
}

impl Allocation {
    pub(super) fn new(context: Arc<Lifetime>, request: Request) -> io::Result<Self> {
        let Request { kind, size, .. } = request;
        if let Some(bytes) = request.host_pointer {
            return Ok(Self::borrowed(context, bytes, size));
        }
        let (checks, poison) = (settings().checks, poison());
        let alignment = request.alignment.max(page_size());
        // One extra byte is reserved, so that a pointer just past the end is never the start of the
        // next allocation.
        let mut addresses = Mapping::reserve(size + 1 + (alignment - page_size()))?;
        let address = addresses.address().next_multiple_of(alignment);
        if kind != MemoryKind::Device {
            addresses.commit(poison)?;
        }
        let addresses = Arc::new(addresses);

        let exported = (request.sharing == Sharing::Export).then(|| dma_buf::create(size));
        let exported = exported.transpose()?;
        let file = match request.sharing {
            // SAFETY: `Sharing::check` has seen that the application's descriptor is open.
            Sharing::Import(fd) => Some(unsafe { BorrowedFd::borrow_raw(fd) }),
            _ => exported.as_ref().map(AsFd::as_fd),
        };
        let (bytes, owner): (usize, Arc<dyn Any + Send + Sync>) = if kind != MemoryKind::Device {
            (address, Arc::new(Pages(addresses.clone())))
        } else if let Some(file) = file {
            let pages = map_file(file, size)?;
            (pages.address(), Arc::new(pages))
        } else if size <= HEAP_UP_TO {
            let word = MaybeUninit::new(u64::from_ne_bytes([poison; 8]));
            let mut words = vec![word; size.div_ceil(8)];
            (words.as_mut_ptr().expose_provenance(), Arc::new(words))
        } else {
            let mut pages = Mapping::reserve(size)?;
            pages.commit(poison)?;
            (pages.address(), Arc::new(pages))
        };
        let bytes = NonNull::new(ptr::with_exposed_provenance_mut(bytes));
        let bytes = bytes.ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: `owner` keeps at least `size` writable bytes at `bytes`, and is used for nothing
        // but to be dropped. Both addresses are multiples of 8.
        let region = unsafe { Region::new(address as u64, size, kind, bytes, owner) };
        // The host writes to the other kinds of memory without the driver seeing it, and so may
        // another process to a dma-buf.
        if checks.uninitialised && kind == MemoryKind::Device && file.is_none() {
            region.track_writes();
        }
        if let Sharing::Import(fd) = request.sharing {
            // SAFETY: as with Intel's driver, a successful import takes over the descriptor.
            drop(unsafe { OwnedFd::from_raw_fd(fd) });
        }
        Ok(Self {
            lifetime: Lifetime::with_id(Kind::Allocation, address, None),
            context,
            device: request.device,
            region,
            id: NEXT_ID.fetch_add(1, Relaxed),
            addresses: Some(addresses),
            is_borrowed: false,
            is_dma_buf: request.sharing != Sharing::None,
            exported: Mutex::new(exported),
            mappings: Vec::new(),
        })
    }

    /// Host memory in the application's own pages, whose contents are kept.
    fn borrowed(context: Arc<Lifetime>, bytes: NonNull<u8>, size: usize) -> Self {
        let address = bytes.expose_provenance().get();
        let (kind, owner) = (MemoryKind::Host, Arc::new(()));
        Self {
            lifetime: Lifetime::with_id(Kind::Allocation, address, None),
            context,
            device: None,
            // SAFETY: the application has to keep `size` writable bytes there until it frees the
            // allocation. `check_host_pointer` has checked that they start at a page.
            region: unsafe { Region::new(address as u64, size, kind, bytes, owner) },
            id: NEXT_ID.fetch_add(1, Relaxed),
            addresses: None,
            is_borrowed: true,
            is_dma_buf: false,
            exported: Mutex::default(),
            mappings: Vec::new(),
        }
    }

    pub(super) fn for_variable(
        context: Arc<Lifetime>,
        module: Arc<Lifetime>,
        device: Device,
        region: Arc<Region>,
    ) -> Self {
        Self {
            lifetime: module,
            context,
            device: Some(device),
            region,
            id: NEXT_ID.fetch_add(1, Relaxed),
            addresses: None,
            is_borrowed: false,
            is_dma_buf: false,
            exported: Mutex::default(),
            mappings: Vec::new(),
        }
    }

    /// Adjacent mappings of a reservation, whose bytes start at an offset into `backing`.
    ///
    /// # Safety
    ///
    /// Those bytes must stay readable and writable for as long as `backing` lives.
    pub(super) unsafe fn for_run(
        context: Arc<Lifetime>,
        reservation: Arc<Lifetime>,
        device: Device,
        (backing, offset): (Arc<Mapping>, usize),
        mappings: Vec<(Range<usize>, Arc<Lifetime>)>,
    ) -> Self {
        let (address, size) = (
            mappings[0].0.start,
            mappings.iter().map(|it| it.0.len()).sum(),
        );
        let bytes = ptr::with_exposed_provenance_mut(backing.address() + offset);
        let bytes = NonNull::new(bytes).expect("nothing is mapped at address zero");
        // SAFETY: the caller guarantees the bytes. Both addresses are at the start of a page.
        let region =
            unsafe { Region::new(address as u64, size, MemoryKind::Device, bytes, backing) };
        Self {
            mappings,
            ..Self::for_variable(context, reservation, device, region)
        }
    }

    pub fn is_variable(&self) -> bool {
        self.addresses.is_none() && !self.is_borrowed && !self.is_run()
    }

    pub fn is_run(&self) -> bool {
        !self.mappings.is_empty()
    }

    /// What has to stay alive while work uses `size` bytes from `offset` on: the allocation, or the
    /// mappings that hold those bytes.
    pub fn lifetimes(&self, offset: usize, size: usize) -> impl Iterator<Item = &Arc<Lifetime>> {
        let start = self.address() + offset;
        let holds = move |range: &Range<usize>| range.start < start + size && start < range.end;
        let mappings = self.mappings.iter().filter(move |it| holds(&it.0));
        let whole = (!self.is_run()).then_some(&self.lifetime);
        whole.into_iter().chain(mappings.map(|it| &it.1))
    }

    pub fn address(&self) -> usize {
        self.region.address() as usize
    }

    pub(super) fn reserved(&self) -> Range<usize> {
        match &self.addresses {
            Some(mapping) => mapping.address()..mapping.address() + mapping.size(),
            None if !self.is_variable() => self.address()..self.address() + self.size(),
            None => self.address()..self.address() + self.size() + 1,
        }
    }

    pub fn size(&self) -> usize {
        self.region.size()
    }
}

/// Frees a mapping's pages when it is dropped. The addresses stay reserved for longer, so that a
/// use after free can be recognised.
struct Pages(Arc<Mapping>);

impl Drop for Pages {
    fn drop(&mut self) {
        self.0.decommit();
    }
}
