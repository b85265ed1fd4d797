//! Runs the workload on several threads while the calling thread injects faults.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{panic, process, thread};

use fastrand::Rng;
use ze_workspace::eventually;

use super::{Retry, Workload};

/// Runs the workload on `threads` threads, two to each context, until `inject_faults` returns. Each
/// thread then runs one more round. Returns the total number of rounds that were checked.
///
/// `inject_faults` receives a function that returns the number of rounds so far, or `None` once a
/// thread has failed.
pub fn with_workload_threads(
    retry: Retry<'_>,
    threads: usize,
    rng: &mut Rng,
    inject_faults: impl FnOnce(&dyn Fn() -> Option<usize>),
) -> usize {
    let contexts: Vec<_> = (0..threads.div_ceil(2)).map(|_| retry.context()).collect();
    let (should_stop, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    let work = |index: usize, mut rng: Rng| {
        let context = &contexts[index / 2];
        let mut workload = Workload::new(retry, context, rng.fork());
        while !should_stop.load(Relaxed) {
            match rng.u8(..10) {
                0 => workload.profiled_round(),
                _ => workload.round(),
            }
            rounds.fetch_add(1, Relaxed);
            match rng.u8(..100) {
                0 => workload = Workload::new(retry, context, rng.fork()),
                1..4 => retry.until_ok(|| context.trim()),
                _ => {}
            }
        }
        workload.round();
    };
    thread::scope(|scope| {
        let spawn = |index| {
            let rng = rng.fork();
            scope.spawn(move || work(index, rng))
        };
        let handles: Vec<_> = (0..threads).map(spawn).collect();
        let has_failed = || handles.iter().any(|thread| thread.is_finished());
        let progress = || (!has_failed()).then(|| rounds.load(Relaxed));
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| inject_faults(&progress)));
        should_stop.store(true, Relaxed);
        let have_ended = || handles.iter().all(|thread| thread.is_finished());
        if !eventually(have_ended) {
            // Exit rather than panic, because unwinding out of the scope would wait for the hung
            // thread.
            eprintln!("a thread of the application hangs");
            process::exit(1);
        }
        outcome.unwrap();
        handles
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        rounds.load(Relaxed) + threads
    })
}
