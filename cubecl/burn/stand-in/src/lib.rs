//! A stop-gap that lets Burn use a CubeCL runtime which it doesn't know.
//!
//! Burn's devices are those of the enum `cubecl::Device`, which is closed. So this crate takes the
//! name of CubeCL's ROCm runtime, replaces that through `[patch.crates-io]`, and forwards its calls
//! to the runtime that [`install`] names. A program that uses it can't also use an AMD card.
//!
//! It becomes unnecessary once `cubecl::Device` has a variant for runtimes from other crates,
//! which would hold a table like the one here.
//!
//! The runtime is named at run time because Burn depends on this crate. If that depended on
//! `cubecl-ze`, each change there would compile all of Burn again.

use std::sync::OnceLock;

use cubecl_core::client::Client;
use cubecl_core::device::{Device, DeviceId};
use cubecl_core::zspace::{Shape, Strides};
pub use cubecl_server::device::AmdDevice;
use cubecl_server::runtime::{DeviceUtilization, Runtime, UtilizationUnavailable};

struct Functions {
    client: fn(DeviceId) -> Client,
    can_read_tensor: fn(&Shape, &Strides) -> bool,
    devices: fn() -> Vec<DeviceId>,
}

static INSTALLED: OnceLock<Functions> = OnceLock::new();

/// Makes `Device::rocm(index)` stand for that device of `R`. Only the first call has any effect.
pub fn install<R: Runtime>() {
    INSTALLED.get_or_init(|| Functions {
        client: |id| R::client(&R::Device::from_id(id)),
        can_read_tensor: R::can_read_tensor,
        devices: R::enumerate_all_devices,
    });
}

fn installed() -> &'static Functions {
    let functions = INSTALLED.get();
    functions.expect("call `cubecl_hip::install` before using a ROCm device")
}

/// Has those functions of a [`Runtime`] that the `cubecl` crate calls.
#[derive(Clone, Debug)]
pub struct HipRuntime;

#[expect(missing_docs, reason = "`Runtime` documents them")]
impl HipRuntime {
    pub fn client(device: &AmdDevice) -> Client {
        (installed().client)(device.to_id())
    }

    pub fn can_read_tensor(shape: &Shape, strides: &Strides) -> bool {
        (installed().can_read_tensor)(shape, strides)
    }

    pub fn enumerate_all_devices() -> Vec<DeviceId> {
        INSTALLED.get().map_or_else(Vec::new, |it| (it.devices)())
    }

    pub fn enumerate_devices_like(_: DeviceId) -> Vec<DeviceId> {
        Self::enumerate_all_devices()
    }

    pub fn enumerate_devices(_type_id: u16) -> Vec<DeviceId> {
        Self::enumerate_all_devices()
    }

    pub fn find_device(id: DeviceId) -> Result<(), usize> {
        let devices = Self::enumerate_all_devices();
        devices.contains(&id).then_some(()).ok_or(devices.len())
    }

    pub fn is_available() -> bool {
        !Self::enumerate_all_devices().is_empty()
    }

    pub fn utilization(_: &AmdDevice) -> Result<DeviceUtilization, UtilizationUnavailable> {
        Err(UtilizationUnavailable::RuntimeReadsNoCounter)
    }
}
