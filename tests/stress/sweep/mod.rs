//! The fault sweep. It injects each kind of fault at each driver call of the workload: in the first
//! worker, in the build worker, and in the worker that a recovery starts.

mod case;
mod kind;

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread;

use case::{Case, Role, Target};
use fastrand::Rng;
use kind::FaultKind;
use ze_workspace::{scaled, seed};

/// How many cases run at once. A hang takes seconds but no CPU time, so this exceeds the core
/// count.
const THREADS: usize = 8;

/// Every call that a worker makes when nothing fails.
fn calls(role: Role) -> Vec<Target> {
    let mut counts = HashMap::new();
    let number = |name: String| {
        let count = counts.entry(name.clone()).or_insert(0);
        *count += 1;
        Target {
            role,
            name,
            nth: *count,
        }
    };
    case::trace(role).into_iter().map(number).collect()
}

/// Runs every case, even after one has failed. Returns the cases that reached their fault, each
/// with whether the application saw an error. A few don't reach it, because the number of polling
/// calls varies from run to run.
fn run_all(cases: &[Case]) -> Vec<(&Case, bool)> {
    let (queue, reached, failed) = (
        Mutex::new(cases.iter()),
        Mutex::new(Vec::new()),
        Mutex::new(Vec::new()),
    );
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        let work = || {
            while let Some(case) = next() {
                let thread = thread::Builder::new().name(case.to_string());
                match thread.spawn_scoped(scope, || case.run()).unwrap().join() {
                    Ok(outcome) => reached.lock().unwrap().extend(outcome.map(|it| (case, it))),
                    Err(_) => failed.lock().unwrap().push(case.to_string()),
                }
            }
        };
        for _ in 0..THREADS {
            scope.spawn(work);
        }
    });
    let (reached, failed) = (reached.into_inner().unwrap(), failed.into_inner().unwrap());
    let seen = reached.iter().filter(|it| it.1).count();
    println!(
        "{} cases, {} failed; {} reached their fault, and {seen} of those gave an error",
        cases.len(),
        failed.len(),
        reached.len()
    );
    assert!(failed.is_empty(), "{failed:#?}");
    assert!(reached.len() * 4 > cases.len() * 3);
    reached
}

#[test]
fn each_fault_at_each_call_gives_its_error_and_then_the_right_result() {
    let mut targets = Role::ALL.map(calls).concat();
    let kernels = ["stir", "mix_in", "count_each"].map(|kernel| Target {
        role: Role::First,
        name: format!("kernel:{kernel}"),
        nth: 1,
    });
    let mut rng = Rng::with_seed(seed());
    let mut cases = Vec::new();
    for kind in FaultKind::ALL {
        rng.shuffle(&mut targets);
        let sample = targets.iter().take(scaled(10, usize::MAX));
        let sample = sample.chain(kernels.iter().take(scaled(1, usize::MAX)));
        cases.extend(sample.map(|target| Case::new(target, kind, 1)));
    }
    // Only a few calls happen before a context exists, so a random sample would usually miss them.
    if scaled(0, 1) == 0 {
        let early = [
            "zeInitDrivers",
            "zeDeviceGet",
            "zeDriverGetExtensionFunctionAddress",
        ];
        let early = targets
            .iter()
            .filter(|it| it.nth == 1 && early.contains(&&*it.name));
        cases.extend(early.map(|target| Case::new(target, FaultKind::DeviceLost, 1)));
    }
    rng.shuffle(&mut cases);
    run_all(&cases);
}

#[test]
fn each_failed_allocation_is_out_of_memory_and_can_be_tried_again() {
    let mut targets = [Role::First, Role::Recovery].map(calls).concat();
    targets.retain(|target| target.name.starts_with("zeMemAlloc"));
    // The backend retries a failed allocation after emptying its pools, so a single failure may not
    // reach the application.
    let counts = if scaled(0, 1) == 0 { 4..=4 } else { 1..=5 };
    let cases = counts.flat_map(|consecutive| {
        let targets = targets.iter();
        targets.map(move |target| Case::new(target, FaultKind::OutOfMemory, consecutive))
    });
    let cases: Vec<_> = cases.collect();
    // A transfer that gets no staging slot takes another route, so not every failed allocation of
    // host memory gives an error.
    let (on_host, others): (Vec<_>, _) =
        (run_all(&cases).into_iter()).partition(|(case, _)| case.is_in_host_allocation());
    assert!(on_host.iter().any(|&(_, saw_error)| saw_error));
    for (case, saw_error) in others {
        assert!(saw_error || case.consecutive < 4, "{case} gave no error");
    }
}
