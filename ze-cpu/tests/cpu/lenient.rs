//! `ZE_CPU_LENIENT`, with which the misuses that Intel's driver tolerates are only warnings.

use std::ptr::null_mut;

use ze_sys::*;

use crate::child;
use crate::support::*;

/// Asserts that `body` passes even in strict mode, and prints each of these warnings once.
fn warns(warnings: &[&str], body: impl FnOnce()) {
    let Some(outcome) = child::run(&[("ZE_CPU_LENIENT", "1"), ("ZE_CPU_STRICT", "1")], body) else {
        return;
    };
    outcome.assert_passed();
    let lines = outcome.stderr.lines();
    for warning in warnings {
        let is_it = |line: &&str| line.starts_with("ze-cpu: warning: ") && line.contains(warning);
        assert_eq!(lines.clone().filter(is_it).count(), 1, "{}", outcome.stderr);
    }
}

#[test]
fn objects_may_be_destroyed_before_those_made_from_them() {
    warns(&["zeEventPoolDestroy", "zeContextDestroy"], || {
        let context = get!(zeContextCreate(driver(), &Default::default()));
        let desc = ze_event_pool_desc_t {
            count: 1,
            ..Default::default()
        };
        let pool = get!(zeEventPoolCreate(context, &desc, 0, null_mut()));
        let event = get!(zeEventCreate(pool, &Default::default()));
        ok!(zeContextDestroy(context));
        ok!(zeEventPoolDestroy(pool));
        ok!(zeEventDestroy(event));
    });
}

#[test]
fn memory_kernels_and_events_work_in_another_context() {
    warns(
        &[
            "zeKernelSetArgumentValue",
            "zeCommandListAppendWaitOnEvents",
        ],
        || {
            let (first, second) = (Rig::new(), Rig::new());
            let (out, mut event) = (first.upload(&[0u32]), first.event());
            ok!(zeCommandListAppendWaitOnEvents(second.list, 1, &mut event));
            launch(second.list, second.store(out, 0, 7));
            assert_eq!(
                ze!(zeCommandListHostSynchronize(second.list, 2_000_000)),
                ZE_RESULT_NOT_READY
            );
            ok!(zeCommandListAppendSignalEvent(first.list, event));
            second.synchronize();
            assert_eq!(second.download::<u32>(out, 1), [7]);
            assert_eq!(second.run(first.store(out, 0, 8)), ZE_RESULT_SUCCESS);
            assert_eq!(first.download::<u32>(out, 1), [8]);
        },
    );
}

#[test]
fn argument_of_another_size_is_cut_or_padded() {
    warns(&["takes 8 bytes, not 4"], || {
        let rig = Rig::new();
        let out = rig.upload(&[0u32; 2]);
        let kernel = rig.store(out, 0, 0);
        set_argument(kernel, 1, 1u32);
        set_argument(kernel, 2, 0x1_0000_0005u64);
        assert_eq!(rig.run(kernel), ZE_RESULT_SUCCESS);
        assert_eq!(rig.download::<u32>(out, 2), [0, 5]);
    });
}

#[test]
fn stype_may_be_zero_but_not_another_type() {
    let outcome = child::run(&[("ZE_CPU_LENIENT", "1")], || {
        let device = Rig::new().device;
        let with = |stype| ze_device_compute_properties_t {
            stype,
            ..Default::default()
        };
        let mut properties = with(ze_structure_type_t(0));
        ok!(zeDeviceGetComputeProperties(device, &mut properties));
        assert_eq!(properties.maxTotalGroupSize, 1024);
        let mut wrong = with(ZE_STRUCTURE_TYPE_FENCE_DESC);
        misuse!(zeDeviceGetComputeProperties(device, &mut wrong), "stype");
    });
    if let Some(outcome) = outcome {
        outcome.assert_passed();
        outcome.assert_printed("warning: zeDeviceGetComputeProperties: the stype");
    }
}
