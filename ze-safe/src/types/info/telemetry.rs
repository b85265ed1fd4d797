//! A device's sensors.

use serde::{Deserialize, Serialize};

/// What a device's sensors read at one moment. What the driver doesn't offer is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[doc(alias = "sysman")]
#[non_exhaustive]
pub struct Telemetry {
    /// Its memories, counting every process.
    pub memory: Vec<MemoryState>,
    /// Temperatures, in °C.
    pub temperatures: Vec<Reading>,
    /// Power draw, in watts.
    pub power: Vec<Reading>,
    /// Clocks, in MHz.
    pub frequencies: Vec<Reading>,
    /// Its windows on the PCI bus.
    pub bars: Vec<Bar>,
}

/// How full one memory is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "zes_mem_state_t")]
#[non_exhaustive]
pub struct MemoryState {
    /// Its size in bytes.
    pub size: u64,
    /// The bytes in use.
    pub used: u64,
}

/// What one sensor reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reading {
    /// What it measures, such as "gpu" or "memory".
    pub sensor: String,
    /// The value, in the unit of its list.
    pub value: f64,
}

/// A PCI base address register: a window through which the host sees the device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "zes_pci_bar_properties_t")]
#[non_exhaustive]
pub struct Bar {
    /// Its number.
    pub index: u32,
    /// Its size in bytes.
    pub size: u64,
}
