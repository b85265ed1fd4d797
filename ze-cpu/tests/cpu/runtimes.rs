//! What language runtimes such as SYCL's need, beyond the calls that `ze-safe` makes.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::thread;
use std::time::Duration;

use ze_sys::*;

use crate::child;
use crate::support::*;

/// Signals a host event from another thread, after the caller has had time to block.
fn signal_soon(event: ze_event_handle_t) -> thread::JoinHandle<()> {
    let event = event.expose_provenance();
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(20));
        ok!(zeEventHostSignal(std::ptr::with_exposed_provenance_mut(
            event
        )));
    })
}

#[test]
fn device_can_report_itself_as_a_gpu() {
    child::passes(&[("ZE_CPU_DEVICE_TYPE", "gpu")], || {
        let properties: ze_device_properties_t = get!(zeDeviceGetProperties(Rig::new().device));
        assert_eq!(properties.type_, ZE_DEVICE_TYPE_GPU);
    });
}

#[test]
fn what_is_not_implemented_is_refused_on_creation() {
    let rig = Rig::new();
    let refused = |result, what: &str| {
        assert_eq!(result, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
        assert!(last_error().contains(what), "{}", last_error());
    };
    let allocate = |desc| ze!(zeMemAllocHost(rig.context, &desc, 64, 0, &mut null_mut()));
    let export = ze_external_memory_export_desc_t::default();
    let chained = ze_host_mem_alloc_desc_t {
        pNext: (&raw const export).cast(),
        ..Default::default()
    };
    refused(allocate(chained), "EXTERNAL_MEMORY_EXPORT_DESC");
    refused(
        allocate(ze_host_mem_alloc_desc_t {
            flags: 1 << 29,
            ..Default::default()
        }),
        "0x20000000",
    );

    let cooperative = ze_command_list_append_launch_kernel_param_cooperative_desc_t {
        isCooperative: 1,
        ..Default::default()
    };
    let (kernel, chain) = (rig.kernel(c"count"), (&raw const cooperative).cast());
    refused(
        ze!(zeCommandListAppendLaunchKernelWithParameters(
            rig.list,
            kernel,
            &groups(1),
            chain,
            NO_EVENT,
            0,
            null_mut()
        )),
        "cooperative",
    );

    let hint = ze_memory_compression_hints_ext_desc_t::default();
    let hinted = ze_device_mem_alloc_desc_t {
        pNext: (&raw const hint).cast(),
        ..Default::default()
    };
    rig.device_memory_with(&hinted, 64);
}

#[test]
fn query_fills_in_float_atomics_and_leaves_an_unknown_structure_untouched() {
    let mut atomics = ze_float_atomic_ext_properties_t::default();
    let mut unknown = ze_device_ip_version_ext_t {
        pNext: (&raw mut atomics).cast(),
        ipVersion: 77,
        ..Default::default()
    };
    let mut properties = ze_device_module_properties_t {
        pNext: (&raw mut unknown).cast(),
        ..Default::default()
    };
    ok!(zeDeviceGetModuleProperties(
        Rig::new().device,
        &mut properties
    ));
    assert_eq!(unknown.ipVersion, 77);
    assert_eq!(
        [atomics.fp16Flags, atomics.fp32Flags, atomics.fp64Flags],
        [0x7_0007; 3]
    );
}

#[test]
fn empty_transfers_succeed_and_signal_their_events() {
    let rig = Rig::new();
    let (memory, events) = (rig.upload(&[1u8; 4]), [(); 3].map(|()| rig.event()));
    let (list, empty, none) = (rig.list, &region([0; 3], [0, 1, 1]), null_mut());
    ok!(zeCommandListAppendMemoryCopy(
        list,
        memory,
        null(),
        0,
        events[0],
        0,
        none
    ));
    ok!(zeCommandListAppendMemoryFill(
        list,
        memory,
        [9u8].as_ptr().cast(),
        1,
        0,
        events[1],
        0,
        none
    ));
    ok!(zeCommandListAppendMemoryCopyRegion(
        list, memory, empty, 0, 0, memory, empty, 0, 0, events[2], 0, none
    ));
    for event in events {
        ok!(zeEventHostSynchronize(event, FOREVER));
    }
    assert_eq!(rig.download::<u8>(memory, 4), [1; 4]);
}

#[test]
fn launch_takes_its_arguments_and_a_barrier_its_ranges() {
    let rig = Rig::new();
    let (kernel, mut data, mut local_size) = (
        rig.kernel(c"reverse"),
        rig.upload(&[1u32, 2, 3, 4]),
        16usize,
    );
    let mut values: [*mut c_void; 2] = [(&raw mut data).cast(), (&raw mut local_size).cast()];
    let size = ze_group_size_t {
        groupSizeX: 4,
        groupSizeY: 1,
        groupSizeZ: 1,
    };
    let (list, done, none) = (rig.immediate(0, 0), rig.event(), null_mut());
    ok!(zeCommandListAppendLaunchKernelWithArguments(
        list,
        kernel,
        groups(1),
        size,
        values.as_mut_ptr(),
        null(),
        NO_EVENT,
        0,
        none
    ));
    let range = &mut data.cast_const();
    misuse!(
        zeCommandListAppendMemoryRangesBarrier(list, 1, &17, range, done, 0, none),
        "out of the bounds"
    );
    ok!(zeCommandListAppendMemoryRangesBarrier(
        list, 1, &16, range, done, 0, none
    ));
    ok!(zeEventHostSynchronize(done, FOREVER));
    assert_eq!(rig.download::<u32>(data, 4), [4, 3, 2, 1]);
}

#[test]
fn kernel_lists_its_attributes_and_takes_a_cache_setting() {
    let rig = Rig::new();
    let (kernel, mut size) = (rig.kernel(c"reverse"), 0);
    ok!(zeKernelGetSourceAttributes(kernel, &mut size, null_mut()));
    let mut buffer = vec![1; size as usize];
    ok!(zeKernelGetSourceAttributes(
        kernel,
        &mut size,
        &mut buffer.as_mut_ptr()
    ));
    assert_eq!(text(&buffer), "reqd_work_group_size(4,1,1)");
    ok!(zeKernelSetCacheConfig(
        kernel,
        ZE_CACHE_CONFIG_FLAG_LARGE_SLM
    ));
    misuse!(zeKernelSetCacheConfig(kernel, 4), "the flags");
}

#[test]
fn appended_query_writes_the_times_that_the_host_reads() {
    let rig = Rig::new();
    let mut event = rig.event_in(rig.pool(ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP));
    let (out, none) = (rig.upload(&[0u64; 8]), null_mut());
    ok!(zeCommandListAppendSignalEvent(rig.list, event));
    ok!(zeCommandListAppendQueryKernelTimestamps(
        rig.list, 1, &mut event, out, &32, NO_EVENT, 0, none
    ));
    misuse!(
        zeCommandListAppendQueryKernelTimestamps(
            rig.list, 1, &mut event, out, &64, NO_EVENT, 0, none
        ),
        "out of the bounds"
    );
    let written = rig.download::<u64>(out, 8);
    let times: ze_kernel_timestamp_result_t = get!(zeEventQueryKernelTimestamp(event));
    let (start, end) = (times.global.kernelStart, times.global.kernelEnd);
    assert_eq!(written, [0, 0, 0, 0, start, end, start, end]);
}

#[test]
fn free_waits_for_the_work_that_uses_the_memory_or_is_deferred_until_after_it() {
    let rig = Rig::new();
    let blocking = ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE;
    for policy in [blocking, ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE] {
        // The kernel reaches the memory only through a pointer in a table.
        let memory = rig.upload(&[5u32]);
        let (table, out, kernel) = (
            rig.upload(&[memory]),
            rig.upload(&[0u32]),
            rig.kernel(c"load_through"),
        );
        set_argument(kernel, 0, table);
        set_argument(kernel, 1, out);
        ok!(zeKernelSetIndirectAccess(
            kernel,
            ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE
        ));
        let host_event = rig.block_on_host_event(rig.list);
        launch(rig.list, kernel);
        let early_signal = (policy == blocking).then(|| signal_soon(host_event));
        let desc = ze_memory_free_ext_desc_t {
            freePolicy: policy,
            ..Default::default()
        };
        ok!(zeMemFreeExt(rig.context, &desc, memory));
        misuse!(zeMemFree(rig.context, memory), "was freed");
        early_signal
            .unwrap_or_else(|| signal_soon(host_event))
            .join()
            .unwrap();
        assert_eq!(rig.download::<u32>(out, 1), [5]);
        if policy != blocking {
            assert_eq!(rig.run(kernel), ZE_RESULT_ERROR_DEVICE_LOST);
            assert!(last_error().contains("freed"), "{}", last_error());
        }
    }
}

#[test]
fn device_waits_for_every_context_and_the_default_context_is_no_leak() {
    child::passes(&[("ZE_CPU_STRICT", "1")], || {
        let context = ze!(zeDriverGetDefaultContext(driver()));
        assert_eq!(ze!(zeDriverGetDefaultContext(driver())), context);
        let memory = get!(zeMemAllocHost(context, &Default::default(), 4, 0));
        ok!(zeMemFree(context, memory));

        let rigs = [Rig::new(), Rig::new()];
        let signals = rigs
            .each_ref()
            .map(|rig| signal_soon(rig.block_on_host_event(rig.list)));
        ok!(zeDeviceSynchronize(rigs[0].device));
        for (rig, signal) in rigs.iter().zip(signals) {
            ok!(zeCommandListHostSynchronize(rig.list, 0));
            signal.join().unwrap();
        }
    });
    let context = ze!(zeDriverGetDefaultContext(driver()));
    misuse!(zeContextDestroy(context), "default context");
}

#[cfg(feature = "loadable")]
#[test]
fn kernels_fault_is_printed_only_under_a_loader() {
    for under_loader in [false, true] {
        let outcome = child::run(&[("UNDER_LOADER", &under_loader.to_string())], || {
            if under_loader {
                act_as_loader();
            }
            let rig = Rig::new();
            let kernel = rig.store(rig.device_memory(4), 1, 0);
            assert_eq!(rig.run(kernel), ZE_RESULT_ERROR_DEVICE_LOST);
        });
        if let Some(outcome) = outcome {
            outcome.assert_passed();
            let report = "ze-cpu: kernel `store` accessed memory out of bounds";
            assert_eq!(outcome.stderr.contains(report), under_loader);
        }
    }
}

#[test]
fn host_pointer_makes_host_memory_of_the_applications_pages() {
    #[repr(align(65536))]
    struct Pages([u8; 65536]);
    let (rig, mut pages) = (Rig::new(), Box::new(Pages([7; 65536])));
    let start = pages.0.as_mut_ptr().cast::<c_void>();
    let desc = ze_host_mem_alloc_desc_t {
        flags: 1 << 30,
        ..Default::default()
    };
    let allocate = |mut at| (ze!(zeMemAllocHost(rig.context, &desc, 64, 0, &mut at)), at);
    assert_eq!(
        allocate(start.wrapping_byte_add(8)).0,
        ZE_RESULT_ERROR_INVALID_ARGUMENT
    );
    // Once the allocation has been freed, the pages can be used again.
    for value in [1u8, 2] {
        assert_eq!(allocate(start), (ZE_RESULT_SUCCESS, start));
        assert_eq!(allocate(start).0, ZE_RESULT_ERROR_INVALID_ARGUMENT);
        rig.copy(start, (&raw const value).cast(), 1);
        rig.synchronize();
        ok!(zeMemFree(rig.context, start));
    }
    assert_eq!(pages.0[..2], [2, 7]);
}
