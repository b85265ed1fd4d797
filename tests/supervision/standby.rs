//! A worker that keeps spinning, and a spare worker.

use std::thread;
use std::time::Duration;

use crate::support::*;

/// Waits until the fixture's spare worker has been started.
fn spare(fixture: &Fixture) -> Process {
    let mut found = None;
    eventually(|| {
        let mut children = Process::this().children().into_iter();
        let is_spare = |it: &Process| it.read("environ").contains("IS_SPARE=1");
        found = children.find(|it| it.0 != fixture.worker().0 && is_spare(it));
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn recovery_uses_the_spare_worker_unless_it_has_died() {
    ze_workspace::alone(&[], || {
        let builder = cpu().spare_worker(true).on_start(|start| {
            if start.failures() > 0 && !start.is_for_builds() {
                start.env("IS_SPARE", "1");
                start.env("FAILURES", start.failures().to_string());
            }
        });
        let fixture = Fixture::new(builder);
        for (spare_dies, failures) in [false, false, true].into_iter().zip(1..) {
            let spare = spare(&fixture);
            if spare_dies {
                spare.signal(libc::SIGKILL);
                // The process is reaped only after its death has been recorded.
                eventually(|| spare.is_gone());
            }
            fixture.worker().signal(libc::SIGKILL);
            crashed(fixture.work());
            fixture.runtime.recover().unwrap();
            assert_eq!(fixture.worker().0 == spare.0, !spare_dies);
            // A spare's death is not counted.
            let variable = format!("FAILURES={failures}");
            assert!(fixture.worker().read("environ").contains(&variable));
            fixture.work().unwrap();
        }
        let spare = spare(&fixture);
        drop(fixture);
        eventually(|| spare.is_dead());
    });
}

#[test]
fn worker_sleeps_only_after_its_spin_time() {
    let is_running = |worker: Process| worker.read("status").contains("State:\tR");
    let spinning = Fixture::new(cpu().spin_time(Duration::MAX));
    let sleeping = Fixture::new(cpu().spin_time(Duration::from_millis(1)));
    spinning.work().unwrap();
    sleeping.work().unwrap();
    thread::sleep(Duration::from_millis(20));
    eventually(|| is_running(spinning.worker()) && !is_running(sleeping.worker()));
}
