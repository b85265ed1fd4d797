//! Limits how many builds a session runs at once.
//!
//! A build can't be stopped once the driver has it. Builds beyond the limit therefore wait here, in
//! their own futures, so that a build whose future is dropped never starts.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::types::Latch;

/// The builds that a session's backend is running.
#[derive(Default)]
pub(super) struct BuildLimiter(Arc<Mutex<RunningBuilds>>);

#[derive(Default)]
struct RunningBuilds {
    count: usize,
    /// Wakes the waiting builds when a running one finishes.
    finished: Option<Arc<Latch>>,
}

/// Counts as one running build until it is dropped.
pub(super) struct Slot(Arc<Mutex<RunningBuilds>>);

impl BuildLimiter {
    /// Waits until fewer than `limit` builds are running.
    pub(super) async fn acquire(&self, limit: usize) -> Slot {
        loop {
            let finished = {
                let mut running = self.0.lock();
                if running.count < limit {
                    running.count += 1;
                    return Slot(Arc::clone(&self.0));
                }
                let new = || Arc::new(Latch::closed());
                Arc::clone(running.finished.get_or_insert_with(new))
            };
            finished.opened().await;
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut running = self.0.lock();
        running.count -= 1;
        let finished = running.finished.take();
        drop(running);
        finished.iter().for_each(|it| it.open());
    }
}
