//! The root of all handles.

mod builder;

use std::fmt;
use std::sync::Arc;

pub use builder::RuntimeBuilder;

use crate::api::{Device, Driver};
use crate::core::{RuntimeShared, on_thread};
use crate::protocol::{Connector, Inventory};
use crate::toolchain::Cache;
use crate::types::info::{DeviceKind, Uuid};
use crate::types::{DeviceId, Error, Result};

/// A loaded Level Zero stack: in this process from [`Runtime::load`], or in a supervised worker
/// from `ze_isolate::spawn`. Everything else works the same in both.
///
/// Like every handle here it is cheap to clone, can be shared between threads, and is kept alive by
/// what was made from it. Runtimes are independent: a worker for each tenant keeps tenants apart.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    shared: Arc<RuntimeShared>,
    cache: Option<Arc<Cache>>,
}

/// Makes a runtime whose backends come from `connector`, and which keeps native binaries in `cache`.
pub fn connect(connector: Box<dyn Connector>, cache: Option<Cache>) -> Result<Runtime> {
    let (shared, cache) = (RuntimeShared::new(connector)?, cache.map(Arc::new));
    Ok(Runtime(Arc::new(Inner { shared, cache })))
}

impl Runtime {
    /// Loads the driver into this process: the system's, unless `ZE_SAFE_DRIVER=cpu` asks for the
    /// built-in device.
    ///
    /// A crash of the driver is then a crash of the program, and modules load only once they are
    /// [trusted](crate::Spirv::trusted).
    ///
    /// # Errors
    /// [`Error::NoDevice`] if there is no loader, driver or device.
    #[doc(alias = "zeInit", alias = "zeInitDrivers")]
    pub fn load() -> Result<Self> {
        Self::builder().load()
    }

    /// Loads the driver into this process, with settings.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// The drivers that the loader found.
    #[doc(alias = "zeDriverGet")]
    pub fn drivers(&self) -> Vec<Driver> {
        (0..self.0.shared.inventory.drivers.len())
            .map(|index| Driver::new(self, index as u32))
            .collect()
    }

    /// The root devices of all drivers. There is at least one.
    #[doc(alias = "zeDeviceGet")]
    pub fn devices(&self) -> Vec<Device> {
        self.all_devices()
            .filter(|device| device.parent().is_none())
            .collect()
    }

    /// The first discrete GPU, or else the first integrated one, or else the first device.
    pub fn default_device(&self) -> Result<Device> {
        let rank = |device: &Device| match device.properties().kind {
            DeviceKind::DiscreteGpu => 0,
            DeviceKind::IntegratedGpu => 1,
            _ => 2,
        };
        self.devices()
            .into_iter()
            .min_by_key(rank)
            .ok_or_else(|| self.no_device("at all"))
    }

    /// The device at this place in [`devices`](Self::devices). `ZE_AFFINITY_MASK` and
    /// `ZE_FLAT_DEVICE_HIERARCHY` change the numbering, so store a UUID rather than an index.
    pub fn device(&self, index: usize) -> Result<Device> {
        self.devices()
            .into_iter()
            .nth(index)
            .ok_or_else(|| self.no_device(format_args!("number {index}")))
    }

    /// The first root device whose name contains `name`, in any case.
    pub fn device_by_name(&self, name: &str) -> Result<Device> {
        let part = name.to_lowercase();
        let found = self
            .devices()
            .into_iter()
            .find(|device| device.name().to_lowercase().contains(&part));
        found.ok_or_else(|| self.no_device(format_args!("named {name:?}")))
    }

    /// The device or sub-device with this identity.
    pub fn device_by_uuid(&self, uuid: Uuid) -> Result<Device> {
        let found = self
            .all_devices()
            .find(|device| device.properties().uuid == uuid);
        found.ok_or_else(|| self.no_device(format_args!("with the UUID {uuid}")))
    }

    /// The crash, hang or loss of a device that every call now returns, if there has been one since
    /// the last [recovery](Self::recover).
    pub fn health(&self) -> Result<()> {
        self.shared().session().check()
    }

    /// Starts a new worker, and rebuilds the objects behind every handle of this runtime. In this
    /// process, it makes new contexts in place of a lost one, and leaks the old. That works only if
    /// the driver can still use the device, which Intel's can't after a GPU reset.
    ///
    /// On a healthy runtime it does nothing, and many callers at once cause one restart.
    ///
    /// - Buffers get their contents back from a [checkpoint](crate::Stream::checkpoint), a
    ///   [file](crate::Stream::write_file) or a [function](crate::Stream::write_with). All others
    ///   give [`Error::ContentsLost`] until they are overwritten.
    /// - Work in flight is not run again. Its events give the old error. So does the next call on
    ///   its stream, once, unless that stream has returned it already, or was last used by the
    ///   thread that recovers and never by a future.
    ///
    /// # Errors
    /// [`Error::RestartLimit`] ends a crash loop. [`Error::Unsupported`] says that the device stays
    /// lost for this process, so that only a worker could recover. After any error the runtime is as it was, and this
    /// can be called again.
    pub fn recover(&self) -> Result<()> {
        self.shared().recover()
    }

    /// [`recover`](Self::recover) as a future. It runs on a thread of its own, and goes on if the
    /// future is dropped.
    pub async fn recover_async(&self) -> Result<()> {
        if self.health().is_ok() {
            return Ok(());
        }
        let runtime = self.clone();
        on_thread("ze-recover", move || runtime.recover()).await
    }

    /// How often the driver has been started again. Contents may have gone back to a checkpoint
    /// between two calls that give different numbers.
    pub fn restarts(&self) -> u64 {
        self.shared().session().generation - 1
    }

    /// The process id of the current worker, or `None` if the driver is in this process.
    pub fn worker_id(&self) -> Option<u32> {
        self.shared().session().process_id()
    }

    /// Ends the runtime, and waits until its work has finished and the driver has destroyed all that
    /// it had. Dropping the last handle ends it too, but without waiting, so nobody gets the error.
    ///
    /// # Errors
    /// A crash, hang or loss of a device, now or since the last [recovery](Self::recover).
    /// [`Error::Invalid`] if another handle is left, through which the runtime then lives on.
    pub fn shutdown(self) -> Result<()> {
        let Some(shared) = Arc::into_inner(self.0).and_then(|it| Arc::into_inner(it.shared)) else {
            return Err(Error::invalid(
                "can't shut down a runtime that is still in use",
                "first drop its clones, and every device, context, stream, buffer, module, kernel \
                 and event that was made from it",
            ));
        };
        shared.shutdown()
    }

    fn all_devices(&self) -> impl Iterator<Item = Device> {
        (0..self.0.shared.inventory.devices.len())
            .map(|index| Device::new(self, DeviceId(index as u32)))
    }

    fn no_device(&self, wanted: impl fmt::Display) -> Error {
        let devices = self.devices();
        let listing: Vec<_> = devices
            .iter()
            .enumerate()
            .map(|(index, it)| format!("{index}: {}", it.name()))
            .collect();
        let detail = format!(
            "there is none {wanted}\n  help:   the devices are {}",
            listing.join(", ")
        );
        Error::NoDevice {
            detail,
            diagnoses: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<RuntimeShared> {
        &self.0.shared
    }

    #[inline]
    pub(crate) fn inventory(&self) -> &Inventory {
        &self.0.shared.inventory
    }

    pub(crate) fn cache(&self) -> Option<&Arc<Cache>> {
        self.0.cache.as_ref()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("worker_id", &self.worker_id())
            .finish_non_exhaustive()
    }
}
