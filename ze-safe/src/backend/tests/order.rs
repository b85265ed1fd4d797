//! Tests of markers, and of waits between timelines.

use ze_sys::Function::*;

use super::fixture::{CONTEXT, Fixture, after, fill, on_new_and_old_driver, part};
use crate::protocol::*;
use crate::types::*;

#[test]
fn work_passes_from_a_stream_through_a_queue_and_back() {
    on_new_and_old_driver(|fixture| {
        let (stream, queue) = (fixture.stream(), fixture.queue());
        let [from, to, seeded] = [6, 6, 48].map(|len| fixture.buffer(len));
        let long = b"twenty-four bytes long..";
        let list = fixture.list(&[
            Step::Copy { from, to },
            fill(seeded, long),
            fill(part(seeded, 0, 6), b"abc"),
        ]);
        for round in 0..50 {
            let filled = fixture.run(stream, Op::Step(fill(from, &[round])));
            fixture.run(queue, after(filled));
            let replayed = fixture.run(queue, Op::Replay(list));
            fixture.run(stream, after(replayed));
            fixture.expect(fixture.download(stream, to), &[round; 6]);
            fixture.wait(replayed).get().unwrap();
        }
        fixture.expect(
            fixture.download(stream, seeded),
            &[b"abcabc", &long[6..], long].concat(),
        );
        assert!(fixture.calls(zeFenceCreate) < 25 && fixture.calls(zeEventCreate) < 25);
    });
}

#[test]
fn the_waiter_never_calls_intels_driver_while_another_thread_submits() {
    let fixture = Fixture::without(None);
    if !fixture.backend.devices[0].is_intel_gpu() || fixture.destroys_in_background {
        return eprintln!("skipped: it needs a recent release of Intel's driver");
    }
    let (stream, queue) = (fixture.stream(), fixture.queue());
    let buffer = fixture.buffer(64 << 10);
    let list = fixture.list(&[fill(buffer, &[0])]);
    for round in 1..=50 {
        let filled = fixture.run(stream, Op::Step(fill(buffer, &[round])));
        let first = fixture.wait(filled);
        fixture.run(queue, after(filled));
        let replayed = fixture.run(queue, Op::Replay(list));
        let second = fixture.wait(replayed);
        fixture.run(stream, after(replayed));
        first.get().and(second.get()).unwrap();
    }
    assert_eq!(fixture.overlapping_calls(), 0);
    fixture.finish();
}

#[test]
fn no_work_runs_ahead_of_a_wait_that_the_driver_rejected() {
    let fixture = Fixture::without(Some(zeCommandListAppendWaitOnEvents));
    if fixture.backend.options.driver != crate::types::DriverChoice::Cpu {
        return eprintln!("skipped: only the CPU device can be made to refuse a wait");
    }
    let (source, stream, buffer) = (fixture.stream(), fixture.stream(), fixture.buffer(8));
    let (blocker, blocked) = fixture.block(source);
    assert!(fixture.try_run(stream, after(blocked)).1.is_err());
    fixture.run(stream, Op::ClearError);
    assert!(
        fixture
            .try_run(stream, Op::Step(fill(buffer, &[1])))
            .1
            .is_err()
    );
    assert_eq!(fixture.calls(zeCommandListAppendMemoryFill), 0);
    blocker.signal();
    fixture.wait(blocked).get().unwrap();
    fixture.run(stream, Op::ClearError);
    fixture.run(stream, Op::Step(fill(buffer, &[1])));
    fixture.expect(fixture.download(stream, buffer), &[1; 8]);
    drop(blocker);
    fixture.finish();
}

#[test]
fn the_events_of_a_stream_that_the_host_never_waits_for_are_reused() {
    on_new_and_old_driver(|fixture| {
        let (source, target) = (fixture.stream(), fixture.stream());
        for _ in 0..100 {
            let point = fixture.run(source, Op::Step(Step::Barrier));
            fixture.run(target, after(point));
            let marked = fixture.run(target, Op::Mark);
            // This keeps the backlog short without the host ever waiting for `source`.
            fixture.wait(marked).get().unwrap();
        }
        assert!(fixture.calls(zeEventCreate) <= 8);
    });
}

#[test]
fn a_stream_signals_an_event_before_its_first_copy_and_no_other() {
    let fixture = Fixture::without(None);
    let (stream, from, to) = (fixture.stream(), fixture.buffer(8), fixture.buffer(8));
    fixture.run(stream, Op::Step(Step::Copy { from, to }));
    fixture.expect_events(1);
    fixture.run(stream, Op::Upload { to, bytes: &[4; 8] });
    fixture.expect_events(1);
    fixture.expect(fixture.download(stream, to), &[4; 8]);
    fixture.finish();
}

#[test]
fn the_id_of_a_stream_can_be_used_again_once_its_work_has_finished() {
    on_new_and_old_driver(|fixture| {
        let (stream, other, buffer) = (fixture.stream(), fixture.stream(), fixture.buffer(8));
        let (blocker, _) = fixture.block(stream);
        let filled = fixture.run(stream, Op::Step(fill(buffer, &[5])));
        assert!(fixture.post(Command::Destroy(stream)).is_err());
        blocker.signal();
        fixture.wait(filled).get().unwrap();
        fixture.destroy(stream);
        fixture.timeline(stream, Engine::Compute, TimelineKind::Stream);
        fixture.run(other, after(filled));
        fixture.run(stream, after(fixture.run(other, Op::Mark)));
        fixture.expect(fixture.download(stream, buffer), &[5; 8]);
    });
}

#[test]
fn a_busy_context_is_destroyed_when_its_work_has_finished() {
    let fixture = Fixture::without(None);
    let (stream, buffer) = (fixture.stream(), fixture.buffer(8 << 20));
    (0..20).for_each(|_| _ = fixture.run(stream, Op::Step(fill(buffer, b"xyz"))));
    fixture.destroy(CONTEXT);
    fixture.request(request::AwaitClosedContexts {}).unwrap();
    assert_eq!(fixture.live_objects(), 0);
    assert!(ze_cpu::misuses().is_empty());
}
