//! The rules for copies, fills and launches.

use std::ptr::null_mut;

use ze_sys::*;

use crate::support::*;

#[test]
fn bad_copies_and_frees_are_reported() {
    let rig = Rig::new();
    let (memory, freed) = (rig.device_memory(16), rig.host_memory(16));
    let middle = memory.wrapping_add(8);
    ok!(zeMemFree(rig.context, freed));
    for (to, from, size, problem) in [
        (memory, memory.wrapping_add(7), 8, "overlap"),
        (
            memory,
            middle,
            9,
            "9 bytes at offset 8 are out of the bounds",
        ),
        (memory, memory.wrapping_add(100), 1, "at offset 100 are out"),
        (memory, freed, 1, "was freed"),
        (null_mut(), memory, 1, "null"),
    ] {
        misuse!(
            zeCommandListAppendMemoryCopy(rig.list, to, from, size, NO_EVENT, 0, null_mut()),
            problem
        );
    }
    misuse!(zeMemFree(rig.context, freed), "was freed");
    misuse!(zeMemFree(rig.context, middle), "not the start");
    misuse!(
        zeMemFree(rig.context, [0u8].as_mut_ptr().cast()),
        "in no allocation"
    );
    misuse!(
        zeCommandListAppendMemoryPrefetch(rig.list, middle, 9),
        "out of the bounds"
    );
    misuse!(
        zeContextMakeMemoryResident(rig.context, rig.device, freed, 1),
        "was freed"
    );
}

#[test]
fn bad_regions_are_reported() {
    let rig = Rig::new();
    let (to, from) = (rig.device_memory(64), rig.device_memory(64));
    let good = region([0; 3], [4, 2, 2]);
    for (bad, pitch, slice_pitch, problem) in [
        (region([0; 3], [4, 0, 2]), 4, 8, "is empty"),
        (
            region([0; 3], [4, 2, 1]),
            4,
            8,
            "but the destination region is [4, 2, 1]",
        ),
        (
            region([0, 0, 1 << 30], [4, 2, 2]),
            4,
            8,
            "out of the bounds",
        ),
        (
            region([u32::MAX; 3], [4, 2, 2]),
            1 << 31,
            u32::MAX,
            "address space",
        ),
        (good, 3, 8, "rows of 4 bytes overlap"),
        (good, 4, 7, "slices of 8 bytes overlap"),
    ] {
        misuse!(
            zeCommandListAppendMemoryCopyRegion(
                rig.list,
                to,
                &bad,
                pitch,
                slice_pitch,
                from,
                &good,
                4,
                8,
                NO_EVENT,
                0,
                null_mut()
            ),
            problem
        );
    }
}

#[test]
fn bad_fills_are_reported() {
    let rig = Rig::new();
    let (memory, pattern) = (rig.device_memory(512), [0u8; 256].as_ptr().cast());
    for (list, offset, length, size, problem) in [
        (rig.list, 0, 3, 6, "not a power of two"),
        (rig.list, 0, 256, 256, "up to 128"),
        (rig.immediate(0, 1), 0, 2, 2, "up to 1,"),
        (rig.list, 2, 4, 4, "multiples"),
        (rig.list, 0, 4, 6, "multiples"),
        (rig.list, 0, 4, 516, "out of the bounds"),
    ] {
        let to = memory.wrapping_add(offset);
        misuse!(
            zeCommandListAppendMemoryFill(list, to, pattern, length, size, NO_EVENT, 0, null_mut()),
            problem
        );
    }
}

#[test]
fn bad_arguments_are_reported() {
    let rig = Rig::new();
    let (kernel, value) = (rig.kernel(c"store"), [8u64].as_ptr().cast());
    misuse!(
        zeKernelSetArgumentValue(kernel, 3, 4, value),
        "no argument 3"
    );
    misuse!(
        zeKernelSetArgumentValue(kernel, 2, 8, value),
        "takes 4 bytes, not 8"
    );
    misuse!(
        zeKernelSetArgumentValue(kernel, 0, 4, value),
        "takes 8 bytes, not 4"
    );
    misuse!(
        zeKernelSetArgumentValue(kernel, 0, 8, value),
        "0x8, is in no allocation"
    );
    misuse!(
        zeKernelSetArgumentValue(rig.kernel(c"reverse"), 1, 8, value),
        "local memory"
    );
}

#[test]
fn bad_launches_are_reported() {
    let rig = Rig::new();
    let (memory, freed) = (rig.device_memory(4), rig.device_memory(4));
    let (stale, wide) = (rig.store(freed, 0, 0), rig.store(memory, 0, 0));
    ok!(zeMemFree(rig.context, freed));
    ok!(zeKernelSetGroupSize(wide, 2, 1, 1));
    for (list, kernel, count, problem) in [
        (
            rig.list,
            rig.kernel(c"store"),
            1,
            "argument 0 of `store` was never set",
        ),
        (rig.list, stale, 1, "was freed"),
        (rig.list, wide, 1 << 31, "overflow the 32-bit global size"),
        (rig.immediate(0, 1), wide, 1, "copy-only"),
    ] {
        misuse!(
            zeCommandListAppendLaunchKernel(list, kernel, &groups(count), NO_EVENT, 0, null_mut()),
            problem
        );
    }
}
