//! A compiler crash or hang fails one build, and doesn't affect running work.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::thread;

use ze_isolate::Builder;
use ze_safe::{DriverChoice, Error, Runtime};
use ze_workspace::{Gpu, alone};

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

#[test]
fn build_that_is_cancelled_before_its_turn_never_runs() {
    // The fixture makes the first build, and the second has started when it is cancelled.
    let fixture = Fixture::new(cpu().on_start(|start| {
        if start.is_for_builds() {
            start.env(
                "ZE_CPU_FAULTS",
                "zeModuleCreate#2=delay:2000,zeModuleCreate#4=segv",
            );
        }
    }));
    let (spirv, task) = (saxpy(), &mut Context::from_waker(Waker::noop()));
    let start = |_| {
        let mut build = Box::pin(fixture.context.module_async(&spirv));
        assert!(build.as_mut().poll(task).is_pending());
        build
    };
    drop([(); 3].map(start));
    fixture.context.module(&spirv).unwrap();
}

#[test]
fn in_process_build_that_is_cancelled_before_its_turn_never_runs() {
    let faults = "zeModuleCreate#1=delay:2000,zeModuleCreate#4=abort";
    alone(&[("ZE_CPU_FAULTS", faults)], || {
        pin_to_one_core();
        let runtime = Runtime::builder().driver(DriverChoice::Cpu).load();
        let gpu = Gpu::of(runtime.unwrap()).unwrap();
        let (spirv, task) = (gpu.spirv("saxpy"), &mut Context::from_waker(Waker::noop()));
        for _ in 0..10 {
            let build = pin!(gpu.context.module_async(&spirv));
            assert!(build.poll(task).is_pending());
        }
        // This makes two calls, one to compile and one to load.
        gpu.context.module(&spirv).unwrap();
    });
}
