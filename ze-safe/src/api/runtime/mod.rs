//! The runtime, from which all other handles are made.

mod builder;
mod profile;
mod recovery;

use std::fmt;
use std::sync::Arc;

pub use builder::RuntimeBuilder;
pub use profile::{Profile, Profiler};

use crate::api::{Device, Driver};
use crate::core::RuntimeShared;
use crate::protocol::{Connector, Inventory};
use crate::report::capture::CaptureFolder;
use crate::toolchain::Cache;
use crate::types::info::{DeviceKind, Uuid};
use crate::types::{DeviceId, Error, Result};

/// A loaded Level Zero driver stack, and the starting point for everything else.
///
/// [`Runtime::load`] loads the driver into this process, and `ze_isolate::spawn` runs it in a
/// supervised worker process. The rest of the API works the same in both modes.
///
/// Like the other handles, a runtime is cheap to clone, can be shared between threads, and is kept
/// alive by the objects that were made from it. Runtimes are independent of each other, so a
/// service can give each tenant its own worker, and one tenant's crash won't affect the others.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// use ze_safe::{DriverChoice, Runtime};
///
/// // On a GPU, this is `Runtime::load()?` or `ze_isolate::spawn()?`.
/// let runtime = Runtime::builder().driver(DriverChoice::Cpu).load()?;
/// assert!(runtime.devices().contains(&runtime.default_device()?));
/// assert_eq!(runtime.worker_id(), None);
/// runtime.shutdown()?;
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    shared: Arc<RuntimeShared>,
    cache: Option<Arc<Cache>>,
}

/// Creates a runtime whose backends come from `connector`, which keeps native binaries in `cache`,
/// and which writes its failures to `captures`.
pub fn connect(
    connector: Box<dyn Connector>,
    cache: Option<Cache>,
    captures: Option<CaptureFolder>,
) -> Result<Runtime> {
    let (shared, cache) = (
        RuntimeShared::new(connector, captures)?,
        cache.map(Arc::new),
    );
    Ok(Runtime(Arc::new(Inner { shared, cache })))
}

impl Runtime {
    /// Loads the system's driver into this process, or the built-in CPU device if
    /// `ZE_SAFE_DRIVER=cpu` is set.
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

    /// Returns a builder that loads the driver into this process with chosen settings.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Returns the drivers that the loader found.
    #[doc(alias = "zeDriverGet")]
    pub fn drivers(&self) -> Vec<Driver> {
        (0..self.inventory().drivers.len())
            .map(|index| Driver::new(self, index as u32))
            .collect()
    }

    /// Returns the root devices of all drivers. There is at least one.
    #[doc(alias = "zeDeviceGet")]
    pub fn devices(&self) -> Vec<Device> {
        self.all_devices()
            .filter(|device| device.parent().is_none())
            .collect()
    }

    /// Returns the first discrete GPU, or else the first integrated GPU, or else the first device.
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

    /// Returns the device at this index in [`devices`](Self::devices). `ZE_AFFINITY_MASK` and
    /// `ZE_FLAT_DEVICE_HIERARCHY` change the numbering, so store a UUID rather than an index.
    pub fn device(&self, index: usize) -> Result<Device> {
        self.devices()
            .into_iter()
            .nth(index)
            .ok_or_else(|| self.no_device(format_args!("number {index}")))
    }

    /// Returns the first root device whose name contains `name`, ignoring case.
    pub fn device_by_name(&self, name: &str) -> Result<Device> {
        let part = name.to_lowercase();
        let matches = |device: &Device| device.name().to_lowercase().contains(&part);
        let found = self.devices().into_iter().find(matches);
        found.ok_or_else(|| self.no_device(format_args!("named {name:?}")))
    }

    /// Returns the device or sub-device with this UUID.
    pub fn device_by_uuid(&self, uuid: Uuid) -> Result<Device> {
        let found = self
            .all_devices()
            .find(|device| device.properties().uuid == uuid);
        found.ok_or_else(|| self.no_device(format_args!("with the UUID {uuid}")))
    }

    /// Checks whether the runtime is working.
    ///
    /// This never blocks, and doesn't call the driver. A GPU reset may therefore show here only
    /// after a wait or a poll, such as [`Event::is_done`](crate::Event::is_done), has found it.
    ///
    /// # Errors
    /// The crash, hang or loss of a device, if there has been one since the last
    /// [recovery](Self::recover). Other calls return the same error.
    pub fn health(&self) -> Result<()> {
        self.shared().session().check()
    }

    /// Returns the process id of the current worker, or `None` if the driver is in this process.
    pub fn worker_id(&self) -> Option<u32> {
        self.shared().current_session().process_id()
    }

    /// Shuts the runtime down, and waits until its work has finished and the driver has destroyed
    /// all its objects. Dropping the last handle also shuts it down, but doesn't wait and can't
    /// return an error.
    ///
    /// # Errors
    /// A crash, hang or loss of a device, during the shutdown or since the last
    /// [recovery](Self::recover). [`Error::Invalid`] if another handle still exists, in which case
    /// the runtime keeps running until that handle is dropped.
    pub fn shutdown(self) -> Result<()> {
        let Some(shared) = Arc::into_inner(self.0).and_then(|it| Arc::into_inner(it.shared)) else {
            return Err(Error::invalid(
                "can't shut down a runtime that is still in use",
                "first drop its clones, and every device, context, stream, buffer, module, kernel, \
                 event and profiler that was made from it",
            ));
        };
        shared.shutdown()
    }

    pub(crate) fn all_devices(&self) -> impl Iterator<Item = Device> {
        (0..self.inventory().devices.len()).map(|index| Device::new(self, DeviceId(index as u32)))
    }

    fn no_device(&self, wanted: impl fmt::Display) -> Error {
        let describe = |(index, device): (usize, &Device)| format!("{index}: {}", device.name());
        let listing: Vec<_> = self.devices().iter().enumerate().map(describe).collect();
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

    pub(crate) fn is_same(&self, other: &Self) -> bool {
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
