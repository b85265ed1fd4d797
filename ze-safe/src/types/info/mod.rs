//! Plain descriptions of drivers, devices, kernels and memory.

mod device;
mod driver;
mod telemetry;

pub use device::{
    CacheProperties, ComputeProperties, DeviceKind, DeviceProperties, MemoryProperties,
    ModuleProperties, PciProperties, QueueGroup, Uuid,
};
pub use driver::{DriverProperties, Extension, Version};
use serde::{Deserialize, Serialize};
pub use telemetry::{Bar, MemoryState, Reading, Telemetry};

/// What a built kernel needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_kernel_properties_t")]
#[non_exhaustive]
pub struct KernelProperties {
    /// The group size that its source demands.
    pub required_group_size: Option<[u32; 3]>,
    /// The most work items in one of its groups.
    pub max_total_group_size: u32,
    /// The most work items in one of its sub-groups.
    pub max_sub_group_size: u32,
    /// Bytes of local memory that it declares, besides that of its arguments.
    pub local_memory: u32,
    /// Bytes of private memory for each hardware thread.
    pub private_memory: u32,
    /// Bytes of registers that the compiler spilled.
    pub spill_memory: u32,
}

/// How much memory a context has, in bytes, of all three kinds together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// What its live buffers hold.
    pub in_use: u64,
    /// What it has from the driver for them and for its pool.
    pub reserved: u64,
    /// The cap on `in_use`.
    pub limit: Option<u64>,
}
