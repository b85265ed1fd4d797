//! What a device says about itself.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Version;
use crate::types::Error;

/// What a device says about itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[doc(alias = "ze_device_properties_t")]
#[non_exhaustive]
pub struct DeviceProperties {
    /// Such as "Intel(R) Arc(TM) A770 Graphics".
    pub name: String,
    /// Its identity, which stays the same however devices are numbered.
    pub uuid: Uuid,
    /// What kind of processor it is.
    pub kind: DeviceKind,
    /// The PCI vendor id.
    pub vendor_id: u32,
    /// The PCI device id.
    pub device_id: u32,
    /// The core clock, in MHz.
    pub clock_mhz: u32,
    /// The number of execution units.
    pub execution_units: u32,
    /// The largest allocation that needs no relaxed limits. Larger buffers work all the same.
    pub max_allocation: u64,
    /// Whether the host may use one part of a shared buffer while the device uses another.
    pub concurrent_shared_access: bool,
    /// Limits on launches.
    pub compute: ComputeProperties,
    /// Its memories.
    pub memory: Vec<MemoryProperties>,
    /// Its caches.
    pub caches: Vec<CacheProperties>,
    /// What its modules may use.
    pub module: ModuleProperties,
    /// Its groups of engines.
    pub queue_groups: Vec<QueueGroup>,
    /// Its place on the PCI bus, if it has one.
    pub pci: Option<PciProperties>,
}

/// What kind of processor a device is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[doc(alias = "ze_device_type_t")]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with its own memory.
    DiscreteGpu,
    /// A GPU that shares the host's memory.
    IntegratedGpu,
    /// A CPU, such as the built-in device.
    Cpu,
    /// Anything else, such as an NPU.
    #[default]
    Other,
}

impl DeviceProperties {
    /// Whether kernels need 64-bit addressing for an allocation of this size.
    #[inline]
    pub(crate) fn is_large(&self, bytes: u64) -> bool {
        bytes > self.max_allocation.min(u32::MAX.into())
    }
}

impl DeviceKind {
    /// Whether it is a GPU of any kind.
    pub fn is_gpu(self) -> bool {
        matches!(self, Self::DiscreteGpu | Self::IntegratedGpu)
    }
}

/// A device's limits on launches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_device_compute_properties_t")]
#[non_exhaustive]
pub struct ComputeProperties {
    /// The most work items in a group.
    pub max_total_group_size: u32,
    /// The most work items in each dimension of a group.
    pub max_group_size: [u32; 3],
    /// The most groups in each dimension.
    pub max_group_count: [u32; 3],
    /// The most bytes of local memory in a group.
    pub max_local_memory: u32,
    /// The sizes of sub-group that it has.
    pub sub_group_sizes: Vec<u32>,
}

/// One memory of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_device_memory_properties_t")]
#[non_exhaustive]
pub struct MemoryProperties {
    /// Such as "DDR" or "HBM".
    pub name: String,
    /// Its size in bytes.
    pub size: u64,
    /// Its highest clock, in MHz.
    pub clock_mhz: u32,
    /// The width of its bus, in bits.
    pub bus_width: u32,
}

/// One cache of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_device_cache_properties_t")]
#[non_exhaustive]
pub struct CacheProperties {
    /// Its size in bytes.
    pub size: u64,
}

/// What a device's modules may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_device_module_properties_t")]
#[non_exhaustive]
pub struct ModuleProperties {
    /// The newest SPIR-V that it claims to take.
    pub spirv_version: Version,
    /// Whether it has `half`.
    pub fp16: bool,
    /// Whether it has `double`.
    pub fp64: bool,
    /// Whether it has 64-bit atomics.
    pub int64_atomics: bool,
    /// The most bytes in a kernel's arguments.
    pub max_arguments_size: u32,
    /// The bytes that one launch can print.
    pub printf_buffer_size: u32,
}

/// A group of like engines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_command_queue_group_properties_t")]
#[non_exhaustive]
pub struct QueueGroup {
    /// Whether they run kernels.
    pub compute: bool,
    /// Whether they copy.
    pub copy: bool,
    /// How many there are.
    pub engines: u32,
    /// The longest pattern that they fill with by themselves. Longer ones work all the same.
    pub max_fill_pattern: u64,
}

/// A device's place on the PCI bus.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_pci_ext_properties_t")]
#[non_exhaustive]
pub struct PciProperties {
    /// Its address as sysfs spells it, such as `0000:03:00.0`.
    pub address: String,
    /// The link's highest generation.
    pub generation: Option<u32>,
    /// The link's most lanes.
    pub lanes: Option<u32>,
}

/// The identity of a driver or device. It is shown, parsed and serialised in the usual
/// `8-4-4-4-12` form.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid([u8; 16]);

impl Uuid {
    /// The identity with these bytes.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// Its bytes.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, byte)| {
            let dash = if matches!(index, 4 | 6 | 8 | 10) {
                "-"
            } else {
                ""
            };
            write!(f, "{dash}{byte:02x}")
        })
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Uuid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digits = text.trim().replace('-', "");
        match u128::from_str_radix(&digits, 16) {
            Ok(value) if digits.len() == 32 && !digits.starts_with('+') => {
                Ok(Self(value.to_be_bytes()))
            }
            _ => Err(Error::invalid(
                format!("{text:?} is not a UUID"),
                "give 32 hexadecimal digits, as `ze info` shows them",
            )),
        }
    }
}

impl Serialize for Uuid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Uuid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(de::Error::custom)
    }
}
