//! Markers, and waits between timelines.

use ze_sys::Function::*;

use super::rig::{Rig, after, fill, on_new_and_old, part};
use crate::Engine;
use crate::seam::*;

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
fn a_wait_that_is_implied_costs_no_call() {
    on_new_and_old(|rig| {
        let (source, target) = (rig.stream(), rig.stream());
        let (stall, early) = rig.stall(source);
        let late = rig.run(source, Op::Step(Step::Barrier));
        for point in [late, early, late] {
            rig.run(target, after(point));
        }
        assert_eq!(rig.calls(zeCommandListAppendWaitOnEvents), 1);
        stall.end();
        rig.wait(late).get().unwrap();
    });
}

#[test]
fn nothing_overtakes_a_wait_that_the_driver_refused() {
    let rig = Rig::without(Some(zeCommandListAppendWaitOnEvents));
    if rig.native.options.driver != crate::DriverChoice::Cpu {
        return eprintln!("skipped: only the CPU device can be made to refuse a wait");
    }
    let (source, stream, buffer) = (rig.stream(), rig.stream(), rig.buffer(8));
    let (stall, stalled) = rig.stall(source);
    assert!(rig.try_run(stream, after(stalled)).1.is_err());
    rig.run(stream, Op::ClearError);
    assert!(rig.try_run(stream, Op::Step(fill(buffer, &[1]))).1.is_err());
    assert_eq!(rig.calls(zeCommandListAppendMemoryFill), 0);
    stall.end();
    rig.wait(stalled).get().unwrap();
    rig.run(stream, Op::ClearError);
    rig.run(stream, Op::Step(fill(buffer, &[1])));
    rig.expect(rig.download(stream, buffer), &[1; 8]);
    drop(stall);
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
        let (stream, buffer) = (rig.stream(), rig.buffer(8));
        let (stall, _) = rig.stall(stream);
        rig.run(stream, Op::Step(fill(buffer, &[5])));
        let download = rig.download(stream, buffer);
        rig.destroy(stream);
        rig.timeline(stream, Engine::Compute, TimelineKind::Stream);
        rig.wait(rig.run(stream, Op::Mark)).get().unwrap();
        stall.end();
        rig.expect(download, &[5; 8]);
    });
}

#[test]
fn a_busy_stream_is_destroyed_when_its_work_has_finished() {
    on_new_and_old(|rig| {
        let (stream, buffer) = (rig.stream(), rig.buffer(8 << 20));
        let (stall, _) = rig.stall(stream);
        let filled = rig.run(stream, Op::Step(fill(buffer, b"xyz")));
        let finished = rig.wait(filled);
        rig.destroy(stream);
        assert_eq!(rig.calls(zeCommandListDestroy), 0);
        stall.end();
        finished.get().unwrap();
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
