//! Starts a runtime's first worker, and a new one for each recovery.

use std::sync::Arc;

use ze_safe::__private::{Backend, Connector, Health, connect};
use ze_safe::{DriverChoice, Error, Result, Runtime};

use super::{Builds, Remote};
use crate::Builder;
use crate::supervisor::{Launcher, RestartLimiter, Role, forked_error};

impl Builder {
    /// Starts a worker, loads the driver in it, and returns a runtime that uses that driver.
    ///
    /// # Errors
    /// [`NoDevice`](ze_safe::Error::NoDevice) if the driver finds no device,
    /// [`Crashed`](ze_safe::Error::Crashed) or [`Hung`](ze_safe::Error::Hung) if the driver fails
    /// during start-up, and [`Worker`](ze_safe::Error::Worker) if no process can be started.
    pub fn spawn(&self) -> Result<Runtime> {
        let driver = self.driver.map_or_else(DriverChoice::from_env, Ok)?;
        let launcher = Launcher::new(self.clone(), Some(driver))?;
        let cache = launcher.cache()?;
        let connector = RemoteConnector {
            restarts: RestartLimiter::new(self.restart_limit),
            launcher,
            process: std::process::id(),
        };
        connect(Box::new(connector), cache)
    }
}

/// Gives `ze-safe` a backend with a new worker whenever it asks for one.
#[derive(Debug)]
struct RemoteConnector {
    launcher: Arc<Launcher>,
    restarts: RestartLimiter,
    /// The id of the process that created the runtime, which is used to detect a `fork`.
    process: u32,
}

// SAFETY: each backend is a new process, whose supervisor reports to `health`.
unsafe impl Connector for RemoteConnector {
    fn connect(
        &self,
        health: Arc<Health>,
        after: Option<(&Error, u32)>,
    ) -> Result<Box<dyn Backend>> {
        // In a forked child, a recovery could deadlock on a lock that another thread held at the
        // fork.
        if self.process != std::process::id() {
            return Err(forked_error());
        }
        if let Some((last, failed_attempts)) = after {
            self.restarts.wait_for_restart(last, failed_attempts)?;
            self.launcher.workarounds.record_failure(last);
        }
        let worker = self.launcher.start(Role::Main, health)?;
        Ok(Box::new(Remote {
            builds: Builds::new(self.launcher.clone(), worker.0.clone()),
            launcher: self.launcher.clone(),
            worker,
        }))
    }

    fn expect_output(&self) {
        self.launcher.expect_output();
    }
}
