//! Markers, gates and waits between timelines.

use std::ptr::null_mut;
use std::sync::OnceLock;
use std::time::Duration;

use ze_sys::Function::*;
use ze_sys::{ZE_EVENT_POOL_FLAG_HOST_VISIBLE, ZE_RESULT_SUCCESS, ze_event_pool_desc_t};

use super::rig::{Rig, after, fill, on_new_and_old, part};
use crate::raw::{RawCall, RawFn};
use crate::seam::*;
use crate::{Engine, Error};

#[test]
fn work_passes_from_a_stream_through_a_queue_and_back() {
    on_new_and_old(|rig| {
        let (stream, queue) = (rig.stream(), rig.queue());
        let [from, to, seeded] = [6, 6, 48].map(|len| rig.buffer(len));
        let long = b"twenty-four bytes long..";
        let list = rig.list(&[
            Step::Copy { from, to },
            fill(seeded, long),
            fill(part(seeded, 0, 6), b"abc"),
        ]);
        for round in 0..50 {
            let filled = rig.run(stream, Op::Step(fill(from, &[round])));
            rig.run(queue, after(filled));
            let replayed = rig.run(queue, Op::Replay(list));
            rig.run(stream, after(replayed));
            rig.expect(rig.download(stream, to), &[round; 6]);
            rig.wait(replayed).get().unwrap();
        }
        rig.expect(
            rig.download(stream, seeded),
            &[b"abcabc", &long[6..], long].concat(),
        );
        assert!(rig.calls(zeFenceCreate) < 25 && rig.calls(zeEventCreate) < 25);
    });
}

#[test]
fn work_before_a_gate_can_be_waited_for_after_work_behind_it() {
    on_new_and_old(|rig| {
        let (stream, gate, buffer) = (rig.stream(), rig.gate(), rig.buffer(8));
        let before = rig.run(stream, Op::Step(fill(buffer, &[1])));
        let behind = rig.run(stream, Op::AwaitGate(gate));
        let late = rig.wait(behind);
        rig.wait(before).get().unwrap();
        assert!(late.is_pending());
        rig.destroy(gate);
        late.get().unwrap();
    });
}

#[test]
fn a_wait_that_a_gate_holds_through_other_timelines_gives_up_and_harms_nothing() {
    let rig = Rig::new(None, Duration::from_millis(100));
    let (first, second, third) = (rig.stream(), rig.queue(), rig.stream());
    let (gate, buffer) = (rig.gate(), rig.buffer(8));
    rig.run(first, Op::AwaitGate(gate));
    let filled = rig.run(first, Op::Step(fill(buffer, &[3])));
    let passed_on = rig.run(second, after(filled));
    let held = rig.run(third, after(passed_on));
    assert!(matches!(rig.wait(held).get(), Err(Error::Unsignalled)));
    rig.post(Command::OpenGate(gate)).unwrap();
    rig.expect(rig.download(third, buffer), &[3; 8]);
    rig.finish();
}

#[test]
fn a_wait_that_is_implied_costs_no_call() {
    on_new_and_old(|rig| {
        let (source, target, gate) = (rig.stream(), rig.stream(), rig.gate());
        let early = rig.run(source, Op::AwaitGate(gate));
        let late = rig.run(source, Op::Step(Step::Barrier));
        for point in [late, early, late] {
            rig.run(target, after(point));
        }
        assert_eq!(rig.calls(zeCommandListAppendWaitOnEvents), 2);
        rig.destroy(gate);
    });
}

#[test]
fn nothing_overtakes_a_wait_that_the_driver_refused() {
    let rig = Rig::without(Some(zeCommandListAppendWaitOnEvents));
    let (stream, gate, buffer) = (rig.stream(), rig.gate(), rig.buffer(8));
    if rig.try_run(stream, Op::AwaitGate(gate)).1.is_ok() {
        eprintln!("skipped: only the CPU device can be made to refuse a wait");
        return;
    }
    rig.run(stream, Op::ClearError);
    assert!(rig.try_run(stream, Op::Step(fill(buffer, &[1]))).1.is_err());
    assert_eq!(rig.calls(zeCommandListAppendMemoryFill), 0);
    rig.post(Command::OpenGate(gate)).unwrap();
    rig.run(stream, Op::ClearError);
    rig.run(stream, Op::Step(fill(buffer, &[1])));
    rig.expect(rig.download(stream, buffer), &[1; 8]);
    rig.finish();
}

#[test]
fn the_events_of_a_stream_that_nobody_waits_for_are_used_again() {
    on_new_and_old(|rig| {
        let (source, target) = (rig.stream(), rig.stream());
        for _ in 0..100 {
            let point = rig.run(source, Op::Step(Step::Barrier));
            rig.run(target, after(point));
            let marked = rig.run(target, Op::Mark);
            // The device keeps up, and the source is never asked about.
            rig.wait(marked).get().unwrap();
        }
        assert!(rig.calls(zeEventCreate) <= 8);
    });
}

#[test]
fn the_id_of_a_busy_stream_can_be_used_again_at_once() {
    on_new_and_old(|rig| {
        let (stream, gate, buffer) = (rig.stream(), rig.gate(), rig.buffer(8));
        rig.run(stream, Op::AwaitGate(gate));
        rig.run(stream, Op::Step(fill(buffer, &[5])));
        let download = rig.download(stream, buffer);
        rig.destroy(stream);
        rig.timeline(stream, Engine::Compute, TimelineKind::Stream);
        rig.wait(rig.run(stream, Op::Mark)).get().unwrap();
        rig.post(Command::OpenGate(gate)).unwrap();
        rig.expect(download, &[5; 8]);
    });
}

#[test]
fn a_busy_context_is_destroyed_when_its_work_has_finished() {
    on_new_and_old(|rig| {
        let (stream, gate, buffer) = (rig.stream(), rig.gate(), rig.buffer(8 << 20));
        rig.run(stream, Op::AwaitGate(gate));
        rig.run(stream, Op::Step(fill(buffer, b"xyz")));
        rig.destroy(stream);
        assert_eq!(rig.calls(zeCommandListDestroy), 0);
    });
}

#[test]
fn a_stream_signals_an_event_before_its_first_copy_and_no_other() {
    let rig = Rig::without(None);
    let (stream, from, to) = (rig.stream(), rig.buffer(8), rig.buffer(8));
    rig.run(stream, Op::Step(Step::Copy { from, to }));
    assert_eq!(rig.calls(zeEventCreate), 1);
    rig.run(stream, Op::Upload { to, bytes: &[4; 8] });
    assert_eq!(rig.calls(zeEventCreate) + rig.calls(zeEventHostReset), 1);
    rig.expect(rig.download(stream, to), &[4; 8]);
    rig.finish();
}

#[test]
fn a_wait_that_the_gate_of_another_stream_may_hold_gives_up_too() {
    /// The event at which a stream stops, as if it shared an engine, and that event's pool.
    static STOP: OnceLock<(usize, usize)> = OnceLock::new();

    unsafe fn stop(call: &RawCall<'_>) -> Result<(), String> {
        let (api, mut pool, mut event) = (ze_cpu::api(), null_mut(), null_mut());
        let desc = ze_event_pool_desc_t {
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
            count: 1,
            ..Default::default()
        };
        // SAFETY: each call gets live handles, and room for the one that it writes.
        let codes = unsafe {
            [
                api.zeEventPoolCreate(call.context, &desc, 0, null_mut(), &mut pool),
                api.zeEventCreate(pool, &Default::default(), &mut event),
                api.zeCommandListAppendWaitOnEvents(call.list, 1, &mut event),
            ]
        };
        assert_eq!(codes, [ZE_RESULT_SUCCESS; 3]);
        STOP.get_or_init(|| (event as usize, pool as usize));
        Ok(())
    }

    if std::env::var("ZE_TEST_DRIVER").is_ok_and(|it| it != "cpu") {
        return eprintln!("skipped: this stops a stream of the CPU device");
    }
    let rig = Rig::new(None, Duration::from_millis(50));
    let (gated, other, gate) = (rig.stream(), rig.stream(), rig.gate());
    rig.run(gated, Op::AwaitGate(gate));
    let no_buffers = ArgumentWriter::default();
    let stopped = Op::Raw {
        function: (stop as RawFn as usize).wrapping_sub(anchor()) as i64,
        buffers: no_buffers.finish(),
        data: &[],
    };
    let stopped = rig.run(other, stopped);
    assert!(matches!(rig.wait(stopped).get(), Err(Error::Unsignalled)));

    let (api, &(event, pool)) = (ze_cpu::api(), STOP.get().unwrap());
    // SAFETY: the event is live.
    let signalled = unsafe { api.zeEventHostSignal(event as _) };
    assert_eq!(signalled, ZE_RESULT_SUCCESS);
    rig.destroy(gate);
    rig.wait(stopped).get().unwrap();
    // SAFETY: the one wait for the event is over.
    let codes = unsafe {
        [
            api.zeEventDestroy(event as _),
            api.zeEventPoolDestroy(pool as _),
        ]
    };
    assert_eq!(codes, [ZE_RESULT_SUCCESS; 2]);
    rig.finish();
}
