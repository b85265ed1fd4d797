//! Frees the resources of dropped handles, without ever blocking in `drop`.
//!
//! A resource is freed at once if the [fast path](super::fast_path) is available, which needs a
//! context that isn't locked, and a healthy session that has room. Otherwise it goes into the
//! context's [`DropQueue`], which the next thread to take the lock processes.

use std::collections::VecDeque;
use std::hint::cold_path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{ContextShared, Ids, LockedContext, TrackedObject};
use crate::protocol::Command;
use crate::types::{Id, Point, Span};

/// Something to do under the context's lock, for code that must not wait for that lock. Nearly
/// always, that is to free a resource whose owner has been dropped.
#[derive(Debug)]
pub(crate) enum DroppedResource {
    /// A buffer's block, which returns to the pool.
    Block(Id),
    /// A guard's claim on a block.
    Guard { block: Id, token: u64 },
    /// Bytes that the host has written through a guard from an earlier session. Those writes never
    /// reach the buffer, so the bytes become lost.
    LostWrite(Span),
    /// A stream or queue, to destroy once it is idle.
    Timeline(Id),
    /// A module or a recorded list.
    Object(Id),
    /// An object whose destruction was waiting for held work, which has now been released.
    NoLongerHeld(Id),
    /// The id of a dropped [`IdGuard`]. If its object was created, `generation` says in which
    /// session.
    UntrackedId { id: Id, generation: Option<u64> },
}

/// The resources that will be freed when the context is next locked.
#[derive(Debug, Default)]
pub(super) struct DropQueue {
    /// Whether `items` is non-empty, so that a launch need not lock it to find out.
    has_items: AtomicBool,
    items: Mutex<VecDeque<DroppedResource>>,
}

impl DropQueue {
    pub(super) fn push(&self, resource: DroppedResource) {
        let mut items = self.items.lock();
        // A loop that writes through an old guard reports the same span again and again.
        if let (Some(DroppedResource::LostWrite(last)), DroppedResource::LostWrite(span)) =
            (items.back(), &resource)
            && last == span
        {
            return;
        }
        items.push_back(resource);
        self.has_items.store(true, Ordering::Release);
    }

    fn pop(&self) -> Option<DroppedResource> {
        let mut items = self.items.lock();
        self.has_items.store(items.len() > 1, Ordering::Release);
        items.pop_front()
    }

    /// Empties the queue when its context is destroyed. The objects are destroyed with the context,
    /// so only the untracked ids are left to free.
    pub(super) fn release_ids(&self, ids: &Ids) {
        while let Some(resource) = self.pop() {
            if let DroppedResource::UntrackedId { id, .. } = resource {
                ids.release(id);
            }
        }
    }
}

impl ContextShared {
    /// Marks a span as lost, because a guard from an earlier session has written it. A guard must
    /// not wait for the context's lock, so this goes through the drop queue if the lock is taken.
    pub(super) fn mark_as_lost(&self, span: Span) {
        self.discard(DroppedResource::LostWrite(span));
    }

    /// Frees a resource now if the fast path is available, and otherwise when the context is next
    /// locked.
    pub(crate) fn discard(&self, resource: DroppedResource) {
        let mut resource = Some(resource);
        self.try_fast_path(|locked, _| resource.take().map(|it| locked.free_resource(it)));
        if let Some(resource) = resource {
            self.drop_queue.push(resource);
        }
    }
}

impl LockedContext<'_> {
    /// Frees every resource in the drop queue.
    #[inline]
    pub(super) fn process_drops(&mut self) {
        while self.context.drop_queue.has_items.load(Ordering::Acquire)
            && let Some(resource) = self.context.drop_queue.pop()
        {
            cold_path();
            self.free_resource(resource);
        }
    }

    fn free_resource(&mut self, resource: DroppedResource) {
        match resource {
            DroppedResource::Block(id) => self.recycle(id),
            DroppedResource::Guard { block, token } => self.end_claim(block, token),
            DroppedResource::LostWrite(span) => self.note_lost_write(span),
            DroppedResource::Timeline(id) => self.destroy_when_idle(id),
            DroppedResource::Object(id) => self.destroy(id),
            DroppedResource::NoLongerHeld(id) => self.destroy_now(id),
            DroppedResource::UntrackedId { id, generation } => {
                if generation == Some(self.session.generation) {
                    self.post_destroy(id);
                }
                self.context.runtime.ids.release(id);
            }
        }
    }

    /// Destroys an object, but only after all held work that may name it has been released.
    pub(super) fn destroy(&mut self, id: Id) {
        let mut held_uses = match self.get(id) {
            _ if !self.session.hold.is_holding_or_pacing() => Vec::new(),
            Some(TrackedObject::Block(_)) => {
                let uses = self.uses_of(id);
                uses.chain(self.held_table_writes.iter().copied()).collect()
            }
            Some(TrackedObject::List { replays, .. }) => Vec::from_iter(replays.last),
            _ => self.session.last_held_points(),
        };
        held_uses.retain(|&point| self.is_held(point));
        match held_uses.is_empty() {
            true => self.destroy_now(id),
            false => self.discard_after(held_uses, DroppedResource::NoLongerHeld(id)),
        }
    }

    /// Adds a resource to the drop queue once the work at all these points has been released.
    pub(super) fn discard_after(&self, points: Vec<Point>, resource: DroppedResource) {
        let drop_queue = Arc::clone(&self.context.drop_queue);
        self.session
            .after_release(points, move || drop_queue.push(resource));
    }

    /// Removes an object from the tracker. The backend destroys it when the work posted so far has
    /// finished.
    fn destroy_now(&mut self, id: Id) {
        if let Some(object) = self.objects.remove(id) {
            self.post_destroy(id);
            object.release(id, &self.context.runtime.ids);
        }
    }

    fn post_destroy(&self, id: Id) {
        // The error is ignored, because it would be returned by an unrelated call. A fatal error is
        // stored in the session's health anyway. At worst, the object leaks.
        let _ = self.session.post(&Command::Destroy(id));
    }
}

/// Owns an id, and the backend's object with that id once it has been created. Dropping the guard
/// frees both, unless [`LockedContext::adopt`] has moved them to the tracker.
#[derive(Debug)]
pub(crate) struct IdGuard {
    /// This is `None` once the tracker owns the id.
    drop_queue: Option<Arc<DropQueue>>,
    id: Id,
    generation: u64,
    exists: bool,
}

impl IdGuard {
    pub(super) fn new(context: &ContextShared, generation: u64) -> Self {
        Self {
            drop_queue: Some(Arc::clone(&context.drop_queue)),
            id: context.runtime.ids.take(),
            generation,
            exists: false,
        }
    }

    pub(crate) fn id(&self) -> Id {
        self.id
    }

    /// Records that the backend has created the object.
    pub(crate) fn mark_created(&mut self) {
        self.exists = true;
    }

    pub(crate) fn into_id(mut self) -> Id {
        self.drop_queue = None;
        self.id
    }
}

impl Drop for IdGuard {
    fn drop(&mut self) {
        // This can run in a responder, which must not call the backend. So it only adds to the
        // queue, and does not try the context's lock.
        if let Some(drop_queue) = &self.drop_queue {
            drop_queue.push(DroppedResource::UntrackedId {
                id: self.id,
                generation: self.exists.then_some(self.generation),
            });
        }
    }
}
