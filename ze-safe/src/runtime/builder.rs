//! Settings for a runtime in this process.

#![allow(unsafe_code, reason = "a connector is unsafe to implement")]

use std::sync::Arc;

use crate::seam::{Backend, Connector, Health, Native, NativeOptions};
use crate::{DriverChoice, Error, Result, Runtime};

/// Settings for a runtime in this process. `ze_isolate::Builder` has those for a worker.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RuntimeBuilder {
    driver: Option<DriverChoice>,
}

impl RuntimeBuilder {
    /// Chooses the driver, whatever `ZE_SAFE_DRIVER` says.
    pub fn driver(mut self, driver: DriverChoice) -> Self {
        self.driver = Some(driver);
        self
    }

    /// Loads the driver, as [`Runtime::load`] does.
    pub fn load(&self) -> Result<Runtime> {
        let driver = self.driver.map_or_else(DriverChoice::from_env, Ok)?;
        Runtime::connect(Box::new(InProcess(driver)))
    }
}

#[derive(Debug)]
struct InProcess(DriverChoice);

// SAFETY: each call opens a new backend with the given health.
unsafe impl Connector for InProcess {
    fn connect(&self, health: Arc<Health>, _: Option<&Error>) -> Result<Box<dyn Backend>> {
        Ok(Box::new(Native::open(NativeOptions::new(self.0), health)?))
    }
}
