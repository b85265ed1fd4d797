//! Allocation, copies and fills.

use std::ffi::c_void;
use std::fs;
use std::ptr::null_mut;

use ze_sys::*;

use crate::child;
use crate::support::*;

#[test]
fn fresh_memory_is_poisoned_at_every_size() {
    let rig = Rig::new();
    for size in [1, 4096, 100_000, 40 << 20] {
        for memory in [rig.device_memory(size), rig.host_memory(size)] {
            for offset in [0, size - 1] {
                assert_eq!(
                    rig.download::<u8>(memory.wrapping_add(offset), 1),
                    [fresh_byte()]
                );
            }
        }
    }
}

#[test]
fn host_faults_on_device_memory() {
    child::dies_of(libc::SIGSEGV, &[], || _ = peek(Rig::new().device_memory(8)));
}

#[test]
fn host_faults_on_freed_memory() {
    child::dies_of(libc::SIGSEGV, &[], || {
        let memory = Rig::new().host_memory(8);
        peek(memory);
    });
}

#[test]
fn allocation_is_aligned_and_knows_its_type_and_range() {
    let rig = Rig::new();
    let (device, host) = (&Default::default(), &Default::default());
    let shared = rig.own(get!(zeMemAllocShared(
        rig.context,
        device,
        host,
        10,
        1 << 20,
        rig.device
    )));
    assert_eq!((shared.addr() % (1 << 20), peek(shared)), (0, fresh_byte()));
    let (mut base, mut size) = (null_mut(), 0);
    ok!(zeMemGetAddressRange(
        rig.context,
        shared.wrapping_add(9),
        &mut base,
        &mut size
    ));
    assert_eq!((base, size), (shared, 10));

    for (memory, expected) in [
        (shared, (ZE_MEMORY_TYPE_SHARED, rig.device)),
        (
            shared.wrapping_add(10),
            (ZE_MEMORY_TYPE_UNKNOWN, null_mut()),
        ),
        (rig.device_memory(1), (ZE_MEMORY_TYPE_DEVICE, rig.device)),
        (rig.host_memory(1), (ZE_MEMORY_TYPE_HOST, null_mut())),
    ] {
        let mut properties = ze_memory_allocation_properties_t::default();
        let device = get!(zeMemGetAllocProperties(
            rig.context,
            memory,
            &mut properties
        ));
        assert_eq!((properties.type_, device), expected);
    }
}

fn try_allocate(rig: &Rig, size: usize) -> ze_result_t {
    ze!(zeMemAllocDevice(
        rig.context,
        &Default::default(),
        size,
        0,
        rig.device,
        &mut null_mut()
    ))
}

#[test]
fn five_gibibytes_need_relaxed_limits_and_little_memory() {
    child::passes(&[], || {
        let rig = Rig::new();
        assert_eq!(
            try_allocate(&rig, 5 << 30),
            ZE_RESULT_ERROR_UNSUPPORTED_SIZE
        );
        let memory = rig.huge_memory();
        let end = memory.wrapping_add((5 << 30) - 4);
        fill(rig.list, memory.wrapping_add(1), &[0], (5 << 30) - 3);
        assert_eq!(rig.download::<u8>(memory, 2), [fresh_byte(), 0]);
        assert_eq!(rig.download::<u8>(memory.wrapping_add(3 << 30), 1), [0]);
        assert_eq!(
            rig.download::<u8>(end, 4),
            [0, 0, fresh_byte(), fresh_byte()]
        );

        let status = fs::read_to_string("/proc/self/status").unwrap();
        let peak = status
            .split("VmHWM:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next();
        assert!(peak.unwrap().parse::<u32>().unwrap() < 100_000, "{status}");
    });
}

#[test]
fn device_runs_out_of_memory_until_some_is_freed() {
    child::passes(&[("ZE_CPU_MEMORY", "64K")], || {
        let rig = Rig::new();
        assert_eq!(try_allocate(&rig, 0), ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
        assert_eq!(
            try_allocate(&rig, usize::MAX),
            ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
        );
        let all = rig.device_memory(64 << 10);
        assert_eq!(try_allocate(&rig, 1), ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
        ok!(zeMemFree(rig.context, all));
        rig.device_memory(64 << 10);
    });
}

#[test]
fn copies_cross_devices_and_contexts() {
    let (rig, other) = (Rig::new(), Rig::new());
    let second = all!(zeDeviceGet(driver()))[1];
    let far = rig.own(get!(zeMemAllocDevice(
        rig.context,
        &Default::default(),
        4,
        0,
        second
    )));
    rig.copy(far, rig.upload(b"abcd"), 4);
    let (from, none) = (other.upload(b"XY"), null_mut());
    ok!(zeCommandListAppendMemoryCopyFromContext(
        rig.list,
        far,
        other.context,
        from,
        2,
        none,
        0,
        null_mut()
    ));
    assert_eq!(rig.download::<u8>(far, 4), b"XYcd");
}

#[test]
fn fill_repeats_each_pattern_over_exactly_its_range() {
    let rig = Rig::new();
    for length in (0..8).map(|power| 1 << power) {
        let pattern: Vec<u8> = (1..=length).map(|byte| byte as u8).collect();
        let memory = rig.device_memory(length * 302);
        fill(
            rig.list,
            memory.wrapping_add(length),
            &pattern,
            length * 300,
        );
        let expected = [
            vec![fresh_byte(); length],
            pattern.repeat(300),
            vec![fresh_byte(); length],
        ];
        assert_eq!(rig.download::<u8>(memory, length * 302), expected.concat());
    }
}

#[test]
fn region_copy_within_a_buffer_equals_a_model_or_is_refused_as_overlapping() {
    const SIZE: usize = 1024;
    let rig = Rig::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..200 {
        let mut model: Vec<u8> = (0..SIZE).map(|_| rng.u8(..)).collect();
        let memory: *mut c_void = rig.upload(&model);
        let [width, height, depth] = [rng.u32(1..5), rng.u32(1..5), rng.u32(0..3)];
        let [(to, to_pitch, to_bytes), (from, from_pitch, from_bytes)] = [(); 2].map(|()| {
            let [x, y, z] = [rng.u32(..4), rng.u32(..3), rng.u32(..=depth)];
            let pitch = rng.u32(8..12);
            let rows = (z..z + depth.max(1)).flat_map(|z| (y..y + height).map(move |y| z * 8 + y));
            let bytes =
                rows.flat_map(|row| (x..x + width).map(move |x| (row * pitch + x) as usize));
            (
                region([x, y, z], [width, height, depth]),
                pitch,
                bytes.collect::<Vec<_>>(),
            )
        });
        let result = ze!(zeCommandListAppendMemoryCopyRegion(
            rig.list,
            memory,
            &to,
            to_pitch,
            to_pitch * 8,
            memory,
            &from,
            from_pitch,
            from_pitch * 8,
            null_mut(),
            0,
            null_mut()
        ));
        if to_bytes.iter().any(|byte| from_bytes.contains(byte)) {
            assert_eq!(result, ZE_RESULT_ERROR_OVERLAPPING_REGIONS);
            refused += 1;
        } else {
            assert_eq!(result, ZE_RESULT_SUCCESS);
            for (to, from) in to_bytes.into_iter().zip(from_bytes) {
                model[to] = model[from];
            }
        }
        assert_eq!(rig.download::<u8>(memory, SIZE), model);
    }
    assert!((20..180).contains(&refused), "{refused}");
}
