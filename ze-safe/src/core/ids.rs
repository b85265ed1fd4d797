//! The ids of a runtime's objects. They outlive sessions, which is why handles do.

use parking_lot::Mutex;

use crate::types::Id;

#[derive(Debug, Default)]
pub(crate) struct Ids(Mutex<State>);

#[derive(Debug, Default)]
struct State {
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

    /// Takes back an id that no backend knows any more.
    pub(crate) fn release(&self, id: Id) {
        self.0.lock().free.push(id);
    }
}
