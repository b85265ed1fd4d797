//! Plain descriptions of drivers, devices, kernels and memory.

mod device;
mod driver;
mod features;
mod telemetry;

use std::time::Duration;

pub use device::{
    CacheProperties, ComputeProperties, DeviceKind, DeviceProperties, MemoryProperties,
    ModuleProperties, PciProperties, QueueGroup, Uuid,
};
pub use driver::{DriverProperties, Extension, Version};
pub use features::{ArithmeticProperties, FloatAtomics, IpVersion, MatrixElement, MatrixShape};
use serde::{Deserialize, Serialize};
pub use telemetry::{Bar, MemoryState, Reading, Telemetry};
#[doc(inline)]
pub use ze_spirv::{Kernel as Signature, Param, ParamKind, Type};

/// A built kernel's memory use and its limits on group sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_kernel_properties_t")]
#[non_exhaustive]
pub struct KernelProperties {
    /// The group size that the kernel's source requires, with `reqd_work_group_size`.
    pub required_group_size: Option<[u32; 3]>,
    /// The maximum number of work items in a group.
    pub max_total_group_size: u32,
    /// The maximum number of work items in a sub-group.
    pub max_sub_group_size: u32,
    /// Bytes of local memory that the kernel declares, not counting its `local` arguments.
    pub local_memory: u32,
    /// Bytes of private memory for each hardware thread.
    pub private_memory: u32,
    /// Bytes of registers that the compiler spilled.
    pub spill_memory: u32,
}

/// The time that devices have spent in one kernel, from [`Profile::kernels`](crate::Profile::kernels).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelTime {
    /// The kernel's name.
    pub name: String,
    /// The number of launches.
    pub count: u64,
    /// Their total time.
    pub total: Duration,
    /// The time of the shortest.
    pub min: Duration,
    /// The time of the longest.
    pub max: Duration,
}

/// A context's memory use in bytes, summed over device, host and shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// The bytes that live buffers hold.
    pub in_use: u64,
    /// The bytes that are allocated from the driver, both for live buffers and for the pool.
    pub reserved: u64,
    /// The limit on `in_use`, from [`Context::set_memory_limit`](crate::Context::set_memory_limit).
    pub limit: Option<u64>,
}
