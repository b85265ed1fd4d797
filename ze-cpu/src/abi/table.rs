//! Lists every function of the driver with its field in the loader's dispatch (DDI) tables, its C
//! name and its Rust implementation.
//!
//! The loader fills each table by calling a getter, such as `zeGetGlobalProcAddrTable`. The getters
//! are exported only with the feature `loadable`. They are always compiled, because they make the
//! compiler check each function's type.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use ze_sys::*;

use super::calls::*;
use super::entry::Export;
use crate::error::IS_UNDER_LOADER;
use crate::objects::{BuildLog, EventPool, Fence, Queue};
use crate::os;

/// Checks the arguments of a table's getter.
fn check_getter(version: ze_api_version_t, table: *mut c_void) -> ze_result_t {
    static KEEP_LOADED: std::sync::Once = std::sync::Once::new();
    KEEP_LOADED.call_once(os::keep_library_loaded);
    IS_UNDER_LOADER.store(true, Relaxed);
    if table.is_null() {
        ZE_RESULT_ERROR_INVALID_NULL_POINTER
    } else if ZE_MAJOR_VERSION(version.0) != 1 {
        ZE_RESULT_ERROR_UNSUPPORTED_VERSION
    } else {
        ZE_RESULT_SUCCESS
    }
}

/// Defines a getter for each table. `[n]` means that API version 1.n added the field. An older
/// loader passes a shorter table, so the getter must not write that field.
macro_rules! tables {
    ($($getter:ident: $table:ty {
        $([$minor:literal] $field:ident: $name:ident => $body:path,)*
    })*) => {
        pub(super) fn address_of(function: Function) -> *const c_void {
            match function {
                $($(Function::$name => $body.export(|| Function::$name) as *const c_void,)*)*
                _ => ptr::null(),
            }
        }

        $(
            // SAFETY: the name is the one that the headers give a driver's getter.
            #[cfg_attr(feature = "loadable", unsafe(no_mangle))]
            #[cfg_attr(not(feature = "loadable"), allow(dead_code, non_snake_case))]
            unsafe extern "C" fn $getter(version: ze_api_version_t, table: *mut $table) -> ze_result_t {
                let result = check_getter(version, table.cast());
                $(if result == ZE_RESULT_SUCCESS && version.0 >= ZE_MAKE_VERSION(1, $minor) {
                    // SAFETY: a loader of this version passes a table that has this field.
                    unsafe { (*table).$field = Some($body.export(|| Function::$name)) };
                })*
                result
            }
        )*
    };
}

/// Exports getters that fill nothing, since loaders up to 1.25 refuse a driver that lacks one.
macro_rules! empty_tables {
    ($($getter:ident)*) => {$(
        // SAFETY: the name is the one that the headers give a driver's getter.
        #[cfg_attr(feature = "loadable", unsafe(no_mangle))]
        #[cfg_attr(not(feature = "loadable"), allow(dead_code, non_snake_case))]
        extern "C" fn $getter(version: ze_api_version_t, table: *mut c_void) -> ze_result_t {
            check_getter(version, table)
        }
    )*};
}

tables! {
    zeGetGlobalProcAddrTable: ze_global_dditable_t {
        [0] pfnInit: zeInit => driver::init,
        [10] pfnInitDrivers: zeInitDrivers => driver::init_drivers,
    }
    zeGetDriverProcAddrTable: ze_driver_dditable_t {
        [0] pfnGet: zeDriverGet => driver::get,
        [0] pfnGetApiVersion: zeDriverGetApiVersion => driver::api_version,
        [0] pfnGetProperties: zeDriverGetProperties => driver::properties,
        [0] pfnGetIpcProperties: zeDriverGetIpcProperties => driver::ipc_properties,
        [0] pfnGetExtensionProperties: zeDriverGetExtensionProperties => driver::extensions,
        [1] pfnGetExtensionFunctionAddress: zeDriverGetExtensionFunctionAddress => driver::extension_function,
        [6] pfnGetLastErrorDescription: zeDriverGetLastErrorDescription => driver::last_error,
        [14] pfnGetDefaultContext: zeDriverGetDefaultContext => context::GetDefault,
    }
    zeGetDeviceProcAddrTable: ze_device_dditable_t {
        [0] pfnGet: zeDeviceGet => device::get,
        [0] pfnGetSubDevices: zeDeviceGetSubDevices => device::sub_devices,
        [0] pfnGetProperties: zeDeviceGetProperties => device::properties,
        [0] pfnGetComputeProperties: zeDeviceGetComputeProperties => device::compute,
        [0] pfnGetModuleProperties: zeDeviceGetModuleProperties => device::modules,
        [0] pfnGetCommandQueueGroupProperties: zeDeviceGetCommandQueueGroupProperties => device::queue_groups,
        [0] pfnGetMemoryProperties: zeDeviceGetMemoryProperties => device::memory,
        [0] pfnGetMemoryAccessProperties: zeDeviceGetMemoryAccessProperties => device::memory_access,
        [0] pfnGetCacheProperties: zeDeviceGetCacheProperties => device::caches,
        [0] pfnGetImageProperties: zeDeviceGetImageProperties => device::unsupported::<ze_device_image_properties_t>,
        [0] pfnGetExternalMemoryProperties: zeDeviceGetExternalMemoryProperties => memory::external_properties,
        [0] pfnGetP2PProperties: zeDeviceGetP2PProperties => device::peer,
        [0] pfnCanAccessPeer: zeDeviceCanAccessPeer => device::can_access_peer,
        [0] pfnGetStatus: zeDeviceGetStatus => device::status,
        [1] pfnGetGlobalTimestamps: zeDeviceGetGlobalTimestamps => device::timestamps,
        [3] pfnPciGetPropertiesExt: zeDevicePciGetPropertiesExt => device::pci,
        [7] pfnGetRootDevice: zeDeviceGetRootDevice => device::root,
        [14] pfnSynchronize: zeDeviceSynchronize => device::synchronize,
    }
    zeGetContextProcAddrTable: ze_context_dditable_t {
        [0] pfnCreate: zeContextCreate => context::create,
        [0] pfnDestroy: zeContextDestroy => context::destroy,
        [0] pfnGetStatus: zeContextGetStatus => context::status,
        [0] pfnSystemBarrier: zeContextSystemBarrier => context::system_barrier,
        [0] pfnMakeMemoryResident: zeContextMakeMemoryResident => memory::set_residency,
        [0] pfnEvictMemory: zeContextEvictMemory => memory::set_residency,
        [1] pfnCreateEx: zeContextCreateEx => context::create_for_devices,
    }
    zeGetMemProcAddrTable: ze_mem_dditable_t {
        [0] pfnAllocShared: zeMemAllocShared => memory::allocate_shared,
        [0] pfnAllocDevice: zeMemAllocDevice => memory::allocate_device,
        [0] pfnAllocHost: zeMemAllocHost => memory::allocate_host,
        [0] pfnFree: zeMemFree => memory::free,
        [0] pfnGetAllocProperties: zeMemGetAllocProperties => memory::properties,
        [0] pfnGetAddressRange: zeMemGetAddressRange => memory::address_range,
        [3] pfnFreeExt: zeMemFreeExt => memory::free_with_policy,
    }
    zeGetVirtualMemProcAddrTable: ze_virtual_mem_dditable_t {
        [0] pfnReserve: zeVirtualMemReserve => virtual_memory::reserve,
        [0] pfnFree: zeVirtualMemFree => virtual_memory::free,
        [0] pfnQueryPageSize: zeVirtualMemQueryPageSize => virtual_memory::page_size,
        [0] pfnMap: zeVirtualMemMap => virtual_memory::map,
        [0] pfnUnmap: zeVirtualMemUnmap => virtual_memory::unmap,
    }
    zeGetPhysicalMemProcAddrTable: ze_physical_mem_dditable_t {
        [0] pfnCreate: zePhysicalMemCreate => virtual_memory::create_physical,
        [0] pfnDestroy: zePhysicalMemDestroy => virtual_memory::destroy_physical,
    }
    zeGetCommandQueueProcAddrTable: ze_command_queue_dditable_t {
        [0] pfnCreate: zeCommandQueueCreate => queue::create,
        [0] pfnDestroy: zeCommandQueueDestroy => destroy::<Queue>,
        [0] pfnExecuteCommandLists: zeCommandQueueExecuteCommandLists => queue::execute,
        [0] pfnSynchronize: zeCommandQueueSynchronize => queue::synchronize,
    }
    zeGetFenceProcAddrTable: ze_fence_dditable_t {
        [0] pfnCreate: zeFenceCreate => queue::create_fence,
        [0] pfnDestroy: zeFenceDestroy => destroy::<Fence>,
        [0] pfnHostSynchronize: zeFenceHostSynchronize => queue::wait_for_fence,
        [0] pfnQueryStatus: zeFenceQueryStatus => queue::query_fence,
        [0] pfnReset: zeFenceReset => queue::reset_fence,
    }
    zeGetCommandListProcAddrTable: ze_command_list_dditable_t {
        [0] pfnCreate: zeCommandListCreate => list::create,
        [0] pfnCreateImmediate: zeCommandListCreateImmediate => list::create_immediate,
        [0] pfnDestroy: zeCommandListDestroy => list::destroy,
        [0] pfnClose: zeCommandListClose => list::close,
        [0] pfnReset: zeCommandListReset => list::reset,
        [0] pfnAppendWriteGlobalTimestamp: zeCommandListAppendWriteGlobalTimestamp => append::write_timestamp,
        [0] pfnAppendBarrier: zeCommandListAppendBarrier => append::barrier,
        [0] pfnAppendMemoryRangesBarrier: zeCommandListAppendMemoryRangesBarrier => append::ranges_barrier,
        [0] pfnAppendMemoryCopy: zeCommandListAppendMemoryCopy => transfer::copy,
        [0] pfnAppendMemoryFill: zeCommandListAppendMemoryFill => transfer::fill,
        [0] pfnAppendMemoryCopyRegion: zeCommandListAppendMemoryCopyRegion => transfer::copy_region,
        [0] pfnAppendMemoryCopyFromContext: zeCommandListAppendMemoryCopyFromContext => transfer::copy_from_context,
        [0] pfnAppendMemoryPrefetch: zeCommandListAppendMemoryPrefetch => transfer::prefetch,
        [0] pfnAppendMemAdvise: zeCommandListAppendMemAdvise => transfer::advise,
        [0] pfnAppendSignalEvent: zeCommandListAppendSignalEvent => append::signal,
        [0] pfnAppendWaitOnEvents: zeCommandListAppendWaitOnEvents => append::wait,
        [0] pfnAppendEventReset: zeCommandListAppendEventReset => append::reset,
        [0] pfnAppendQueryKernelTimestamps: zeCommandListAppendQueryKernelTimestamps => append::query_timestamps,
        [0] pfnAppendLaunchKernel: zeCommandListAppendLaunchKernel => launch::launch,
        [0] pfnAppendLaunchKernelIndirect: zeCommandListAppendLaunchKernelIndirect => launch::indirect,
        [6] pfnHostSynchronize: zeCommandListHostSynchronize => list::synchronize,
        [9] pfnGetDeviceHandle: zeCommandListGetDeviceHandle => list::device,
        [9] pfnGetContextHandle: zeCommandListGetContextHandle => list::context,
        [9] pfnGetOrdinal: zeCommandListGetOrdinal => list::ordinal,
        [9] pfnIsImmediate: zeCommandListIsImmediate => list::is_immediate,
        [14] pfnAppendLaunchKernelWithParameters: zeCommandListAppendLaunchKernelWithParameters => launch::with_parameters,
        [14] pfnAppendLaunchKernelWithArguments: zeCommandListAppendLaunchKernelWithArguments => launch::with_arguments,
    }
    zeGetCommandListExpProcAddrTable: ze_command_list_exp_dditable_t {
        [9] pfnImmediateAppendCommandListsExp: zeCommandListImmediateAppendCommandListsExp => append::lists,
        [9] pfnGetNextCommandIdExp: zeCommandListGetNextCommandIdExp => mutable::next_command_id,
        [9] pfnUpdateMutableCommandsExp: zeCommandListUpdateMutableCommandsExp => mutable::update,
    }
    zeGetEventPoolProcAddrTable: ze_event_pool_dditable_t {
        [0] pfnCreate: zeEventPoolCreate => event::create_pool,
        [0] pfnDestroy: zeEventPoolDestroy => destroy::<EventPool>,
    }
    zeGetEventProcAddrTable: ze_event_dditable_t {
        [0] pfnCreate: zeEventCreate => event::create,
        [0] pfnDestroy: zeEventDestroy => event::destroy,
        [0] pfnHostSignal: zeEventHostSignal => event::signal,
        [0] pfnHostSynchronize: zeEventHostSynchronize => event::wait,
        [0] pfnQueryStatus: zeEventQueryStatus => event::query,
        [0] pfnHostReset: zeEventHostReset => event::reset,
        [0] pfnQueryKernelTimestamp: zeEventQueryKernelTimestamp => event::timestamp,
        [15] pfnCounterBasedCreate: zeEventCounterBasedCreate => event::create_counter_based,
    }
    zeGetModuleProcAddrTable: ze_module_dditable_t {
        [0] pfnCreate: zeModuleCreate => module::create,
        [0] pfnDestroy: zeModuleDestroy => module::destroy,
        [0] pfnDynamicLink: zeModuleDynamicLink => module::link,
        [0] pfnGetNativeBinary: zeModuleGetNativeBinary => module::native_binary,
        [0] pfnGetGlobalPointer: zeModuleGetGlobalPointer => module::variable,
        [0] pfnGetKernelNames: zeModuleGetKernelNames => module::kernel_names,
        [0] pfnGetProperties: zeModuleGetProperties => module::properties,
    }
    zeGetModuleBuildLogProcAddrTable: ze_module_build_log_dditable_t {
        [0] pfnDestroy: zeModuleBuildLogDestroy => destroy::<BuildLog>,
        [0] pfnGetString: zeModuleBuildLogGetString => module::log_text,
    }
    zeGetKernelProcAddrTable: ze_kernel_dditable_t {
        [0] pfnCreate: zeKernelCreate => kernel::create,
        [0] pfnDestroy: zeKernelDestroy => kernel::destroy,
        [0] pfnSetGroupSize: zeKernelSetGroupSize => kernel::set_group_size,
        [0] pfnSuggestGroupSize: zeKernelSuggestGroupSize => kernel::suggest_group_size,
        [0] pfnSetArgumentValue: zeKernelSetArgumentValue => kernel::set_argument,
        [0] pfnSetIndirectAccess: zeKernelSetIndirectAccess => kernel::set_indirect_access,
        [0] pfnGetIndirectAccess: zeKernelGetIndirectAccess => kernel::indirect_access,
        [0] pfnGetProperties: zeKernelGetProperties => kernel::properties,
        [0] pfnGetName: zeKernelGetName => kernel::name,
        [0] pfnGetSourceAttributes: zeKernelGetSourceAttributes => kernel::source_attributes,
        [0] pfnSetCacheConfig: zeKernelSetCacheConfig => kernel::set_cache_config,
    }
    zeGetKernelExpProcAddrTable: ze_kernel_exp_dditable_t {
        [1] pfnSetGlobalOffsetExp: zeKernelSetGlobalOffsetExp => kernel::set_global_offset,
    }
    zesGetGlobalProcAddrTable: zes_global_dditable_t {
        [5] pfnInit: zesInit => driver::init,
    }
    zesGetDriverProcAddrTable: zes_driver_dditable_t {
        [5] pfnGet: zesDriverGet => sysman::drivers,
    }
    zesGetDeviceProcAddrTable: zes_device_dditable_t {
        [0] pfnGetProperties: zesDeviceGetProperties => sysman::properties,
        [0] pfnPciGetBars: zesDevicePciGetBars => sysman::bars,
        [0] pfnEnumFrequencyDomains: zesDeviceEnumFrequencyDomains => sysman::none::<zes_freq_handle_t>,
        [0] pfnEnumMemoryModules: zesDeviceEnumMemoryModules => sysman::memory_modules,
        [0] pfnEnumPowerDomains: zesDeviceEnumPowerDomains => sysman::none::<zes_pwr_handle_t>,
        [0] pfnEnumTemperatureSensors: zesDeviceEnumTemperatureSensors => sysman::none::<zes_temp_handle_t>,
        [5] pfnGet: zesDeviceGet => sysman::devices,
    }
    zesGetMemoryProcAddrTable: zes_memory_dditable_t {
        [0] pfnGetProperties: zesMemoryGetProperties => sysman::memory_properties,
        [0] pfnGetState: zesMemoryGetState => sysman::memory_state,
    }
}

empty_tables! {
    zeGetRTASBuilderProcAddrTable zeGetRTASParallelOperationProcAddrTable zeGetImageProcAddrTable
    zeGetSamplerProcAddrTable
    zesGetOverclockProcAddrTable zesGetSchedulerProcAddrTable zesGetPerformanceFactorProcAddrTable
    zesGetPowerProcAddrTable zesGetFrequencyProcAddrTable zesGetEngineProcAddrTable
    zesGetStandbyProcAddrTable zesGetFirmwareProcAddrTable zesGetFabricPortProcAddrTable
    zesGetTemperatureProcAddrTable zesGetPsuProcAddrTable zesGetFanProcAddrTable
    zesGetLedProcAddrTable zesGetRasProcAddrTable zesGetDiagnosticsProcAddrTable
    zetGetDeviceProcAddrTable zetGetContextProcAddrTable zetGetCommandListProcAddrTable
    zetGetModuleProcAddrTable zetGetKernelProcAddrTable zetGetMetricProcAddrTable
    zetGetMetricGroupProcAddrTable zetGetMetricStreamerProcAddrTable
    zetGetMetricQueryPoolProcAddrTable zetGetMetricQueryProcAddrTable zetGetTracerExpProcAddrTable
    zetGetDebugProcAddrTable
}
