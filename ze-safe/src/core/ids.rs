//! Allocates the ids of a runtime's objects. An id stays the same across sessions, which is why a
//! handle stays valid after a recovery.

use parking_lot::Mutex;

use crate::types::Id;

#[derive(Debug, Default)]
pub(crate) struct Ids(Mutex<IdAllocator>);

#[derive(Debug, Default)]
struct IdAllocator {
    next: u32,
    free: Vec<Id>,
}

impl Ids {
    pub(crate) fn take(&self) -> Id {
        let mut state = self.0.lock();
        state.free.pop().unwrap_or_else(|| {
            state.next += 1;
            Id(state.next - 1)
        })
    }

    /// Frees an id for reuse. No backend may still have an object with it.
    pub(crate) fn release(&self, id: Id) {
        self.0.lock().free.push(id);
    }
}
