//! Events that the application creates counter-based, as SYCL's newer adapter does.

use std::ptr::null_mut;

use ze_sys::*;

use crate::support::*;

const IN_ORDER: u32 = ZE_COMMAND_QUEUE_FLAG_IN_ORDER;

fn counter_based(rig: &Rig, flags: u32) -> ze_event_handle_t {
    let extension = ze_event_pool_counter_based_exp_desc_t {
        flags,
        ..Default::default()
    };
    let desc = ze_event_pool_desc_t {
        pNext: (&raw const extension).cast(),
        count: 1,
        ..Default::default()
    };
    let pool = get!(zeEventPoolCreate(rig.context, &desc, 0, null_mut()));
    rig.event_in(owned!(rig, pool, zeEventPoolDestroy()))
}

#[test]
fn event_starts_signalled_and_is_reused_with_no_reset() {
    let rig = Rig::new();
    let desc = Default::default();
    let with_no_pool = get!(zeEventCounterBasedCreate(rig.context, rig.device, &desc));
    for event in [
        counter_based(&rig, 0),
        owned!(rig, with_no_pool, zeEventDestroy()),
    ] {
        ok!(zeEventQueryStatus(event));
        for _ in 0..2 {
            let host_event = rig.block_on_host_event(rig.list);
            ok!(zeCommandListAppendSignalEvent(rig.list, event));
            assert_eq!(ze!(zeEventQueryStatus(event)), ZE_RESULT_NOT_READY);
            ok!(zeEventHostSignal(host_event));
            ok!(zeEventHostSynchronize(event, FOREVER));
        }
    }
}

#[test]
fn wait_keeps_its_point_when_the_event_is_reused_or_destroyed() {
    let rig = Rig::new();
    let (mut event, waiter, other) = (
        counter_based(&rig, 0),
        rig.immediate(0, 0),
        rig.immediate(IN_ORDER, 0),
    );
    let host_event = rig.block_on_host_event(rig.list);
    ok!(zeCommandListAppendSignalEvent(rig.list, event));
    ok!(zeCommandListAppendWaitOnEvents(waiter, 1, &mut event));
    ok!(zeCommandListAppendSignalEvent(other, event));
    ok!(zeEventHostSynchronize(event, FOREVER));
    ok!(zeEventDestroy(event));
    assert_eq!(
        ze!(zeCommandListHostSynchronize(waiter, 2_000_000)),
        ZE_RESULT_NOT_READY
    );
    ok!(zeEventHostSignal(host_event));
    ok!(zeCommandListHostSynchronize(waiter, FOREVER));
    rig.synchronize();
}

#[test]
fn each_execution_of_a_regular_list_is_a_new_point() {
    let rig = Rig::new();
    let mut event = counter_based(&rig, ZE_EVENT_POOL_COUNTER_BASED_EXP_FLAG_NON_IMMEDIATE);
    let desc = ze_command_list_desc_t {
        flags: ZE_COMMAND_LIST_FLAG_IN_ORDER,
        ..Default::default()
    };
    let list = get!(zeCommandListCreate(rig.context, rig.device, &desc));
    let mut list = owned!(rig, list, zeCommandListDestroy());
    let (queue, _) = rig.queue();
    let start = rig.block_on_host_event(list);
    ok!(zeCommandListAppendEventReset(list, start));
    ok!(zeCommandListAppendSignalEvent(list, event));
    ok!(zeCommandListClose(list));
    let mut execute = || {
        ok!(zeCommandQueueExecuteCommandLists(
            queue,
            1,
            &mut list,
            null_mut()
        ));
    };
    let finish = || {
        ok!(zeEventHostSignal(start));
        ok!(zeCommandQueueSynchronize(queue, FOREVER));
    };
    execute();
    finish();

    // This wait is for the first execution, though it runs during the second.
    let held = rig.block_on_host_event(rig.list);
    ok!(zeCommandListAppendWaitOnEvents(rig.list, 1, &mut event));
    execute();
    ok!(zeEventHostSignal(held));
    rig.synchronize();
    assert_eq!(ze!(zeEventQueryStatus(event)), ZE_RESULT_NOT_READY);
    finish();
    ok!(zeEventQueryStatus(event));
}

#[test]
fn only_an_in_order_list_of_the_right_kind_may_change_the_event() {
    let rig = Rig::new();
    let event = counter_based(&rig, 0);
    let for_regular = counter_based(&rig, ZE_EVENT_POOL_COUNTER_BASED_EXP_FLAG_NON_IMMEDIATE);
    misuse!(zeEventHostSignal(event), "the host can't signal it");
    misuse!(zeEventHostReset(event), "can't be reset");
    misuse!(
        zeCommandListAppendEventReset(rig.list, event),
        "can't be reset"
    );
    misuse!(
        zeCommandListAppendSignalEvent(rig.immediate(0, 0), event),
        "only an in-order list"
    );
    misuse!(
        zeCommandListAppendSignalEvent(rig.list, for_regular),
        "its flag IMMEDIATE"
    );
    ok!(zeEventQueryStatus(event));
}
