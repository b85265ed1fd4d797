//! Settings for a runtime in this process.

#![allow(unsafe_code, reason = "a connector is unsafe to implement")]

use std::path::PathBuf;
use std::sync::Arc;

use crate::api::Runtime;
use crate::backend::{LocalBackend, LocalOptions};
use crate::protocol::{Backend, Connector};
use crate::report::Health;
use crate::report::diagnosis::{Evidence, Machine};
use crate::toolchain::CacheSettings;
use crate::types::{DriverChoice, Error, Result};

/// Settings for a runtime in this process. `ze_isolate::Builder` has those for a worker.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RuntimeBuilder {
    driver: Option<DriverChoice>,
    cache: CacheSettings,
}

impl RuntimeBuilder {
    /// Chooses the driver, whatever `ZE_SAFE_DRIVER` says.
    pub fn driver(mut self, driver: DriverChoice) -> Self {
        self.driver = Some(driver);
        self
    }

    /// Keeps native binaries in this folder between runs, or with `None` nowhere, whatever
    /// `ZE_SAFE_CACHE` says. The default is `~/.cache/ze-safe`, and none for the CPU device.
    ///
    /// A cached binary is trusted as its SPIR-V is, so nobody else may write to the folder.
    pub fn cache(mut self, folder: Option<PathBuf>) -> Self {
        self.cache.folder = Some(folder);
        self
    }

    /// Loads the driver, as [`Runtime::load`] does.
    pub fn load(&self) -> Result<Runtime> {
        let driver = self.driver.map_or_else(DriverChoice::from_env, Ok)?;
        // Only a worker's environment is ours to change, so here a known failure is just foretold.
        for workaround in Evidence::start(&Machine::this(), driver).workarounds() {
            workaround.warn();
        }
        let cache = self.cache.open(driver, &Machine::this())?;
        super::connect(Box::new(InProcess(driver)), cache)
    }
}

#[derive(Debug)]
struct InProcess(DriverChoice);

// SAFETY: each call opens a new backend with the given health.
unsafe impl Connector for InProcess {
    fn connect(&self, health: Arc<Health>, after: Option<&Error>) -> Result<Box<dyn Backend>> {
        // A loss that comes again on a second try is no new failure, but a device that stays lost.
        for _ in 0..2 {
            let native = LocalBackend::open(LocalOptions::new(self.0), Arc::clone(&health))?;
            if after.is_none() || native.devices_run_work()? {
                return Ok(Box::new(native));
            }
        }
        Err(Error::unsupported(
            "recovering from a GPU reset with the driver in this process",
            "a worker, from `ze_isolate::spawn()`: the driver never replaces a hardware queue that \
             the kernel has banned, so only a new process can use the device again",
        ))
    }
}
