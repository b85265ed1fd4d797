//! A service manager sends SIGTERM to every process of a service. A worker outlives that signal if
//! its application does.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

/// Sends the worker a SIGTERM, and checks that it goes on working once the signal has arrived.
fn assert_survives(fixture: &Fixture) {
    let worker = fixture.worker();
    worker.signal(libc::SIGTERM);
    eventually(|| {
        worker
            .status("ShdPnd")
            .unwrap()
            .bytes()
            .all(|it| it == b'0')
    });
    // The supervisor thread delivers a future's reply, so it has then seen the signal too.
    for _ in 0..3 {
        pollster::block_on(fixture.context.module_async(&saxpy())).unwrap();
        fixture.work().unwrap();
    }
}

#[test]
fn worker_outlives_a_sigterm_that_the_application_handles() {
    static GOT_SIGTERM: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_: i32) {
        GOT_SIGTERM.store(true, SeqCst);
    }
    application(|| {
        // The handler is installed only after the workers have started.
        let fixture = Fixture::new(cpu());
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(libc::SIGTERM, note as *const () as usize) };
        Process::this().signal_group(libc::SIGTERM);
        eventually(|| GOT_SIGTERM.load(SeqCst));
        assert_survives(&fixture);
    })
    .succeeds();
}

#[test]
fn worker_outlives_a_sigterm_that_the_application_blocks() {
    // SAFETY: all zeros is an empty set, and only this thread's mask changes.
    unsafe {
        let mut signals: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGTERM);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
    assert_survives(&Fixture::new(cpu()));
}

#[test]
fn function_that_raises_sigterm_dies_of_it() {
    // SAFETY: `raise` has no preconditions.
    let raise = |()| unsafe { libc::raise(libc::SIGTERM) };
    let report = crashed(ze_isolate::call(raise, ()));
    assert_eq!(signal_of(&report), Some("SIGTERM"));
}
