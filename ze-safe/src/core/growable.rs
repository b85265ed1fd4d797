//! Blocks that grow and shrink in place. Each is a [reservation](crate::protocol::reservation) of
//! addresses, into which the backend maps as much memory as the buffer's length needs.
//!
//! The bytes beyond the end count as [lost](LossReason::BeyondEnd). So every submission that uses
//! the block is checked against its current length.
//!
//! A resize can be cancelled at any `await`. The backend may then have too much memory mapped, or
//! still have the old, greater length. Both are harmless, and the next resize that doesn't grow the
//! buffer corrects them.

use super::block::{Block, LossReason, Origin};
use super::pool::SizeClass;
use super::{CallState, LockedContext, TrackedObject};
use crate::protocol::reservation::mapped_len;
use crate::protocol::{Command, Memory, request};
use crate::types::{DeviceId, Error, Id, Point, Result};

/// What the backend has been told about a growable block. The block's `class.capacity` is the
/// memory that the pool counts for it. That can exceed `mapped` during a resize, or after one was
/// cancelled.
#[derive(Debug)]
pub(super) struct Reservation {
    capacity: u64,
    /// The bytes that are known to be mapped.
    mapped: u64,
    /// The length in the last [`Command::SetLength`].
    posted_len: u64,
}

impl Reservation {
    /// The request that creates the block in a new session, with a length of `len` bytes.
    pub(super) fn request(
        &mut self,
        id: Id,
        context: Id,
        device: DeviceId,
        len: u64,
    ) -> request::Reserve {
        (self.mapped, self.posted_len) = (mapped_len(len, self.capacity), len);
        request::Reserve {
            id,
            context,
            device,
            capacity: self.capacity,
            len,
        }
    }
}

impl CallState<'_> {
    /// Returns an empty block that can grow to `capacity` bytes.
    pub(crate) async fn reserve(&self, device: DeviceId, capacity: u64) -> Result<Id> {
        let mut reservation = Reservation {
            capacity,
            mapped: 0,
            posted_len: 0,
        };
        let request = |id| reservation.request(id, self.context.id, device, 0);
        let (id_guard, ()) = self.create(request).await?;
        let class = SizeClass {
            capacity: 0,
            memory: Memory::Device,
            device,
        };
        let mut block = Block::new(class, None);
        block.origin = Origin::Growable(reservation);
        (block.contents.lost).insert(0..u64::MAX, LossReason::BeyondEnd);
        Ok(self.lock()?.adopt(id_guard, TrackedObject::Block(block)))
    }

    /// Changes a growable block's length, and calls `on_change` at the moment that it does. Calls
    /// for one block must not overlap, and `len` must not exceed its capacity.
    pub(crate) async fn resize(&self, id: Id, len: u64, on_change: impl FnOnce()) -> Result<()> {
        self.session.wait_for_room().await;
        let (needed, mapped) = {
            let mut locked = self.lock()?;
            locked.check_limit_for(id, len)?;
            let reservation = locked.reservation(id);
            (mapped_len(len, reservation.capacity), reservation.mapped)
        };
        if needed > mapped {
            self.map_more(id, len, needed).await?;
        }

        let (has_grown, backend_len_is_greater) = {
            let mut locked = self.lock()?;
            // Other threads may have allocated meanwhile.
            locked.check_limit_for(id, len)?;
            let has_grown = len > locked.block(id).contents.len;
            locked.set_length(id, len);
            on_change();
            let backend_len_is_greater = len < locked.reservation(id).posted_len;
            if !backend_len_is_greater {
                locked.post_length(id, len)?;
            }
            (has_grown, backend_len_is_greater)
        };
        // The steps below finish a shrink, and may wait for the device. A call that grows the
        // buffer skips them.
        if has_grown {
            return Ok(());
        }
        if backend_len_is_greater {
            // Work that is still held was checked against the old length, and has to run with it.
            self.wait_for_uses(id, |locked, point| locked.is_held(point))
                .await?;
            self.lock()?.post_length(id, len)?;
        }

        if self.lock()?.block(id).class.capacity > needed {
            self.wait_for_uses(id, |_, _| true).await?;
            self.lock()?.reservation(id).mapped = needed;
            self.request_mapping(id, len).await?;
            self.lock()?.set_capacity(id, needed);
        }
        Ok(())
    }

    /// Maps memory until there are `needed` bytes. If memory runs out, this frees the pool's unused
    /// blocks and tries once more.
    async fn map_more(&self, id: Id, len: u64, needed: u64) -> Result<()> {
        if self.lock()?.evict_for_growth(id, len, needed) {
            self.wait_for_all_work().await?;
        }
        match self.try_map_more(id, len, needed).await {
            Err(Error::OutOfMemory { .. }) => {
                self.lock()?.free_unused();
                self.wait_for_all_work().await?;
                self.try_map_more(id, len, needed).await
            }
            result => result,
        }
    }

    async fn try_map_more(&self, id: Id, len: u64, needed: u64) -> Result<()> {
        // The memory is counted first, because it gets mapped even if this future is dropped.
        let before = self.lock()?.raise_capacity(id, needed)?;
        let result = self.request_mapping(id, len).await;
        let mut locked = self.lock()?;
        match result {
            Ok(()) => {
                locked.reservation(id).mapped = needed;
                locked.set_capacity(id, needed);
            }
            Err(_) => locked.set_capacity(id, before),
        }
        result
    }

    async fn request_mapping(&self, allocation: Id, len: u64) -> Result<()> {
        let request = request::MapMemory { allocation, len };
        self.session.request(request, self.wait_mode).await
    }

    /// Waits for those of the block's last uses that pass `filter`, and ignores their failures.
    pub(super) async fn wait_for_uses(
        &self,
        id: Id,
        filter: fn(&LockedContext<'_>, Point) -> bool,
    ) -> Result<()> {
        let waits = {
            let mut locked = self.lock()?;
            let uses = Vec::from_iter(locked.uses_of(id).filter(|&it| filter(&locked, it)));
            Vec::from_iter(uses.into_iter().filter_map(|it| locked.start_wait(it)))
        };
        for wait in waits {
            wait.outcome().await?;
        }
        Ok(())
    }
}

impl LockedContext<'_> {
    fn reservation(&mut self, id: Id) -> &mut Reservation {
        match &mut self.block(id).origin {
            Origin::Growable(reservation) => reservation,
            _ => unreachable!("only a growable buffer is resized"),
        }
    }

    /// Changes the length that later work is checked against. New bytes are zeroed at the block's
    /// next use, and all that was known about removed bytes is forgotten.
    fn set_length(&mut self, id: Id, len: u64) {
        let stamp = self.next_stamp();
        let contents = &mut self.block(id).contents;
        let before = std::mem::replace(&mut contents.len, len);
        if !contents.needs_zeroing {
            contents.zero_from = before;
        }
        contents.needs_zeroing = contents.zero_from < len;
        if len > before {
            contents.lost.remove(before..len);
        } else if len < before {
            contents.lost.insert(len..u64::MAX, LossReason::BeyondEnd);
            contents.saved.remove_older_than(len..before, stamp);
        }
        self.pool.update_in_use(before, len);
    }

    /// Resets each growable block's capacity, and the pool's reserved total, to what the recovery
    /// has mapped. An interrupted resize may have raised them without mapping the memory.
    pub(super) fn reset_growable_capacities(&mut self) {
        let mapped = self
            .objects
            .iter_mut()
            .filter_map(|(id, object)| match object {
                TrackedObject::Block(block) if let Origin::Growable(it) = &block.origin => {
                    Some((id, it.mapped))
                }
                _ => None,
            });
        for (id, mapped) in Vec::from_iter(mapped) {
            self.set_capacity(id, mapped);
        }
    }

    fn post_length(&mut self, allocation: Id, len: u64) -> Result<()> {
        if std::mem::replace(&mut self.reservation(allocation).posted_len, len) == len {
            return Ok(());
        }
        self.session.post(&Command::SetLength { allocation, len })
    }
}
