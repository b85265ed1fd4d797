//! A device, or a part of one.

use std::fmt;

use crate::api::{Context, Driver, Runtime};
use crate::core::ContextShared;
use crate::protocol::{DeviceEntry, request};
use crate::types::info::{DeviceProperties, Telemetry};
use crate::types::{DeviceId, Result};

/// A GPU, one of its tiles, or the CPU device.
#[derive(Clone)]
#[doc(alias = "ze_device_handle_t")]
pub struct Device {
    runtime: Runtime,
    pub(crate) id: DeviceId,
}

impl Device {
    pub(crate) fn new(runtime: &Runtime, id: DeviceId) -> Self {
        Self {
            runtime: runtime.clone(),
            id,
        }
    }

    /// Makes a context for work on this device.
    #[doc(alias = "zeContextCreate")]
    pub fn context(&self) -> Result<Context> {
        Ok(Context {
            shared: ContextShared::new(self.runtime.shared(), self.id)?,
            device: self.clone(),
        })
    }

    /// Its name, such as "Intel(R) Arc(TM) A770 Graphics".
    pub fn name(&self) -> &str {
        &self.properties().name
    }

    /// All that it says about itself.
    #[doc(
        alias = "zeDeviceGetProperties",
        alias = "zeDeviceGetComputeProperties"
    )]
    #[inline]
    pub fn properties(&self) -> &DeviceProperties {
        &self.entry().properties
    }

    /// Reads its sensors. What the driver doesn't offer is left empty.
    ///
    /// # Errors
    /// [`Error::Unsupported`](crate::Error::Unsupported) if the driver has no sysman at all.
    #[doc(alias = "sysman", alias = "zesInit")]
    pub fn telemetry(&self) -> Result<Telemetry> {
        let request = request::ReadTelemetry { device: self.id };
        Ok(*self.runtime.shared().session().request_blocking(request)?)
    }

    /// Its driver.
    pub fn driver(&self) -> Driver {
        Driver::new(&self.runtime, self.entry().driver)
    }

    /// Its runtime.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The parts that it can be split into, such as tiles. Most devices have none.
    #[doc(alias = "zeDeviceGetSubDevices")]
    pub fn sub_devices(&self) -> Vec<Self> {
        let entries = (0..).zip(&self.runtime.inventory().devices);
        let children = entries.filter(|(_, entry)| entry.parent == Some(self.id.0));
        children
            .map(|(index, _)| Self::new(&self.runtime, DeviceId(index)))
            .collect()
    }

    /// The device that this is a part of.
    pub fn parent(&self) -> Option<Self> {
        self.entry()
            .parent
            .map(|index| Self::new(&self.runtime, DeviceId(index)))
    }

    /// Whether work on this device can use buffers that are on `other`.
    #[doc(alias = "zeDeviceCanAccessPeer")]
    pub fn can_access(&self, other: &Self) -> bool {
        self.runtime.is(&other.runtime)
            && (self.root() == other.root() || self.entry().peers.contains(&other.id.0))
    }

    /// Whether this is `other`, or a part of it.
    #[inline]
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.id == other.id || self.parent().is_some_and(|parent| parent.is_within(other))
    }

    fn root(&self) -> DeviceId {
        self.parent().map_or(self.id, |parent| parent.root())
    }

    #[inline]
    fn entry(&self) -> &DeviceEntry {
        self.runtime.inventory().device(self.id)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.runtime.is(&other.runtime) && self.id == other.id
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device")
            .field("name", &self.name())
            .field("uuid", &self.properties().uuid)
            .finish_non_exhaustive()
    }
}
