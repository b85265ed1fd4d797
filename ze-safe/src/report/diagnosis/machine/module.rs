//! Reads the configuration of the kernel module that drives a GPU.

use std::time::Duration;

use super::{Gpu, Machine, list, read_line};
use crate::types::info::DeviceProperties;

/// The default of `CONFIG_DRM_I915_REQUEST_TIMEOUT`.
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

impl Machine {
    /// Whether a device is known to be driven by mainline Linux's i915. Intel's out-of-fake version
    /// of that module has no time limit, and binds memory as xe does.
    pub(crate) fn has_mainline_i915(&self, device: &DeviceProperties) -> bool {
        self.gpus()
            .iter()
            .filter(|it| it.may_be(device))
            .any(|gpu| {
                let cards = self.path(format!("/sys/bus/pci/devices/{}/drm", gpu.address));
                let is_out_of_tree =
                    |card: &String| cards.join(card).join("prelim_uapi_version").exists();
                gpu.module.as_deref() == Some("i915") && !list(&cards).iter().any(is_out_of_tree)
            })
    }

    /// The time after submission at which mainline i915 cancels unfinished work, or `None` if there
    /// is no limit.
    pub(crate) fn i915_time_limit(&self) -> Option<Duration> {
        let parameters = self.path("/sys/module/i915/parameters");
        let parameter = parameters.join("request_timeout_ms");
        // A kernel that was built with no limit doesn't have the parameter.
        if parameters.exists() && !parameter.exists() {
            return None;
        }
        // Only root may read the parameter, so for other users fall back to the kernel's command
        // line.
        let at_boot = || {
            let line = read_line(&self.path("/proc/cmdline"))?.replace('-', "_");
            let mut words = line.split_whitespace().rev();
            let value = words.find_map(|it| it.strip_prefix("i915.request_timeout_ms="))?;
            Some(value.to_owned())
        };
        let milliseconds = read_line(&parameter).or_else(at_boot);
        let milliseconds = milliseconds.and_then(|it| it.parse().ok());
        let limit = milliseconds.map_or(DEFAULT_REQUEST_TIMEOUT, Duration::from_millis);
        (!limit.is_zero()).then_some(limit)
    }
}

impl Gpu {
    /// Whether this may be the device that a driver describes.
    fn may_be(&self, device: &DeviceProperties) -> bool {
        match &device.pci {
            Some(pci) => pci.address == self.address,
            None => u32::from(self.device_id) == device.device_id,
        }
    }
}
