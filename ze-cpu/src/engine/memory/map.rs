//! Finds the allocation that an address belongs to.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::RwLock;

use super::Region;

/// How many freed ranges are remembered, to tell a use after free from a wild pointer.
const MAX_FREED_RANGES: usize = 4096;

/// The allocations that kernels can reach.
#[derive(Debug, Default)]
pub struct MemoryMap(RwLock<Ranges>);

#[derive(Debug, Default)]
struct Ranges {
    live: BTreeMap<u64, Arc<Region>>,
    /// Addresses and sizes, oldest first. Only searched when no live range matches.
    freed: VecDeque<(u64, usize)>,
}

/// What is at an address.
#[derive(Clone, Debug)]
pub enum Lookup {
    Live(Arc<Region>),
    Freed { address: u64, size: usize },
    Unknown,
}

impl MemoryMap {
    /// Adds an allocation. It takes precedence over any freed range that it overlaps.
    pub fn insert(&self, region: Arc<Region>) {
        self.0.write().live.insert(region.address, region);
    }

    /// Replaces the allocations that start in `range`, all at once. Running kernels can go on using
    /// the old ones.
    pub fn replace(&self, range: Range<u64>, regions: impl IntoIterator<Item = Arc<Region>>) {
        let live = &mut self.0.write().live;
        live.extract_if(range, |_, _| true).for_each(drop);
        live.extend(regions.into_iter().map(|it| (it.address, it)));
    }

    /// Removes the allocation that starts at `address`. A running kernel that uses it faults at its
    /// next access.
    pub fn free(&self, address: u64) {
        let mut ranges = self.0.write();
        let Some(region) = ranges.live.remove(&address) else {
            return;
        };
        region.freed.store(true, Ordering::Relaxed);
        if ranges.freed.len() == MAX_FREED_RANGES {
            ranges.freed.pop_front();
        }
        ranges.freed.push_back((address, region.size()));
    }

    /// Finds the allocation that contains an address.
    fn find(&self, address: u64) -> Lookup {
        let contains = |start: u64, size: usize| address.wrapping_sub(start) < size as u64;
        let ranges = self.0.read();
        if let Some((&start, region)) = ranges.live.range(..=address).next_back()
            && contains(start, region.size())
        {
            return Lookup::Live(region.clone());
        }
        let mut freed = ranges.freed.iter();
        match freed.rfind(|&&(start, size)| contains(start, size)) {
            Some(&(address, size)) => Lookup::Freed { address, size },
            None => Lookup::Unknown,
        }
    }

    /// As [`find`](Self::find), but a pointer just past an allocation's end belongs to it too.
    pub(in crate::engine) fn find_pointee(&self, address: u64) -> Lookup {
        if address == 0 {
            return Lookup::Unknown;
        }
        match self.find(address) {
            Lookup::Unknown => self.find(address - 1),
            found => found,
        }
    }
}
