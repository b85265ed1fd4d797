//! Rules for a kernel that needs more than its device has. Intel's driver reports these as a lack of
//! memory or with a bare error code. The CPU device's own messages are complete.

use ze_spirv::{DeclaredMemory, Kernel};

use super::{Finding, Rule, certain, finding, likely, require};
use crate::report::diagnosis::Evidence;
use crate::report::diagnosis::evidence::Situation;
use crate::types::Bytes;
use crate::types::info::DeviceProperties;

const MODULE: &str = "https://github.com/intel/compute-runtime/blob/master/level_zero/core/source/module/module_imp.cpp";
const KERNEL: &str = "https://github.com/intel/compute-runtime/blob/master/level_zero/core/source/kernel/kernel_imp.cpp";
const PRIVATE: &str =
    "https://github.com/intel/compute-runtime/blob/master/shared/source/helpers/kernel_helpers.cpp";

pub(super) const RULES: &[Rule] = &[
    Rule::new("local-memory", MODULE, local_memory),
    Rule::new("private-memory", PRIVATE, private_memory),
    Rule::new("group-size", KERNEL, group_size),
    Rule::new("sub-group-size", MODULE, sub_group_size),
];

/// How Intel's driver starts its message about too much local memory.
pub(crate) const TOO_MUCH_LOCAL_MEMORY: &str = "Size of SLM (";

/// The hardware threads of an execution unit. Each runs one sub-group.
const THREADS_PER_UNIT: u64 = 8;

/// The GPU that refused a build, and the kernels that may be the reason.
fn suspects<'a>(
    evidence: &Evidence<'a>,
) -> Option<(
    &'a DeviceProperties,
    impl Iterator<Item = (&'a Kernel, DeclaredMemory)>,
)> {
    require(!evidence.is_cpu_device && matches!(evidence.situation, Situation::BuildFailure(_)))?;
    let (modules, name) = (evidence.modules, evidence.kernel);
    let kernels = modules.iter().flat_map(move |module| {
        let kernels = module.kernels().iter();
        let named = kernels.filter(move |it| name.is_none_or(|name| it.name == name));
        named.filter_map(|it| Some((it, module.declared_memory(&it.name)?)))
    });
    Some((evidence.device?, kernels))
}

fn local_memory(evidence: &Evidence<'_>) -> Option<Finding> {
    let (device, kernels) = suspects(evidence)?;
    let limit = u64::from(device.compute.max_local_memory);
    let (kernel, memory) = kernels.max_by_key(|it| it.1.local)?;
    // The driver's figure includes what its compiler adds. Older drivers give no message.
    let reported = evidence.printed(TOO_MUCH_LOCAL_MEMORY).and_then(|text| {
        let digits = text[TOO_MUCH_LOCAL_MEMORY.len()..].split(')').next()?;
        digits.parse::<u64>().ok()
    });
    let bytes = reported.unwrap_or(memory.local);
    require(bytes > limit)?;
    finding(
        reported.is_some() && memory.local > limit,
        format!(
            "`{}` needs {bytes} bytes of local memory, and this device has {limit} for a group",
            kernel.name
        ),
        "shrink its `local` arrays; one such kernel makes the whole module fail to build",
    )
}

fn private_memory(evidence: &Evidence<'_>) -> Option<Finding> {
    let (device, kernels) = suspects(evidence)?;
    let signs = ["OUT_OF_DEVICE_MEMORY", "per-thread memory", "scratch space"];
    require(signs.iter().any(|it| evidence.printed(it).is_some()))?;
    require(evidence.printed(TOO_MUCH_LOCAL_MEMORY).is_none())?;
    let (kernel, memory) = kernels.max_by_key(|it| it.1.private)?;
    // The driver reserves private memory for every work item that the device can run at once. That
    // number depends on the sub-group size, which the compiler picks unless the kernel does.
    let total = device.memory.first()?.size;
    let sizes = device.compute.sub_group_sizes.iter().copied();
    let sizes = sizes.filter(|&size| kernel.sub_group_size.is_none_or(|it| it == size));
    let threads = u64::from(device.execution_units) * THREADS_PER_UNIT;
    let items = sizes.map(|size| threads * u64::from(size));
    let items = (items.filter(|it| it.saturating_mul(memory.private) > total)).min()?;
    likely(
        format!(
            "`{}` needs {} bytes of private memory for each work item, and the limit is about {}, \
             since {items} work items share the device's {}",
            kernel.name,
            memory.private,
            total / items,
            Bytes(total)
        ),
        "shrink its private arrays, or keep that data in a buffer",
    )
}

fn group_size(evidence: &Evidence<'_>) -> Option<Finding> {
    evidence.printed("INVALID_GROUP_SIZE_DIMENSION")?;
    let (device, kernels) = suspects(evidence)?;
    let count = |size: [u32; 3]| size.map(u128::from).iter().product::<u128>();
    let required =
        kernels.filter_map(|(kernel, _)| Some((&kernel.name, count(kernel.group_size?))));
    let (name, items) = required.max_by_key(|it| it.1)?;
    let limit = device.compute.max_total_group_size;
    let requires = format!("`{name}` requires groups of {items} work items");
    match items > limit.into() {
        true => certain(
            format!("{requires}, and this device allows {limit}"),
            "lower its `reqd_work_group_size`",
        ),
        false => likely(
            format!(
                "{requires}; this device allows {limit}, but fewer with small sub-groups or many registers"
            ),
            "lower its `reqd_work_group_size`, or raise its `intel_reqd_sub_group_size`",
        ),
    }
}

fn sub_group_size(evidence: &Evidence<'_>) -> Option<Finding> {
    evidence.printed("Unsupported required sub group size")?;
    let (device, kernels) = suspects(evidence)?;
    let sizes = &device.compute.sub_group_sizes;
    let mut required = kernels.filter_map(|(it, _)| Some((&it.name, it.sub_group_size?)));
    let (name, size) = required.find(|(_, size)| !sizes.contains(size))?;
    certain(
        format!("`{name}` requires sub-groups of {size}, and this device has only {sizes:?}"),
        "change its `intel_reqd_sub_group_size`",
    )
}
