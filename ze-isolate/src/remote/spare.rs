//! The spare worker, which is started in advance so that a recovery need not wait for one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use ze_safe::__private::Health;
use ze_safe::Error;

use crate::os::signals;
use crate::supervisor::{Role, WorkerHandle, WorkerSpawner};

/// The delay before a spare is started, so that it doesn't compete with the worker that has just
/// started.
const DELAY: Duration = Duration::from_millis(100);

/// A worker that has started, and its health.
type Started = (WorkerHandle, Arc<Health>);

/// A worker that is ready, or is being started in the background. Dropping this stops it.
#[derive(Debug)]
pub struct Spare {
    /// Ends the delay. If this is dropped during the delay, no worker is started.
    start_now: mpsc::Sender<()>,
    /// Delivers the worker. This is not a `JoinHandle`, which a forked child must not drop.
    ready: Mutex<mpsc::Receiver<Option<Started>>>,
    /// The user's `Builder::on_start` hook is told how many workers have failed, and may choose a
    /// worker's settings from that number. A spare starts early, so the hook gets this prediction
    /// instead: one more than have failed so far. If there is a hook and the prediction turns out
    /// wrong, the spare is not used.
    failures: u32,
    /// The number of workarounds (environment variables that make the driver avoid a known crash)
    /// that were known when this spare was created. If more are known by the time of a recovery,
    /// the spare may lack them, and is not used.
    workarounds: usize,
}

impl Spare {
    /// Returns `None` if no thread can be started. A recovery then starts a worker as usual.
    pub fn start(spawner: &Arc<WorkerSpawner>) -> Option<Self> {
        let (failures, workarounds) = (spawner.failures() + 1, spawner.workarounds.count());
        let (start_now, start_requested) = mpsc::channel();
        let spawner = Arc::clone(spawner);
        let start = move || {
            signals::block_all_but_faults();
            if start_requested.recv_timeout(DELAY) == Err(mpsc::RecvTimeoutError::Disconnected) {
                return None;
            }
            let health = Arc::new(Health::of_session());
            let worker = spawner.start(Role::Spare { failures }, Arc::clone(&health));
            Some((worker.ok()?, health))
        };
        let thread = thread::Builder::new().name("ze-spare".into());
        let (sender, ready) = mpsc::channel();
        thread.spawn(move || drop(sender.send(start()))).ok()?;
        Some(Self {
            start_now,
            ready: Mutex::new(ready),
            failures,
            workarounds,
        })
    }

    /// Waits until the spare is ready, and returns it. Returns `None` if the spare has failed, if a
    /// worker started now might get different settings, or if `last`, the error that ended the
    /// previous worker, is a lost device.
    pub fn take(self, spawner: &WorkerSpawner, last: &Error) -> Option<Started> {
        let has_same_settings = self.workarounds == spawner.workarounds.count()
            && (self.failures == spawner.failures() || spawner.settings.on_start.is_none());
        // A GPU reset may have affected a driver that was already loaded.
        if !has_same_settings || matches!(last, Error::DeviceLost(_)) {
            return None;
        }
        let _ = self.start_now.send(());
        let (worker, health) = self.ready.into_inner().recv().ok()??;
        worker.is_spare.store(false, Relaxed);
        worker.check().is_ok().then_some((worker, health))
    }
}
