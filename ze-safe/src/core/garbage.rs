//! What `drop` leaves for the next holder of the context's lock, so that it never blocks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{ContextShared, LockedContext, TrackedObject};
use crate::core::Ids;
use crate::protocol::{Command, Mode};
use crate::types::{Id, Point};

#[derive(Debug)]
pub(crate) enum DroppedResource {
    /// A buffer's block, for the pool.
    Block(Id),
    /// A guard's claim on a block.
    Guard { block: Id, token: u64 },
    /// A stream or queue, to destroy once it is idle.
    Timeline(Id),
    /// A module or list.
    Object(Id),
    /// An object whose destruction had to wait until held work went to the backend.
    Released(Id),
    /// An id that the tracker doesn't know, and the session that it exists in, if any.
    Loose { id: Id, generation: Option<u64> },
}

#[derive(Debug, Default)]
pub(super) struct DropQueue {
    /// Whether `items` has any, so that a launch need not lock it.
    filled: AtomicBool,
    items: Mutex<VecDeque<DroppedResource>>,
}

impl DropQueue {
    pub(super) fn push(&self, garbage: DroppedResource) {
        let mut items = self.items.lock();
        items.push_back(garbage);
        self.filled.store(true, Ordering::Release);
    }

    fn pop(&self) -> Option<DroppedResource> {
        let mut items = self.items.lock();
        self.filled.store(items.len() > 1, Ordering::Release);
        items.pop_front()
    }

    /// Empties the bin of a context that has taken its objects along.
    pub(super) fn release_ids(&self, ids: &Ids) {
        while let Some(garbage) = self.pop() {
            if let DroppedResource::Loose { id, .. } = garbage {
                ids.release(id);
            }
        }
    }
}

impl ContextShared {
    /// Gives something up: at once if the lock is free, and else when it is next taken.
    pub(crate) fn discard(&self, garbage: DroppedResource) {
        let mut garbage = Some(garbage);
        self.at_once(|locked| garbage.take().map(|it| locked.dispose(it)));
        if let Some(garbage) = garbage {
            self.bin.push(garbage);
        }
    }
}

impl LockedContext<'_> {
    #[inline]
    pub(super) fn collect(&mut self) {
        while self.shared.bin.filled.load(Ordering::Acquire)
            && let Some(garbage) = self.shared.bin.pop()
        {
            self.dispose(garbage);
        }
    }

    fn dispose(&mut self, garbage: DroppedResource) {
        match garbage {
            DroppedResource::Block(id) => self.recycle(id),
            DroppedResource::Guard { block, token } => self.end_borrow(block, token),
            DroppedResource::Timeline(id) => self.retire(id),
            DroppedResource::Object(id) => self.destroy(id),
            DroppedResource::Released(id) => self.destroy_now(id),
            DroppedResource::Loose { id, generation } => {
                if generation == Some(self.session.generation) {
                    self.post_destroy(id);
                }
                self.shared.runtime.ids.release(id);
            }
        }
    }

    /// Destroys an object, once no work that is held on the host can name it.
    pub(super) fn destroy(&mut self, id: Id) {
        let mut users = match self.get(id) {
            _ if !self.session.may_hold_work() => Vec::new(),
            Some(TrackedObject::Block(block)) => {
                let uses = block.uses.hazards(Mode::Overwrite);
                uses.chain(self.pointer_stores.iter().copied()).collect()
            }
            _ => self.last_points(),
        };
        users.retain(|&point| self.session.is_held(point));
        match users.is_empty() {
            true => self.destroy_now(id),
            false => self.discard_after(users, DroppedResource::Released(id)),
        }
    }

    /// Gives something up once the work at these points has gone to the backend.
    pub(super) fn discard_after(&self, points: Vec<Point>, garbage: DroppedResource) {
        let bin = Arc::clone(&self.shared.bin);
        self.session
            .after_release(points, move || bin.push(garbage));
    }

    /// Forgets an object. The backend destroys it after the work that has been posted.
    fn destroy_now(&mut self, id: Id) {
        if let Some(object) = self.objects.remove(id) {
            self.post_destroy(id);
            object.release(id, &self.shared.runtime.ids);
        }
    }

    fn post_destroy(&self, id: Id) {
        // An error from `drop` must not come out of an unrelated call, and a fatal one is in the
        // session's health already. At worst the object leaks.
        let _ = self.session.post(&Command::Destroy(id));
    }
}

/// An id, and the backend's object if it has been created. Neither outlives this, unless the
/// tracker adopts them.
#[derive(Debug)]
pub(crate) struct IdGuard {
    bin: Option<Arc<DropQueue>>,
    id: Id,
    generation: u64,
    exists: bool,
}

impl IdGuard {
    pub(super) fn new(shared: &ContextShared, generation: u64) -> Self {
        Self {
            bin: Some(Arc::clone(&shared.bin)),
            id: shared.runtime.ids.take(),
            generation,
            exists: false,
        }
    }

    pub(crate) fn id(&self) -> Id {
        self.id
    }

    pub(crate) fn mark_created(&mut self) {
        self.exists = true;
    }

    pub(crate) fn into_id(mut self) -> Id {
        self.bin = None;
        self.id
    }
}

impl Drop for IdGuard {
    fn drop(&mut self) {
        // This can run inside the backend, so it leaves even the attempt to collect to others.
        if let Some(bin) = &self.bin {
            bin.push(DroppedResource::Loose {
                id: self.id,
                generation: self.exists.then_some(self.generation),
            });
        }
    }
}
