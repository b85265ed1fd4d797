//! Counts the bytes in use, on each root device and on the host.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ze_sys::{ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY};

use crate::device::Device;
use crate::error::{Error, Result};
use crate::settings::settings;

const HOST_MEMORY: u64 = 64 << 30;

fn counter(device: Option<Device>) -> &'static AtomicU64 {
    static HOST: AtomicU64 = AtomicU64::new(0);
    static DEVICES: [AtomicU64; Device::ROOTS.len()] = [const { AtomicU64::new(0) }; _];
    device.map_or(&HOST, |device| &DEVICES[usize::from(device.root)])
}

pub(crate) fn bytes_in_use(device: Device) -> u64 {
    counter(Some(device)).load(Relaxed)
}

/// Takes `size` bytes from a device's memory, or from the host's.
pub(super) fn reserve(device: Option<Device>, size: usize) -> Result {
    let (total, code) = match device {
        Some(_) => (settings().memory, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY),
        None => (HOST_MEMORY, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY),
    };
    let add = |used: u64| used.checked_add(size as u64).filter(|&sum| sum <= total);
    let reserved = counter(device).try_update(Relaxed, Relaxed, add);
    reserved.map(drop).map_err(|used| {
        let message = format!("can't allocate {size} bytes: {used} of {total} are in use");
        Error::new(code, message)
    })
}

pub(super) fn release(device: Option<Device>, size: usize) {
    counter(device).fetch_sub(size as u64, Relaxed);
}
