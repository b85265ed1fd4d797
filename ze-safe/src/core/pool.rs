//! The stream-ordered pool behind allocation.
//!
//! A dropped buffer's block goes into the bin of its size class, still carrying the points that
//! use it. The next owner's work is ordered after those like any other hazard, so neither dropping
//! nor reusing waits. Each block is an allocation of its own, which keeps the driver's residency
//! and migration per buffer.

use std::collections::{BTreeMap, HashMap};

use super::block::{Block, Contents, Uses};
use super::{CallState, ContextShared, LockedContext, TrackedObject};
use crate::protocol::{Command, Memory, Mode, request};
use crate::types::info::MemoryUsage;
use crate::types::{DeviceId, Error, Id, Point, Result};

/// The smallest block.
const GRAIN: u64 = 256;
/// Classes are never further apart than this.
const WIDEST_STEP: u64 = 32 << 20;
/// How many of a bin's blocks are looked at for one that is idle.
const SEARCH: usize = 8;

/// Blocks of one class can stand in for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Class {
    pub(super) capacity: u64,
    pub(super) memory: Memory,
    pub(super) device: DeviceId,
}

#[derive(Debug, Default)]
pub(super) struct Pool {
    bins: BTreeMap<Class, Bin>,
    usage: MemoryUsage,
    /// The highest `in_use` since the last trim.
    peak: u64,
    /// The device memory reserved on each device.
    on_device: HashMap<DeviceId, u64>,
    /// Counts returns, to tell which bin has been unused for longest.
    clock: u64,
}

#[derive(Debug, Default)]
struct Bin {
    blocks: Vec<Id>,
    used: u64,
}

/// Four classes to each doubling, so that a growing size finds its last block again.
fn round_up(len: u64) -> u64 {
    let step = (1 << len.ilog2() >> 2).clamp(GRAIN, WIDEST_STEP);
    len.checked_next_multiple_of(step).unwrap_or(len)
}

impl Class {
    #[inline]
    fn of(shared: &ContextShared, device: DeviceId, memory: Memory, len: u64) -> Self {
        // Rounding must not make a block large that its buffer isn't.
        let is_large = |bytes| shared.properties(device).is_large(bytes);
        let capacity = Some(round_up(len)).filter(|&it| is_large(it) == is_large(len));
        Self {
            capacity: capacity.unwrap_or(len),
            memory,
            device,
        }
    }

    pub(super) fn request(self, id: Id, context: Id) -> request::Allocate {
        request::Allocate {
            id,
            context,
            device: self.device,
            memory: self.memory,
            len: self.capacity,
        }
    }
}

impl Pool {
    fn check_limit(&self, len: u64) -> Result<()> {
        match self.usage.limit {
            Some(limit) if self.usage.in_use.saturating_add(len) > limit => {
                Err(Error::OutOfMemory {
                    detail: format!(
                        "{len} bytes on top of the {} in use pass the context's limit of {limit}",
                        self.usage.in_use
                    ),
                })
            }
            _ => Ok(()),
        }
    }

    /// Intel's driver grants more than the device has, and crashes later.
    fn check_device(&self, class: Class, shared: &ContextShared) -> Result<()> {
        let device = shared.properties(class.device);
        let size: u64 = device
            .memory
            .iter()
            .fold(0, |sum, it| it.size.saturating_add(sum));
        let reserved = self.on_device.get(&class.device).copied().unwrap_or(0);
        if class.memory == Memory::Device
            && size > 0
            && reserved.saturating_add(class.capacity) > size
        {
            let detail = format!(
                "{} bytes on top of {reserved} pass the {size} that {} has",
                class.capacity, device.name
            );
            return Err(Error::OutOfMemory { detail });
        }
        Ok(())
    }

    fn reserve(&mut self, class: Class, change: impl Fn(u64, u64) -> u64) {
        self.usage.reserved = change(self.usage.reserved, class.capacity);
        if class.memory == Memory::Device {
            let bytes = self.on_device.entry(class.device).or_default();
            *bytes = change(*bytes, class.capacity);
        }
    }
}

impl ContextShared {
    /// [`Call::allocate`], if the pool has a block and nothing is in the way.
    pub(crate) fn try_allocate_from_pool(
        &self,
        device: DeviceId,
        memory: Memory,
        len: u64,
        zeroed: bool,
    ) -> Option<Id> {
        self.at_once(|locked| {
            locked.pool.check_limit(len).ok()?;
            let id = locked.take_cached(Class::of(self, device, memory, len))?;
            Some(locked.hand_out(id, len, zeroed))
        })?
    }
}

impl CallState<'_> {
    /// A block for `len` bytes, which is more than zero.
    pub(crate) async fn allocate(
        &self,
        device: DeviceId,
        memory: Memory,
        len: u64,
        zeroed: bool,
    ) -> Result<Id> {
        let class = Class::of(self.shared, device, memory, len);
        let must_drain = {
            let mut locked = self.lock()?;
            locked.pool.check_limit(len)?;
            if let Some(id) = locked.take_cached(class) {
                return Ok(locked.hand_out(id, len, zeroed));
            }
            locked.make_room(class, len)
        };
        if must_drain {
            self.drain().await?;
        }
        match self.allocate_block(class, len, zeroed).await {
            Err(Error::OutOfMemory { .. }) => {
                self.lock()?.evict_down_to(0);
                self.drain().await?;
                let capacity = len;
                self.allocate_block(Class { capacity, ..class }, len, zeroed)
                    .await
            }
            result => result,
        }
    }

    async fn allocate_block(&self, class: Class, len: u64, zeroed: bool) -> Result<Id> {
        self.lock()?.pool.check_device(class, self.shared)?;
        let (owned, ()) = self.create(|id| class.request(id, self.shared.id)).await?;
        let mut locked = self.lock()?;
        // Other threads may have allocated meanwhile.
        locked.pool.check_limit(len)?;
        locked.pool.check_device(class, self.shared)?;
        locked.pool.reserve(class, u64::saturating_add);
        let block = Block {
            class,
            uses: Uses::default(),
            contents: Contents::default(),
        };
        let id = locked.adopt(owned, TrackedObject::Block(Box::new(block)));
        Ok(locked.hand_out(id, len, zeroed))
    }

    /// Gives the driver back all that no buffer needs.
    pub(crate) async fn trim(&self) -> Result<()> {
        {
            let mut locked = self.lock()?;
            locked.evict_down_to(0);
            locked.pool.peak = locked.pool.usage.in_use;
        }
        self.drain().await
    }
}

impl LockedContext<'_> {
    pub(crate) fn memory_usage(&self) -> MemoryUsage {
        self.pool.usage
    }

    pub(crate) fn set_memory_limit(&mut self, limit: Option<u64>) {
        self.pool.usage.limit = limit;
        self.evict_down_to(limit.unwrap_or(u64::MAX));
    }

    /// Prefers a block that is idle, since a busy one ties its new owner to other streams. Behind
    /// a promise, such a tie could be a deadlock.
    fn take_cached(&mut self, class: Class) -> Option<Id> {
        let blocks = &self.pool.bins.get(&class)?.blocks;
        let all_uses = |index: usize, test: &dyn Fn(Point) -> bool| match self.get(blocks[index]) {
            Some(TrackedObject::Block(block)) => block.uses.hazards(Mode::Overwrite).all(test),
            _ => false,
        };
        let mut newest = (0..blocks.len()).rev().take(SEARCH);
        let idle = newest
            .clone()
            .find(|&it| all_uses(it, &|it| self.is_reached(it)));
        let index =
            idle.or_else(|| newest.find(|&it| all_uses(it, &|it| !self.may_wait_for_promise(it))))?;
        Some(self.pool.bins.get_mut(&class)?.blocks.remove(index))
    }

    fn hand_out(&mut self, id: Id, len: u64, zeroed: bool) -> Id {
        let pool = &mut self.pool;
        pool.usage.in_use += len;
        pool.peak = pool.peak.max(pool.usage.in_use);
        let session = self.session;
        let Block { uses, contents, .. } = self.block(id);
        // Held work can still fail. Only zeroing is ordered after it, and so clears that failure.
        let zeroed = zeroed || uses.hazards(Mode::Overwrite).any(|it| session.is_held(it));
        (contents.len, contents.needs_zeroing) = (len, zeroed);
        if !zeroed {
            // Zeroing would have cleared the last owner's failures. A fatal error shows later.
            let _ = self.session.post(&Command::ClearPoison(id));
        }
        id
    }

    pub(super) fn recycle(&mut self, id: Id) {
        let block = self.block(id);
        let (class, len) = (block.class, std::mem::take(&mut block.contents).len);
        let pool = &mut self.pool;
        pool.usage.in_use -= len;
        pool.clock += 1;
        let bin = pool.bins.entry(class).or_default();
        bin.blocks.push(id);
        bin.used = pool.clock;
    }

    /// Keeps the pool, with a new block, under twice the live peak and under the limit. Tells
    /// whether the limit needs the evicted blocks to be really gone.
    fn make_room(&mut self, class: Class, len: u64) -> bool {
        let MemoryUsage {
            in_use,
            reserved,
            limit,
        } = self.pool.usage;
        let peak = self.pool.peak.max(in_use.saturating_add(len));
        let ceiling = peak
            .saturating_add(peak / 8 * 7)
            .min(limit.unwrap_or(u64::MAX));
        self.evict_down_to(ceiling.saturating_sub(class.capacity));
        self.pool.usage.reserved < reserved
            && limit.is_some_and(|limit| reserved.saturating_add(class.capacity) > limit)
    }

    /// Frees cached blocks, longest unused class first, until at most `reserved` bytes are left.
    pub(super) fn evict_down_to(&mut self, reserved: u64) {
        while self.pool.usage.reserved > reserved
            && let Some((&class, _)) = self.pool.bins.iter().min_by_key(|(_, bin)| bin.used)
        {
            match self
                .pool
                .bins
                .get_mut(&class)
                .and_then(|bin| bin.blocks.pop())
            {
                Some(id) => {
                    self.pool.reserve(class, u64::saturating_sub);
                    self.destroy(id);
                }
                None => drop(self.pool.bins.remove(&class)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_wastes_at_most_a_quarter() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..10_000 {
            let len = (rng.u64(..) >> rng.u32(..64)).max(1);
            let waste = round_up(len) - len;
            assert!(waste < GRAIN.max(len / 4), "{len}");
            assert_eq!(round_up(round_up(len)), round_up(len), "{len}");
        }
    }
}
