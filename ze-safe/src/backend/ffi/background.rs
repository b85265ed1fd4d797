//! Destroys driver objects on a background thread, where that has to wait for other work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{mem, thread};

use parking_lot::{Mutex, MutexGuard};

use super::{Device, Driver, exit};

/// The objects that are queued for destruction on the background thread, which runs while the queue
/// isn't empty. The first entry is `None` while its object is being destroyed.
#[derive(Default)]
pub(super) struct SlowDestroys(Mutex<VecDeque<Option<Entry>>>);

type Entry = (Box<dyn Send>, When);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum When {
    Soon,
    /// Once the driver calls that other threads are making now have returned.
    ///
    /// Under i915, Intel's driver adds all resident memory to each submission of every context. It
    /// writes to its records of that memory again after it has released the lock that an eviction
    /// takes. Freeing the memory right after evicting it would therefore corrupt the heap.
    AfterOtherCalls,
}

impl Driver {
    /// Whether any object is still queued for destruction.
    pub(crate) fn is_destroying(&self) -> bool {
        !self.slow_destroys.0.lock().is_empty()
    }

    /// Drops `object` on the background thread.
    pub(super) fn destroy_in_background(self: &Arc<Self>, object: impl Send + 'static, when: When) {
        let mut queue = self.slow_destroys.0.lock();
        queue.push_back(Some((Box::new(object), when)));
        if queue.len() > 1 {
            return;
        }
        // This thread isn't registered with the observer, because its calls may take as long as any
        // kernel and must not be mistaken for a hang.
        let (builder, driver) = (thread::Builder::new(), Arc::clone(self));
        let started = builder
            .name("ze-destroy".into())
            .spawn(move || driver.destroy_queued());
        if started.is_err() {
            let object = queue.pop_back();
            drop(queue);
            // This thread can't wait for the others, since it may hold a lock that they need.
            if when == When::AfterOtherCalls {
                mem::forget(object);
            }
        }
    }

    fn destroy_queued(&self) {
        let mut queue = self.slow_destroys.0.lock();
        while let Some(entry) = queue.front_mut().map(Option::take) {
            MutexGuard::unlocked(&mut queue, || {
                if let Some((_, When::AfterOtherCalls)) = entry {
                    exit::wait_for_calls_in_progress();
                }
                drop(entry);
            });
            queue.pop_front();
        }
    }
}

impl Device {
    /// Whether memory that has been resident must be freed [`When::AfterOtherCalls`].
    pub(super) fn submits_resident_memory(&self) -> bool {
        self.is_intel_gpu() && !self.eviction_unbinds
    }
}
