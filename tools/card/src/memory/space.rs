//! A GPU address space, and every access that a command makes to it.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::{fmt, ptr};

use parking_lot::RwLock;
use rustix::io::Errno;

use super::binding::{Binding, joined_region};
use super::{ADDRESS_BITS, Object};
use crate::engine::{MemoryMap, Region};

/// Sign-extends a GPU address to 64 bits, as pointers hold it. Commands carry both this form and
/// the *short* form, which has only the low `ADDRESS_BITS` bits.
pub fn canonical(address: u64) -> u64 {
    let unused = u64::BITS - ADDRESS_BITS;
    ((address << unused).cast_signed() >> unused).cast_unsigned()
}

fn short(address: u64) -> u64 {
    address & ((1 << ADDRESS_BITS) - 1)
}

/// An access to an address where nothing is bound.
#[derive(Debug)]
pub struct PageFault(u64);

impl fmt::Display for PageFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nothing is bound at {:#x}", canonical(self.0))
    }
}

/// Under xe this is a VM. Under i915 each batch has its own, with only the objects that it lists.
#[derive(Debug, Default)]
pub struct AddressSpace {
    /// The bindings, keyed by the short form of their address.
    bindings: RwLock<Bindings>,
    /// The same bindings, as the interpreter sees them.
    regions: MemoryMap,
}

type Bindings = BTreeMap<u64, Binding>;

impl AddressSpace {
    /// An address space with whole objects at these addresses.
    pub fn with(objects: impl IntoIterator<Item = (u64, Arc<Object>)>) -> Result<Self, Errno> {
        let space = Self::default();
        let mut bindings = space.bindings.write();
        for (address, object) in objects {
            let size = object.size();
            let binding = Binding::new(address, object, 0, size)?;
            space.remove(&mut bindings, short(address), size);
            space.insert(&mut bindings, short(address), binding);
        }
        space.join(&bindings, 0..1 << ADDRESS_BITS);
        drop(bindings);
        Ok(space)
    }

    /// Binds `size` bytes of an object from `offset` on, in place of whatever was at `address`.
    pub fn bind(
        &self,
        address: u64,
        object: Arc<Object>,
        offset: u64,
        size: u64,
    ) -> Result<(), Errno> {
        let binding = Binding::new(address, object, offset, size)?;
        let (address, mut bindings) = (short(address), self.bindings.write());
        self.remove(&mut bindings, address, size);
        self.insert(&mut bindings, address, binding);
        self.join(
            &bindings,
            with_neighbours(&bindings, address..address + size),
        );
        Ok(())
    }

    /// Unbinds a range. A kernel that is using it faults at its next access, unless the range was
    /// joined to a neighbour.
    pub fn unbind(&self, address: u64, size: u64) {
        self.remove(&mut self.bindings.write(), short(address), size);
    }

    fn insert(&self, bindings: &mut Bindings, address: u64, binding: Binding) {
        self.regions.insert(binding.region(canonical(address)));
        bindings.insert(address, binding);
    }

    fn remove(&self, bindings: &mut Bindings, start: u64, size: u64) {
        let end = start.saturating_add(size);
        while let Some((&address, binding)) = bindings.range(..end).next_back()
            && address + binding.size > start
        {
            let (binding, range) = (binding.clone(), address..address + binding.size);
            let run = with_neighbours(bindings, range.clone());
            let is_joined = binding.can_join() && run != range;
            bindings.remove(&address);
            if !is_joined {
                self.regions.free(canonical(address));
            }
            // The parts of a binding that lie before or after the range stay bound.
            for (from, to) in [(address, start), (end, range.end)] {
                if from < to {
                    self.insert(bindings, from, binding.part(from - address, to - from));
                }
            }
            if is_joined {
                let all = Vec::from_iter(bindings.range(run.clone()));
                let runs = all.chunk_by(are_joined).map(region_of);
                self.regions
                    .replace(canonical_range(run), Vec::from_iter(runs));
            }
        }
    }

    /// Gives the interpreter one region for each run of adjacent bindings in a range, since it stops
    /// a pointer at the end of a region.
    fn join(&self, bindings: &Bindings, range: Range<u64>) {
        let all = Vec::from_iter(bindings.range(range));
        for run in all.chunk_by(are_joined).filter(|run| run.len() > 1) {
            let region = region_of(run);
            let range = region.address()..region.address() + region.size() as u64;
            self.regions.replace(range, [region]);
        }
    }

    pub fn holds(&self, object: &Arc<Object>) -> bool {
        let bindings = self.bindings.read();
        bindings.values().any(|it| Arc::ptr_eq(&it.object, object))
    }

    /// The object that is bound at an address, and the address of its first byte.
    pub fn object_at(&self, address: u64) -> Option<(u64, Arc<Object>)> {
        let bindings = self.bindings.read();
        let (start, binding) = bindings.range(..=short(address)).next_back()?;
        let first = canonical(start.wrapping_sub(binding.offset));
        (short(address) - start < binding.size).then(|| (first, binding.object.clone()))
    }

    /// Bytes of device memory that the bound objects need together.
    pub fn device_size(&self) -> u64 {
        let (bindings, mut seen) = (self.bindings.read(), HashSet::new());
        let objects = bindings.values().map(|binding| &binding.object);
        let distinct = objects.filter(|it| it.device_size() > 0 && seen.insert(Arc::as_ptr(it)));
        distinct.map(|object| object.device_size()).sum()
    }

    pub fn regions(&self) -> &MemoryMap {
        &self.regions
    }

    /// Calls `access` with the host memory behind each bound part of a range, and the position of
    /// that part in the range. The memory stays valid during the call.
    fn for_each_part(
        &self,
        address: u64,
        size: usize,
        mut access: impl FnMut(*mut [u8], usize),
    ) -> Result<(), PageFault> {
        let bindings = self.bindings.read();
        let mut done = 0;
        while done < size {
            let address = short(address.wrapping_add(done as u64));
            let nearest = bindings.range(..=address).next_back();
            let bound = nearest.filter(|&(start, binding)| address - start < binding.size);
            let (start, binding) = bound.ok_or(PageFault(address))?;
            let length = (size - done).min((start + binding.size - address) as usize);
            let offset = (binding.offset + (address - start)) as usize;
            let memory = binding.object.start().as_ptr().wrapping_add(offset);
            access(ptr::slice_from_raw_parts_mut(memory, length), done);
            done += length;
        }
        Ok(())
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), PageFault> {
        self.for_each_part(address, bytes.len(), |memory, position| {
            let target = &mut bytes[position..][..memory.len()];
            // SAFETY: both are valid for this length, and no object lies over the card's own data.
            unsafe { ptr::copy_nonoverlapping(memory.cast(), target.as_mut_ptr(), target.len()) }
        })
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), PageFault> {
        self.for_each_part(address, bytes.len(), |memory, position| {
            let source = &bytes[position..][..memory.len()];
            // SAFETY: both are valid for this length, and no object lies over the card's own data.
            unsafe { ptr::copy_nonoverlapping(source.as_ptr(), memory.cast(), source.len()) }
        })
    }

    /// Reads a word that another engine or the host may be writing. Like the hardware, this and the
    /// stores below ignore the address's lowest bits.
    pub fn load(&self, address: u64) -> Result<u32, PageFault> {
        let mut value = 0;
        self.for_each_part(address & !3, 4, |memory, _| {
            // SAFETY: an aligned word never spans two bindings, which are whole pages.
            value = unsafe { AtomicU32::from_ptr(memory.cast()) }.load(Ordering::Acquire);
        })?;
        Ok(value)
    }

    /// Writes a word, after all earlier writes.
    pub fn store(&self, address: u64, value: u32) -> Result<(), PageFault> {
        self.for_each_part(address & !3, 4, |memory, _| {
            // SAFETY: an aligned word never spans two bindings, which are whole pages.
            unsafe { AtomicU32::from_ptr(memory.cast()) }.store(value, Ordering::Release);
        })
    }

    /// Writes two words at once, after all earlier writes.
    pub fn store_u64(&self, address: u64, value: u64) -> Result<(), PageFault> {
        if address & 4 != 0 {
            self.store(address + 4, (value >> 32) as u32)?;
            return self.store(address, value as u32);
        }
        self.for_each_part(address & !7, 8, |memory, _| {
            // SAFETY: an aligned pair never spans two bindings, which are whole pages.
            unsafe { AtomicU64::from_ptr(memory.cast()) }.store(value, Ordering::Release);
        })
    }
}

fn are_joined(&(first, a): &(&u64, &Binding), &(second, b): &(&u64, &Binding)) -> bool {
    a.can_join() && b.can_join() && canonical(*first) + a.size == canonical(*second)
}

fn region_of(run: &[(&u64, &Binding)]) -> Arc<Region> {
    match run {
        [(address, only)] => only.region(canonical(**address)),
        _ => joined_region(
            canonical(*run[0].0),
            &Vec::from_iter(run.iter().map(|it| it.1)),
        ),
    }
}

/// Extends a range over the bindings on both sides that can be joined to it.
fn with_neighbours(bindings: &Bindings, Range { mut start, mut end }: Range<u64>) -> Range<u64> {
    while let Some((&address, binding)) = bindings.range(..start).next_back()
        && binding.can_join()
        && address + binding.size == start
    {
        start = address;
    }
    while let Some(binding) = bindings.get(&end).filter(|it| it.can_join()) {
        end += binding.size;
    }
    start..end
}

fn canonical_range(range: Range<u64>) -> Range<u64> {
    canonical(range.start)..canonical(range.end - 1).saturating_add(1)
}
