//! Drivers, devices and their properties.

use std::ptr::null_mut;

use ze_sys::*;

use crate::child;
use crate::support::*;

fn properties(device: ze_device_handle_t) -> ze_device_properties_t {
    get!(zeDeviceGetProperties(device))
}

#[test]
fn lookup_finds_only_what_is_implemented() {
    assert!(!ze_cpu::lookup(c"zeInit").is_null());
    assert!(ze_cpu::lookup(c"zeImageCreate").is_null());
    assert!(ze_cpu::lookup(c"malloc").is_null());
}

#[test]
fn both_ways_to_initialise_give_the_same_driver() {
    let (mut count, mut found) = (4, [null_mut(); 4]);
    ok!(zeInitDrivers(
        &mut count,
        found.as_mut_ptr(),
        &mut Default::default()
    ));
    assert_eq!((count, found[0]), (1, driver()));
    let version: ze_api_version_t = get!(zeDriverGetApiVersion(driver()));
    assert_eq!(version, ZE_API_VERSION_1_10);
    let extensions: Vec<ze_driver_extension_properties_t> =
        all!(zeDriverGetExtensionProperties(driver()));
    let mut names = extensions.iter().map(|it| text(&it.name));
    assert!(names.any(|it| it == "ZE_experimental_module_program"));
}

#[test]
fn devices_have_fixed_names_and_distinct_uuids() {
    let mut devices: Vec<ze_device_handle_t> = all!(zeDeviceGet(driver()));
    let subs: Vec<ze_device_handle_t> = all!(zeDeviceGetSubDevices(devices[1]));
    let root: ze_device_handle_t = get!(zeDeviceGetRootDevice(subs[0]));
    assert_eq!(root, devices[1]);
    devices.extend(subs);
    let describe = |&device| {
        let it = properties(device);
        assert_eq!(it.type_, ZE_DEVICE_TYPE_CPU);
        format!("{} {} {}", text(&it.name), it.uuid.id[15], it.flags)
    };
    assert_eq!(
        devices.iter().map(describe).collect::<Vec<_>>(),
        [
            "ze-cpu 0 0 0",
            "ze-cpu 1 16 0",
            "ze-cpu 1.0 17 2",
            "ze-cpu 1.1 18 2"
        ]
    );
}

#[test]
fn enumeration_writes_no_more_than_there_is_room_for() {
    let (mut count, mut devices) = (1, [null_mut(); 2]);
    ok!(zeDeviceGet(driver(), &mut count, devices.as_mut_ptr()));
    assert_eq!(
        (count, devices[0].is_null(), devices[1].is_null()),
        (1, false, true)
    );
}

#[test]
fn timer_resolution_follows_the_stype_and_the_chain_is_kept() {
    let device = Rig::new().device;
    let mut unknown = ze_device_ip_version_ext_t::default();
    let mut newer = ze_device_properties_t {
        stype: ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2,
        pNext: (&raw mut unknown).cast(),
        ..Default::default()
    };
    ok!(zeDeviceGetProperties(device, &mut newer));
    assert_eq!(
        newer.timerResolution * properties(device).timerResolution,
        1_000_000_000
    );
    assert_eq!(newer.stype, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2);
    assert_eq!(newer.pNext, (&raw mut unknown).cast());
    assert_eq!(newer.kernelTimestampValidBits, 32);
}

#[test]
fn second_queue_group_only_copies() {
    let device = Rig::new().device;
    let groups: Vec<ze_command_queue_group_properties_t> =
        all!(zeDeviceGetCommandQueueGroupProperties(device));
    let groups = groups
        .iter()
        .map(|it| (it.flags, it.maxMemoryFillPatternSize));
    assert_eq!(groups.collect::<Vec<_>>(), [(3, 128), (2, 1)]);
}

#[test]
fn sysman_matches_by_uuid_and_counts_the_bytes_in_use() {
    child::passes(&[("ZE_CPU_MEMORY", "1M")], || {
        let rig = Rig::new();
        ok!(zesInit(0));
        let sysman = all!(zesDriverGet())[0];
        let device = all!(zesDeviceGet(sysman))[0];
        let described: zes_device_properties_t = get!(zesDeviceGetProperties(device));
        assert_eq!(described.core.uuid.id, properties(rig.device).uuid.id);
        assert!(all!(zesDeviceEnumTemperatureSensors(device)).is_empty());

        let module = all!(zesDeviceEnumMemoryModules(device))[0];
        rig.device_memory(1000);
        rig.host_memory(5000);
        let state: zes_mem_state_t = get!(zesMemoryGetState(module));
        assert_eq!((state.size, state.size - state.free), (1 << 20, 1000));
    });
}
