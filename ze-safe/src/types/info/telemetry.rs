//! A device's sensors.

use serde::{Deserialize, Serialize};

/// The readings of a device's sensors at one moment. Those that the driver doesn't provide are
/// empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[doc(alias = "sysman")]
#[non_exhaustive]
pub struct Telemetry {
    /// The usage of each of the device's memories, counting all processes.
    pub memory: Vec<MemoryState>,
    /// Temperatures, in °C.
    pub temperatures: Vec<Reading>,
    /// Power draw, in watts.
    pub power: Vec<Reading>,
    /// Clocks, in MHz.
    pub frequencies: Vec<Reading>,
    /// The device's PCI base address registers.
    pub bars: Vec<Bar>,
}

/// The usage of one of a device's memories.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "zes_mem_state_t")]
#[non_exhaustive]
pub struct MemoryState {
    /// Its size in bytes.
    pub size: u64,
    /// The bytes in use.
    pub used: u64,
}

/// The reading of one sensor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reading {
    /// What it measures, such as "gpu" or "memory".
    pub sensor: String,
    /// The value, in the unit that its field in [`Telemetry`] states.
    pub value: f64,
}

/// A PCI base address register (BAR): an address range through which the host accesses the device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "zes_pci_bar_properties_t")]
#[non_exhaustive]
pub struct Bar {
    /// Its number.
    pub index: u32,
    /// Its size in bytes.
    pub size: u64,
}
