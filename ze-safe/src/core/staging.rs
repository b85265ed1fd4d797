//! Staging slots: host memory that both the application and the device can reach, so that each part
//! of a large transfer takes one `memcpy` and one DMA.
//!
//! A slot is a block that belongs to no buffer. Its last uses are tracked like those of any other
//! block. It is free when no transfer holds it and the host has waited for its last copy.
//!
//! A transfer never waits for a slot. Waiting for a busy one could deadlock, because its work may
//! be waiting for a promise. Waiting for a new one would hold the transfer up for a round trip to
//! the worker. A transfer that gets no slot puts the chunk's bytes in the command or the reply
//! instead, and the backend copies them through staging memory of its own.

#![allow(unsafe_code, reason = "copies to and from the driver's memory")]

use std::mem;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::block::{Block, LastUses, span_of};
use super::pool::SizeClass;
use super::raw_bytes::copy_into;
use super::session::unexpected_reply;
use super::{IdGuard, LockedContext, RawBytes, ReplyFuture, TrackedObject};
use crate::protocol::{Memory, SharedPages, TypedRequest, WaitMode, request};
use crate::types::{Id, NOOP_WAKER, Span};

/// The size of a slot, and so of the copy commands of a large transfer.
pub(super) const SLOT_LEN: u64 = 2 << 20;
/// The most slots in a context. That is enough for two large uploads and a download at once.
const MAX_SLOTS: usize = 24;

/// The slots of one context.
#[derive(Debug, Default)]
pub(super) struct Staging {
    /// A transfer holds a slot by cloning its `Arc`, so no transfer holds one whose `Arc` is
    /// unique.
    slots: Vec<Arc<SlotMemory>>,
    /// The reply to the request for one more slot: its id, and its offset in the shared file.
    requested: Option<ReplyFuture<(IdGuard, Option<u64>)>>,
    /// Set when a slot could not be allocated or mapped. No more are tried until the slots are
    /// freed, for example by `Context::trim`.
    is_exhausted: bool,
}

#[derive(Debug)]
struct SlotMemory {
    block: Id,
    start: NonNull<u8>,
    /// With a worker, this keeps `start` mapped. In process, `start` is valid until the block is
    /// destroyed. It also stays valid after a fatal error, because a failed backend never frees memory.
    _pages: Option<Arc<SharedPages>>,
}

// SAFETY: the bytes belong to no thread, and only the one `Slot` that holds them accesses them.
unsafe impl Send for SlotMemory {}
// SAFETY: as above.
unsafe impl Sync for SlotMemory {}

/// A slot that one transfer holds. It must not outlive the call that took it, which keeps its
/// context and its session alive.
#[derive(Debug)]
pub(super) struct Slot(Arc<SlotMemory>);

impl Slot {
    /// The slot's first `len` bytes.
    pub(super) fn span(&self, len: u64) -> Span {
        span_of(self.0.block, 0..len)
    }

    /// Copies `bytes` to the start of the slot.
    ///
    /// # Safety
    /// No work that uses the slot has been submitted since it was taken.
    pub(super) unsafe fn fill(&mut self, bytes: &[u8]) {
        // SAFETY: only this value reaches the slot, whose earlier work had finished when it was taken.
        unsafe { copy_into(self.pointer(bytes.len()), bytes) };
    }

    /// The slot's first `len` bytes.
    ///
    /// # Safety
    /// The work that writes the slot has finished.
    pub(super) unsafe fn bytes(&self, len: usize) -> RawBytes<'_> {
        // SAFETY: the memory lives as long as `self`, and `fill` needs `&mut self`.
        unsafe { RawBytes::new(self.pointer(len)) }
    }

    fn pointer(&self, len: usize) -> NonNull<[u8]> {
        assert!(len as u64 <= SLOT_LEN);
        NonNull::slice_from_raw_parts(self.0.start, len)
    }
}

impl LockedContext<'_> {
    /// Takes a free slot. If there is none, this asks the backend for one more, unless the context
    /// already has [`MAX_SLOTS`] or an earlier request has failed. It returns the new slot if the
    /// reply arrives at once. A worker replies later, so this then returns `None`, and a later call
    /// picks up the new slot.
    pub(super) fn take_slot(&mut self) -> Option<Slot> {
        if let Some(slot) = self.take_free_slot() {
            return Some(slot);
        }
        if self.staging.is_exhausted || self.staging.slots.len() >= MAX_SLOTS {
            self.watch_busy_slots();
            return self.take_free_slot();
        }
        let requested = self.staging.requested.take();
        let mut reply = requested.unwrap_or_else(|| self.request_slot());
        let Poll::Ready(reply) = Pin::new(&mut reply).poll(&mut Context::from_waker(NOOP_WAKER))
        else {
            self.staging.requested = Some(reply);
            return None;
        };
        // Ignore an error, since the chunk can be sent in a message instead. If the error was fatal,
        // submitting the chunk will return it.
        let slot = reply
            .ok()
            .and_then(|(id, offset)| self.add_slot(id, offset));
        self.staging.is_exhausted = slot.is_none();
        slot
    }

    fn slot_class(&self) -> SizeClass {
        SizeClass {
            capacity: SLOT_LEN,
            memory: Memory::Host,
            device: self.context.device,
        }
    }

    fn request_slot(&self) -> ReplyFuture<(IdGuard, Option<u64>)> {
        let mut id_guard = IdGuard::new(self.context, self.session.generation);
        let request = self
            .slot_class()
            .allocate_request(id_guard.id(), self.context.id);
        self.session
            .request_with(&request.into(), WaitMode::NO_SPIN, move |reply| {
                let offset = request::Allocate::output(reply?).ok_or_else(unexpected_reply)?;
                id_guard.mark_created();
                Ok((id_guard, offset))
            })
    }

    /// Makes a new allocation a slot, unless the application can't reach its memory.
    fn add_slot(&mut self, id_guard: IdGuard, offset: Option<u64>) -> Option<Slot> {
        let (block, pages) = (id_guard.id(), self.session.map_shared(offset, SLOT_LEN));
        let start = match &pages {
            Some(pages) => pages.pointer(&(0..SLOT_LEN)).cast(),
            None => self.session.map(span_of(block, 0..SLOT_LEN)).ok()??,
        };
        let object = TrackedObject::Block(Block::new(self.slot_class(), None));
        self.adopt(id_guard, object);
        let memory = Arc::new(SlotMemory {
            block,
            start,
            _pages: pages,
        });
        self.staging.slots.push(Arc::clone(&memory));
        Some(Slot(memory))
    }

    fn take_free_slot(&mut self) -> Option<Slot> {
        for index in 0..self.staging.slots.len() {
            if let Some(&mut SlotMemory { block, .. }) =
                Arc::get_mut(&mut self.staging.slots[index])
                && self.uses_of(block).all(|it| self.is_synchronized(it))
            {
                self.block(block).uses = LastUses::default();
                return Some(Slot(Arc::clone(&self.staging.slots[index])));
            }
        }
        None
    }

    /// Asks the backend to report when the slots' copies finish. Otherwise the slots of a stream that
    /// is never waited for would look busy for ever.
    fn watch_busy_slots(&mut self) {
        for index in 0..self.staging.slots.len() {
            for point in Vec::from_iter(self.uses_of(self.staging.slots[index].block)) {
                if !self.session.is_held(point) {
                    self.start_wait(point);
                }
            }
        }
    }

    /// Frees the slots that no transfer holds, once their work has finished.
    pub(super) fn trim_staging(&mut self) {
        (self.staging.requested, self.staging.is_exhausted) = (None, false);
        for mut slot in mem::take(&mut self.staging.slots) {
            match Arc::get_mut(&mut slot) {
                Some(unused) => self.destroy(unused.block),
                None => self.staging.slots.push(slot),
            }
        }
    }

    /// Forgets every slot of a session that has failed.
    pub(super) fn discard_staging(&mut self) {
        for slot in mem::take(&mut self.staging).slots {
            self.destroy(slot.block);
        }
    }
}
