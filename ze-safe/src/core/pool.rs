//! The stream-ordered memory pool, from which every buffer is allocated, except growable, exportable
//! and imported ones.
//!
//! A dropped buffer's block goes onto the free list of its size class, and keeps the points of its
//! last uses. The next owner's work is ordered after those like any other hazard, so neither
//! dropping nor reusing a block waits. Each block is a separate allocation of the driver, so the
//! driver still manages residency and migration for each buffer.

use std::collections::{BTreeMap, HashMap};

use super::block::{Block, Origin, span_of};
use super::{CallState, ContextShared, IdGuard, LockedContext, TrackedObject};
use crate::protocol::{Command, Memory, request};
use crate::types::info::MemoryUsage;
use crate::types::{DeviceId, Error, Id, Point, Result};

/// The size of the smallest block, in bytes.
const MIN_BLOCK_SIZE: u64 = 256;
/// The largest difference in bytes between neighbouring size classes.
const MAX_CLASS_STEP: u64 = 32 << 20;
/// How many blocks of a free list are searched for an idle one.
const SEARCH_LIMIT: usize = 8;

/// Blocks of the same size class are interchangeable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SizeClass {
    pub(super) capacity: u64,
    pub(super) memory: Memory,
    pub(super) device: DeviceId,
}

/// A context's unused blocks, and its memory accounting.
#[derive(Debug, Default)]
pub(super) struct Pool {
    free_lists: BTreeMap<SizeClass, FreeList>,
    usage: MemoryUsage,
    /// The highest `in_use` since the last trim.
    peak: u64,
    /// The device memory reserved on each device.
    on_device: HashMap<DeviceId, u64>,
    /// A counter that rises whenever a block returns to the pool. It orders the free lists by their
    /// last use.
    clock: u64,
}

/// The unused blocks of one size class, oldest first.
#[derive(Debug, Default)]
struct FreeList {
    blocks: Vec<Id>,
    /// The pool's `clock` when a block was last added.
    last_used: u64,
}

/// Rounds a size up to its class. From 1 KiB to 256 MiB there are four classes between one power of
/// two and the next, so a buffer that grows slowly can usually reuse its previous block. Smaller
/// classes are 256 bytes apart, and larger ones 32 MiB.
fn round_up(len: u64) -> u64 {
    let step = (1 << len.ilog2() >> 2).clamp(MIN_BLOCK_SIZE, MAX_CLASS_STEP);
    len.checked_next_multiple_of(step).unwrap_or(len)
}

impl SizeClass {
    #[inline]
    fn of(context: &ContextShared, device: DeviceId, memory: Memory, len: u64) -> Self {
        // Kernels need 64-bit addressing for a large allocation. Rounding up must not make a block
        // large if its buffer isn't.
        let is_large = |bytes| context.properties(device).is_large(bytes);
        let capacity = Some(round_up(len)).filter(|&it| is_large(it) == is_large(len));
        Self {
            capacity: capacity.unwrap_or(len),
            memory,
            device,
        }
    }

    /// The request that allocates a block of this class.
    pub(super) fn allocate_request(self, id: Id, context: Id) -> request::Allocate {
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
    /// Returns an error if `len` more bytes would exceed the limit that the user set.
    fn check_limit(&self, len: u64) -> Result<()> {
        let MemoryUsage { in_use, limit, .. } = self.usage;
        if let Some(limit) = limit.filter(|&limit| in_use.saturating_add(len) > limit) {
            let detail = format!(
                "{len} bytes plus the {in_use} in use exceed the context's limit of {limit}"
            );
            return Err(Error::OutOfMemory { detail });
        }
        Ok(())
    }

    /// Returns an error if a new block would exceed the device's memory. Intel's driver would allow
    /// the allocation, and crash later.
    fn check_device(&self, class: SizeClass, context: &ContextShared) -> Result<()> {
        let device = context.properties(class.device);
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
                "{} bytes plus the {reserved} already reserved exceed the {size} that {} has",
                class.capacity, device.name
            );
            return Err(Error::OutOfMemory { detail });
        }
        Ok(())
    }

    /// Records that a buffer's length has changed from `before` to `len`.
    pub(super) fn update_in_use(&mut self, before: u64, len: u64) {
        self.usage.in_use = self.usage.in_use - before + len;
        self.peak = self.peak.max(self.usage.in_use);
    }

    /// Sets each total that counts this block to `change(total, class.capacity)`.
    fn update_reserved(&mut self, class: SizeClass, change: impl Fn(u64, u64) -> u64) {
        self.usage.reserved = change(self.usage.reserved, class.capacity);
        if class.memory == Memory::Device {
            let bytes = self.on_device.entry(class.device).or_default();
            *bytes = change(*bytes, class.capacity);
        }
    }
}

impl ContextShared {
    /// The fast path of [`CallState::allocate`]. Returns `None` unless the pool has a suitable
    /// block and there is nothing to wait for.
    pub(crate) fn try_allocate_from_pool(
        &self,
        device: DeviceId,
        memory: Memory,
        len: u64,
        needs_zeroing: bool,
    ) -> Option<Id> {
        self.try_fast_path(|locked, _| {
            locked.pool.check_limit(len).ok()?;
            let id = locked.take_unused(SizeClass::of(self, device, memory, len))?;
            Some(locked.assign_to_buffer(id, len, needs_zeroing))
        })
    }
}

impl CallState<'_> {
    /// Returns a block for `len` bytes, from the pool or else from the driver. `len` must not be
    /// zero.
    pub(crate) async fn allocate(
        &self,
        device: DeviceId,
        memory: Memory,
        len: u64,
        needs_zeroing: bool,
    ) -> Result<Id> {
        let class = SizeClass::of(self.context, device, memory, len);
        let must_wait_for_frees = {
            let mut locked = self.lock()?;
            locked.pool.check_limit(len)?;
            if let Some(id) = locked.take_unused(class) {
                return Ok(locked.assign_to_buffer(id, len, needs_zeroing));
            }
            locked.evict_for_new_block(class, len)
        };
        if must_wait_for_frees {
            self.wait_for_all_work().await?;
        }
        match self.allocate_block(class, len, needs_zeroing).await {
            Err(Error::OutOfMemory { .. }) => {
                // Free all unused blocks, wait until the driver has them back, and try once more
                // without rounding up.
                self.lock()?.free_unused();
                self.wait_for_all_work().await?;
                let capacity = len;
                self.allocate_block(SizeClass { capacity, ..class }, len, needs_zeroing)
                    .await
            }
            result => result,
        }
    }

    /// Allocates a new block from the driver.
    async fn allocate_block(&self, class: SizeClass, len: u64, needs_zeroing: bool) -> Result<Id> {
        self.lock()?.pool.check_device(class, self.context)?;
        let (id_guard, offset) = self
            .create(|id| class.allocate_request(id, self.context.id))
            .await?;
        let pages = self.session.map_shared(offset, class.capacity);
        // New shared pages are all zeros already.
        let needs_zeroing = needs_zeroing && pages.is_none();
        (self.lock()?).adopt_block(id_guard, Block::new(class, pages), len, needs_zeroing)
    }

    /// Frees all the pool's unused blocks, and waits until the driver has them back.
    pub(crate) async fn trim(&self) -> Result<()> {
        {
            let mut locked = self.lock()?;
            locked.free_unused();
            locked.pool.peak = locked.pool.usage.in_use;
        }
        self.wait_for_all_work().await
    }
}

impl LockedContext<'_> {
    pub(crate) fn memory_usage(&self) -> MemoryUsage {
        self.pool.usage
    }

    pub(crate) fn set_memory_limit(&mut self, limit: Option<u64>) {
        self.pool.usage.limit = limit;
        self.shrink_pool_to(limit.unwrap_or(u64::MAX));
    }

    /// Returns an error unless a new block of `class`, for a buffer of `len` bytes, is within the limits.
    pub(super) fn check_memory_limits(&self, class: SizeClass, len: u64) -> Result<()> {
        self.pool.check_limit(len)?;
        self.pool.check_device(class, self.context)
    }

    /// Starts tracking a newly allocated block, and gives it to a new buffer of `len` bytes.
    pub(super) fn adopt_block(
        &mut self,
        id_guard: IdGuard,
        block: Box<Block>,
        len: u64,
        needs_zeroing: bool,
    ) -> Result<Id> {
        // Other threads may have allocated meanwhile.
        self.check_memory_limits(block.class, len)?;
        self.pool.update_reserved(block.class, u64::saturating_add);
        let id = self.adopt(id_guard, TrackedObject::Block(block));
        Ok(self.assign_to_buffer(id, len, needs_zeroing))
    }

    /// Takes a block from the free list. An idle block is preferred, because a busy one makes its
    /// new owner wait for other streams. A block whose work may be waiting for a promise is never
    /// taken, because that could deadlock.
    fn take_unused(&mut self, class: SizeClass) -> Option<Id> {
        let blocks = &self.pool.free_lists.get(&class)?.blocks;
        let all_uses =
            |index: usize, test: &dyn Fn(Point) -> bool| self.uses_of(blocks[index]).all(test);
        let mut newest = (0..blocks.len()).rev().take(SEARCH_LIMIT);
        let idle = newest
            .clone()
            .find(|&it| all_uses(it, &|it| self.is_synchronized(it)));
        let index =
            idle.or_else(|| newest.find(|&it| all_uses(it, &|it| !self.may_wait_for_promise(it))))?;
        Some(self.pool.free_lists.get_mut(&class)?.blocks.remove(index))
    }

    /// Gives a block to a new buffer of `len` bytes.
    fn assign_to_buffer(&mut self, id: Id, len: u64, needs_zeroing: bool) -> Id {
        self.pool.update_in_use(0, len);
        // If the previous owner still has held work on the block, zero it even if the caller didn't
        // ask for that. The held work may yet fail and poison the block, and a `ClearPoison` posted
        // now would reach the backend before it. Zeroing also clears poison, and is ordered after
        // that work.
        let needs_zeroing = needs_zeroing || self.uses_of(id).any(|it| self.is_held(it));
        let contents = &mut self.block(id).contents;
        (contents.len, contents.needs_zeroing) = (len, needs_zeroing);
        if !needs_zeroing {
            // Without zeroing, the previous owner's poisoned ranges have to be cleared explicitly.
            // If this fails fatally, the next operation returns the error.
            let _ = self
                .session
                .post(&Command::ClearPoison(span_of(id, 0..u64::MAX)));
        }
        id
    }

    /// Returns a dropped buffer's block to its free list, or frees it if it is not the pool's.
    pub(super) fn recycle(&mut self, id: Id) {
        let block = self.block(id);
        let (class, len) = (block.class, block.contents.len);
        block.contents.reset();
        let is_pooled = matches!(block.origin, Origin::Pool);
        let pool = &mut self.pool;
        pool.usage.in_use -= len;
        if !is_pooled {
            pool.update_reserved(class, u64::saturating_sub);
            return self.destroy(id);
        }
        pool.clock += 1;
        let free_list = pool.free_lists.entry(class).or_default();
        free_list.blocks.push(id);
        free_list.last_used = pool.clock;
    }

    /// Frees unused blocks so that, with a new block of `class`, the reserved memory stays within
    /// 15/8 of the peak usage and within the user's limit. Returns `true` if the caller has to wait
    /// until the driver has freed them, to stay within that limit.
    fn evict_for_new_block(&mut self, class: SizeClass, len: u64) -> bool {
        let MemoryUsage {
            in_use,
            reserved,
            limit,
        } = self.pool.usage;
        let peak = self.pool.peak.max(in_use.saturating_add(len));
        let ceiling = peak
            .saturating_add(peak / 8 * 7)
            .min(limit.unwrap_or(u64::MAX));
        self.shrink_pool_to(ceiling.saturating_sub(class.capacity));
        self.pool.usage.reserved < reserved
            && limit.is_some_and(|limit| reserved.saturating_add(class.capacity) > limit)
    }

    /// Returns an error if growing a block's buffer to `len` bytes would exceed the user's limit.
    pub(super) fn check_limit_for(&mut self, id: Id, len: u64) -> Result<()> {
        match len.saturating_sub(self.block(id).contents.len) {
            0 => Ok(()),
            more => self.pool.check_limit(more),
        }
    }

    /// Like [`evict_for_new_block`](Self::evict_for_new_block), for a block that is to grow to `len` bytes and `capacity`.
    pub(super) fn evict_for_growth(&mut self, id: Id, len: u64, capacity: u64) -> bool {
        let block = self.block(id);
        let (more, mut class) = (len.saturating_sub(block.contents.len), block.class);
        class.capacity = capacity.saturating_sub(class.capacity);
        self.evict_for_new_block(class, more)
    }

    /// Counts a growable block as having at least `capacity` bytes, if its device has room for them.
    /// Returns its previous capacity.
    pub(super) fn raise_capacity(&mut self, id: Id, capacity: u64) -> Result<u64> {
        let mut more = self.block(id).class;
        let before = more.capacity;
        more.capacity = capacity.saturating_sub(before);
        self.pool.check_device(more, self.context)?;
        self.set_capacity(id, before + more.capacity);
        Ok(before)
    }

    /// Changes the memory that a growable block counts as having.
    pub(super) fn set_capacity(&mut self, id: Id, capacity: u64) {
        let class = self.block(id).class;
        let change = |total, before| total - before + capacity;
        self.pool.update_reserved(class, change);
        self.block(id).class.capacity = capacity;
    }

    /// Frees all the unused blocks and staging slots.
    pub(super) fn free_unused(&mut self) {
        self.shrink_pool_to(0);
        self.trim_staging();
    }

    /// Frees unused blocks until at most `reserved` bytes are reserved, or none is left. It starts
    /// with the size class that has been unused for longest.
    pub(super) fn shrink_pool_to(&mut self, reserved: u64) {
        while self.pool.usage.reserved > reserved
            && let Some((&class, free_list)) = self
                .pool
                .free_lists
                .iter_mut()
                .min_by_key(|(_, free_list)| free_list.last_used)
        {
            match free_list.blocks.pop() {
                Some(id) => {
                    self.pool.update_reserved(class, u64::saturating_sub);
                    self.destroy(id);
                }
                None => drop(self.pool.free_lists.remove(&class)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_class_wastes_at_most_a_quarter() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..10_000 {
            let len = (rng.u64(..) >> rng.u32(..64)).max(1);
            let waste = round_up(len) - len;
            assert!(waste < MIN_BLOCK_SIZE.max(len / 4), "{len}");
            assert_eq!(round_up(round_up(len)), round_up(len), "{len}");
        }
    }
}
