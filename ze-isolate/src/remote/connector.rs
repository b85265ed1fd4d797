//! Starts a runtime's first worker, and a new one for each recovery.

use std::sync::Arc;

use parking_lot::Mutex;
use ze_safe::__private::{Backend, Connector, Health, Restart, connect};
use ze_safe::{DriverChoice, Result, Runtime};

use super::spare::Spare;
use super::{Builds, Remote};
use crate::Builder;
use crate::supervisor::{RestartLimiter, Role, WorkerSpawner, forked_error};

impl Builder {
    /// Starts a worker, loads the driver in it, and returns a runtime that uses that driver.
    ///
    /// # Errors
    /// [`NoDevice`](ze_safe::Error::NoDevice) if the driver finds no device,
    /// [`Crashed`](ze_safe::Error::Crashed) or [`Hung`](ze_safe::Error::Hung) if the driver fails
    /// during start-up, and [`Worker`](ze_safe::Error::Worker) if no process can be started.
    pub fn spawn(&self) -> Result<Runtime> {
        let driver = self.driver.map_or_else(DriverChoice::from_env, Ok)?;
        let spawner = WorkerSpawner::new(self.clone(), Some(driver))?;
        let cache = spawner.cache()?;
        let connector = RemoteConnector {
            restarts: RestartLimiter::new(self.restart_limit),
            spawner,
            spare: Mutex::default(),
            process: std::process::id(),
        };
        connect(Box::new(connector), cache, self.capture.open()?)
    }
}

/// Gives `ze-safe` a backend with a new worker whenever it asks for one.
#[derive(Debug)]
struct RemoteConnector {
    spawner: Arc<WorkerSpawner>,
    restarts: RestartLimiter,
    spare: Mutex<Option<Spare>>,
    /// The id of the process that created the runtime, which is used to detect a `fork`.
    process: u32,
}

// SAFETY: each backend is a process that has not been used yet, whose supervisor reports to `health`.
unsafe impl Connector for RemoteConnector {
    fn connect(&self, restart: Option<Restart<'_>>) -> Result<(Box<dyn Backend>, Arc<Health>)> {
        // In a forked child, a recovery could deadlock on a lock that another thread held at the
        // fork.
        if self.process != std::process::id() {
            return Err(forked_error());
        }
        let (spawner, mut spare) = (&self.spawner, None);
        if let Some(restart) = restart {
            let last = restart.last_error;
            self.restarts
                .wait_for_restart(last, restart.failed_restarts)?;
            spawner.workarounds.learn_from_failure(last);
            let started = self.spare.lock().take();
            spare = started.and_then(|it| it.take(spawner, last));
        }
        let (worker, health) = match spare {
            Some(spare) => spare,
            None => {
                let health = Arc::new(Health::of_session());
                (spawner.start(Role::Main, health.clone())?, health)
            }
        };
        if let Some(time) = spawner.settings.spin_time {
            worker.set_spin_time(time);
        }
        if spawner.settings.spare_worker {
            *self.spare.lock() = Spare::start(spawner);
        }
        let backend = Remote {
            builds: Builds::new(spawner.clone(), worker.0.clone()),
            spawner: spawner.clone(),
            worker,
        };
        Ok((Box::new(backend), health))
    }

    fn note_may_print(&self) {
        self.spawner.note_may_print();
    }
}
