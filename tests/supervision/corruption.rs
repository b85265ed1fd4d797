//! A worker that corrupts the shared memory causes an error in the application, and nothing worse.

use std::ops::Range;
use std::time::Duration;

use ze_safe::raw::RawCall;
use ze_safe::{Cause, Error};

use crate::support::*;

/// Runs in a worker. Returns the address ranges of the memory that it shares with the application.
fn shared_memory() -> Vec<Range<usize>> {
    let maps = Process::this().read("maps");
    let lines = maps
        .lines()
        .filter(|line| line.contains("/memfd:ze-isolate"));
    let range = |line: &str| {
        let mut bounds = line
            .split(['-', ' '])
            .map(|it| usize::from_str_radix(it, 16).unwrap());
        bounds.next().unwrap()..bounds.next().unwrap()
    };
    lines.map(range).collect()
}

/// Runs in a worker. Overwrites a few random ranges, mostly near the start of a mapping, where the
/// ring positions and the latest messages are.
fn corrupt_memory(seed: u64) {
    let (mut random, mappings) = (fastrand::Rng::with_seed(seed), shared_memory());
    for _ in 0..random.usize(1..8) {
        let mapping = &mappings[random.usize(..mappings.len())];
        let reach = [1 << 10, 1 << 10, 1 << 16, mapping.len()][random.usize(..4)];
        let start = mapping.start + random.usize(..reach);
        let len = 1usize << random.usize(..14);
        let constant = random.bool().then(|| [0, 1, 0xff][random.usize(..3)]);
        for address in start..mapping.end.min(start + len) {
            let byte = constant.unwrap_or_else(|| random.u8(..));
            // SAFETY: none. The address is mapped, and this is meant to wreck the worker.
            unsafe { (address as *mut u8).write_volatile(byte) };
        }
    }
}

#[test]
fn worker_that_overwrites_everything_is_corrupt() {
    let overwrite = |byte: u8| {
        for mapping in shared_memory() {
            // SAFETY: as in `corrupt_memory`.
            unsafe { (mapping.start as *mut u8).write_bytes(byte, mapping.len()) };
        }
    };
    for byte in [0, 1, 0xa5, 0xff] {
        let mut worker = cpu().call_timeout(Some(TIMEOUT)).spawn_worker().unwrap();
        let result = worker.call(overwrite, byte);
        let report = crashed(result.and_then(|()| worker.call(std::thread::sleep, Duration::MAX)));
        assert!(matches!(report.cause, Cause::Corrupt { .. }), "{report}");
    }
}

#[test]
fn worker_cannot_resize_the_shared_memory() {
    let truncate = |()| {
        let Range { start, end } = shared_memory().remove(0);
        let path = format!("/proc/self/map_files/{start:x}-{end:x}");
        let file = std::fs::OpenOptions::new().write(true).open(path);
        file.ok()
            .map(|file| [0, 1 << 30].map(|len| file.set_len(len).is_err()))
    };
    match ze_isolate::call(truncate, ()).unwrap() {
        Some(refused) => assert_eq!(refused, [true; 2]),
        None => skip("only root can reopen a mapped file"),
    }
}

/// `ZE_TEST_SCRIBBLES` sets how many workers are corrupted, each with a different seed.
#[test]
fn random_corruption_gives_the_right_result_or_a_typed_error_and_recovery_works() {
    let builder = cpu()
        .call_timeout(Some(TIMEOUT))
        .wait_timeout(Some(TIMEOUT));
    let corrupt_memory = |call: &RawCall<'_>| {
        corrupt_memory(u64::from_le_bytes(call.data.try_into().unwrap()));
        Ok(())
    };
    let is_caught = |seed: u64| {
        let fixture = Fixture::new(builder.clone());
        // SAFETY: the function touches only the worker's memory.
        let raw = unsafe {
            fixture
                .stream
                .run_raw(corrupt_memory, &[], &seed.to_le_bytes())
        };
        let outcome = raw
            .and_then(|()| fixture.stream.synchronize())
            .and_then(|()| fixture.work());
        if let Err(error) = &outcome {
            assert!(
                matches!(error, Error::Crashed(_) | Error::Hung(_)),
                "{seed}: {error}"
            );
            fixture.runtime.recover().unwrap();
            fixture.work().unwrap();
        }
        outcome.is_err()
    };
    let seeds = ze_workspace::setting("ZE_TEST_SCRIBBLES").unwrap_or(32);
    // Some seeds end in a time-out, so four run in parallel.
    let caught: usize = std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|offset| {
            scope.spawn(move || {
                (offset..seeds)
                    .step_by(4)
                    .filter(|&seed| is_caught(seed))
                    .count()
            })
        });
        threads
            .into_iter()
            .map(|offset| offset.join().unwrap())
            .sum()
    });
    assert!(caught > 0);
}
