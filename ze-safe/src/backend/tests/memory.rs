//! Fills, copies, staging and deferred frees.

use ze_sys::Function::*;

use super::rig::{CONTEXT, DEVICE, Rig, fill, on_new_and_old, part};
use crate::protocol::*;
use crate::types::*;

#[test]
fn any_pattern_fills_any_range_on_any_engine() {
    on_new_and_old(|rig| {
        let mut random = fastrand::Rng::with_seed(1);
        for engine in [Engine::Compute, Engine::Copy] {
            let stream = rig.timeline(rig.id(), engine, TimelineKind::Stream);
            let (buffer, mut model) = (rig.buffer(200_000), vec![0; 200_000]);
            rig.run(stream, Op::Step(fill(buffer, &[0])));
            for len in [1, 2, 2, 3, 4, 4, 12, 16, 128, 256, 20_001] {
                let pattern: Vec<_> = (0..len).map(|_| random.u8(..)).collect();
                let offset = random.usize(..64) * random.choice([1, len.min(256)]).unwrap();
                let size = len * random.usize(1..=150_000 / len);
                let to = part(buffer, offset as u64, size as u64);
                rig.run(stream, Op::Step(fill(to, &pattern)));
                model[offset..][..size].copy_from_slice(&pattern.repeat(size / len));
                rig.expect(rig.download(stream, buffer), &model);
            }
        }
    });
}

#[test]
fn a_box_that_spans_more_than_one_command_is_copied_in_parts() {
    let rig = Rig::without(None);
    let (stream, row) = (rig.stream(), 600 << 20);
    let (small, large) = (rig.buffer(12), rig.buffer(2 * u64::from(row) + 4));
    let bytes = b"abcdefghijkl";
    rig.run(stream, Op::Upload { to: small, bytes });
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
    rig.run(stream, Op::Step(spread));
    for (index, expected) in (0..).zip(bytes.chunks(4)) {
        let row = part(large, index * u64::from(row), 4);
        rig.expect(rig.download(stream, row), expected);
    }
    rig.finish();
}

#[test]
fn pending_downloads_share_staging_and_get_their_own_bytes() {
    on_new_and_old(|rig| {
        let (stream, to) = (rig.stream(), rig.buffer(1));
        let (stall, _) = rig.stall(stream);
        let round_trip = |byte| {
            rig.run(stream, Op::Upload { to, bytes: &[byte] });
            (byte, rig.download(stream, to))
        };
        let downloads: Vec<_> = (0..64).map(round_trip).collect();
        stall.end();
        for (byte, download) in downloads {
            rig.expect(download, &[byte]);
        }
        assert_eq!(rig.calls(zeMemAllocHost), 1);
    });
}

#[test]
fn staging_is_used_again_on_a_stream_that_never_drains() {
    on_new_and_old(|rig| {
        let (stream, to, bytes) = (rig.stream(), rig.buffer(CHUNK as u64), &[7; CHUNK]);
        let mut points = Vec::new();
        for index in 0..100 {
            points.push(rig.run(stream, Op::Upload { to, bytes }));
            if index >= 8 {
                rig.wait(points[index - 8]).get().unwrap();
            }
        }
        assert!(rig.calls(zeMemAllocHost) <= 5);
    });
}

#[test]
fn memory_is_freed_only_after_the_work_posted_before_its_destroy() {
    on_new_and_old(|rig| {
        let (stream, buffer) = (rig.stream(), rig.buffer(64));
        let (stall, _) = rig.stall(stream);
        let filled = rig.run(stream, Op::Step(fill(buffer, &[1])));
        rig.destroy(buffer.memory);
        assert_eq!(rig.calls(zeMemFree), 0);
        stall.end();
        rig.wait(filled).get().unwrap();
        assert_eq!(rig.calls(zeMemFree), 1);
    });
}

#[test]
fn an_idle_context_is_destroyed_at_once() {
    let rig = Rig::without(None);
    let (stream, buffer) = (rig.stream(), rig.buffer(64));
    rig.run(stream, Op::Step(fill(buffer, &[1])));
    rig.expect(rig.download(stream, buffer), &[1; 64]);
    rig.destroy(CONTEXT);
    rig.expect_no_objects();
}

#[test]
fn a_failure_sticks_to_the_stream_and_to_the_bytes_that_it_left_unwritten() {
    on_new_and_old(|rig| {
        let (stream, other) = (rig.stream(), rig.stream());
        let (source, target) = (rig.buffer(8), rig.buffer(8));
        let before = rig.run(stream, Op::Step(fill(source, &[1])));
        let missing = Op::UploadFile {
            to: part(source, 4, 4),
            path: b"/no/such/file",
            offset: 0,
            stamp: FileStamp::from(&std::fs::metadata("/").unwrap()),
        };
        let (failed, outcome) = rig.try_run(stream, missing);
        let message = outcome.unwrap_err().to_string();
        rig.wait(before).get().unwrap();
        rig.run(stream, Op::ClearError);
        assert_eq!(rig.wait(failed).get().unwrap_err().to_string(), message);
        rig.expect(rig.download(stream, part(source, 0, 4)), &[1; 4]);

        let (from, to) = (source, target);
        let (_, copied) = rig.try_run(other, Op::Step(Step::Copy { from, to }));
        assert_eq!(copied.unwrap_err().to_string(), message);
        assert!(rig.download(stream, target).get().is_err());
        rig.run(stream, Op::Step(fill(target, &[2])));
        rig.expect(rig.download(stream, target), &[2; 8]);
    });
}

#[test]
fn no_hint_takes_shared_memory_out_of_step_with_the_host() {
    let rig = Rig::without(None);
    let (stream, span) = (rig.stream(), rig.buffer_in(Memory::Shared, 8));
    // Each of the two clears the other first.
    rig.run(stream, Op::Advise(span, Advice::ReadMostly(true)));
    rig.run(stream, Op::Advise(span, Advice::PreferDevice(true)));
    assert_eq!(rig.calls(zeCommandListAppendMemAdvise), 4);
    let (device, resident) = (DEVICE, true);
    rig.ask(request::SetResidency {
        span,
        device,
        resident,
    })
    .unwrap();
    assert_eq!(rig.calls(zeContextMakeMemoryResident), 0);
    rig.finish();
}
