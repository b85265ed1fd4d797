//! Starts a runtime's worker: the first, and another at each recovery.

use std::sync::Arc;

use parking_lot::Mutex;
use ze_safe::seam::{Backend, Cache, Connector, Health};
use ze_safe::{Error, Result};

use super::{Builds, Remote};
use crate::supervisor::{Launcher, Restarts, Role};

#[derive(Debug)]
pub struct RemoteConnector {
    launcher: Arc<Launcher>,
    restarts: Mutex<Restarts>,
}

impl RemoteConnector {
    pub fn new(launcher: Arc<Launcher>) -> Self {
        let restarts = Mutex::new(launcher.restarts());
        Self { launcher, restarts }
    }
}

// SAFETY: each backend is a new process, whose supervisor reports to `health`.
unsafe impl Connector for RemoteConnector {
    fn connect(&self, health: Arc<Health>, after: Option<&Error>) -> Result<Box<dyn Backend>> {
        if let Some(last) = after {
            self.restarts.lock().admit(last)?;
            self.launcher.learn(last);
        }
        let worker = self.launcher.start(Role::Main, health)?;
        Ok(Box::new(Remote {
            builds: Builds::new(self.launcher.clone(), worker.link()),
            launcher: self.launcher.clone(),
            worker,
        }))
    }

    fn cache(&self) -> Result<Option<Cache>> {
        self.launcher.cache()
    }
}
