//! The rules for structures, handles and lifetimes, and how a broken one is reported.

use std::ptr::{self, null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ze_sys::*;

use crate::child;
use crate::support::*;

#[test]
fn bad_structures_are_reported() {
    let (rig, out) = (Rig::new(), &mut null_mut());
    let mut desc = ze_context_desc_t {
        stype: ZE_STRUCTURE_TYPE_FENCE_DESC,
        ..Default::default()
    };
    misuse!(
        zeContextCreate(driver(), &desc, out),
        "stype of `ze_context_desc_t`"
    );
    misuse!(zeContextCreate(driver(), null(), out), "is null");
    desc = Default::default();
    misuse!(zeContextCreate(driver(), &desc, null_mut()), "is null");
    desc.pNext = ptr::without_provenance(usize::MAX);
    misuse!(zeContextCreate(driver(), &desc, out), "pNext is 0xffff");
    desc.pNext = (&raw const desc).cast();
    misuse!(zeContextCreate(driver(), &desc, out), "chain loops");

    let mut properties = ze_device_compute_properties_t {
        stype: ze_structure_type_t(0),
        ..Default::default()
    };
    misuse!(
        zeDeviceGetComputeProperties(rig.device, &mut properties),
        "stype"
    );
    let queue = ze_command_queue_desc_t {
        mode: ze_command_queue_mode_t(9),
        ..Default::default()
    };
    misuse!(
        zeCommandQueueCreate(rig.context, rig.device, &queue, &mut null_mut()),
        "the mode"
    );
}

#[test]
fn bad_handles_are_reported() {
    let rig = Rig::new();
    let event = rig.event();
    misuse!(zeEventHostSignal(null_mut()), "handle is null");
    misuse!(zeEventHostSignal(rig.list.cast()), "refers to command list");
    misuse!(zeDeviceGetStatus(event.cast()), "not a device handle");
    ok!(zeEventDestroy(event));
    rig.event();
    misuse!(zeEventHostSignal(event), "was destroyed");
    misuse!(zeEventDestroy(event), "was destroyed");
}

#[test]
fn objects_of_another_context_are_reported() {
    let (rig, other) = (Rig::new(), Rig::new());
    let (memory, kernel) = (other.device_memory(4), other.kernel(c"count"));
    misuse!(
        zeCommandListAppendSignalEvent(rig.list, other.event()),
        "belongs to context"
    );
    misuse!(zeMemFree(rig.context, memory), "belongs to context");
    misuse!(
        zeCommandListAppendLaunchKernel(rig.list, kernel, &groups(1), NO_EVENT, 0, null_mut()),
        "belongs to context"
    );

    let second: ze_device_handle_t = all!(zeDeviceGet(driver()))[1];
    let narrow = get!(zeContextCreateEx(driver(), &Default::default(), 1, &mut {
        second
    }));
    misuse!(
        zeContextSystemBarrier(narrow, rig.device),
        "without the device `ze-cpu 0`"
    );
    let sub = all!(zeDeviceGetSubDevices(second))[0];
    ok!(zeContextSystemBarrier(narrow, sub));
    ok!(zeContextDestroy(narrow));
}

#[test]
fn parent_destroyed_before_its_children_is_reported() {
    let rig = Rig::new();
    let (pool, module) = (rig.pool(0), rig.module(&module_desc(BASIC)));
    rig.event_in(pool);
    rig.kernel_in(module, c"store");
    misuse!(zeEventPoolDestroy(pool), "destroyed before 1");
    misuse!(zeModuleDestroy(module), "destroyed before 1");
    misuse!(zeCommandQueueDestroy(rig.queue().0), "destroyed before 1");
    rig.device_memory(1);
    rig.host_memory(1);
    misuse!(
        zeContextDestroy(rig.context),
        "leak: 2 allocations, 1 command queue,"
    );
}

#[test]
fn touching_what_is_in_use_is_reported() {
    let rig = Rig::new();
    let ((queue, fence), mut list) = (rig.queue(), rig.regular(0));
    let memory = rig.device_memory(4);
    let kernel = rig.store(memory, 0, 1);
    let host_event = rig.block_on_host_event(list);
    launch(list, kernel);
    ok!(zeCommandListClose(list));
    ok!(zeCommandQueueExecuteCommandLists(
        queue, 1, &mut list, fence
    ));
    ok!(zeCommandListAppendWaitOnEvents(rig.list, 1, &mut {
        host_event
    }));

    misuse!(zeMemFree(rig.context, memory), "in use");
    misuse!(zeKernelDestroy(kernel), "in use");
    misuse!(zeEventDestroy(host_event), "in use");
    misuse!(zeEventHostReset(host_event), "in use");
    misuse!(zeFenceReset(fence), "in use");
    misuse!(zeFenceDestroy(fence), "in use");
    misuse!(zeCommandListReset(list), "in use");
    misuse!(zeCommandListDestroy(list), "in use");
    misuse!(zeCommandListDestroy(rig.list), "in use");
    misuse!(
        zeCommandQueueExecuteCommandLists(queue, 1, &mut list, null_mut()),
        "in use"
    );

    ok!(zeEventHostSignal(host_event));
    ok!(zeFenceHostSynchronize(fence, FOREVER));
    assert_eq!(rig.download::<u32>(memory, 1), [1]);
    ok!(zeMemFree(rig.context, memory));
    misuse!(
        zeCommandQueueExecuteCommandLists(queue, 1, &mut list, null_mut()),
        "no longer exists"
    );
}

#[test]
fn list_in_the_wrong_state_or_place_is_reported() {
    let rig = Rig::new();
    let ((queue, _), (_, other_fence)) = (rig.queue(), rig.queue());
    let (mut list, none) = (rig.regular(0), null_mut());
    misuse!(
        zeCommandQueueExecuteCommandLists(queue, 1, &mut list, none),
        "not closed"
    );
    misuse!(
        zeCommandQueueExecuteCommandLists(queue, 1, &mut { rig.list }, none),
        "immediate"
    );
    misuse!(
        zeCommandQueueExecuteCommandLists(queue, 1, &mut rig.regular(1), none),
        "group 1, not 0"
    );
    misuse!(
        zeCommandListHostSynchronize(list, 0),
        "not an immediate list"
    );
    ok!(zeCommandListClose(list));
    misuse!(
        zeCommandListAppendBarrier(list, NO_EVENT, 0, null_mut()),
        "is closed"
    );
    misuse!(
        zeCommandQueueExecuteCommandLists(queue, 1, &mut list, other_fence),
        "another queue"
    );
    ok!(zeCommandListReset(list));
    ok!(zeCommandListAppendBarrier(list, NO_EVENT, 0, null_mut()));
}

#[test]
fn two_calls_at_once_on_a_list_are_reported() {
    let rig = Rig::new();
    let list = rig.immediate_with(ze_command_queue_desc_t {
        mode: ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS,
        ..Default::default()
    });
    let host_event = rig.event();
    let handles = (list.addr(), host_event.addr());
    let blocked = thread::spawn(move || {
        ok!(zeCommandListAppendWaitOnEvents(
            handles.0 as _,
            1,
            &mut (handles.1 as _)
        ));
    });
    while ze!(zeCommandListHostSynchronize(list, 0)) == ZE_RESULT_SUCCESS {
        thread::yield_now();
    }
    misuse!(
        zeCommandListAppendBarrier(list, NO_EVENT, 0, null_mut()),
        "another thread"
    );
    ok!(zeEventHostSignal(host_event));
    blocked.join().unwrap();
}

#[test]
fn two_calls_at_once_on_a_kernel_or_a_pool_are_reported() {
    /// Has two threads repeat a call until they collide.
    fn race(call: impl Fn(u32) -> ze_result_t + Sync) {
        let collided = AtomicBool::new(false);
        let deadline = Instant::now() + Duration::from_secs(60);
        let repeat = |side| {
            while !collided.load(Relaxed) && Instant::now() < deadline {
                if call(side) != ZE_RESULT_SUCCESS {
                    assert!(last_error().contains("another thread"));
                    collided.store(true, Relaxed);
                }
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| repeat(0));
            repeat(1);
        });
        assert!(collided.into_inner());
    }

    let rig = Rig::new();
    let (kernel, pool) = (rig.kernel(c"store").addr(), rig.pool(0).addr());
    race(|_| ze!(zeKernelSetGroupSize(kernel as _, 1, 1, 1)));
    race(|index| {
        let (mut event, desc) = (
            null_mut(),
            ze_event_desc_t {
                index,
                ..Default::default()
            },
        );
        match ze!(zeEventCreate(pool as _, &desc, &mut event)) {
            ZE_RESULT_SUCCESS => ze!(zeEventDestroy(event)),
            error => error,
        }
    });
}

#[test]
fn bad_events_are_reported() {
    let rig = Rig::new();
    let (pool, out) = (rig.pool(0), &mut null_mut());
    let event = rig.event_in(pool);
    let mut desc = ze_event_desc_t::default();
    misuse!(zeEventCreate(pool, &desc, out), "already has an event");
    desc.index = 2;
    misuse!(zeEventCreate(pool, &desc, out), "index 2 is out of range");
    misuse!(
        zeEventQueryKernelTimestamp(event, &mut Default::default()),
        "without"
    );
    misuse!(
        zeEventPoolCreate(
            rig.context,
            &Default::default(),
            0,
            null_mut(),
            &mut null_mut()
        ),
        "empty"
    );
    ok!(zeEventDestroy(event));
    rig.event_in(pool);
}

#[test]
fn misuse_prints_one_line_and_aborts_in_strict_mode() {
    let body = || misuse!(zeDriverGet(&mut 0, null_mut()), "not been initialised");
    let line = "ze-cpu: misuse: zeDriverGet: the driver has not been initialised\n";
    if let Some(outcome) = child::run(&[], body) {
        outcome.assert_passed();
        assert_eq!(outcome.stderr, line);
    }
    if let Some(outcome) = child::run(&[("ZE_CPU_STRICT", "1")], body) {
        outcome.assert_died_of(libc::SIGABRT);
        assert_eq!(outcome.stderr, line);
    }
}

#[test]
fn leaks_are_counted_and_reported_at_exit() {
    let leak = || {
        let rig = Rig::new();
        rig.host_memory(1);
        std::mem::forget(rig);
        let live = ze_cpu::live_objects();
        assert_eq!((live.allocations, live.total()), (1, 3));
    };
    if let Some(outcome) = child::run(&[("ZE_CPU_STRICT", "1")], leak) {
        outcome.assert_died_of(libc::SIGABRT);
        outcome.assert_printed("misuse: leaked at exit: 1 context, 1 allocation, 1 command list");
    }
    child::passes(&[("ZE_CPU_STRICT", "1"), ("ZE_CPU_EXIT_LEAKS", "0")], leak);
}
