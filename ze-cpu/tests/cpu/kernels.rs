//! Launches, and what follows when one goes wrong.

use std::ptr::{null, null_mut};
use std::thread;

use ze_sys::*;

use crate::child;
use crate::support::*;

#[test]
fn launch_takes_its_arguments_when_it_is_appended() {
    let rig = Rig::new();
    let memory = rig.upload(&[0u32; 3]);
    let kernel = rig.store(memory, 0, 5);
    let host_event = rig.block_on_host_event(rig.list);
    launch(rig.list, kernel);
    set_argument(kernel, 1, 2u64);
    launch(rig.list, kernel);
    set_argument(kernel, 2, 99u32);
    ok!(zeEventHostSignal(host_event));
    assert_eq!(rig.download::<u32>(memory, 3), [5, 0, 5]);
}

#[test]
fn suggested_groups_cover_the_grid_from_its_offset() {
    let rig = Rig::new();
    let (kernel, memory) = (rig.kernel(c"global_ids"), rig.device_memory(4000));
    let [mut x, mut y, mut z] = [0; 3];
    ok!(zeKernelSuggestGroupSize(
        kernel, 6, 49, 11, &mut x, &mut y, &mut z
    ));
    assert_eq!([x, y, z], [6, 7, 1]);
    ok!(zeKernelSuggestGroupSize(
        kernel, 1000, 1, 1, &mut x, &mut y, &mut z
    ));
    ok!(zeKernelSetGroupSize(kernel, x, y, z));
    ok!(zeKernelSetGlobalOffsetExp(kernel, 30, 0, 0));
    set_argument(kernel, 0, memory);
    ok!(zeCommandListAppendLaunchKernel(
        rig.list,
        kernel,
        &groups(1000 / x),
        null_mut(),
        0,
        null_mut()
    ));
    assert_eq!(rig.download::<u32>(memory, 1000), Vec::from_iter(30..1030));
}

#[test]
fn group_size_and_local_memory_are_held_to_their_limits() {
    let rig = Rig::new();
    let (kernel, memory) = (rig.kernel(c"reverse"), rig.upload(&[1, 2, 3, 4]));
    let properties: ze_kernel_properties_t = get!(zeKernelGetProperties(kernel));
    assert_eq!(
        (properties.numKernelArgs, properties.requiredGroupSizeX),
        (2, 4)
    );
    let free = rig.kernel(c"store");
    for (kernel, x, y) in [
        (kernel, 2, 1),
        (free, 0, 1),
        (free, 33, 32),
        (free, 1 << 31, 2),
    ] {
        let refused = ze!(zeKernelSetGroupSize(kernel, x, y, 1));
        assert_eq!(refused, ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION);
    }
    set_argument(kernel, 0, memory);
    ok!(zeKernelSetArgumentValue(kernel, 1, usize::MAX, null()));
    let refused = ze!(zeCommandListAppendLaunchKernel(
        rig.list,
        kernel,
        &groups(1),
        null_mut(),
        0,
        null_mut()
    ));
    assert_eq!(refused, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    ok!(zeKernelSetArgumentValue(kernel, 1, 16, null()));
    launch(rig.list, kernel);
    assert_eq!(rig.download::<u32>(memory, 4), [4, 3, 2, 1]);
}

#[test]
fn stored_pointer_needs_the_indirect_access_flag() {
    let rig = Rig::new();
    let (kernel, out) = (rig.kernel(c"load_through"), rig.device_memory(4));
    set_argument(kernel, 0, rig.upload(&[rig.upload(&[77])]));
    set_argument(kernel, 1, out);
    ok!(zeKernelSetIndirectAccess(
        kernel,
        ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE
    ));
    launch(rig.list, kernel);
    assert_eq!(rig.download::<u32>(out, 1), [77]);
    ok!(zeKernelSetIndirectAccess(
        kernel,
        ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST
    ));
    assert_eq!(rig.run(kernel), ZE_RESULT_ERROR_DEVICE_LOST);
}

#[test]
fn buffer_above_four_gibibytes_needs_its_build_option() {
    let rig = Rig::new();
    let memory = rig.huge_memory();
    let pointer = (&raw const memory).cast();
    misuse!(
        zeKernelSetArgumentValue(rig.kernel(c"store"), 0, 8, pointer),
        "above 4 GiB"
    );
    let module = rig.module(&ze_module_desc_t {
        pBuildFlags: c"-g -ze-opt-greater-than-4GB-buffer-required".as_ptr(),
        ..module_desc(BASIC)
    });
    let kernel = rig.kernel_in(module, c"store");
    set_argument(kernel, 0, memory);
    set_argument(kernel, 1, 1u64 << 30);
    set_argument(kernel, 2, 6u32);
    launch(rig.list, kernel);
    assert_eq!(rig.download::<u32>(memory.wrapping_add(4 << 30), 1), [6]);
}

#[test]
fn argument_bounds_narrow_an_allocation_until_the_argument_is_set_again() {
    type SetBounds = unsafe extern "C" fn(ze_kernel_handle_t, u32, usize) -> ze_result_t;
    let name = c"zexCpuKernelSetArgumentBounds".as_ptr();
    let address: *mut std::ffi::c_void = get!(zeDriverGetExtensionFunctionAddress(driver(), name));
    // SAFETY: the function has this signature, and checks its handle.
    let set_bounds = |kernel, index, size| unsafe {
        std::mem::transmute::<*mut _, SetBounds>(address)(kernel, index, size)
    };

    let rig = Rig::new();
    let view = rig.device_memory(64).wrapping_add(16);
    let kernel = rig.store(view, 2, 1);
    assert_eq!(set_bounds(kernel, 0, 49), ZE_RESULT_ERROR_INVALID_SIZE);
    assert_eq!(set_bounds(kernel, 1, 8), ZE_RESULT_ERROR_INVALID_ARGUMENT);
    assert_eq!(set_bounds(kernel, 0, 12), ZE_RESULT_SUCCESS);
    assert_eq!(rig.run(kernel), ZE_RESULT_SUCCESS);
    assert_eq!(set_bounds(kernel, 0, 8), ZE_RESULT_SUCCESS);
    set_argument(kernel, 0, view);
    assert_eq!(rig.run(kernel), ZE_RESULT_SUCCESS);
    assert_eq!(set_bounds(kernel, 0, 8), ZE_RESULT_SUCCESS);
    assert_eq!(rig.run(kernel), ZE_RESULT_ERROR_DEVICE_LOST);
}

#[test]
fn faulting_kernel_loses_its_context_and_no_other() {
    child::passes(&[("ZE_CPU_STRICT", "1")], || {
        let (rig, other) = (Rig::new(), Rig::new());
        let (memory, never) = (rig.host_memory(4), rig.event().addr());
        let waiter = thread::spawn(move || {
            (
                ze!(zeEventHostSynchronize(never as _, FOREVER)),
                last_error(),
            )
        });
        let spin = rig.kernel(c"spin");
        set_argument(spin, 0, rig.upload(&[0]));
        launch(rig.immediate(0, 0), spin);

        let host_event = rig.block_on_host_event(rig.list);
        launch(rig.list, rig.store(memory, 1, 0));
        fill(rig.list, memory, &[0], 4);
        ok!(zeEventHostSignal(host_event));

        let (result, message) = waiter.join().unwrap();
        assert_eq!(result, ZE_RESULT_ERROR_DEVICE_LOST);
        assert!(message.contains("`store`"), "{message}");
        for result in [
            ze!(zeContextGetStatus(rig.context)),
            ze!(zeEventQueryStatus(host_event)),
            ze!(zeCommandListHostSynchronize(rig.list, 0)),
            ze!(zeCommandListAppendSignalEvent(rig.list, host_event)),
            ze!(zeCommandListAppendSignalEvent(rig.regular(0), host_event)),
        ] {
            assert_eq!(
                (result, last_error()),
                (ZE_RESULT_ERROR_DEVICE_LOST, message.clone())
            );
        }
        assert_eq!(peek(memory), fresh_byte());
        assert_eq!(
            other.run(other.store(other.host_memory(4), 0, 1)),
            ZE_RESULT_SUCCESS
        );
        drop((rig, other));
        assert_eq!(ze_cpu::live_objects().total(), 0);
    });
}

#[test]
fn lost_context_takes_its_objects_with_it() {
    child::passes(&[("ZE_CPU_STRICT", "1")], || {
        let rig = std::mem::ManuallyDrop::new(Rig::new());
        assert_eq!(
            rig.run(rig.store(rig.device_memory(4), 1, 0)),
            ZE_RESULT_ERROR_DEVICE_LOST
        );
        ok!(zeContextDestroy(rig.context));
        assert_eq!(ze_cpu::live_objects().to_string(), "no objects");
    });
}

#[test]
fn with_checks_device_memory_is_nan_until_a_copy_or_a_fill_initialises_it() {
    let outcome = child::run(&[("ZE_CPU_CHECKS", "uninitialised")], || {
        let rig = Rig::new();
        let module = rig.module(&module_desc(include_bytes!(
            "../../../kernels/cpu/ordered.spv"
        )));
        let kernel = rig.kernel_in(module, c"shift_left");
        let [out, first, second] = [0; 3].map(|_| rig.device_memory(16));
        assert!(rig.download::<f32>(first, 4).iter().all(|it| it.is_nan()));
        fill(rig.list, first, &[1], 4);
        rig.copy(first.wrapping_byte_add(8), [5u32].as_ptr().cast(), 4);
        // A copy carries over which bytes are initialised.
        rig.copy(second, first, 16);
        set_argument(kernel, 0, out);
        set_argument(kernel, 1, second);
        for (index, expected) in [
            (0u32, ZE_RESULT_SUCCESS),
            (2, ZE_RESULT_SUCCESS),
            (1, ZE_RESULT_ERROR_DEVICE_LOST),
        ] {
            set_argument(kernel, 2, index);
            assert_eq!(rig.run(kernel), expected);
        }
        assert!(last_error().contains("read of 4 bytes at offset 4 of argument 1"));
    });
    outcome.inspect(child::Outcome::assert_passed);
}

#[test]
fn a_kernel_that_needs_images_fails_when_it_is_created() {
    let rig = Rig::new();
    let module = rig.module(&module_desc(include_bytes!(
        "../../../kernels/cpu/partial.spv"
    )));
    rig.kernel_in(module, c"one");
    let result = ze!(zeKernelCreate(
        module,
        &kernel_desc(c"first_pixel"),
        &mut null_mut()
    ));
    assert_eq!(result, ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
    assert!(last_error().contains("OpTypeImage is not supported"));
}
