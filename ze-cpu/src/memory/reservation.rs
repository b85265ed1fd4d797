//! Virtual memory: reserved addresses, and the physical memory that is mapped into them.
//!
//! Adjacent mappings form a *run*, which commands and kernels see as one allocation. Each change to
//! a reservation replaces its runs. Its bytes stay at one host address throughout, so a command that
//! still holds an earlier run keeps working.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use ze_sys::*;

use super::allocation::poison;
use super::{Allocation, ContextMemory, budget};
use crate::device::Device;
use crate::error::{Error, Result, require};
use crate::lifetime::{Kind, Lifetime};
use crate::os::{self, Mapping, SharedPages};

/// Larger physical memory starts as zeros, so that it takes no memory until it is used.
const POISON_UP_TO: usize = 4 << 20;
const MAX_RESERVATION: usize = 1 << 46;

/// The page size for a range of `size` bytes, which is what Intel's driver reports.
pub(crate) fn page_size_for(size: usize) -> usize {
    if size < 2 << 20 { 64 << 10 } else { 2 << 20 }
}

/// A context's reservations, by address, and its physical memory, by handle.
#[derive(Debug, Default)]
pub(crate) struct VirtualMemory {
    reservations: BTreeMap<usize, Reservation>,
    physical: BTreeMap<usize, PhysicalMemory>,
}

#[derive(Debug)]
struct PhysicalMemory {
    lifetime: Arc<Lifetime>,
    device: Device,
    pages: SharedPages,
    is_mapped: bool,
}

#[derive(Debug)]
struct Reservation {
    lifetime: Arc<Lifetime>,
    range: Range<usize>,
    /// Keeps the addresses inaccessible, so that the host faults on them as it would with a GPU.
    _addresses: Mapping,
    /// Where the bytes are.
    backing: Arc<Mapping>,
    mappings: BTreeMap<usize, Mapped>,
}

#[derive(Debug)]
struct Mapped {
    range: Range<usize>,
    lifetime: Arc<Lifetime>,
    physical: usize,
    device: Device,
}

impl Drop for PhysicalMemory {
    fn drop(&mut self) {
        budget::release(Some(self.device), self.pages.size());
    }
}

impl VirtualMemory {
    /// The number of reservations and blocks of physical memory.
    pub fn count(&self) -> usize {
        self.reservations.len() + self.physical.len()
    }

    /// Fails if a range, which is in no allocation, is in a reservation.
    pub(super) fn check_unreserved(&self, address: usize, size: usize) -> Result {
        let end = address.saturating_add(size.max(1));
        if let Some((_, it)) = self.reservations.range(..end).next_back() {
            require!(
                it.range.end <= address,
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "{address:#x} is in {}, but nothing is mapped there",
                it.lifetime
            );
        }
        Ok(())
    }
}

impl ContextMemory {
    pub fn reserve(&self, size: usize) -> Result<usize> {
        let page = check_size(size)?;
        let reserve = |size| match size {
            ..=MAX_RESERVATION => Mapping::reserve(size).map_err(no_memory),
            _ => Err(no_memory(io::ErrorKind::OutOfMemory.into())),
        };
        // The spare pages align the start, and keep the next allocation away from the end.
        let backing = Arc::new(reserve(size)?);
        let addresses = reserve(size + page)?;
        let address = addresses.address().next_multiple_of(page);
        let reservation = Reservation {
            lifetime: Lifetime::with_id(Kind::Reservation, address, None),
            range: address..address + size,
            _addresses: addresses,
            backing,
            mappings: BTreeMap::new(),
        };
        let reservations = &mut self.virtual_memory.lock().reservations;
        reservations.insert(address, reservation);
        Ok(address)
    }

    pub fn free_reservation(&self, address: usize, size: usize) -> Result {
        let reservations = &mut self.virtual_memory.lock().reservations;
        let reservation = containing(reservations, address, size)?;
        let name = &reservation.lifetime;
        require!(
            reservation.range.len() == size,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{size} bytes at {address:#x} are only a part of {name}"
        );
        require!(
            reservation.mappings.is_empty(),
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            "{name} is freed while memory is mapped in it; unmap that first"
        );
        reservations.remove(&address);
        Ok(())
    }

    /// Returns the new memory's handle.
    pub fn create_physical(&self, device: Device, size: usize) -> Result<usize> {
        check_size(size)?;
        budget::reserve(Some(device), size)?;
        let pages = SharedPages::new(size).map_err(no_memory);
        let mut pages = pages.inspect_err(|_| budget::release(Some(device), size))?;
        if size <= POISON_UP_TO {
            pages.fill(poison());
        }
        let lifetime = Lifetime::new(Kind::PhysicalMemory, None);
        let handle = lifetime.id;
        let memory = PhysicalMemory {
            lifetime,
            device,
            pages,
            is_mapped: false,
        };
        self.virtual_memory.lock().physical.insert(handle, memory);
        Ok(handle)
    }

    pub fn destroy_physical(&self, handle: usize) -> Result {
        let all = &mut self.virtual_memory.lock().physical;
        let memory = physical(all, handle)?;
        require!(
            !memory.is_mapped,
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            "{} is destroyed while it is mapped; unmap it first",
            memory.lifetime
        );
        all.remove(&handle);
        Ok(())
    }

    /// Maps `size` bytes of physical memory, from `offset` on, at `address`.
    pub fn map(&self, address: usize, size: usize, handle: usize, offset: usize) -> Result {
        let state = &mut *self.virtual_memory.lock();
        check_pages(address, size)?;
        let memory = physical(&mut state.physical, handle)?;
        let reservation = containing(&mut state.reservations, address, size)?;
        let (name, available) = (&memory.lifetime, memory.pages.size());
        require!(
            offset.is_multiple_of(page_size_for(offset)),
            ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT,
            "the offset {offset} into {name} is not at the start of a page"
        );
        require!(
            size <= available.saturating_sub(offset),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{size} bytes at offset {offset} are out of the bounds of {name}, which has {available} bytes"
        );
        require!(
            !memory.is_mapped,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{name} is mapped already, and Intel's driver allows only one mapping of it"
        );
        let range = address..address + size;
        if let Some(other) = reservation.overlapping(&range).next() {
            let message = format!("{size} bytes at {address:#x} overlap {}", other.lifetime);
            return Err(Error::misuse(ZE_RESULT_ERROR_INVALID_ARGUMENT, message));
        }
        let position = address - reservation.range.start;
        (memory
            .pages
            .map_into(offset, size, &reservation.backing, position))
        .map_err(no_memory)?;
        memory.is_mapped = true;
        let mapped = Mapped {
            range,
            lifetime: Lifetime::with_id(Kind::Mapping, address, None),
            physical: handle,
            device: memory.device,
        };
        reservation.mappings.insert(address, mapped);
        self.replace_runs(reservation.range.clone(), reservation.runs(&self.context));
        Ok(())
    }

    /// Removes the mappings in a range. `check_unused` fails if unfinished work uses one.
    pub fn unmap(
        &self,
        address: usize,
        size: usize,
        check_unused: impl Fn(&Lifetime) -> Result,
    ) -> Result {
        let state = &mut *self.virtual_memory.lock();
        check_pages(address, size)?;
        let reservation = containing(&mut state.reservations, address, size)?;
        let range = address..address + size;
        for mapped in reservation.overlapping(&range) {
            require!(
                range.start <= mapped.range.start && mapped.range.end <= range.end,
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "{size} bytes at {address:#x} cover only a part of {}, which Intel's driver would \
                 leave mapped",
                mapped.lifetime
            );
            check_unused(&mapped.lifetime)?;
        }
        let position = address - reservation.range.start;
        os::unmap_shared(&reservation.backing, position, size).map_err(no_memory)?;
        for (_, mapped) in reservation.mappings.extract_if(range, |_, _| true) {
            mapped.lifetime.mark_destroyed()?;
            physical(&mut state.physical, mapped.physical)?.is_mapped = false;
        }
        self.replace_runs(reservation.range.clone(), reservation.runs(&self.context));
        Ok(())
    }

    /// Frees all the virtual memory of a context that is lost.
    pub fn free_virtual_memory(&self) {
        let state = std::mem::take(&mut *self.virtual_memory.lock());
        for reservation in state.reservations.values() {
            self.replace_runs(reservation.range.clone(), Vec::new());
        }
    }
}

impl Reservation {
    fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = &Mapped> {
        let before_end = self.mappings.range(..range.end).rev().map(|(_, it)| it);
        before_end.take_while(|it| range.start < it.range.end)
    }

    fn runs(&self, context: &Arc<Lifetime>) -> Vec<Allocation> {
        let mappings = Vec::from_iter(self.mappings.values());
        let run = |run: &[&Mapped]| {
            let position = run[0].range.start - self.range.start;
            let parts = run.iter().map(|it| (it.range.clone(), it.lifetime.clone()));
            let (lifetime, device) = (self.lifetime.clone(), run[0].device);
            // SAFETY: these mappings are adjacent, and `map` has put their pages into the backing.
            // Unmapping them leaves its addresses accessible.
            unsafe {
                let backing = (self.backing.clone(), position);
                Allocation::for_run(context.clone(), lifetime, device, backing, parts.collect())
            }
        };
        let runs = mappings.chunk_by(|a, b| a.range.end == b.range.start);
        runs.map(run).collect()
    }
}

fn containing(
    reservations: &mut BTreeMap<usize, Reservation>,
    address: usize,
    size: usize,
) -> Result<&mut Reservation> {
    let below = reservations.range_mut(..=address).next_back();
    let found = below.filter(|(_, it)| address.saturating_add(size) <= it.range.end);
    found.map(|(_, it)| it).ok_or_else(|| {
        let message = format!("{size} bytes at {address:#x} are in no reservation of this context");
        Error::misuse(ZE_RESULT_ERROR_INVALID_ARGUMENT, message)
    })
}

fn physical(
    all: &mut BTreeMap<usize, PhysicalMemory>,
    handle: usize,
) -> Result<&mut PhysicalMemory> {
    all.get_mut(&handle).ok_or_else(|| {
        let message =
            format!("{handle:#x} is no physical memory of this context, or was destroyed");
        Error::misuse(ZE_RESULT_ERROR_INVALID_NULL_HANDLE, message)
    })
}

/// Checks that a size is a whole number of pages, and returns the page size.
fn check_size(size: usize) -> Result<usize> {
    let page = page_size_for(size);
    require!(
        size > 0 && size.is_multiple_of(page),
        ZE_RESULT_ERROR_UNSUPPORTED_SIZE,
        "{size} bytes are not a positive multiple of the page size for them, which is {page}"
    );
    Ok(page)
}

fn check_pages(address: usize, size: usize) -> Result {
    let page = check_size(size)?;
    require!(
        address.is_multiple_of(page),
        ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT,
        "{address:#x} is not a multiple of the page size for {size} bytes, which is {page}"
    );
    Ok(())
}

fn no_memory(error: io::Error) -> Error {
    let message = format!("can't map the addresses: {error}");
    Error::new(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, message)
}
