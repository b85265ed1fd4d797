//! The properties of a device.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Version;
use crate::types::Error;

/// The properties and limits that a driver reports for a device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[doc(alias = "ze_device_properties_t")]
#[non_exhaustive]
pub struct DeviceProperties {
    /// The device's name, such as "Intel(R) Arc(TM) A770 Graphics".
    pub name: String,
    /// The device's UUID, which stays the same however devices are numbered.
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
    /// The largest allocation, in bytes, that the driver allows by default. Larger buffers work
    /// too, because the library asks the driver to relax this limit.
    pub max_allocation: u64,
    /// Whether the host may use one part of a shared buffer while the device uses another.
    pub concurrent_shared_access: bool,
    /// Limits on launches.
    pub compute: ComputeProperties,
    /// Its memories.
    pub memory: Vec<MemoryProperties>,
    /// Its caches.
    pub caches: Vec<CacheProperties>,
    /// The features that modules may use on this device.
    pub module: ModuleProperties,
    /// The device's command queue groups.
    pub queue_groups: Vec<QueueGroup>,
    /// The device's PCI address and link, if it is on a PCI bus.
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
    /// The PCI domain of the CPU device, which no real device uses.
    pub(crate) const CPU_DEVICE_DOMAIN: &str = "ffff:";

    /// With `ZE_CPU_DEVICE_TYPE=gpu`, only its PCI address identifies the CPU device.
    pub(crate) fn is_cpu_device(&self) -> bool {
        let address = self.pci.as_ref().map_or("", |pci| &pci.address);
        self.kind == DeviceKind::Cpu || address.starts_with(Self::CPU_DEVICE_DOMAIN)
    }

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
    /// The maximum number of work items in a group.
    pub max_total_group_size: u32,
    /// The maximum number of work items in each dimension of a group.
    pub max_group_size: [u32; 3],
    /// The maximum number of groups in each dimension.
    pub max_group_count: [u32; 3],
    /// The maximum local memory of a group, in bytes.
    pub max_local_memory: u32,
    /// The sub-group sizes that the device supports.
    pub sub_group_sizes: Vec<u32>,
}

/// One memory of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_device_memory_properties_t")]
#[non_exhaustive]
pub struct MemoryProperties {
    /// The memory's name, such as "DDR" or "HBM".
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

/// The features that modules may use on a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_device_module_properties_t")]
#[non_exhaustive]
pub struct ModuleProperties {
    /// The newest version of SPIR-V that the driver reports as supported.
    pub spirv_version: Version,
    /// Whether the device supports `half`.
    pub fp16: bool,
    /// Whether the device supports `double`.
    pub fp64: bool,
    /// Whether the device supports 64-bit atomics.
    pub int64_atomics: bool,
    /// The maximum total size of a kernel's arguments, in bytes.
    pub max_arguments_size: u32,
    /// The maximum number of bytes that one launch can print with `printf`.
    pub printf_buffer_size: u32,
}

/// A command queue group: a set of engines with the same capabilities.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_command_queue_group_properties_t")]
#[non_exhaustive]
pub struct QueueGroup {
    /// Whether the engines can run kernels.
    pub compute: bool,
    /// Whether the engines can run copies.
    pub copy: bool,
    /// The number of engines in the group.
    pub engines: u32,
    /// The longest fill pattern, in bytes, that the engines support directly.
    /// [`Stream::fill`](crate::Stream::fill) handles longer patterns too.
    pub max_fill_pattern: u64,
}

/// A device's PCI address and link.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "ze_pci_ext_properties_t")]
#[non_exhaustive]
pub struct PciProperties {
    /// The address as sysfs spells it, such as `0000:03:00.0`.
    pub address: String,
    /// The highest PCIe generation that the link supports.
    pub generation: Option<u32>,
    /// The maximum number of lanes in the link.
    pub lanes: Option<u32>,
}

/// The UUID of a driver or device. It is shown, parsed and serialised in the usual `8-4-4-4-12`
/// form.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid([u8; 16]);

impl Uuid {
    /// Creates a UUID from its bytes.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// Returns the UUID's bytes.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, byte) in self.0.iter().enumerate() {
            if matches!(index, 4 | 6 | 8 | 10) {
                f.write_str("-")?;
            }
            write!(f, "{byte:02x}")?;
        }
        Ok(())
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
