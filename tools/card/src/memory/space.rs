//! A GPU address space, and every access that a command makes to it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::{fmt, ptr};

use parking_lot::RwLock;
use rustix::io::Errno;

use super::{ADDRESS_BITS, Object, PAGE_SIZE};
use crate::engine::{MemoryKind, MemoryMap, Region};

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
    bindings: RwLock<BTreeMap<u64, Binding>>,
    /// The same bindings, as the interpreter sees them.
    regions: MemoryMap,
}

#[derive(Clone, Debug)]
struct Binding {
    object: Arc<Object>,
    offset: u64,
    size: u64,
}

impl AddressSpace {
    /// Binds `size` bytes of an object from `offset` on, in place of whatever was at `address`.
    pub fn bind(
        &self,
        address: u64,
        object: Arc<Object>,
        offset: u64,
        size: u64,
    ) -> Result<(), Errno> {
        let fits = offset
            .checked_add(size)
            .is_some_and(|end| end <= object.size());
        if !fits || size == 0 || !(address | offset | size).is_multiple_of(PAGE_SIZE) {
            return Err(Errno::INVAL);
        }
        object.place()?;
        let mut bindings = self.bindings.write();
        self.remove(&mut bindings, short(address), size);
        self.insert(
            &mut bindings,
            short(address),
            Binding {
                object,
                offset,
                size,
            },
        );
        Ok(())
    }

    /// Unbinds a range. A kernel that is using it faults at its next access.
    pub fn unbind(&self, address: u64, size: u64) {
        self.remove(&mut self.bindings.write(), short(address), size);
    }

    fn insert(&self, bindings: &mut BTreeMap<u64, Binding>, address: u64, binding: Binding) {
        let Binding {
            object,
            offset,
            size,
        } = binding.clone();
        let kind = match object.device_size() {
            0 => MemoryKind::Host,
            _ => MemoryKind::Device,
        };
        // SAFETY: `bind` checked that the range is inside the object, which the region keeps alive.
        // The card makes no reference to an object's bytes.
        self.regions.insert(unsafe {
            let start = object.start().add(offset as usize);
            Region::new(canonical(address), size as usize, kind, start, object)
        });
        bindings.insert(address, binding);
    }

    fn remove(&self, bindings: &mut BTreeMap<u64, Binding>, start: u64, size: u64) {
        let end = start.saturating_add(size);
        while let Some((&address, binding)) = bindings.range(..end).next_back()
            && address + binding.size > start
        {
            let binding = binding.clone();
            bindings.remove(&address);
            self.regions.free(canonical(address));
            // The parts of a binding that lie before or after the range stay bound.
            for (from, to) in [(address, start), (end, address + binding.size)] {
                if from < to {
                    let part = Binding {
                        object: binding.object.clone(),
                        offset: binding.offset + (from - address),
                        size: to - from,
                    };
                    self.insert(bindings, from, part);
                }
            }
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
