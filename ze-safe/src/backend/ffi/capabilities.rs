//! Detects the optional features of a driver, which decide the code paths that the backend takes.
//!
//! The API version alone is a poor guide. Intel's drivers up to release 25.35 report at most
//! version 1.6, but have had several later features for a long time, so their build number is
//! checked too.

use std::env;

use ze_sys::{Api, Function, ZE_MUTABLE_COMMAND_LIST_EXP_NAME};

use crate::report::diagnosis::release::{
    R22_49, R23_17, R23_26, R23_30, R24_52_IN_ORDER, R25_13, R25_27, R26_14, R26_18,
};
use crate::types::info::{DriverProperties, Version};
use crate::types::{Error, Result};

/// The environment variable that lists capabilities to disable, so that a test can exercise the
/// code paths for older drivers on a current one.
const VARIABLE: &str = "ZE_SAFE_WITHOUT";

/// Intel's `driverVersion` is this number plus the build number.
const INTEL_BASE: u32 = 0x0103_0000;

/// What a driver can do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Capabilities {
    /// Lists can be in-order. Otherwise a barrier goes between any two commands.
    pub(crate) in_order_lists: bool,
    /// The host can wait for an immediate list, which also flushes its kernels' `printf` output.
    /// Otherwise the host waits for an event.
    pub(crate) list_wait: bool,
    /// `zeDeviceGetStatus` reports a GPU reset. Otherwise only a long wait does.
    pub(crate) device_status: bool,
    /// Destroying an immediate list doesn't wait for the work of other lists.
    pub(crate) quick_destroy: bool,
    /// The driver is asked to use our own pages as host memory. It may still refuse.
    pub(crate) host_pointers: bool,
    /// An immediate list can run a recorded list, in order with its own commands. Otherwise a
    /// worker submits each command by itself.
    pub(crate) batches: bool,
    /// The launches of a closed list can be changed, as far as each device says. Otherwise an updated
    /// list is recorded again.
    pub(crate) mutable_lists: bool,
    /// Memory can be mapped into reserved addresses, and one command can span several mappings.
    /// Otherwise there are no growable buffers.
    pub(crate) virtual_memory: bool,
    /// Physical memory can be exported as a dma-buf. Otherwise an exportable buffer is an ordinary
    /// allocation, which Intel's driver may cache after it has been freed.
    pub(crate) physical_exports: bool,
}

/// Whether this is Intel's driver, from before the release that has this build number.
fn is_intel_before(driver: &DriverProperties, build: u32) -> bool {
    (INTEL_BASE..INTEL_BASE + build).contains(&driver.version)
}

/// Whether the driver may keep a host allocation after `zeMemFree`, and return it from a later
/// `zeMemAllocHost`, even though its pages are ours. Intel's release 26.27 does, and the code of that
/// cache was added in 24.09.
pub(super) fn reuses_freed_host_pointers(driver: &DriverProperties) -> bool {
    (INTEL_BASE + R23_30..INTEL_BASE + (1 << 24)).contains(&driver.version)
}

/// Whether the driver defers the frees of cached allocations, as `deferred_frees.rs` describes.
pub(super) fn defers_frees(driver: &DriverProperties) -> bool {
    (INTEL_BASE + R25_27..INTEL_BASE + (1 << 24)).contains(&driver.version)
}

/// Whether an immediate list on a copy engine works for any number of commands. Before release 22.49,
/// once Intel's driver has filled the list's first command buffer, it runs old commands again.
pub(super) fn has_working_copy_streams(driver: &DriverProperties) -> bool {
    !is_intel_before(driver, R22_49)
}

/// Whether a fill on the compute engine leaks an allocation if its pattern is longer than one byte.
/// Before release 25.27, Intel's driver frees those only with the list.
pub(super) fn leaks_fill_patterns(driver: &DriverProperties) -> bool {
    is_intel_before(driver, R25_27)
}

/// Whether `zeMemFree` closes the descriptor that the driver has given out for an allocation.
pub(super) fn closes_exported_descriptors(driver: &DriverProperties) -> bool {
    !is_intel_before(driver, R23_17)
}

/// Whether the driver closes a descriptor once it has imported it successfully.
pub(super) fn closes_imported_descriptors(driver: &DriverProperties) -> bool {
    !is_intel_before(driver, R26_14)
}

impl Capabilities {
    pub(super) fn of(driver: &DriverProperties, api: &Api) -> Self {
        let build = driver
            .version
            .checked_sub(INTEL_BASE)
            .filter(|&it| it < 1 << 24);
        let has_api = |minor| driver.api_version >= Version::new(1, minor);
        let is_from = |first| build.is_some_and(|build| build >= first);
        Self {
            in_order_lists: has_api(7) || is_from(R24_52_IN_ORDER),
            list_wait: (has_api(6) || is_from(R23_30))
                && api.has(Function::zeCommandListHostSynchronize),
            device_status: has_api(6) || build.is_none() || is_from(R23_26),
            quick_destroy: has_api(7) || build.is_none() || is_from(R25_13),
            host_pointers: true,
            virtual_memory: build.is_none() || is_from(R23_26),
            physical_exports: is_from(R26_18) && api.has(Function::zePhysicalMemGetProperties),
            batches: has_api(9) && api.has(Function::zeCommandListImmediateAppendCommandListsExp),
            mutable_lists: driver
                .has_extension(&ZE_MUTABLE_COMMAND_LIST_EXP_NAME.to_string_lossy())
                && api.has(Function::zeCommandListGetNextCommandIdExp)
                && api.has(Function::zeCommandListUpdateMutableCommandsExp),
        }
    }

    /// Disables the capabilities that `ZE_SAFE_WITHOUT` lists.
    pub(super) fn restrict(self) -> Result<Self> {
        self.without(&env::var_os(VARIABLE).unwrap_or_default().to_string_lossy())
    }

    fn without(mut self, names: &str) -> Result<Self> {
        for name in names.split(',').map(str::trim) {
            match name {
                "" => {}
                "in-order-lists" => self.in_order_lists = false,
                "list-wait" => self.list_wait = false,
                "device-status" => self.device_status = false,
                "host-pointers" => self.host_pointers = false,
                "quick-destroy" => self.quick_destroy = false,
                "batches" => self.batches = false,
                "mutable-lists" => self.mutable_lists = false,
                "physical-exports" => self.physical_exports = false,
                "virtual-memory" => self.virtual_memory = false,
                _ => {
                    return Err(Error::invalid(
                        format!(
                            "{VARIABLE} lists {name:?}, which is not the name of a driver capability"
                        ),
                        "list any of `in-order-lists`, `list-wait`, `device-status`, \
                         `quick-destroy`, `host-pointers`, `mutable-lists`, `virtual-memory`, \
                         `physical-exports` and `batches` with commas between them, or unset it",
                    ));
                }
            }
        }
        self.batches &= self.in_order_lists && self.list_wait;
        self.mutable_lists &= self.in_order_lists;
        Ok(self)
    }
}

#[cfg(all(test, feature = "cpu"))]
mod tests {
    use super::*;

    fn of_intel(build: u32, api_minor: u16) -> Capabilities {
        let driver = DriverProperties {
            version: INTEL_BASE + build,
            api_version: Version::new(1, api_minor),
            ..Default::default()
        };
        Capabilities::of(&driver, &ze_cpu::api())
    }

    #[test]
    fn each_of_intels_releases_gets_the_paths_that_it_has() {
        let current = of_intel(39122, 15);
        for (build, api_minor, missing) in [
            (
                24595,
                3,
                "device-status,list-wait,in-order-lists,quick-destroy,virtual-memory",
            ),
            (26690, 3, "list-wait,in-order-lists,quick-destroy"),
            (26918, 3, "in-order-lists,quick-destroy"),
            (31907, 6, "in-order-lists,quick-destroy"),
            (32224, 6, "quick-destroy"),
            (32961, 6, "quick-destroy"),
            (35096, 6, ""),
        ] {
            let expected = current
                .without(&format!("batches,physical-exports,{missing}"))
                .unwrap();
            assert_eq!(of_intel(build, api_minor), expected, "build {build}");
        }
        assert!(current.in_order_lists && current.list_wait);
        assert!(current.device_status && current.quick_destroy && current.batches);
    }

    #[test]
    fn mistyped_capability_is_named() {
        let error = Capabilities::default().without("list-wait, inorder");
        assert!(error.unwrap_err().to_string().contains("\"inorder\""));
    }
}
