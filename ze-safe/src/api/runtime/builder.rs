//! Settings for a runtime whose driver is loaded into this process.

#![allow(unsafe_code, reason = "a connector is unsafe to implement")]

use std::path::PathBuf;
use std::sync::Arc;

use crate::api::Runtime;
use crate::backend::{LocalBackend, LocalOptions};
use crate::protocol::{Backend, Connector, Restart};
use crate::report::Health;
use crate::report::capture::CaptureSettings;
use crate::report::diagnosis::{Evidence, Machine};
use crate::toolchain::CacheSettings;
use crate::types::{DriverChoice, Error, Result};

/// Settings for a runtime whose driver is loaded into this process. For a runtime with a worker,
/// use `ze_isolate::Builder`.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// use ze_safe::info::DeviceKind;
/// use ze_safe::{DriverChoice, Runtime};
///
/// let runtime = Runtime::builder().driver(DriverChoice::Cpu).cache(None).load()?;
/// assert_eq!(runtime.default_device()?.properties().kind, DeviceKind::Cpu);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RuntimeBuilder {
    driver: Option<DriverChoice>,
    cache: CacheSettings,
    capture: CaptureSettings,
}

impl RuntimeBuilder {
    /// Chooses the driver. This overrides the environment variable `ZE_SAFE_DRIVER`.
    pub fn driver(mut self, driver: DriverChoice) -> Self {
        self.driver = Some(driver);
        self
    }

    /// Sets the folder in which native binaries are cached between runs, or turns the cache off
    /// with `None`. This overrides the environment variable `ZE_SAFE_CACHE`. The default is
    /// `~/.cache/ze-safe`, except that the CPU device has no cache by default.
    ///
    /// A cached binary is trusted whenever its SPIR-V is, so other users must not be able to write
    /// to the folder.
    pub fn cache(mut self, folder: Option<PathBuf>) -> Self {
        self.cache.folder = Some(folder);
        self
    }

    /// Sets the folder in which a failed build or a lost device leaves a file for `ze replay`, or
    /// turns that off with `None`. This overrides the environment variable `ZE_SAFE_CAPTURE`. By
    /// default it is off.
    ///
    /// The file has the modules and the recent commands, but no contents of buffers unless
    /// `ZE_SAFE_CAPTURE_CONTENTS=1` is set. A crash of the driver ends this process, and leaves a
    /// file only if it happens during a build.
    pub fn capture(mut self, folder: Option<PathBuf>) -> Self {
        self.capture.folder = Some(folder);
        self
    }

    /// Loads the driver, as [`Runtime::load`] does.
    pub fn load(&self) -> Result<Runtime> {
        let driver = self.driver.map_or_else(DriverChoice::from_env, Ok)?;
        // Some known driver crashes can be avoided with environment variables. The library sets
        // those only in a worker, so here it just warns.
        for workaround in Evidence::start(&Machine::this(), driver).workarounds() {
            workaround.warn();
        }
        let cache = self.cache.open(driver, &Machine::this())?;
        super::connect(Box::new(InProcess(driver)), cache, self.capture.open()?)
    }
}

/// Connects a runtime to a backend in this process.
#[derive(Debug)]
struct InProcess(DriverChoice);

// SAFETY: each call opens a new backend, which reports its failures to the returned `health`.
unsafe impl Connector for InProcess {
    fn connect(&self, restart: Option<Restart<'_>>) -> Result<(Box<dyn Backend>, Arc<Health>)> {
        // After a failure, check that the devices run work again. The check itself may fail
        // because of a new, unrelated loss of the device, so try twice before giving up.
        for _ in 0..2 {
            let health = Arc::new(Health::of_session());
            let opened = LocalBackend::open(LocalOptions::new(self.0), Arc::clone(&health));
            if restart.is_none() {
                return Ok((Box::new(opened?), health));
            }
            match opened.and_then(|backend| Ok((backend.devices_run_work()?, backend))) {
                Ok((true, backend)) => return Ok((Box::new(backend), health)),
                Ok((false, _)) | Err(Error::DeviceLost(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::unsupported(
            "recovering from a GPU reset with the driver in this process",
            "a worker, from `ze_isolate::spawn()`: the driver never replaces a hardware queue that \
             Linux has disabled after a reset, so only a new process can use the device again. A device \
             that is too busy to run a test within 30 s counts as reset too",
        ))
    }
}
