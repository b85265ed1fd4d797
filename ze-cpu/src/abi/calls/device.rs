//! `zeDevice*`.

use std::any::Any;
use std::ptr;

use ze_sys::*;

use super::{driver, mutable};
use crate::abi::pointer::{Mut, c_array};
use crate::abi::structure::Structure;
use crate::device::{Device, QueueGroup, max_allocation};
use crate::error::{Error, Result};
use crate::objects::{List, Queue, registry};
use crate::settings::settings;
use crate::{clock, engine, os};

type Handle = ze_device_handle_t;

pub fn get(driver: ze_driver_handle_t, count: Mut<u32>, out: Mut<Handle>) -> Result {
    driver::check(driver)?;
    // SAFETY: `count` is the length of `out`.
    unsafe { out.enumerate(count, Device::ROOTS.map(Device::handle)) }
}

pub fn sub_devices(device: Handle, count: Mut<u32>, out: Mut<Handle>) -> Result {
    let sub_devices = Device::get(device)?.sub_devices();
    // SAFETY: `count` is the length of `out`.
    unsafe { out.enumerate(count, sub_devices.map(Device::handle)) }
}

pub fn root(device: Handle, out: Mut<Handle>) -> Result {
    let device = Device::get(device)?;
    let root = device.sub.map(|_| device.root_device().handle());
    out.write(root.unwrap_or(ptr::null_mut()))
}

/// Without quirks a failure loses only its context, and the device stays healthy.
pub fn status(device: Handle) -> Result {
    let device = Device::get(device)?;
    let lost = |cause: &Error| Error::new(ZE_RESULT_ERROR_DEVICE_LOST, &cause.message);
    if settings().quirks.silent_hang {
        let objects = registry::all();
        let contexts = objects.iter().filter_map(|object| object.context());
        for context in contexts.filter(|context| context.uses_root_of(device)) {
            (context.scheduler.check_not_lost()).map_err(|cause| lost(&cause))?;
        }
    }
    (device.permanent_loss()).map_or(Ok(()), |cause| Err(lost(cause)))
}

/// Waits for every queue and immediate list of the device and its sub-devices, in all contexts. If
/// one of those contexts is lost, it still waits for the others, and then returns that error.
pub fn synchronize(device: Handle) -> Result {
    let device = Device::get(device)?;
    let mut outcome = Ok(());
    for object in registry::all() {
        let object: &dyn Any = &*object;
        let of_queue = object.downcast_ref::<Queue>().map(|it| &it.executor);
        let executor = of_queue.or_else(|| object.downcast_ref::<List>()?.executor().ok());
        if let Some(executor) = executor
            && [executor.device, executor.device.root_device()].contains(&device)
        {
            outcome = outcome.and(executor.synchronize(u64::MAX));
        }
    }
    outcome
}

pub(super) fn core_properties(device: Device) -> ze_device_properties_t {
    ze_device_properties_t {
        type_: match settings().reports_gpu {
            true => ZE_DEVICE_TYPE_GPU,
            false => ZE_DEVICE_TYPE_CPU,
        },
        flags: device.sub.map_or(0, |_| ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE),
        subdeviceId: device.sub.unwrap_or(0).into(),
        maxMemAllocSize: max_allocation(),
        maxHardwareContexts: u16::MAX.into(),
        numThreadsPerEU: 1,
        physicalEUSimdWidth: engine::SUB_GROUP_SIZES[0],
        numEUsPerSubslice: engine::thread_count() as u32,
        numSubslicesPerSlice: 1,
        numSlices: 1,
        timerResolution: clock::NANOSECONDS_PER_TICK,
        timestampValidBits: u64::BITS,
        kernelTimestampValidBits: u32::BITS,
        uuid: ze_device_uuid_t { id: device.uuid() },
        name: c_array(device.name()),
        ..Default::default()
    }
}

pub fn properties(device: Handle, out: Mut<ze_device_properties_t>) -> Result {
    let mut properties = core_properties(Device::get(device)?);
    out.write_extension(ze_mutable_command_list_exp_properties_t {
        mutableCommandFlags: mutable::SUPPORTED,
        ..Default::default()
    })?;
    if out.as_const().stype()? == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2.0 {
        properties.timerResolution = clock::TICKS_PER_SECOND;
        return out.write_properties_as(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2.0, properties);
    }
    out.write_properties(properties)
}

pub fn compute(device: Handle, out: Mut<ze_device_compute_properties_t>) -> Result {
    Device::get(device)?;
    let sizes = engine::SUB_GROUP_SIZES;
    out.write_properties(ze_device_compute_properties_t {
        maxTotalGroupSize: engine::MAX_GROUP_SIZE,
        maxGroupSizeX: engine::MAX_GROUP_SIZE,
        maxGroupSizeY: engine::MAX_GROUP_SIZE,
        maxGroupSizeZ: engine::MAX_GROUP_SIZE,
        maxGroupCountX: u32::MAX,
        maxGroupCountY: u32::MAX,
        maxGroupCountZ: u32::MAX,
        maxSharedLocalMemory: engine::MAX_LOCAL_MEMORY,
        numSubGroupSizes: sizes.len() as u32,
        subGroupSizes: std::array::from_fn(|index| sizes.get(index).copied().unwrap_or(0)),
        ..Default::default()
    })
}

pub fn modules(device: Handle, out: Mut<ze_device_module_properties_t>) -> Result {
    Device::get(device)?;
    let floats = ZE_DEVICE_FP_FLAG_DENORM
        | ZE_DEVICE_FP_FLAG_INF_NAN
        | ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST
        | ZE_DEVICE_FP_FLAG_FMA
        | ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT;
    let atomics = ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_LOAD_STORE
        | ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_ADD
        | ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_MIN_MAX
        | ZE_DEVICE_FP_ATOMIC_EXT_FLAG_LOCAL_LOAD_STORE
        | ZE_DEVICE_FP_ATOMIC_EXT_FLAG_LOCAL_ADD
        | ZE_DEVICE_FP_ATOMIC_EXT_FLAG_LOCAL_MIN_MAX;
    out.write_extension(ze_float_atomic_ext_properties_t {
        fp16Flags: atomics,
        fp32Flags: atomics,
        fp64Flags: atomics,
        ..Default::default()
    })?;
    out.write_properties(ze_device_module_properties_t {
        spirvVersionSupported: ZE_MAKE_VERSION(1, 6),
        flags: ZE_DEVICE_MODULE_FLAG_FP16
            | ZE_DEVICE_MODULE_FLAG_FP64
            | ZE_DEVICE_MODULE_FLAG_DP4A
            | ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS,
        fp16flags: floats,
        fp32flags: floats,
        fp64flags: floats,
        maxArgumentsSize: engine::MAX_ARGUMENTS_SIZE,
        // This is the limit for one call of `printf`. The calls of a kernel have no shared limit.
        printfBufferSize: engine::MAX_PRINTF_SIZE as u32,
        nativeKernelSupported: ze_native_kernel_uuid_t {
            id: *b"ze-cpu binary\0\0\0",
        },
        ..Default::default()
    })
}

pub fn queue_groups(
    device: Handle,
    count: Mut<u32>,
    out: Mut<ze_command_queue_group_properties_t>,
) -> Result {
    Device::get(device)?;
    let groups = QueueGroup::ALL.map(|group| ze_command_queue_group_properties_t {
        flags: ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY
            | match group {
                QueueGroup::Compute => ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE,
                QueueGroup::Copy => 0,
            },
        maxMemoryFillPatternSize: group.max_fill_pattern(),
        numQueues: QueueGroup::QUEUES,
        ..Default::default()
    });
    // SAFETY: `count` is the length of `out`.
    unsafe { out.enumerate_with(count, groups, Mut::write_properties) }
}

pub fn memory(device: Handle, count: Mut<u32>, out: Mut<ze_device_memory_properties_t>) -> Result {
    Device::get(device)?;
    let memory = ze_device_memory_properties_t {
        totalSize: settings().memory,
        name: c_array("system memory"),
        ..Default::default()
    };
    // SAFETY: `count` is the length of `out`.
    unsafe { out.enumerate_with(count, [memory], Mut::write_properties) }
}

pub fn memory_access(device: Handle, out: Mut<ze_device_memory_access_properties_t>) -> Result {
    Device::get(device)?;
    let access = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
    out.write_properties(ze_device_memory_access_properties_t {
        hostAllocCapabilities: access,
        deviceAllocCapabilities: access,
        sharedSingleDeviceAllocCapabilities: access,
        sharedCrossDeviceAllocCapabilities: access,
        ..Default::default()
    })
}

pub fn caches(device: Handle, count: Mut<u32>, out: Mut<ze_device_cache_properties_t>) -> Result {
    Device::get(device)?;
    let cache = |size| ze_device_cache_properties_t {
        cacheSize: size,
        ..Default::default()
    };
    let caches = os::cache_sizes().into_iter().map(cache);
    // SAFETY: `count` is the length of `out`.
    unsafe { out.enumerate_with(count, caches, Mut::write_properties) }
}

/// Reports the properties of a feature that the device doesn't support. They are all zero.
pub fn unsupported<T: Structure>(device: Handle, out: Mut<T>) -> Result {
    Device::get(device)?;
    out.write_properties(T::default())
}

pub fn peer(device: Handle, peer: Handle, out: Mut<ze_device_p2p_properties_t>) -> Result {
    Device::get(device).and(Device::get(peer))?;
    out.write_properties(ze_device_p2p_properties_t {
        flags: ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS | ZE_DEVICE_P2P_PROPERTY_FLAG_ATOMICS,
        ..Default::default()
    })
}

pub fn can_access_peer(device: Handle, peer: Handle, out: Mut<ze_bool_t>) -> Result {
    Device::get(device).and(Device::get(peer))?;
    out.write(true.into())
}

pub fn timestamps(device: Handle, host_time: Mut<u64>, device_time: Mut<u64>) -> Result {
    Device::get(device)?;
    let now = os::host_nanoseconds();
    host_time.write(now)?;
    device_time.write(now / clock::NANOSECONDS_PER_TICK)
}

pub fn pci(device: Handle, out: Mut<ze_pci_ext_properties_t>) -> Result {
    out.write_properties(ze_pci_ext_properties_t {
        address: Device::get(device)?.pci_address(),
        // The spec's value for "unknown".
        maxSpeed: ze_pci_speed_ext_t {
            genVersion: -1,
            width: -1,
            maxBandwidth: -1,
        },
        ..Default::default()
    })
}
