//! `Runtime::shutdown` waits for the driver's last calls, and returns any crash or hang in them.

use ze_safe::{DriverChoice, Error, Result, Runtime};

use crate::support::*;

/// Drops everything while a kernel is in flight, and then shuts down.
fn shut_down_with(faults: &str) -> Result<()> {
    let faults = faults.to_owned();
    let builder = cpu().call_timeout(Some(TIMEOUT)).on_start(move |start| {
        if !start.is_for_builds() {
            start.env("ZE_CPU_FAULTS", &faults);
        }
    });
    let fixture = Fixture::new(builder);
    let (x, runtime) = (fixture.stream.upload(&[0f32])?, fixture.runtime.clone());
    fixture
        .stream
        .launch(&fixture.saxpy, 1, (1f32, &x, &x, 1u32))?;
    drop((x, fixture));
    runtime.shutdown()
}

#[test]
fn crash_in_the_last_call_is_returned_though_work_was_still_running() {
    let report = crashed(shut_down_with(
        "kernel:saxpy=delay:100,zeContextDestroy=bus",
    ));
    assert_eq!(signal_of(&report), Some("SIGBUS"));
    assert_eq!(report.call.as_deref(), Some("zeContextDestroy"));
}

#[test]
fn hang_is_returned() {
    let report = hung(shut_down_with("zeContextDestroy=hang"));
    assert_eq!(report.call.as_deref(), Some("zeContextDestroy"));
}

#[test]
fn long_kernel_is_not_held_to_the_limit_for_calls() {
    shut_down_with(&format!("kernel:saxpy=delay:{}", TIMEOUT.as_millis() + 500)).unwrap();
}

#[test]
fn shutdown_of_a_runtime_in_use_fails_and_leaves_it_working() {
    let in_process = Runtime::builder().driver(DriverChoice::Cpu).load();
    for runtime in [cpu().spawn().unwrap(), in_process.unwrap()] {
        let context = runtime.default_device().unwrap().context().unwrap();
        let refused = runtime.clone().shutdown();
        assert!(matches!(refused, Err(Error::Invalid { .. })), "{refused:?}");
        drop(context.stream().unwrap().upload(&[1u8]).unwrap());
        drop(context);
        let worker = runtime.worker_id().map(Process);
        runtime.shutdown().unwrap();
        eventually(|| worker.is_none_or(Process::is_gone));
    }
}
