//! The list of a backend's drivers and devices.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::DeviceId;
use crate::types::info::{
    ArithmeticProperties, DeviceProperties, DriverProperties, IpVersion, MatrixShape,
};

/// All the drivers and devices of a backend. There is at least one device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// The drivers.
    pub drivers: Vec<DriverProperties>,
    /// Root devices and sub-devices, each after its parent.
    pub devices: Vec<DeviceEntry>,
}

/// One device. It refers to its driver and to other devices by their indices in the [`Inventory`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceEntry {
    /// Its driver.
    pub driver: u32,
    /// For a sub-device, the device that it is part of.
    pub parent: Option<u32>,
    /// The other devices whose memory it can access.
    pub peers: Vec<u32>,
    /// The properties that the driver reports for it.
    pub properties: DeviceProperties,
    /// Its optional features.
    pub features: DeviceFeatures,
    /// The time after which the kernel-mode driver cancels unfinished work, counted from
    /// submission.
    pub time_limit: Option<Duration>,
}

/// A device's optional features. A fact that its driver doesn't report is `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceFeatures {
    /// The version of its design.
    pub ip_version: Option<IpVersion>,
    /// The products that its matrix units compute.
    pub matrix_shapes: Option<Vec<MatrixShape>>,
    /// Its other optional arithmetic.
    pub arithmetic: ArithmeticProperties,
}

impl Inventory {
    /// The entry of a device.
    #[inline]
    pub(crate) fn device(&self, DeviceId(index): DeviceId) -> &DeviceEntry {
        &self.devices[index as usize]
    }

    /// Whether it has a device, and every index in it is in range.
    pub fn is_consistent(&self) -> bool {
        let below = |index: u32, limit: usize| (index as usize) < limit;
        let Self { drivers, devices } = self;
        !devices.is_empty()
            && devices.iter().enumerate().all(|(index, device)| {
                below(device.driver, drivers.len())
                    && device.parent.is_none_or(|parent| below(parent, index))
                    && device.peers.iter().all(|&peer| below(peer, devices.len()))
            })
    }
}
