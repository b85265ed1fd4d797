//! Rules for why no device was found, which the loader reports with a single error code.
//!
//! Besides [its libraries](super::installation), a working device needs a device file that this
//! user may open, a kernel module, and a GPU that all of them support.

use super::release::{R24_13, R24_31, R24_35};
use super::{Finding, Rule, certain, likely, require};
use crate::report::diagnosis::evidence::Situation;
use crate::report::diagnosis::{Evidence, Gpu, Machine};

const ALT_DRIVERS: &str = "https://github.com/oneapi-src/level-zero/blob/master/source/loader/linux/driver_discovery_lin.cpp";
const RENDER_GROUP: &str = "https://github.com/intel/compute-runtime/issues/701";
const WSL: &str = "https://github.com/intel/compute-runtime/blob/master/documentation/WSL.md";
const DISCOVERY: &str = "https://github.com/intel/compute-runtime/blob/master/shared/source/os_interface/linux/drm_neo.cpp";
const FORCE_PROBE: &str =
    "https://github.com/torvalds/linux/blob/master/drivers/gpu/drm/i915/i915_pci.c";
const LINUX_6_8: &str = "https://github.com/intel/compute-runtime/issues/710";
pub(super) const RELEASES: &str = "https://github.com/intel/compute-runtime/releases";
const LEGACY: &str =
    "https://github.com/intel/compute-runtime/blob/master/documentation/LEGACY_PLATFORMS.md";
const AFFINITY: &str =
    "https://github.com/oneapi-src/level-zero-spec/blob/master/scripts/core/PROG.rst";

pub(super) const RULES: &[Rule] = &[
    Rule::new("other-drivers", ALT_DRIVERS, other_drivers),
    Rule::new("wsl", WSL, wsl),
    Rule::new("no-gpu", DISCOVERY, no_gpu),
    Rule::new("no-kernel-module", FORCE_PROBE, no_kernel_module),
    Rule::new("no-render-node", DISCOVERY, no_render_node),
    Rule::new("no-permission", RENDER_GROUP, no_permission),
    Rule::new("affinity-mask", AFFINITY, affinity_mask),
    Rule::new("linux-6.8", LINUX_6_8, linux_6_8),
    Rule::new("driver-too-old", RELEASES, driver_too_old),
    Rule::new("driver-too-new", LEGACY, driver_too_new),
    Rule::new("gpu-too-old", LEGACY, gpu_too_old),
];

const PASS_TO_CONTAINER: &str = "start the container with `--device /dev/dri`";

/// The machine, if the diagnosis is for a failure to find any device.
pub(super) fn without_device<'a>(evidence: &Evidence<'a>) -> Option<&'a Machine> {
    matches!(evidence.situation, Situation::NoDevice(_)).then_some(evidence.machine)
}

/// Like [`without_device`], but `None` under WSL, where it is normal to have no PCI GPU and no
/// `/dev/dri`.
fn native_without_device<'a>(evidence: &Evidence<'a>) -> Option<&'a Machine> {
    without_device(evidence).filter(|machine| !machine.is_wsl())
}

/// Whether this is a survey. Some GPU works then, but another that doesn't is still worth a
/// warning.
fn is_survey(evidence: &Evidence<'_>) -> bool {
    matches!(evidence.situation, Situation::Survey)
}

/// The GPUs, if the driver is installed and could open them, but still reported no device.
pub(super) fn reachable<'a>(
    evidence: &Evidence<'a>,
) -> Option<impl Iterator<Item = &'a Gpu> + use<'a>> {
    let machine = native_without_device(evidence)?;
    require(machine.loader().is_some() && machine.driver().is_some())?;
    require(machine.render_nodes().iter().any(|node| node.accessible))?;
    Some(machine.gpus().iter().filter(|gpu| gpu.is_driven()))
}

fn other_drivers(evidence: &Evidence<'_>) -> Option<Finding> {
    let list = without_device(evidence)?.variable("ZE_ENABLE_ALT_DRIVERS")?;
    likely(
        format!("ZE_ENABLE_ALT_DRIVERS is {list:?}, so the loader tries no other driver"),
        "check that path, or unset the variable",
    )
}

fn wsl(evidence: &Evidence<'_>) -> Option<Finding> {
    let machine = without_device(evidence).filter(|machine| machine.is_wsl())?;
    let needed = ["/dev/dxg", "/usr/lib/wsl/lib/libdxcore.so"];
    let Some(missing) = needed.into_iter().find(|path| !machine.has(path)) else {
        require(machine.loader().is_some() && machine.driver().is_some())?;
        return likely(
            "under WSL the GPU belongs to Windows, whose Intel driver is missing or too old",
            format!(
                "install Intel's current graphics driver in Windows, and the latest of {RELEASES} \
                 here, then run `wsl --shutdown`"
            ),
        );
    };
    certain(
        format!("under WSL the driver reaches the GPU through {missing}, which is missing"),
        if machine.is_container() {
            "start the container with `--device /dev/dxg -v /usr/lib/wsl:/usr/lib/wsl`"
        } else {
            "use WSL 2, run `wsl --update`, and install Intel's graphics driver in Windows"
        },
    )
}

fn no_gpu(evidence: &Evidence<'_>) -> Option<Finding> {
    let machine = native_without_device(evidence)?;
    require(machine.pci_bus()?.is_empty())?;
    certain(
        if machine.has("/dev/dri") {
            "this machine has no Intel GPU on its PCI bus"
        } else {
            "there is no /dev/dri, because this machine has no Intel GPU on its PCI bus"
        },
        "enable the GPU in the firmware, or pass it to this virtual machine; to run without one, \
         set ZE_SAFE_DRIVER=cpu",
    )
}

fn no_kernel_module(evidence: &Evidence<'_>) -> Option<Finding> {
    let gpus = evidence.machine.gpus();
    let gpu = if is_survey(evidence) {
        gpus.iter()
            .find(|gpu| gpu.module.is_none() && gpu.bar.is_some())
    } else {
        native_without_device(evidence)?;
        gpus.first().filter(|_| !gpus.iter().any(Gpu::is_driven))
    };
    let gpu = gpu?;
    let (address, device_id) = (&gpu.address, gpu.device_id);
    match &gpu.module {
        Some(module) => certain(
            format!("the GPU at {address} is bound to `{module}`, not to `i915` or `xe`"),
            "if it isn't meant for a virtual machine, remove that binding and restart",
        ),
        None => certain(
            format!("no kernel module drives the GPU at {address} (8086:{device_id:04x})"),
            format!(
                "install a newer kernel and GPU firmware, and boot without `nomodeset`; \
                 `sudo dmesg` says if it needs `force_probe={device_id:04x}`"
            ),
        ),
    }
}

fn no_render_node(evidence: &Evidence<'_>) -> Option<Finding> {
    let machine = native_without_device(evidence)?;
    require(machine.render_nodes().is_empty())?;
    let bus = machine.pci_bus();
    require(bus.is_none_or(|gpus| gpus.iter().any(Gpu::is_driven)))?;
    let missing = if machine.has("/dev/dri") {
        "no render node of an Intel GPU in /dev/dri"
    } else {
        "no /dev/dri"
    };
    if machine.is_container() {
        certain(format!("this container has {missing}"), PASS_TO_CONTAINER)
    } else {
        certain(
            format!("there is {missing}"),
            "a sandbox, or a service with `PrivateDevices=yes`, must be given /dev/dri",
        )
    }
}

fn no_permission(evidence: &Evidence<'_>) -> Option<Finding> {
    require(is_survey(evidence) || native_without_device(evidence).is_some())?;
    let machine = evidence.machine;
    let node = machine
        .render_nodes()
        .iter()
        .find(|node| !node.accessible)?;
    let help = match &node.group {
        _ if machine.is_container() => {
            format!("{PASS_TO_CONTAINER} and `--group-add {}`", node.gid)
        }
        Some(group) if node.gid != 0 => {
            format!("run `sudo usermod -aG {group} $USER`, then log in again")
        }
        _ => "give that file to the group `render` with a udev rule, and join the group".to_owned(),
    };
    certain(format!("this user may not open {}", node.path), help)
}

fn affinity_mask(evidence: &Evidence<'_>) -> Option<Finding> {
    let mask = without_device(evidence)?.variable("ZE_AFFINITY_MASK")?;
    // A mask that includes device 0 can't hide every device.
    require(!mask.split(',').any(|device| device.trim() == "0"))?;
    likely(
        format!("ZE_AFFINITY_MASK is {mask:?}, which hides every other device"),
        "unset it, or name a device that exists; the first is 0",
    )
}

fn linux_6_8(evidence: &Evidence<'_>) -> Option<Finding> {
    reachable(evidence)?.find(|gpu| gpu.module.as_deref() == Some("i915"))?;
    require(evidence.driver_build()? < R24_13)?;
    let release = evidence.machine.kernel_release()?;
    let mut numbers = release.split(['.', '-']).map(str::parse::<u32>);
    require((numbers.next()?.ok()?, numbers.next()?.ok()?) >= (6, 8))?;
    likely(
        "drivers before 24.13 misread the GPU's address space on Linux 6.8 and later",
        "install a newer driver; until then, try NEOReadDebugKeys=1 OverrideGpuAddressSpace=48",
    )
}

fn driver_too_old(evidence: &Evidence<'_>) -> Option<Finding> {
    require(is_survey(evidence) || reachable(evidence).is_some())?;
    let Gpu { address, .. } = evidence.gpus().find(|gpu| gpu.is_battlemage())?;
    require(evidence.driver_build()? < R24_31)?;
    certain(
        format!("the driver is older than the Arc B-series card at {address}"),
        format!("install a current driver, from {RELEASES}"),
    )
}

fn driver_too_new(evidence: &Evidence<'_>) -> Option<Finding> {
    let gpu = reachable(evidence)?.find(|gpu| gpu.is_legacy())?;
    require(evidence.driver_build()? >= R24_35 && evidence.machine.legacy_driver().is_none())?;
    likely(
        format!(
            "the GPU at {} is Gen11 or older, which the main driver package dropped in release 24.35",
            gpu.address
        ),
        "install Intel's `intel-level-zero-gpu-legacy1` package",
    )
}

fn gpu_too_old(evidence: &Evidence<'_>) -> Option<Finding> {
    let gpus = native_without_device(evidence)?.gpus();
    require(
        gpus.iter()
            .all(|it| it.has_only_opencl() || it.is_unsupported()),
    )?;
    let gpu = gpus.first()?;
    let offer = if gpu.has_only_opencl() {
        "offers only OpenCL for"
    } else {
        "has never supported"
    };
    likely(
        format!(
            "Intel's driver {offer} the GPU at {} (8086:{:04x})",
            gpu.address, gpu.device_id
        ),
        "use another GPU, or set ZE_SAFE_DRIVER=cpu",
    )
}
