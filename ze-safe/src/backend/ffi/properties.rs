//! Converts the structures in which a driver describes a device. `ze exec` uses this too, for the
//! structures that it copies from another process.

use ze_sys::*;

use super::{text, version};
use crate::types::info::{DeviceKind, DeviceProperties, ModuleProperties, PciProperties, Uuid};

/// The properties that `zeDeviceGetProperties` gives. The others have their defaults.
pub fn device_properties(core: &ze_device_properties_t) -> DeviceProperties {
    let integrated = core.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0;
    let slice_units = core
        .numSubslicesPerSlice
        .saturating_mul(core.numEUsPerSubslice);
    DeviceProperties {
        name: text(&core.name),
        uuid: Uuid::from_bytes(core.uuid.id),
        kind: match core.type_ {
            ZE_DEVICE_TYPE_GPU if integrated => DeviceKind::IntegratedGpu,
            ZE_DEVICE_TYPE_GPU => DeviceKind::DiscreteGpu,
            ZE_DEVICE_TYPE_CPU => DeviceKind::Cpu,
            _ => DeviceKind::Other,
        },
        vendor_id: core.vendorId,
        device_id: core.deviceId,
        clock_mhz: core.coreClockRate,
        execution_units: core.numSlices.saturating_mul(slice_units),
        max_allocation: core.maxMemAllocSize,
        ..DeviceProperties::default()
    }
}

/// The result of `zeDeviceGetModuleProperties`.
pub fn module_properties(it: &ze_device_module_properties_t) -> ModuleProperties {
    ModuleProperties {
        spirv_version: version(it.spirvVersionSupported),
        fp16: it.flags & ZE_DEVICE_MODULE_FLAG_FP16 != 0,
        fp64: it.flags & ZE_DEVICE_MODULE_FLAG_FP64 != 0,
        int64_atomics: it.flags & ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS != 0,
        max_arguments_size: it.maxArgumentsSize,
        printf_buffer_size: it.printfBufferSize,
    }
}

/// The result of `zeDevicePciGetPropertiesExt`.
pub fn pci_properties(it: &ze_pci_ext_properties_t) -> PciProperties {
    let (at, speed) = (it.address, it.maxSpeed);
    let known = |value: i32| u32::try_from(value).ok().filter(|&value| value > 0);
    PciProperties {
        address: format!(
            "{:04x}:{:02x}:{:02x}.{:x}",
            at.domain, at.bus, at.device, at.function
        ),
        generation: known(speed.genVersion),
        lanes: known(speed.width),
    }
}
