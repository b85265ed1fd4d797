//! The behaviours of Intel's driver that `ZE_CPU_QUIRKS` turns on.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::thread;
use std::time::{Duration, Instant};

use ze_sys::*;

use crate::child;
use crate::support::*;

/// A time-out, in nanoseconds, for a wait that is expected to fail.
const BRIEFLY: u64 = 50_000_000;
const COPY_GROUP: u32 = 1;

/// Runs `test` with the quirk on, with no setting, and with the quirk turned on and off again. It
/// tells the test whether the quirk is on.
fn with_and_without(quirk: &str, test: impl Fn(bool)) {
    child::passes(&[("ZE_CPU_QUIRKS", quirk)], || test(true));
    child::passes(&[], || test(false));
    child::passes(&[("ZE_CPU_QUIRKS", &format!("{quirk}, -{quirk}"))], || {
        test(false)
    });
}

/// Tells whether `call` waits for `host_event`, which another thread signals if the call takes long.
fn waits_for(host_event: ze_event_handle_t, is_expected: bool, call: impl FnOnce()) -> bool {
    let patience = Duration::from_millis(if is_expected { 50 } else { 30_000 });
    let (returned, has_returned) = std::sync::mpsc::channel::<()>();
    let address = host_event.expose_provenance();
    let signaller = thread::spawn(move || {
        let _ = has_returned.recv_timeout(patience);
        ok!(zeEventHostSignal(std::ptr::with_exposed_provenance_mut(
            address
        )));
    });
    call();
    let has_waited = ze!(zeEventQueryStatus(host_event)) == ZE_RESULT_SUCCESS;
    drop(returned);
    signaller.join().unwrap();
    has_waited
}

fn append_copy(
    list: ze_command_list_handle_t,
    to: *mut c_void,
    from: *mut c_void,
    size: usize,
) -> ze_result_t {
    ze!(zeCommandListAppendMemoryCopy(
        list,
        to,
        from,
        size,
        NO_EVENT,
        0,
        null_mut()
    ))
}

/// Launches a kernel that writes out of bounds, with an event that is therefore never signalled.
fn launch_failing_kernel(rig: &Rig) -> ze_event_handle_t {
    let (kernel, event) = (rig.store(rig.device_memory(4), 1, 0), rig.event());
    ok!(zeCommandListAppendLaunchKernel(
        rig.list,
        kernel,
        &groups(1),
        event,
        0,
        null_mut()
    ));
    event
}

#[test]
fn blocked_list_holds_back_later_work_of_its_engine_in_every_context() {
    with_and_without("shared_queue", |is_on| {
        let (rig, other) = (Rig::new(), Rig::new());
        let (memory, copier) = (other.host_memory(2), other.immediate(0, COPY_GROUP));
        let host_event = rig.block_on_host_event(rig.list);
        fill(other.list, memory, &[1], 1);
        fill(copier, memory.wrapping_byte_add(1), &[2], 1);
        ok!(zeCommandListHostSynchronize(copier, FOREVER));
        if is_on {
            let result = ze!(zeCommandListHostSynchronize(other.list, BRIEFLY));
            assert_eq!((result, peek(memory)), (ZE_RESULT_NOT_READY, fresh_byte()));
            ok!(zeEventHostSignal(host_event));
        }
        other.synchronize();
        assert_eq!(peek(memory), 1);
        ok!(zeEventHostSignal(host_event));
        rig.synchronize();
    });
}

#[test]
fn shared_queue_runs_work_in_the_order_of_submission_even_with_a_seed() {
    child::passes(&[("ZE_CPU_QUIRKS", "all"), ("ZE_CPU_SEED", "1")], || {
        let rig = Rig::new();
        let (memory, lists) = (rig.host_memory(64), [rig.list, rig.immediate(0, 0)]);
        for index in 0..64 {
            let list = lists[usize::from(index % 3 > 0)];
            fill(
                list,
                memory.wrapping_byte_add(index),
                &[index as u8],
                64 - index,
            );
        }
        rig.synchronize();
        assert!((0..64).all(|index| peek(memory.wrapping_byte_add(index)) == index as u8));
    });
}

#[test]
fn work_of_a_lost_context_leaves_the_shared_queue() {
    child::passes(&[("ZE_CPU_QUIRKS", "shared_queue")], || {
        let (rig, other) = (Rig::new(), Rig::new());
        let (memory, host_event) = (rig.host_memory(1), rig.block_on_host_event(rig.list));
        launch_failing_kernel(&rig);
        fill(rig.list, memory, &[1], 1);
        ok!(zeEventHostSignal(host_event));
        assert_eq!(other.download::<u8>(other.upload(&[7u8]), 1), [7]);
        assert_eq!(peek(memory), fresh_byte());
    });
}

#[test]
fn destroying_an_idle_immediate_list_waits_for_its_engine() {
    with_and_without("destroy_waits_for_engine", |is_on| {
        let rig = Rig::new();
        for (group, is_expected) in [(0, is_on), (COPY_GROUP, false)] {
            let (idle, host_event) = (rig.immediate(0, group), rig.block_on_host_event(rig.list));
            let destroy = || ok!(zeCommandListDestroy(idle));
            assert_eq!(waits_for(host_event, is_expected, destroy), is_expected);
            rig.synchronize();
        }
    });
}

/// Has `list` signal the event, and then resets it from the host.
fn use_and_reset(list: ze_command_list_handle_t, event: ze_event_handle_t) {
    ok!(zeCommandListAppendBarrier(list, event, 0, null_mut()));
    ok!(zeCommandListHostSynchronize(list, FOREVER));
    ok!(zeEventHostReset(event));
}

#[test]
fn event_from_an_in_order_immediate_list_reads_as_done_once_a_regular_list_records_it() {
    with_and_without("counter_based_events", |is_on| {
        let rig = Rig::new();
        let (event, regular_event) = (rig.event(), rig.event());
        use_and_reset(rig.immediate(0, 0), regular_event);
        for (event, is_stale) in [(event, is_on), (regular_event, false)] {
            use_and_reset(rig.list, event);
            ok!(zeCommandListAppendBarrier(
                rig.regular(0),
                event,
                0,
                null_mut()
            ));
            let is_done = ze!(zeEventQueryStatus(event)) == ZE_RESULT_SUCCESS;
            assert_eq!(is_done, is_stale);
            ok!(zeEventHostReset(event));
            assert_eq!(ze!(zeEventQueryStatus(event)), ZE_RESULT_NOT_READY);
        }
    });
}

#[test]
fn counter_based_event_works_only_for_the_next_signal_of_an_in_order_list() {
    child::passes(&[("ZE_CPU_QUIRKS", "counter_based_events")], || {
        let rig = Rig::new();
        let mut event = rig.event();
        use_and_reset(rig.list, event);
        ok!(zeEventQueryStatus(event));
        assert_eq!(
            ze!(zeEventHostSignal(event)),
            ZE_RESULT_ERROR_UNSUPPORTED_FEATURE
        );
        let wait = ze!(zeCommandListAppendWaitOnEvents(rig.list, 1, &mut event));
        assert_eq!(wait, ZE_RESULT_ERROR_INVALID_ARGUMENT);
        assert!(last_error().contains("became counter-based"));

        let host_event = rig.block_on_host_event(rig.list);
        ok!(zeCommandListAppendSignalEvent(rig.list, event));
        assert_eq!(ze!(zeEventQueryStatus(event)), ZE_RESULT_NOT_READY);
        ok!(zeEventHostSignal(host_event));
        ok!(zeEventHostSynchronize(event, FOREVER));
    });
}

#[test]
fn small_copy_with_ordinary_memory_blocks_until_the_list_is_idle() {
    with_and_without("small_copies_block", |is_on| {
        let rig = Rig::new();
        let (device, mut host) = (rig.device_memory(1025), [0u8; 1025]);
        for (size, is_expected) in [(1024, is_on), (1025, false)] {
            let (host_event, host) = (rig.block_on_host_event(rig.list), host.as_mut_ptr().cast());
            let copy = || assert_eq!(append_copy(rig.list, host, device, size), ZE_RESULT_SUCCESS);
            assert_eq!(waits_for(host_event, is_expected, copy), is_expected);
            rig.synchronize();
        }
        assert_eq!(host, [fresh_byte(); 1025]);
    });
}

#[test]
fn barrier_keeps_a_small_copy_from_blocking_unless_its_event_is_counter_based() {
    child::passes(&[("ZE_CPU_QUIRKS", "all")], || {
        let rig = Rig::new();
        let (device, host) = (rig.device_memory(4), rig.host_memory(4));
        let (fresh, recycled) = (rig.event(), rig.event());
        use_and_reset(rig.list, recycled);
        for (event, is_expected) in [(fresh, false), (recycled, true)] {
            // Another list is blocked, since a wait on this one would count as a barrier.
            let list = rig.immediate(ZE_COMMAND_QUEUE_FLAG_IN_ORDER, 0);
            let host_event = rig.block_on_host_event(rig.list);
            ok!(zeCommandListAppendBarrier(list, event, 0, null_mut()));
            let copy = || assert_eq!(append_copy(list, device, host, 4), ZE_RESULT_SUCCESS);
            assert_eq!(waits_for(host_event, is_expected, copy), is_expected);
            ok!(zeCommandListHostSynchronize(list, FOREVER));
        }
    });
}

#[test]
fn region_copy_on_the_copy_engine_keeps_the_origin_but_drops_the_offset_of_a_pointer() {
    with_and_without("region_copy_drops_offset", |is_on| {
        let rig = Rig::new();
        let from = rig.upload(&[0u8, 1, 2, 3, 4, 5, 6, 7]).wrapping_byte_add(4);
        for (group, is_dropped) in [(0, false), (COPY_GROUP, is_on)] {
            let (list, to) = (rig.immediate(0, group), rig.upload(&[9u8; 8]));
            let (region, inside) = (region([1, 0, 0], [2, 1, 0]), to.wrapping_byte_add(4));
            ok!(zeCommandListAppendMemoryCopyRegion(
                list,
                inside,
                &region,
                4,
                0,
                from,
                &region,
                4,
                0,
                NO_EVENT,
                0,
                null_mut()
            ));
            ok!(zeCommandListHostSynchronize(list, FOREVER));
            let expected = match is_dropped {
                true => [9, 1, 2, 9, 9, 9, 9, 9],
                false => [9, 9, 9, 9, 9, 5, 6, 9],
            };
            assert_eq!(rig.download::<u8>(to, 8), expected);
        }
    });
}

#[test]
fn silent_hang_shows_only_in_a_long_wait_and_in_the_status_of_the_device() {
    child::passes(&[("ZE_CPU_QUIRKS", "silent_hang")], || {
        let rig = Rig::new();
        let (memory, earlier) = (rig.host_memory(2), rig.event());
        ok!(zeCommandListAppendSignalEvent(rig.list, earlier));
        ok!(zeDeviceGetStatus(rig.device));
        let event = launch_failing_kernel(&rig);

        let start = Instant::now();
        assert_eq!(
            ze!(zeEventHostSynchronize(event, FOREVER)),
            ZE_RESULT_ERROR_DEVICE_LOST
        );
        assert!(start.elapsed() >= Duration::from_millis(500));
        assert_eq!(
            ze!(zeDeviceGetStatus(rig.device)),
            ZE_RESULT_ERROR_DEVICE_LOST
        );
        assert!(last_error().contains("out of bounds"));

        ok!(zeContextGetStatus(rig.context));
        ok!(zeEventQueryStatus(earlier));
        assert_eq!(ze!(zeEventQueryStatus(event)), ZE_RESULT_NOT_READY);
        assert_eq!(
            ze!(zeCommandListHostSynchronize(rig.list, 0)),
            ZE_RESULT_NOT_READY
        );
        let append = append_copy(rig.list, memory, memory.wrapping_byte_add(1), 1);
        assert_eq!(append, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);

        let device = rig.device;
        drop(rig);
        ok!(zeDeviceGetStatus(device));
    });
}

#[test]
fn lost_device_refuses_the_work_of_a_new_context() {
    with_and_without("device_stays_lost", |is_on| {
        let rig = Rig::new();
        let event = launch_failing_kernel(&rig);
        assert_eq!(
            ze!(zeEventHostSynchronize(event, FOREVER)),
            ZE_RESULT_ERROR_DEVICE_LOST
        );
        drop(rig);

        let rig = Rig::new();
        let expected = if is_on {
            ZE_RESULT_ERROR_DEVICE_LOST
        } else {
            ZE_RESULT_SUCCESS
        };
        ok!(zeContextGetStatus(rig.context));
        assert_eq!(ze!(zeDeviceGetStatus(rig.device)), expected);
        assert_eq!(
            append_copy(rig.list, rig.host_memory(1), rig.host_memory(1), 1),
            expected
        );
        assert_eq!(
            ze!(zeCommandListHostSynchronize(rig.list, FOREVER)),
            expected
        );
    });
}

#[test]
fn printf_appears_only_in_the_calls_that_flush_it() {
    let body = || {
        let rig = Rig::new();
        let module = rig.module(&module_desc(include_bytes!("../../../kernels/greet.spv")));
        let kernel = rig.kernel_in(module, c"greet");
        let (queue, fence) = rig.queue();
        // Runs the kernel, and waits for it in ways that flush nothing. Returns the launch's event.
        let greet = |number: u32, is_on_queue: bool| {
            let list = if is_on_queue {
                rig.regular(0)
            } else {
                rig.list
            };
            let (own, later) = (rig.event(), rig.event());
            set_argument(kernel, 0, number);
            ok!(zeCommandListAppendLaunchKernel(
                list,
                kernel,
                &groups(1),
                own,
                0,
                null_mut()
            ));
            ok!(zeCommandListAppendBarrier(list, later, 0, null_mut()));
            if is_on_queue {
                ok!(zeCommandListClose(list));
                ok!(zeFenceReset(fence));
                ok!(zeCommandQueueExecuteCommandLists(
                    queue,
                    1,
                    &mut { list },
                    fence
                ));
                while ze!(zeFenceQueryStatus(fence)) == ZE_RESULT_NOT_READY {
                    thread::yield_now();
                }
            }
            ok!(zeEventHostSynchronize(later, FOREVER));
            ok!(zeEventQueryStatus(own));
            println!("ran {number}");
            own
        };
        greet(1, false);
        rig.synchronize();
        println!("flushed 1");
        ok!(zeEventHostSynchronize(greet(2, false), FOREVER));
        println!("flushed 2");
        greet(3, true);
        ok!(zeFenceHostSynchronize(fence, FOREVER));
        println!("flushed 3");
        greet(4, true);
        ok!(zeCommandQueueSynchronize(queue, FOREVER));
        println!("flushed 4");
        greet(5, false);
        ok!(zeKernelDestroy(kernel));
        println!("flushed 5");
    };
    for (quirks, lines) in [
        (
            "buffered_printf",
            "ran N\nhello N from a kernel\nflushed N\n",
        ),
        (
            "all,-buffered_printf",
            "hello N from a kernel\nran N\nflushed N\n",
        ),
    ] {
        if let Some(outcome) = child::run(&[("ZE_CPU_QUIRKS", quirks)], body) {
            outcome.assert_passed();
            let expected = ["1", "2", "3", "4", "5"].map(|number| lines.replace('N', number));
            assert!(
                outcome.stdout.ends_with(&expected.concat()),
                "{}",
                outcome.stdout
            );
        }
    }
}
