//! Tests of fills, copies, staging memory and deferred frees.

use ze_sys::Function::*;

use super::fixture::{CONTEXT, DEVICE, Fixture, fill, on_new_and_old_driver, part};
use crate::protocol::*;
use crate::types::*;

#[test]
fn any_pattern_fills_any_range_on_any_engine() {
    on_new_and_old_driver(|fixture| {
        let mut random = fastrand::Rng::with_seed(1);
        for engine in [Engine::Compute, Engine::Copy] {
            let stream = fixture.timeline(fixture.id(), engine, TimelineKind::Stream);
            let (buffer, mut model) = (fixture.buffer(200_000), vec![0; 200_000]);
            fixture.run(stream, Op::Step(fill(buffer, &[0])));
            for len in [1, 2, 2, 3, 4, 4, 12, 16, 128, 256, 20_001] {
                let pattern: Vec<_> = (0..len).map(|_| random.u8(..)).collect();
                let offset = random.usize(..64) * random.choice([1, len.min(256)]).unwrap();
                let size = len * random.usize(1..=150_000 / len);
                let to = part(buffer, offset as u64, size as u64);
                fixture.run(stream, Op::Step(fill(to, &pattern)));
                model[offset..][..size].copy_from_slice(&pattern.repeat(size / len));
                fixture.expect(fixture.download(stream, buffer), &model);
            }
        }
    });
}

#[test]
fn a_box_that_spans_more_than_one_command_is_copied_in_parts() {
    let fixture = Fixture::without(None);
    let (stream, row) = (fixture.stream(), 600 << 20);
    let (small, large) = (fixture.buffer(12), fixture.buffer(2 * u64::from(row) + 4));
    let bytes = b"abcdefghijkl";
    fixture.run(stream, Op::Upload { to: small, bytes });
    let spread = Step::CopyRegion {
        from: small,
        from_pitch: Pitch { row: 4, slice: 12 },
        to: large,
        to_pitch: Pitch {
            row,
            slice: 3 * row,
        },
        extent: [4, 3, 1],
    };
    fixture.run(stream, Op::Step(spread));
    for (index, expected) in (0..).zip(bytes.chunks(4)) {
        let row = part(large, index * u64::from(row), 4);
        fixture.expect(fixture.download(stream, row), expected);
    }
    fixture.finish();
}

#[test]
fn pending_downloads_share_staging_and_get_their_own_bytes() {
    on_new_and_old_driver(|fixture| {
        let (stream, to) = (fixture.stream(), fixture.buffer(1));
        let (blocker, _) = fixture.block(stream);
        let round_trip = |byte| {
            fixture.run(stream, Op::Upload { to, bytes: &[byte] });
            (byte, fixture.download(stream, to))
        };
        let downloads: Vec<_> = (0..64).map(round_trip).collect();
        blocker.signal();
        for (byte, download) in downloads {
            fixture.expect(download, &[byte]);
        }
        assert_eq!(fixture.calls(zeMemAllocHost), 1);
    });
}

#[test]
fn staging_is_used_again_on_a_stream_that_never_drains() {
    on_new_and_old_driver(|fixture| {
        let (stream, to, bytes) = (
            fixture.stream(),
            fixture.buffer(MAX_INLINE_BYTES as u64),
            &[7; MAX_INLINE_BYTES],
        );
        let mut points = Vec::new();
        for index in 0..100 {
            points.push(fixture.run(stream, Op::Upload { to, bytes }));
            if index >= 8 {
                fixture.wait(points[index - 8]).get().unwrap();
            }
        }
        assert!(fixture.calls(zeMemAllocHost) <= 5);
    });
}

#[test]
fn memory_is_freed_only_after_the_work_posted_before_its_destroy() {
    on_new_and_old_driver(|fixture| {
        let (stream, buffer) = (fixture.stream(), fixture.buffer(64));
        let (blocker, _) = fixture.block(stream);
        let filled = fixture.run(stream, Op::Step(fill(buffer, &[1])));
        fixture.destroy(buffer.allocation);
        assert_eq!(fixture.calls(zeMemFree), 0);
        blocker.signal();
        fixture.wait(filled).get().unwrap();
        assert_eq!(fixture.calls(zeMemFree), 1);
    });
}

#[test]
fn an_idle_context_is_destroyed_at_once() {
    let fixture = Fixture::without(None);
    let (stream, buffer) = (fixture.stream(), fixture.buffer(64));
    fixture.run(stream, Op::Step(fill(buffer, &[1])));
    fixture.expect(fixture.download(stream, buffer), &[1; 64]);
    // The context is busy until the waiter thread has returned from sending that reply.
    let context = fixture.backend.context_of(CONTEXT).unwrap();
    while !(context.lock().unwrap().timelines.iter()).all(|it| it.waits.is_drained()) {
        std::thread::yield_now();
    }
    fixture.destroy(CONTEXT);
    fixture.expect_no_objects();
}

#[test]
fn a_failure_is_recorded_on_the_stream_and_on_the_bytes_that_it_left_unwritten() {
    on_new_and_old_driver(|fixture| {
        let (stream, other) = (fixture.stream(), fixture.stream());
        let (source, target) = (fixture.buffer(8), fixture.buffer(8));
        let before = fixture.run(stream, Op::Step(fill(source, &[1])));
        let too_short = Op::Upload {
            to: part(source, 4, 4),
            bytes: &[0],
        };
        let (failed, outcome) = fixture.try_run(stream, too_short);
        let message = outcome.unwrap_err().to_string();
        fixture.wait(before).get().unwrap();
        fixture.run(stream, Op::ClearError);
        assert_eq!(fixture.wait(failed).get().unwrap_err().to_string(), message);
        fixture.expect(fixture.download(stream, part(source, 0, 4)), &[1; 4]);

        let (from, to) = (source, target);
        let (_, copied) = fixture.try_run(other, Op::Step(Step::Copy { from, to }));
        assert_eq!(copied.unwrap_err().to_string(), message);
        assert!(fixture.download(stream, target).get().is_err());
        fixture.run(stream, Op::Step(fill(target, &[2])));
        fixture.expect(fixture.download(stream, target), &[2; 8]);
    });
}

#[test]
fn hints_keep_shared_memory_coherent_with_the_host() {
    let fixture = Fixture::without(None);
    let (stream, span) = (fixture.stream(), fixture.buffer_in(Memory::Shared, 8));
    // Each of these two hints first clears the other.
    fixture.run(
        stream,
        Op::Step(Step::Advise(span, Advice::ReadMostly(true))),
    );
    fixture.run(
        stream,
        Op::Step(Step::Advise(span, Advice::PreferDevice(true))),
    );
    assert_eq!(fixture.calls(zeCommandListAppendMemAdvise), 4);
    let (device, resident) = (DEVICE, true);
    fixture
        .request(request::SetResidency {
            span,
            device,
            resident,
        })
        .unwrap();
    assert_eq!(fixture.calls(zeContextMakeMemoryResident), 0);
    fixture.finish();
}
