//! A compiler crash or hang fails one build, and doesn't affect running work.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use ze_isolate::Builder;
use ze_safe::Error;

use crate::support::*;

/// The first build worker builds the fixture's module, and then has this fault in its next build.
fn with_fault_in_second_build(kind: &'static str) -> Builder {
    cpu().on_start(move |start| {
        if start.is_for_builds() && start.failures() == 0 {
            start.env("ZE_CPU_FAULTS", format!("zeModuleCreate#2={kind}"));
        }
    })
}

#[test]
fn compiler_crash_is_the_error_of_one_build_among_many() {
    let fixture = Fixture::new(with_fault_in_second_build("segv"));
    let kept = fixture.stream.upload(&[7u8; 3]).unwrap();
    let mut failures: Vec<_> = thread::scope(|scope| {
        let builds = [(); 4].map(|()| scope.spawn(|| fixture.context.module(&saxpy())));
        let results = builds.into_iter().map(|build| build.join().unwrap());
        results.filter(Result::is_err).collect()
    });
    assert_eq!(failures.len(), 1);
    let report = crashed(failures.remove(0));
    assert_eq!(report.call.as_deref(), Some("zeModuleCreate"));
    assert_eq!(fixture.stream.download(&kept).unwrap(), [7; 3]);
    fixture.work().unwrap();
}

#[test]
fn compiler_hang_is_the_error_of_that_build() {
    let fixture = Fixture::new(with_fault_in_second_build("hang").build_timeout(Some(TIMEOUT)));
    let report = hung(fixture.context.module(&saxpy()));
    assert_eq!(report.call.as_deref(), Some("zeModuleCreate"));
    fixture.work().unwrap();
    fixture.context.module(&saxpy()).unwrap();
}

#[test]
fn running_build_fails_when_the_main_worker_dies() {
    let fixture = Fixture::new(with_fault_in_second_build("hang"));
    thread::scope(|scope| {
        let build = scope.spawn(|| fixture.context.module(&saxpy()));
        thread::sleep(TIMEOUT / 10);
        fixture.worker().signal(libc::SIGKILL);
        assert!(matches!(build.join().unwrap(), Err(Error::Crashed(_))));
    });
    fixture.runtime.recover().unwrap();
    fixture.context.module(&saxpy()).unwrap();
}

#[test]
fn worker_for_builds_starts_on_demand_and_ends_when_idle() {
    application(|| {
        let runtime = cpu().spawn().unwrap();
        let context = runtime.default_device().unwrap().context().unwrap();
        let workers = || Process::this().children().len();
        assert_eq!(workers(), 1);
        context.module(&saxpy()).unwrap();
        assert_eq!(workers(), 2);
        eventually(|| workers() == 1);
        context.module(&saxpy()).unwrap();
        drop((context, runtime));
        eventually(|| workers() == 0);
    })
    .succeeds();
}

#[test]
fn panic_in_the_hook_is_the_error_of_one_build() {
    let first = AtomicBool::new(true);
    let builder = cpu().on_start(move |start| {
        assert!(!(start.is_for_builds() && first.swap(false, Relaxed)));
    });
    let device = builder.spawn().unwrap().default_device().unwrap();
    let context = device.context().unwrap();
    let failed = context.module(&saxpy());
    assert!(matches!(failed, Err(Error::Worker { .. })), "{failed:?}");
    context.module(&saxpy()).unwrap();
}
