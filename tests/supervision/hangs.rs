//! The watchdog.

use std::thread;
use std::time::{Duration, Instant};

use ze_isolate::Builder;
use ze_safe::{Cause, Result};

use crate::support::*;

#[test]
fn call_that_never_returns_is_hung_with_where_it_was_stuck() {
    let rig = Rig::new(faulty(&format!("{LAUNCH}=hang")).call_timeout(Some(LIMIT)));
    let (worker, started) = (rig.worker(), Instant::now());
    let report = hung(rig.work());
    assert!(started.elapsed() >= LIMIT);
    assert!(matches!(report.cause, Cause::Hang { limit: LIMIT, .. }));
    assert_eq!(report.call.as_deref(), Some(LAUNCH));
    assert_eq!(report.during.as_deref(), Some("launch of `saxpy`"));
    assert!(passes_through(&report, "ze_cpu"), "{:?}", report.backtrace);

    eventually(|| worker.is_gone());
    rig.runtime.recover().unwrap();
    rig.work().unwrap();
}

#[test]
fn kernel_that_never_ends_is_hung_at_the_limit_for_waits() {
    let rig = Rig::new(faulty("kernel:saxpy=hang").wait_timeout(Some(LIMIT)));
    let report = hung(rig.work());
    assert!(matches!(report.cause, Cause::Hang { limit: LIMIT, .. }));
    assert_eq!(report.in_flight[0].kernels, ["saxpy"]);
}

#[test]
fn long_kernel_and_idle_worker_are_not_held_to_the_limit_for_calls() {
    let faults = format!("kernel:saxpy#1=delay:{}", LIMIT.as_millis() + 500);
    let rig = Rig::new(faulty(&faults).call_timeout(Some(LIMIT)));
    let idle = Rig::new(cpu().call_timeout(Some(LIMIT)).wait_timeout(Some(LIMIT)));
    rig.work().unwrap();
    idle.work().unwrap();
}

#[test]
fn each_time_out_can_be_turned_off() {
    type Setter = fn(Builder, Option<Duration>) -> Builder;
    let cases: [(Setter, &str); 3] = [
        (Builder::call_timeout, LAUNCH),
        (Builder::build_timeout, "zeModuleCreate#1"),
        (Builder::wait_timeout, "kernel:saxpy"),
    ];
    let run = |builder: Builder| -> Result<()> {
        let context = builder.spawn()?.default_device()?.context()?;
        let (stream, saxpy) = (
            context.stream()?,
            context.module(&saxpy())?.kernel("saxpy")?,
        );
        let x = stream.upload(&[1f32])?;
        stream.launch(&saxpy, 1, (3f32, &x, &x, 1u32))?;
        stream.synchronize()
    };
    thread::scope(|scope| {
        for (set, slow_step) in cases {
            let fault = format!("{slow_step}=delay:{}", (LIMIT * 2).as_millis());
            let limited = set(faulty(&fault), Some(LIMIT));
            let unlimited = set(limited.clone(), None);
            scope.spawn(move || hung(run(limited)));
            scope.spawn(move || run(unlimited).unwrap());
        }
    });
}

#[test]
fn hang_during_start_up_is_the_error_of_spawn() {
    let report = hung(faulty("*=hang").call_timeout(Some(LIMIT)).spawn());
    assert_eq!(report.during.as_deref(), Some("start-up"));
}

#[test]
fn hang_during_shutdown_blocks_nobody_and_leaves_no_process() {
    let builder = cpu().call_timeout(Some(LIMIT));
    let runtime = builder
        .env("ZE_CPU_FAULTS", "zeContextDestroy=hang")
        .spawn()
        .unwrap();
    let worker = Process(runtime.worker_id().unwrap());
    drop((
        runtime.default_device().unwrap().context().unwrap(),
        runtime,
    ));
    assert!(!worker.is_dead());
    eventually(|| worker.is_gone());
}

#[test]
fn worker_that_alone_is_stopped_has_hung() {
    let rig = Rig::new(cpu().call_timeout(Some(LIMIT)));
    let worker = rig.worker();
    worker.signal(libc::SIGSTOP);
    hung(rig.work());
    eventually(|| worker.is_gone());
}

#[test]
fn worker_goes_on_after_a_ctrl_z_that_the_application_handles() {
    extern "C" fn carry_on(_: i32) {}
    application(|| {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGTSTP, carry_on as *const () as usize) };
        let rig = Rig::new(cpu().call_timeout(Some(LIMIT)));
        Process::this().signal_group(libc::SIGTSTP);
        rig.work().unwrap();
    })
    .succeeds();
}

#[test]
fn time_under_a_debugger_does_not_count() {
    let rig = Rig::new(cpu().call_timeout(Some(LIMIT)));
    let worker = rig.worker().0.cast_signed();
    // SAFETY: these requests read and write no memory.
    let trace = |request| unsafe { libc::ptrace(request, worker, 0usize, 0usize) } == 0;
    if !trace(libc::PTRACE_SEIZE) {
        return skip("this system allows no ptrace");
    }
    assert!(trace(libc::PTRACE_INTERRUPT));
    eventually(|| rig.worker().status("State").unwrap().starts_with('t'));
    thread::scope(|scope| {
        let work = scope.spawn(|| rig.work());
        thread::sleep(LIMIT + LIMIT / 2);
        assert!(trace(libc::PTRACE_DETACH));
        work.join().unwrap().unwrap();
    });
}

#[test]
fn on_one_core_launches_pass_a_slow_build_and_time_spent_stopped_does_not_count() {
    let mut application = application(|| {
        pin_to_one_core();
        let limit = Some(LIMIT);
        let builder = cpu().call_timeout(limit).wait_timeout(limit);
        let rig = Rig::new(builder.build_timeout(Some(LIMIT * 2)).on_start(|start| {
            if start.is_for_builds() {
                start.env("ZE_CPU_FAULTS", "zeModuleCreate#2=delay:1000");
            }
        }));
        thread::scope(|scope| {
            let build = scope.spawn(|| rig.context.module(&saxpy()));
            (0..3).for_each(|_| rig.work().unwrap());
            assert!(!build.is_finished());
            say("busy", "");
            while !build.is_finished() {
                rig.work().unwrap();
            }
            build.join().unwrap().unwrap();
        });
        rig.work().unwrap();
    });
    application.expect("busy");
    application.process().signal_group(libc::SIGSTOP);
    thread::sleep(LIMIT * 2 + LIMIT / 4);
    application.process().signal_group(libc::SIGCONT);
    application.succeeds();
}
