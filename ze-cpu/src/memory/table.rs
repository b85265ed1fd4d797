//! Every allocation of the process, by address.
//!
//! A copy accepts ordinary host memory, so any address that is not in this table counts as such. To
//! recognise a use after free, recently freed ranges stay in the table. Their addresses also stay
//! reserved, so that the operating system can't reuse them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;
use ze_sys::*;

use super::{Allocation, ContextMemory, Request, budget};
use crate::device::{Device, max_allocation};
use crate::engine::Region;
use crate::error::{Error, Result, require};
use crate::lifetime::Lifetime;
use crate::os::{Mapping, page_size};

const MAX_ALIGNMENT: usize = 16 << 20;
const MAX_FREED_RANGES: usize = 4096;
const MAX_FREED_BYTES: usize = 8 << 30;

static TABLE: RwLock<Table> = RwLock::new(Table {
    entries: BTreeMap::new(),
    freed: VecDeque::new(),
    freed_bytes: 0,
});

struct Table {
    entries: BTreeMap<usize, Entry>,
    /// The keys and reservations of the freed entries, oldest first.
    freed: VecDeque<(usize, Arc<Mapping>)>,
    freed_bytes: usize,
}

struct Entry {
    /// The addresses that are reserved for the allocation, which go beyond its end.
    reserved: Range<usize>,
    live: Option<Arc<Allocation>>,
}

impl Table {
    /// Finds the allocation whose reserved range contains `address`. If there is none, finds the
    /// first allocation that the `size` bytes from `address` run into. Returns its start and its
    /// entry.
    fn entry(&self, address: usize, size: usize) -> Option<(&usize, &Entry)> {
        let below = self.entries.range(..=address).next_back();
        below
            .filter(|(_, it)| address < it.reserved.end)
            .or_else(|| {
                let above = self.entries.range(address..).next();
                above.filter(|(_, it)| it.reserved.start < address.saturating_add(size))
            })
    }

    fn mark_freed(&mut self, allocation: &Allocation) {
        let address = allocation.address();
        // The application's own pages become ordinary host memory again.
        if allocation.is_borrowed {
            self.entries.remove(&address);
            return;
        }
        self.entries.entry(address).and_modify(|it| it.live = None);
        let Some(addresses) = allocation.addresses.clone() else {
            return;
        };
        self.freed_bytes += addresses.size();
        self.freed.push_back((address, addresses));
        while (self.freed.len() > MAX_FREED_RANGES || self.freed_bytes > MAX_FREED_BYTES)
            && let Some((address, addresses)) = self.freed.pop_front()
        {
            self.entries.remove(&address);
            self.freed_bytes -= addresses.size();
        }
    }
}

impl ContextMemory {
    /// Returns the new allocation's address.
    pub fn allocate(&self, request: Request) -> Result<usize> {
        let Request { device, size, .. } = request;
        check_alignment(request.alignment)?;
        check_host_pointer(request)?;
        request.sharing.check(size)?;
        budget::reserve(device, size)?;
        let allocation = check_size(request)
            .and_then(|()| {
                Allocation::new(self.context.clone(), request).map_err(|error| {
                    let message = format!("can't map {size} bytes: {error}");
                    Error::new(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, message)
                })
            })
            .inspect_err(|_| budget::release(device, size))?;
        Ok(self.insert(allocation))
    }

    /// Lets copies and kernel arguments reach a program-scope variable, and returns its address.
    pub fn expose_variable(
        &self,
        module: &Arc<Lifetime>,
        device: Device,
        region: Arc<Region>,
    ) -> usize {
        let address = region.address() as usize;
        if self.find(address).is_none() {
            let (context, module) = (self.context.clone(), module.clone());
            self.insert(Allocation::for_variable(context, module, device, region));
        }
        address
    }

    fn insert(&self, allocation: Allocation) -> usize {
        let (address, reserved) = (allocation.address(), allocation.reserved());
        self.map.insert(allocation.region.clone());
        let live = Some(Arc::new(allocation));
        let entry = Entry { reserved, live };
        TABLE.write().entries.insert(address, entry);
        self.addresses.lock().insert(address);
        address
    }

    /// Replaces the allocations in a reservation. Kernels that are running keep the old ones.
    pub(super) fn replace_runs(&self, reservation: Range<usize>, runs: Vec<Allocation>) {
        let regions = runs.iter().map(|it| it.region.clone());
        (self.map).replace(reservation.start as u64..reservation.end as u64, regions);
        let entries = &mut TABLE.write().entries;
        entries.extract_if(reservation, |_, _| true).for_each(drop);
        for run in runs {
            let (reserved, live) = (run.reserved(), Some(Arc::new(run)));
            entries.insert(reserved.start, Entry { reserved, live });
        }
    }

    /// Frees an allocation. The caller has checked that no unfinished work uses it.
    pub fn free(&self, allocation: &Allocation) -> Result {
        self.release(allocation)?;
        self.map.free(allocation.address() as u64);
        Ok(())
    }

    /// Frees an allocation for all later calls. Kernels can still reach it until it is removed from
    /// the map.
    pub fn release(&self, allocation: &Allocation) -> Result {
        if !allocation.is_variable() {
            allocation.lifetime.mark_destroyed()?;
            budget::release(allocation.device, allocation.size());
        }
        allocation.exported.lock().take();
        self.addresses.lock().remove(&allocation.address());
        TABLE.write().mark_freed(allocation);
        Ok(())
    }

    /// The live allocation that holds the byte at `address`.
    pub fn find(&self, address: usize) -> Option<Arc<Allocation>> {
        self.resolve(address, 1).ok().flatten()
    }

    /// The allocation that holds a range, or `None` if the range is ordinary host memory.
    pub fn resolve(&self, address: usize, size: usize) -> Result<Option<Arc<Allocation>>> {
        let table = TABLE.read();
        let Some((&start, entry)) = table.entry(address, size) else {
            // Mapping memory takes these two locks in the other order.
            drop(table);
            let virtual_memory = self.virtual_memory.lock();
            return virtual_memory
                .check_unreserved(address, size)
                .map(|()| None);
        };
        let Some(allocation) = &entry.live else {
            let message = format!("{address:#x} is in allocation {start:#x}, which was freed");
            return Err(Error::misuse(ZE_RESULT_ERROR_INVALID_ARGUMENT, message));
        };
        self.context
            .check_owns(&allocation.lifetime, &allocation.context)?;
        let offset = address as i128 - start as i128;
        require!(
            offset >= 0 && offset + size as i128 <= allocation.size() as i128,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "{size} bytes at offset {offset} are out of the bounds of {}, which has {} bytes",
            allocation.lifetime,
            allocation.size()
        );
        Ok(Some(allocation.clone()))
    }

    /// The context's live allocations, including the variables that have been exposed.
    pub fn allocations(&self) -> Vec<Arc<Allocation>> {
        let (addresses, table) = (self.addresses.lock().clone(), TABLE.read());
        let entries = addresses.iter().filter_map(|it| table.entries.get(it));
        let live = entries.filter_map(|it| it.live.as_ref());
        // With `ZE_CPU_LENIENT`, another context may have freed an allocation and reused its address.
        let ours = live.filter(|it| it.context.id == self.context.id);
        ours.cloned().collect()
    }
}

fn check_alignment(alignment: usize) -> Result {
    if alignment == 0 || (alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT) {
        return Ok(());
    }
    let message = format!("an alignment of {alignment} is not a power of two up to 16 MiB");
    Err(Error::new(ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT, message))
}

/// Checks that the application's own memory starts at a page, as Linux requires for a GPU, and is in
/// no allocation yet.
fn check_host_pointer(request: Request) -> Result {
    let Some(address) = request.host_pointer.map(|it| it.addr().get()) else {
        return Ok(());
    };
    require!(
        address.is_multiple_of(page_size()),
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "the host pointer {address:#x} is not at the start of a page"
    );
    require!(
        TABLE.read().entry(address, request.size).is_none(),
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "the memory at the host pointer {address:#x} overlaps an allocation"
    );
    Ok(())
}

fn check_size(Request { size, relaxed, .. }: Request) -> Result {
    let limit = max_allocation();
    if size > 0 && (relaxed || size as u64 <= limit) {
        return Ok(());
    }
    let message = format!(
        "can't allocate {size} bytes: the size must be from 1 to {limit}, \
         or more with ze_relaxed_allocation_limits_exp_desc_t"
    );
    Err(Error::new(ZE_RESULT_ERROR_UNSUPPORTED_SIZE, message))
}
