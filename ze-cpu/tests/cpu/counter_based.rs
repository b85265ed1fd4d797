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

/// Lists signal and wait for a few events at random, while the host holds some of them back. A model
/// keeps, for each list and each event, the host's events that it depends on.
#[test]
fn events_follow_a_model_through_random_reuse() {
    for seed in 0..30 {
        let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let mut lists = [0, 0, 1].map(|ordinal| (rig.immediate(IN_ORDER, ordinal), 0u64));
        let mut events = [(); 3].map(|()| (counter_based(&rig, 0), 0u64));
        let (mut holds, mut released) = (Vec::new(), 0u64);
        for _ in 0..40 {
            let (list, needs) = &mut lists[random.usize(..3)];
            let ((mut awaited, inherited), signalled) =
                (events[random.usize(..3)], random.usize(..3));
            match random.u32(..5) {
                0 => {
                    *needs |= 1 << holds.len();
                    holds.push(rig.block_on_host_event(*list));
                }
                1 if !holds.is_empty() => {
                    let index = random.usize(..holds.len());
                    ok!(zeEventHostSignal(holds[index]));
                    released |= 1 << index;
                }
                _ => {
                    let (count, (event, state)) = (random.u32(..2), &mut events[signalled]);
                    ok!(zeCommandListAppendBarrier(
                        *list,
                        *event,
                        count,
                        &mut awaited
                    ));
                    *needs |= inherited * u64::from(count);
                    *state = *needs;
                }
            }
            for (event, needs) in events {
                match needs & !released {
                    0 => ok!(zeEventHostSynchronize(event, FOREVER)),
                    _ => assert_eq!(ze!(zeEventQueryStatus(event)), ZE_RESULT_NOT_READY),
                }
            }
        }
        holds.iter().for_each(|&it| ok!(zeEventHostSignal(it)));
        for (list, _) in lists {
            ok!(zeCommandListHostSynchronize(list, FOREVER));
        }
    }
}

#[test]
fn regular_list_waits_for_the_latest_execution_of_another() {
    let rig = Rig::new();
    let flags = ZE_EVENT_POOL_COUNTER_BASED_EXP_FLAG_NON_IMMEDIATE;
    let [mut produced, consumed] = [(); 2].map(|()| counter_based(&rig, flags));
    let desc = ze_command_list_desc_t {
        flags: ZE_COMMAND_LIST_FLAG_IN_ORDER,
        ..Default::default()
    };
    let mut lists = [(); 2].map(|()| {
        let list = get!(zeCommandListCreate(rig.context, rig.device, &desc));
        owned!(rig, list, zeCommandListDestroy())
    });
    let start = rig.block_on_host_event(lists[0]);
    ok!(zeCommandListAppendEventReset(lists[0], start));
    ok!(zeCommandListAppendSignalEvent(lists[0], produced));
    ok!(zeCommandListAppendBarrier(
        lists[1],
        consumed,
        1,
        &mut produced
    ));
    ok!(zeEventDestroy(produced));
    lists.iter().for_each(|&it| ok!(zeCommandListClose(it)));
    let queues = [rig.queue().0, rig.queue().0];
    for _ in 0..3 {
        for (queue, list) in queues.into_iter().zip(&mut lists) {
            ok!(zeCommandQueueExecuteCommandLists(
                queue,
                1,
                list,
                null_mut()
            ));
        }
        let early = ze!(zeEventHostSynchronize(consumed, 2_000_000));
        assert_eq!(early, ZE_RESULT_NOT_READY);
        ok!(zeEventHostSignal(start));
        ok!(zeEventHostSynchronize(consumed, FOREVER));
    }
}
