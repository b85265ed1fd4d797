//! Lists, queues, events and time.

use std::collections::BTreeSet;
use std::ptr::null_mut;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ze_sys::*;

use crate::child;
use crate::support::*;

#[test]
fn waits_time_out_while_work_is_held_back() {
    let rig = Rig::new();
    let (memory, done) = (rig.host_memory(1), rig.event());
    let host_event = rig.block_on_host_event(rig.list);
    fill(rig.list, memory, &[7], 1);
    ok!(zeCommandListAppendSignalEvent(rig.list, done));

    assert_eq!(
        ze!(zeCommandListHostSynchronize(rig.list, 0)),
        ZE_RESULT_NOT_READY
    );
    assert_eq!(ze!(zeEventQueryStatus(done)), ZE_RESULT_NOT_READY);
    let start = Instant::now();
    assert_eq!(
        ze!(zeEventHostSynchronize(done, 5_000_000)),
        ZE_RESULT_NOT_READY
    );
    assert!(start.elapsed() >= Duration::from_millis(5));
    assert_eq!(peek(memory), fresh_byte());

    ok!(zeEventHostSignal(host_event));
    ok!(zeEventHostSynchronize(done, FOREVER - 1));
    assert_eq!(peek(memory), 7);
    ok!(zeCommandListAppendEventReset(rig.list, done));
    rig.synchronize();
    assert_eq!(ze!(zeEventQueryStatus(done)), ZE_RESULT_NOT_READY);
}

#[test]
fn one_list_waits_for_a_signal_that_another_submits_later() {
    let rig = Rig::new();
    let (memory, copier) = (rig.device_memory(2), rig.immediate(0, 1));
    let host_event = rig.block_on_host_event(rig.list);
    fill(rig.list, memory, &[1], 1);
    fill(copier, memory, &[2], 2);
    ok!(zeCommandListAppendBarrier(
        copier,
        host_event,
        0,
        null_mut()
    ));
    assert_eq!(rig.download::<u8>(memory, 2), [1, 2]);
}

#[test]
fn synchronous_list_has_finished_when_the_append_returns() {
    let rig = Rig::new();
    let list = rig.immediate_with(ze_command_queue_desc_t {
        mode: ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS,
        ..Default::default()
    });
    let memory = rig.host_memory(1 << 20);
    fill(list, memory, &[3], 1 << 20);
    assert_eq!(peek(memory.wrapping_add((1 << 20) - 1)), 3);
}

#[test]
fn recorded_list_runs_at_each_submission_and_not_before() {
    let rig = Rig::new();
    let ((queue, fence), mut list) = (rig.queue(), rig.regular(0));
    let memory = rig.host_memory(1);
    fill(list, memory, &[9], 1);
    ok!(zeCommandListClose(list));
    for _ in 0..2 {
        assert_ne!(peek(memory), 9);
        assert_eq!(ze!(zeFenceQueryStatus(fence)), ZE_RESULT_NOT_READY);
        ok!(zeCommandQueueExecuteCommandLists(
            queue, 1, &mut list, fence
        ));
        ok!(zeFenceHostSynchronize(fence, FOREVER));
        assert_eq!(peek(memory), 9);
        ok!(zeCommandQueueSynchronize(queue, 0));
        ok!(zeFenceReset(fence));
        rig.copy(memory, [0u8].as_ptr().cast(), 1);
    }
    let done = rig.event();
    ok!(zeCommandListImmediateAppendCommandListsExp(
        rig.list,
        1,
        &mut list,
        done,
        0,
        null_mut()
    ));
    ok!(zeEventHostSynchronize(done, FOREVER));
    assert_eq!(peek(memory), 9);
}

#[test]
fn all_that_a_command_used_can_be_destroyed_once_its_event_is_seen() {
    child::passes(&[("ZE_CPU_STRICT", "1")], || {
        for _ in 0..300 {
            let rig = Rig::new();
            let (done, to, from) = (rig.event(), rig.device_memory(8), rig.host_memory(8));
            ok!(zeCommandListAppendMemoryCopy(
                rig.list,
                to,
                from,
                8,
                done,
                0,
                null_mut()
            ));
            while ze!(zeEventQueryStatus(done)) == ZE_RESULT_NOT_READY {
                thread::yield_now();
            }
        }
        assert_eq!(ze_cpu::live_objects().total(), 0);
    });
}

#[test]
fn other_threads_may_wait_on_a_list_while_one_appends() {
    let rig = Rig::new();
    let (list, memory) = (rig.list.addr(), rig.host_memory(1));
    thread::scope(|scope| {
        for timeout in [FOREVER, 10_000_000_000] {
            let wait = move |_| ok!(zeCommandListHostSynchronize(list as _, timeout));
            scope.spawn(move || (0..2000).for_each(wait));
        }
        (0..=5000).for_each(|value| fill(rig.list, memory, &[(value % 251) as u8], 1));
    });
    rig.synchronize();
    assert_eq!(peek(memory), (5000 % 251) as u8);
}

#[test]
fn timestamps_lie_between_two_readings_of_the_clock() {
    let rig = Rig::new();
    let now = || -> u64 { get!(zeDeviceGetGlobalTimestamps(rig.device, &mut 0)) };
    let event = rig.event_in(rig.pool(ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP));
    let (to, from) = (rig.device_memory(1 << 20), rig.host_memory(1 << 20));
    let unready = ze!(zeEventQueryKernelTimestamp(event, &mut Default::default()));
    assert_eq!(unready, ZE_RESULT_NOT_READY);

    let before = now();
    ok!(zeCommandListAppendMemoryCopy(
        rig.list,
        to,
        from,
        1 << 20,
        event,
        0,
        null_mut()
    ));
    ok!(zeCommandListAppendWriteGlobalTimestamp(
        rig.list,
        to.cast(),
        null_mut(),
        0,
        null_mut()
    ));
    let written = rig.download::<u64>(to, 1)[0];
    let times: ze_kernel_timestamp_result_t = get!(zeEventQueryKernelTimestamp(event));
    let [start, end] = [times.global.kernelStart, times.global.kernelEnd];
    assert!(start.max(end) <= u32::MAX.into());
    let ticks = [start, end, written, now()].map(|it| it.wrapping_sub(before) as u32);
    assert!(ticks.is_sorted() && ticks[0] < ticks[1], "{ticks:?}");
}

/// The final values of a byte, over many runs of a list that writes 1 to it and then 2.
fn outcomes(flags: u32, between: impl Fn(&Rig, ze_command_list_handle_t)) -> Vec<u8> {
    let rig = Rig::new();
    let (list, memory) = (rig.immediate(flags, 0), rig.host_memory(1));
    let run = |_| {
        let host_event = rig.block_on_host_event(list);
        fill(list, memory, &[1], 1);
        between(&rig, list);
        fill(list, memory, &[2], 1);
        ok!(zeEventHostSignal(host_event));
        ok!(zeCommandListHostSynchronize(list, FOREVER));
        peek(memory)
    };
    Vec::from_iter((0..40).map(run).collect::<BTreeSet<_>>())
}

#[test]
fn seeded_mode_reorders_only_what_the_spec_leaves_unordered() {
    child::passes(&[("ZE_CPU_SEED", "1")], || {
        assert_eq!(outcomes(0, |_, _| ()), [1, 2]);
        assert_eq!(outcomes(ZE_COMMAND_QUEUE_FLAG_IN_ORDER, |_, _| ()), [2]);
        let barrier =
            |_: &Rig, list| ok!(zeCommandListAppendBarrier(list, null_mut(), 0, null_mut()));
        assert_eq!(outcomes(0, barrier), [2]);
        let wait_for_another =
            |rig: &Rig, list| ok!(zeEventHostSignal(rig.block_on_host_event(list)));
        assert_eq!(outcomes(0, wait_for_another), [1, 2]);
    });
    child::passes(&[], || assert_eq!(outcomes(0, |_, _| ()), [2]));
}

#[test]
fn seeded_mode_shows_a_missing_wait_between_lists() {
    child::passes(&[("ZE_CPU_SEED", "2")], || {
        let rig = Rig::new();
        let (other, memory) = (rig.immediate(0, 1), rig.host_memory(1));
        let is_overtaken = |_| {
            fill(other, memory, &[1], 1);
            fill(rig.list, memory, &[2], 1);
            ok!(zeCommandListHostSynchronize(other, FOREVER));
            rig.synchronize();
            peek(memory) == 1
        };
        assert!((0..200).any(is_overtaken));
    });
}

#[test]
fn idle_and_blocked_threads_never_wake() {
    child::passes(&[], || {
        let rig = Rig::new();
        rig.upload(&[0]);
        let list = rig.immediate(0, 0);
        let host_event = rig.block_on_host_event(list);
        let activity = || {
            thread::sleep(Duration::from_millis(100));
            let threads = fs::read_dir("/proc/self/task").unwrap();
            let read = |path: std::path::PathBuf| fs::read_to_string(path.join("status")).unwrap();
            let ours = threads
                .map(|it| read(it.unwrap().path()))
                .filter(|it| it.contains("ze-cpu"));
            let is_activity = |line: &&str| line.starts_with("State") || line.contains("ctxt");
            ours.map(|it| it.lines().filter(is_activity).collect())
                .collect::<Vec<String>>()
        };
        let is_asleep = |threads: &Vec<String>| threads.iter().all(|it| it.contains("sleeping"));
        let asleep = (0..100).map(|_| activity()).find(is_asleep).unwrap();
        assert_eq!(asleep.len(), 2);
        assert_eq!(activity(), asleep);
        ok!(zeEventHostSignal(host_event));
        ok!(zeCommandListHostSynchronize(list, FOREVER));
    });
}
