//! Destroys command lists.
//!
//! Up to release 25.09, Intel's driver waits for all the work on an immediate list's engine before
//! it destroys that list. Such lists are destroyed on a background thread, so that the caller
//! doesn't wait for the work of other streams.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{mem, thread};

use parking_lot::Mutex;
use ze_sys::*;

use crate::backend::ffi::{Context, Driver, Handle};

/// Owns a list's handle. It is shared by the [`CommandList`](super::CommandList) and the events
/// that the list has signalled, and destroys the list when the last of them releases it.
pub(crate) struct ListOwner {
    pub(super) context: Arc<Context>,
    pub(super) handle: Handle<_ze_command_list_handle_t>,
    /// Whether destroying it may wait for the device.
    pub(super) is_slow: bool,
}

/// The lists that are queued for destruction on the background thread, which runs while the queue
/// isn't empty. The first entry is `None` while its list is being destroyed.
#[derive(Default)]
pub(crate) struct SlowDestroys(Mutex<VecDeque<Option<ListOwner>>>);

impl Drop for ListOwner {
    fn drop(&mut self) {
        let driver = &self.context.driver;
        if self.is_slow && !driver.has_failed() {
            return driver.destroy_in_background(Self {
                context: Arc::clone(&self.context),
                handle: Handle(self.handle.0),
                is_slow: false,
            });
        }
        // SAFETY: the user of a `CommandList` keeps it until its commands have finished. Only one
        // owner of a handle reaches this line.
        unsafe { release!(driver, zeCommandListDestroy(self.handle.0), in self.context) };
    }
}

impl Driver {
    /// Whether any list is still queued for destruction.
    pub(crate) fn is_destroying(&self) -> bool {
        !self.slow_destroys.0.lock().is_empty()
    }

    fn destroy_in_background(self: &Arc<Self>, list: ListOwner) {
        let mut lists = self.slow_destroys.0.lock();
        lists.push_back(Some(list));
        if lists.len() > 1 {
            return;
        }
        // This thread isn't registered with the observer, because its calls may take as long as any
        // kernel and must not be mistaken for a hang.
        let (builder, driver) = (thread::Builder::new(), Arc::clone(self));
        let started = builder
            .name("ze-destroy".into())
            .spawn(move || driver.destroy_lists());
        if started.is_err() {
            let list = mem::take(&mut *lists);
            drop(lists);
            drop(list);
        }
    }

    fn destroy_lists(&self) {
        let mut lists = self.slow_destroys.0.lock();
        while let Some(list) = lists.front_mut().map(Option::take) {
            parking_lot::MutexGuard::unlocked(&mut lists, || drop(list));
            lists.pop_front();
        }
    }
}
