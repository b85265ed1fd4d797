//! Drivers, such as Intel's GPU driver or that of the CPU device.

use std::fmt;

use crate::api::{Device, Runtime};
use crate::types::info::DriverProperties;

/// One driver of a [`Runtime`].
#[derive(Clone)]
#[doc(alias = "ze_driver_handle_t")]
pub struct Driver {
    runtime: Runtime,
    index: u32,
}

impl Driver {
    pub(crate) fn new(runtime: &Runtime, index: u32) -> Self {
        Self {
            runtime: runtime.clone(),
            index,
        }
    }

    /// Returns the driver's version, API version and extensions.
    #[doc(
        alias = "zeDriverGetProperties",
        alias = "zeDriverGetExtensionProperties"
    )]
    pub fn properties(&self) -> &DriverProperties {
        &self.runtime.inventory().drivers[self.index as usize]
    }

    /// Returns the driver's root devices, which are those that are not sub-devices.
    pub fn devices(&self) -> Vec<Device> {
        let mut devices = self.runtime.devices();
        devices.retain(|device| device.driver() == *self);
        devices
    }
}

impl PartialEq for Driver {
    fn eq(&self, other: &Self) -> bool {
        self.runtime.is_same(&other.runtime) && self.index == other.index
    }
}

impl Eq for Driver {}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver")
            .field("release", &self.properties().release())
            .finish_non_exhaustive()
    }
}
