//! `zes*`: system management.
//!
//! As in Intel's driver, sysman's device handles differ from those of the core API, so an
//! application has to match devices by UUID.

use std::ptr;

use ze_sys::*;

use super::{device, driver};
use crate::abi::pointer::{Mut, c_array};
use crate::device::Device;
use crate::error::{Error, Result, require};
use crate::settings::settings;
use crate::{faults, memory};

const DRIVER: zes_driver_handle_t = ptr::without_provenance_mut(0x3000);

/// The fixed handles of one type of sysman object. Each root device has one such object.
struct Handles {
    first: usize,
    name: &'static str,
}

const DEVICES: Handles = Handles {
    first: 0x4000,
    name: "device",
};

const MEMORY_MODULES: Handles = Handles {
    first: 0x5000,
    name: "memory module",
};

impl Handles {
    fn of<T>(&self, device: Device) -> *mut T {
        ptr::without_provenance_mut(self.first + 0x10 * usize::from(device.root))
    }

    fn get<T>(&self, handle: *mut T) -> Result<Device> {
        let mut roots = Device::ROOTS.into_iter();
        roots.find(|&it| self.of(it) == handle).ok_or_else(|| {
            let message = format!("{handle:p} is not the handle of a sysman {}", self.name);
            Error::misuse(ZE_RESULT_ERROR_INVALID_NULL_HANDLE, message)
        })
    }
}

pub fn drivers(count: Mut<u32>, out: Mut<zes_driver_handle_t>) -> Result {
    driver::check_initialised()?;
    // SAFETY: `count` is the length of `out`.
    unsafe { out.enumerate(count, [DRIVER]) }
}

pub fn devices(
    driver: zes_driver_handle_t,
    count: Mut<u32>,
    out: Mut<zes_device_handle_t>,
) -> Result {
    require!(
        driver == DRIVER,
        ZE_RESULT_ERROR_INVALID_NULL_HANDLE,
        "{driver:p} is not the sysman driver's handle"
    );
    // SAFETY: `count` is the length of `out`.
    unsafe { out.enumerate(count, Device::ROOTS.map(|it| DEVICES.of(it))) }
}

pub fn properties(device: zes_device_handle_t, out: Mut<zes_device_properties_t>) -> Result {
    let device = DEVICES.get(device)?;
    out.write_properties(zes_device_properties_t {
        core: device::core_properties(device),
        numSubdevices: device.sub_devices().count() as u32,
        serialNumber: c_array("unknown"),
        boardNumber: c_array("unknown"),
        brandName: c_array("ze-cpu"),
        modelName: c_array(device.name()),
        vendorName: c_array("unknown"),
        driverVersion: c_array(env!("CARGO_PKG_VERSION")),
        ..Default::default()
    })?;
    out.write_extension(zes_device_ext_properties_t {
        uuid: zes_uuid_t { id: device.uuid() },
        type_: ZES_DEVICE_TYPE_CPU,
        ..Default::default()
    })
}

/// The device reports a BAR only while the fault `small_bar` is set.
pub fn bars(
    device: zes_device_handle_t,
    count: Mut<u32>,
    out: Mut<zes_pci_bar_properties_t>,
) -> Result {
    DEVICES.get(device)?;
    let bar = faults::has_small_bar().then(|| zes_pci_bar_properties_t {
        type_: ZES_PCI_BAR_TYPE_MEM,
        index: 2,
        size: 256 << 20,
        ..Default::default()
    });
    // SAFETY: `count` is the length of `out`.
    unsafe { out.enumerate_with(count, bar, Mut::write_properties) }
}

/// Enumerates a kind of component that the device does not have.
pub fn none<Handle>(device: zes_device_handle_t, count: Mut<u32>, _: Mut<Handle>) -> Result {
    DEVICES.get(device)?;
    count.write(0)
}

pub fn memory_modules(
    device: zes_device_handle_t,
    count: Mut<u32>,
    out: Mut<zes_mem_handle_t>,
) -> Result {
    let module = MEMORY_MODULES.of(DEVICES.get(device)?);
    // SAFETY: `count` is the length of `out`.
    unsafe { out.enumerate(count, [module]) }
}

pub fn memory_properties(module: zes_mem_handle_t, out: Mut<zes_mem_properties_t>) -> Result {
    MEMORY_MODULES.get(module)?;
    out.write_properties(zes_mem_properties_t {
        type_: ZES_MEM_TYPE_DDR,
        location: ZES_MEM_LOC_SYSTEM,
        physicalSize: settings().memory,
        // The spec's value for "unknown".
        busWidth: -1,
        numChannels: -1,
        ..Default::default()
    })
}

pub fn memory_state(module: zes_mem_handle_t, out: Mut<zes_mem_state_t>) -> Result {
    let in_use = memory::bytes_in_use(MEMORY_MODULES.get(module)?);
    out.write_properties(zes_mem_state_t {
        health: ZES_MEM_HEALTH_UNKNOWN,
        free: settings().memory - in_use,
        size: settings().memory,
        ..Default::default()
    })
}
