//! Finds the context that an object belongs to.
//!
//! Every command does this lookup, and an atomic read-modify-write costs as much as dozens of plain
//! instructions. The lookup therefore takes no lock and changes no reference count.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::context::LocalContext;
use crate::types::Id;

/// The index that is stored for an id which belongs to no context.
const NO_CONTEXT: usize = usize::MAX;

/// How many closed contexts are searched for one whose entry can be reused.
const SEARCH_LIMIT: usize = 8;

/// A map from ids to contexts. Both vectors are append-only, so references into them stay valid.
/// Entries are reused, so neither grows beyond the most entries that were ever needed at once.
#[derive(Default)]
pub(super) struct ContextRegistry {
    /// The entry of a destroyed context is reused for a later one.
    contexts: boxcar::Vec<Arc<LocalContext>>,
    /// For each id, the index in `contexts` of its context. A context's own id has an entry too.
    indices: boxcar::Vec<AtomicUsize>,
    /// The indices in `contexts` of the closed contexts. This is also locked while either vector is
    /// appended to.
    closed: Mutex<VecDeque<usize>>,
}

impl ContextRegistry {
    #[inline(always)]
    pub(super) fn get(&self, id: Id) -> Option<&Arc<LocalContext>> {
        let index = self.indices.get(id.0 as usize)?.load(Ordering::Acquire);
        match index {
            // Most programs have one context, and a constant index takes fewer steps to find.
            0 => self.contexts.get(0),
            _ => self.at(index),
        }
    }

    #[inline(never)]
    fn at(&self, index: usize) -> Option<&Arc<LocalContext>> {
        self.contexts.get(index)
    }

    /// Returns every context, including those that are closing or destroyed.
    pub(super) fn contexts(&self) -> impl Iterator<Item = &Arc<LocalContext>> {
        self.contexts.iter().map(|(_, context)| context)
    }

    /// Adds a context. This reuses the entry of a destroyed context, or else calls `new` to create
    /// an entry, and then calls `open` to initialise it.
    pub(super) fn add_context(
        &self,
        id: Id,
        new: impl FnOnce() -> Arc<LocalContext>,
        open: impl FnOnce(&LocalContext),
    ) {
        let (mut closed, mut spare) = (self.closed.lock(), None);
        for _ in 0..closed.len().min(SEARCH_LIMIT) {
            spare = closed.pop_front_if(|index| self.contexts[*index].is_reusable());
            if spare.is_some() {
                break;
            }
            closed.rotate_left(1);
        }
        let index = spare.unwrap_or_else(|| self.contexts.push(new()));
        open(&self.contexts[index]);
        drop(closed);
        self.entry(id).store(index, Ordering::Release);
    }

    /// Records that `id` belongs to the same context as `existing`.
    pub(super) fn add(&self, id: Id, existing: Id) {
        let index = self.entry(existing).load(Ordering::Acquire);
        self.entry(id).store(index, Ordering::Release);
    }

    pub(super) fn remove(&self, id: Id) {
        self.entry(id).store(NO_CONTEXT, Ordering::Release);
    }

    /// Removes the ids of a context that is about to be closed, and of all its objects.
    pub(super) fn remove_context(&self, id: Id) {
        let index = self.entry(id).swap(NO_CONTEXT, Ordering::AcqRel);
        let Some(context) = self.contexts.get(index) else {
            return;
        };
        for id in context.object_ids() {
            // The id of a destroyed timeline may belong to another context by now.
            let entry = self.entry(id);
            let _ = entry.compare_exchange(index, NO_CONTEXT, Ordering::AcqRel, Ordering::Relaxed);
        }
        self.closed.lock().push_back(index);
    }

    fn entry(&self, Id(id): Id) -> &AtomicUsize {
        self.indices.get(id as usize).unwrap_or_else(|| {
            let _appending = self.closed.lock();
            while self.indices.count() <= id as usize {
                self.indices.push(AtomicUsize::new(NO_CONTEXT));
            }
            &self.indices[id as usize]
        })
    }
}
