use std::mem::offset_of;

use ze_sys::*;

#[test]
fn default_is_zeroed_but_for_the_structure_type() {
    let desc = ze_event_pool_desc_t::default();
    assert_eq!(desc.stype, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
    assert!(desc.pNext.is_null());
    assert_eq!((desc.flags, desc.count), (0, 0));
}

#[test]
fn irregularly_named_structs_get_their_structure_type() {
    assert_eq!(
        ze_event_pool_counter_based_exp_desc_t::default().stype,
        ZE_STRUCTURE_TYPE_COUNTER_BASED_EVENT_POOL_EXP_DESC
    );
    assert_eq!(
        ze_kernel_max_group_size_properties_ext_t::default().stype,
        ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES
    );
    assert_eq!(
        zet_export_dma_buf_exp_properties_t::default().stype,
        ZET_STRUCTURE_TYPE_EXPORT_DMA_EXP_PROPERTIES
    );
}

#[test]
fn struct_inside_a_struct_gets_its_structure_type_too() {
    let properties = zes_device_properties_t::default();
    assert_eq!(properties.stype, ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    assert_eq!(properties.core.stype, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
}

/// The numbers are what a C compiler gives for the headers.
#[test]
#[cfg(target_pointer_width = "64")]
fn layouts_match_c() {
    assert_eq!(size_of::<ze_device_properties_t>(), 368);
    assert_eq!(offset_of!(ze_device_properties_t, timerResolution), 80);
    assert_eq!(offset_of!(ze_device_properties_t, name), 112);
    assert_eq!(size_of::<ze_module_desc_t>(), 56);
    assert_eq!(size_of::<zes_device_properties_t>(), 776);
    assert_eq!(size_of::<zet_typed_value_t>(), 16);
    assert_eq!(offset_of!(ze_driver_dditable_t, pfnGetProperties), 16);
}

#[test]
fn result_prints_its_name_or_else_its_number() {
    let name = "ZE_RESULT_ERROR_DEVICE_LOST";
    assert_eq!(format!("{:?}", ze_result_t(0x7000_0001)), name);
    assert_eq!(
        ze_result_t::from_name(name),
        Some(ZE_RESULT_ERROR_DEVICE_LOST)
    );
    assert_eq!(ze_result_t::from_name("DEVICE_LOST"), None);
    assert_eq!(format!("{:?}", ze_result_t(0xbad)), "ze_result_t(0xbad)");
}

#[test]
fn macros_have_their_c_values() {
    assert_eq!(ZE_MAKE_VERSION(1, 10), ZE_API_VERSION_1_10.0);
    assert_eq!(ZE_MAJOR_VERSION(ZE_API_VERSION_1_10.0), 1);
    assert_eq!(ZE_MINOR_VERSION(ZE_API_VERSION_1_10.0), 10);
    assert_eq!(ZES_SCHED_WATCHDOG_DISABLE, u64::MAX);
    assert_eq!(
        ZE_MODULE_PROGRAM_EXP_NAME,
        c"ZE_experimental_module_program"
    );
}
