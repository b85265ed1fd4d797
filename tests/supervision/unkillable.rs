//! A worker that can't be killed never blocks the application.
//!
//! A process can't finish exiting while one of its threads is stuck in the operating system. The
//! same is true while a traced thread has not been reaped by its tracer, which is how these tests
//! simulate it.

use crate::support::*;

/// Runs `fail` while the worker can't end, and then checks that the runtime recovers.
fn while_unkillable(builder: ze_isolate::Builder, fail: impl FnOnce(&Fixture)) {
    let fixture = Fixture::new(builder);
    let worker = fixture.worker();
    let mut threads = worker.threads().into_iter();
    let held = threads
        .find(|it| it.read("comm") == "ze-watcher\n")
        .unwrap();
    let held = held.0.cast_signed();
    // SAFETY: this request reads and writes no memory.
    if unsafe { libc::ptrace(libc::PTRACE_SEIZE, held, 0usize, 0usize) } != 0 {
        return skip("this system allows no ptrace");
    }
    fail(&fixture);
    fixture.runtime.recover().unwrap();
    fixture.work().unwrap();
    drop(fixture);
    assert!(!worker.is_gone());

    // SAFETY: no status is asked for.
    unsafe { libc::waitpid(held, std::ptr::null_mut(), libc::__WALL) };
    eventually(|| worker.is_gone());
}

#[test]
fn hang_is_reported_and_the_reaping_comes_later() {
    let builder = faulty(&format!("{LAUNCH}=hang")).call_timeout(Some(TIMEOUT));
    while_unkillable(builder, |fixture| drop(hung(fixture.work())));
}

#[test]
fn crash_is_reported_with_no_time_out_to_notice_it() {
    let builder = faulty(&format!("{LAUNCH}=bus"));
    while_unkillable(builder.call_timeout(None).wait_timeout(None), |fixture| {
        assert_eq!(signal_of(&crashed(fixture.work())), Some("SIGBUS"));
    });
}
