//! The watchdog reports a hang when a time-out expires, and at no other time.

use std::thread;
use std::time::{Duration, Instant};

use ze_isolate::Builder;
use ze_safe::{Cause, Result};

use crate::support::*;

#[test]
fn call_that_never_returns_is_hung_with_where_it_was_stuck() {
    let fixture = Fixture::new(faulty(&format!("{LAUNCH}=hang")).call_timeout(Some(TIMEOUT)));
    let (worker, started) = (fixture.worker(), Instant::now());
    let report = hung(fixture.work());
    assert!(started.elapsed() >= TIMEOUT);
    assert!(matches!(report.cause, Cause::Hang { limit: TIMEOUT, .. }));
    assert_eq!(report.call.as_deref(), Some(LAUNCH));
    assert_eq!(report.during.as_deref(), Some("launch of `saxpy`"));
    assert!(
        backtrace_contains(&report, "ze_cpu"),
        "{:?}",
        report.backtrace
    );

    eventually(|| worker.is_gone());
    fixture.runtime.recover().unwrap();
    fixture.work().unwrap();
}

#[test]
fn kernel_that_never_ends_is_hung_at_the_limit_for_waits() {
    let fixture = Fixture::new(faulty("kernel:saxpy=hang").wait_timeout(Some(TIMEOUT)));
    let report = hung(fixture.work());
    assert!(matches!(report.cause, Cause::Hang { limit: TIMEOUT, .. }));
    assert_eq!(report.in_flight[0].kernels, ["saxpy"]);
}

#[test]
fn long_kernel_and_idle_worker_are_not_held_to_the_limit_for_calls() {
    let faults = format!("kernel:saxpy#1=delay:{}", TIMEOUT.as_millis() + 500);
    let fixture = Fixture::new(faulty(&faults).call_timeout(Some(TIMEOUT)));
    let idle = Fixture::new(
        cpu()
            .call_timeout(Some(TIMEOUT))
            .wait_timeout(Some(TIMEOUT)),
    );
    fixture.work().unwrap();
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
            let fault = format!("{slow_step}=delay:{}", (TIMEOUT * 2).as_millis());
            let limited = set(faulty(&fault), Some(TIMEOUT));
            let unlimited = set(limited.clone(), None);
            scope.spawn(move || hung(run(limited)));
            scope.spawn(move || run(unlimited).unwrap());
        }
    });
}

#[test]
fn hang_during_start_up_is_the_error_of_spawn() {
    let report = hung(faulty("*=hang").call_timeout(Some(TIMEOUT)).spawn());
    assert_eq!(report.during.as_deref(), Some("start-up"));
}

#[test]
fn hang_during_shutdown_does_not_block_drop_and_leaves_no_process() {
    let builder = cpu().call_timeout(Some(TIMEOUT));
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
fn worker_that_is_stopped_while_the_application_runs_has_hung() {
    let fixture = Fixture::new(cpu().call_timeout(Some(TIMEOUT)));
    let worker = fixture.worker();
    worker.signal(libc::SIGSTOP);
    hung(fixture.work());
    eventually(|| worker.is_gone());
}

#[test]
fn worker_goes_on_after_a_ctrl_z_that_the_application_handles() {
    extern "C" fn carry_on(_: i32) {}
    application(|| {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGTSTP, carry_on as *const () as usize) };
        let fixture = Fixture::new(cpu().call_timeout(Some(TIMEOUT)));
        Process::this().signal_group(libc::SIGTSTP);
        fixture.work().unwrap();
    })
    .succeeds();
}

#[test]
fn time_under_a_debugger_does_not_count() {
    let fixture = Fixture::new(cpu().call_timeout(Some(TIMEOUT)));
    let worker = fixture.worker().0.cast_signed();
    // SAFETY: these requests read and write no memory.
    let trace = |request| unsafe { libc::ptrace(request, worker, 0usize, 0usize) } == 0;
    if !trace(libc::PTRACE_SEIZE) {
        return skip("this system allows no ptrace");
    }
    assert!(trace(libc::PTRACE_INTERRUPT));
    eventually(|| fixture.worker().status("State").unwrap().starts_with('t'));
    thread::scope(|scope| {
        let work = scope.spawn(|| fixture.work());
        thread::sleep(TIMEOUT + TIMEOUT / 2);
        assert!(trace(libc::PTRACE_DETACH));
        work.join().unwrap().unwrap();
    });
}

#[test]
fn on_one_core_launches_overtake_a_slow_build_and_time_spent_stopped_does_not_count() {
    let mut application = application(|| {
        pin_to_one_core();
        let limit = Some(TIMEOUT);
        let builder = cpu().call_timeout(limit).wait_timeout(limit);
        let fixture = Fixture::new(builder.build_timeout(Some(TIMEOUT * 2)).on_start(|start| {
            if start.is_for_builds() {
                start.env("ZE_CPU_FAULTS", "zeModuleCreate#2=delay:1500");
            }
        }));
        thread::scope(|scope| {
            let build = scope.spawn(|| fixture.context.module(&saxpy()));
            (0..3).for_each(|_| fixture.work().unwrap());
            assert!(!build.is_finished());
            send_to_test("busy", "");
            while !build.is_finished() {
                fixture.work().unwrap();
            }
            build.join().unwrap().unwrap();
        });
        fixture.work().unwrap();
    });
    application.expect("busy");
    application.process().signal_group(libc::SIGSTOP);
    thread::sleep(TIMEOUT * 2 + TIMEOUT / 4);
    application.process().signal_group(libc::SIGCONT);
    application.succeeds();
}
