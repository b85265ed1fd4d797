//! Markers, and waits between timelines.

use ze_sys::Function::*;

use super::rig::{CONTEXT, Rig, after, fill, on_new_and_old, part};
use crate::protocol::*;
use crate::types::*;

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
fn nothing_overtakes_a_wait_that_the_driver_refused() {
    let rig = Rig::without(Some(zeCommandListAppendWaitOnEvents));
    if rig.native.options.driver != crate::types::DriverChoice::Cpu {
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
fn a_stream_signals_an_event_before_its_first_copy_and_no_other() {
    let rig = Rig::without(None);
    let (stream, from, to) = (rig.stream(), rig.buffer(8), rig.buffer(8));
    rig.run(stream, Op::Step(Step::Copy { from, to }));
    rig.expect_events(1);
    rig.run(stream, Op::Upload { to, bytes: &[4; 8] });
    rig.expect_events(1);
    rig.expect(rig.download(stream, to), &[4; 8]);
    rig.finish();
}

#[test]
fn the_id_of_a_stream_can_be_used_again_once_its_work_has_finished() {
    on_new_and_old(|rig| {
        let (stream, other, buffer) = (rig.stream(), rig.stream(), rig.buffer(8));
        let (stall, _) = rig.stall(stream);
        let filled = rig.run(stream, Op::Step(fill(buffer, &[5])));
        assert!(rig.post(Command::Destroy(stream)).is_err());
        stall.end();
        rig.wait(filled).get().unwrap();
        rig.destroy(stream);
        rig.timeline(stream, Engine::Compute, TimelineKind::Stream);
        rig.run(other, after(filled));
        rig.run(stream, after(rig.run(other, Op::Mark)));
        rig.expect(rig.download(stream, buffer), &[5; 8]);
    });
}

#[test]
fn a_busy_context_is_destroyed_when_its_work_has_finished() {
    let rig = Rig::without(None);
    let (stream, buffer) = (rig.stream(), rig.buffer(8 << 20));
    (0..20).for_each(|_| _ = rig.run(stream, Op::Step(fill(buffer, b"xyz"))));
    rig.destroy(CONTEXT);
    rig.ask(request::Finish {}).unwrap();
    assert_eq!(rig.live_objects(), 0);
    assert!(ze_cpu::misuses().is_empty());
}
