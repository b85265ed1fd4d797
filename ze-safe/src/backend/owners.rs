//! Finds the context that has an object, with no lock and no count of references. An atomic
//! operation costs as much as dozens of plain ones, and every command comes through here.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::context::Context;
use crate::types::Id;

/// Stands for no context.
const NOWHERE: usize = usize::MAX;

/// Both tables only grow, so what they lend stays where it is. Neither grows beyond the most
/// entries that were ever needed at once.
#[derive(Default)]
pub(super) struct Owners {
    /// A context that is over leaves its shell to the next.
    contexts: boxcar::Vec<Arc<Context>>,
    /// For each id, the place of its context. A context's own id has one too.
    places: boxcar::Vec<AtomicUsize>,
    /// Held to add to either.
    growing: Mutex<()>,
}

impl Owners {
    #[inline(always)]
    pub(super) fn get(&self, id: Id) -> Option<&Arc<Context>> {
        let place = self.places.get(id.0 as usize)?.load(Ordering::Acquire);
        self.contexts.get(place)
    }

    /// Every context, whether open, closing or over.
    pub(super) fn contexts(&self) -> impl Iterator<Item = &Arc<Context>> {
        self.contexts.iter().map(|(_, context)| context)
    }

    /// Adds a context, which `open` sets up in a spare shell, or in one from `new`.
    pub(super) fn add_context(
        &self,
        id: Id,
        new: impl FnOnce() -> Arc<Context>,
        open: impl FnOnce(&Context),
    ) {
        let growing = self.growing.lock();
        let spare = self.contexts.iter().find(|(_, it)| Context::is_spare(it));
        let place = spare.map_or_else(|| self.contexts.push(new()), |(place, _)| place);
        open(&self.contexts[place]);
        drop(growing);
        self.entry(id).store(place, Ordering::Release);
    }

    /// Adds an object to the context that has `relative`.
    pub(super) fn add(&self, id: Id, relative: Id) {
        let place = self.entry(relative).load(Ordering::Acquire);
        self.entry(id).store(place, Ordering::Release);
    }

    /// Frees an id. A context's own id takes along those of
    /// all its objects.
    pub(super) fn remove(&self, id: Id) {
        let place = self.entry(id).swap(NOWHERE, Ordering::AcqRel);
        if self.contexts.get(place).is_some_and(|it| it.id() == id) {
            for (_, entry) in &self.places {
                let _ = entry.compare_exchange(place, NOWHERE, Ordering::AcqRel, Ordering::Relaxed);
            }
        }
    }

    fn entry(&self, Id(id): Id) -> &AtomicUsize {
        self.places.get(id as usize).unwrap_or_else(|| {
            let _growing = self.growing.lock();
            while self.places.count() <= id as usize {
                self.places.push(AtomicUsize::new(NOWHERE));
            }
            &self.places[id as usize]
        })
    }
}
