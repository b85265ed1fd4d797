//! The restart limit ends a crash loop, and repeated crashes leak nothing.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{env, fs, thread};

use ze_safe::Error;

use crate::support::*;

#[test]
fn crash_loop_ends_at_the_limit_until_the_window_has_passed() {
    let builder = cpu().restart_limit(2, TIMEOUT * 2);
    let mut worker = builder.spawn_worker().unwrap();
    let mut exit = || worker.call(|status| -> () { std::process::exit(status) }, 3);
    for _ in 0..3 {
        crashed(exit());
    }
    let Err(Error::RestartLimit { restarts, last, .. }) = exit() else {
        panic!("the worker was started again");
    };
    assert!(restarts == 2 && matches!(*last, Error::Crashed(_)));
    eventually(|| matches!(exit(), Err(Error::Crashed(_))));
}

#[test]
fn runtime_with_a_restart_limit_of_zero_does_not_recover() {
    let fixture = Fixture::new(faulty(&format!("{LAUNCH}=segv")).restart_limit(0, Duration::MAX));
    crashed(fixture.work());
    assert!(matches!(
        fixture.runtime.recover(),
        Err(Error::RestartLimit { .. })
    ));
}

#[test]
fn recovery_ends_even_if_each_attempt_outlasts_the_limit_s_window() {
    let builder = cpu().on_start(|start| {
        let call = match start.failures() {
            0 => LAUNCH,
            _ => "zeContextCreate",
        };
        start.env("ZE_CPU_FAULTS", format!("{call}=segv"));
    });
    let fixture = Fixture::new(builder.restart_limit(3, Duration::from_nanos(1)));
    crashed(fixture.work());
    assert!(matches!(
        fixture.runtime.recover(),
        Err(Error::RestartLimit { restarts: 3, .. })
    ));
}

#[test]
fn refused_recovery_does_not_count_as_a_restart() {
    let builder = cpu().env("ZE_CPU_FAULTS", format!("{LAUNCH}=segv"));
    let fixture = Fixture::new(builder.restart_limit(1, TIMEOUT * 2));
    crashed(fixture.work());
    fixture.runtime.recover().unwrap();
    crashed(fixture.work());
    eventually(|| fixture.runtime.recover().is_ok());
    assert_eq!(fixture.runtime.restarts(), 2);
}

#[test]
fn threads_that_wait_for_a_recovery_share_its_failure() {
    static STARTS: AtomicUsize = AtomicUsize::new(0);
    static WAITING: OnceLock<Vec<Process>> = OnceLock::new();
    let builder = cpu().on_start(|start| {
        if start.failures() == 0 {
            start.env("ZE_CPU_FAULTS", format!("{LAUNCH}=segv"));
            return;
        }
        STARTS.fetch_add(1, Ordering::Relaxed);
        // Each of the other threads is asleep once it is waiting for this recovery.
        let is_asleep =
            |thread: &&Process| thread.status("State").is_some_and(|it| it.starts_with('S'));
        eventually(|| {
            WAITING
                .get()
                .is_some_and(|it| it.iter().filter(is_asleep).count() == 2)
        });
        start.env("ZE_CPU_FAULTS", "zeContextCreate=segv");
    });
    let fixture = Fixture::new(builder.restart_limit(1, Duration::from_nanos(1)));
    crashed(fixture.work());
    let (sender, threads) = mpsc::channel();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let this = Process(
                    fs::read_link("/proc/thread-self")
                        .unwrap()
                        .file_name()
                        .unwrap()
                        .to_str()
                        .unwrap()
                        .parse()
                        .unwrap(),
                );
                sender.send(this).unwrap();
                assert!(matches!(
                    fixture.runtime.recover(),
                    Err(Error::RestartLimit { .. })
                ));
            });
        }
        WAITING.get_or_init(|| threads.iter().take(3).collect());
    });
    assert_eq!(STARTS.load(Ordering::Relaxed), 1);
}

/// `ZE_TEST_CRASHES=500` makes a full run.
#[test]
fn original_executable_restarts_after_it_is_replaced_and_nothing_leaks_under_a_flood_of_output() {
    let body = || {
        let path = env::current_exe().unwrap();
        let fixture = Fixture::new(cpu().restart_limit(u32::MAX, TIMEOUT));
        fs::remove_file(&path).unwrap();
        fs::write(&path, "#!/bin/sh\nexit 1\n").unwrap();

        let flood_and_abort = |_: &ze_safe::raw::RawCall<'_>| {
            let flood = || std::io::stdout().write_all(&[b'\n'; 100_000]).unwrap();
            thread::spawn(move || {
                loop {
                    flood()
                }
            });
            flood();
            std::process::abort()
        };
        let this = Process::this();
        let usage = || {
            (
                this.descriptors().len(),
                this.threads().len(),
                this.children().len(),
            )
        };
        let before = usage();
        for _ in 0..ze_workspace::setting("ZE_TEST_CRASHES").unwrap_or(20) {
            // SAFETY: the function uses nothing that it is given.
            let raw = unsafe { fixture.stream.run_raw(flood_and_abort, &[], &[]) };
            let report = crashed(raw.and_then(|()| fixture.stream.synchronize()));
            assert!(backtrace_contains(&report, "restarts::original_executable"));
            assert!(report.stdout.len() == 8192);
            fixture.runtime.recover().unwrap();
            fixture.work().unwrap();
        }
        let has_not_grown = |now: (_, _, _)| now.0 <= before.0 && now.1 <= before.1 && now.2 == 1;
        eventually(|| has_not_grown(usage()));
        send_to_test("no-leak", "");
    };
    let mut folder = None;
    let mut application = Application::start(body, || {
        let made = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let path = folder.insert(made).path().join("application");
        // Use a hard link. A copy could still be open for writing in a child that another thread
        // has forked, and running it would then fail with ETXTBSY.
        fs::hard_link(env::current_exe().unwrap(), &path).unwrap();
        path
    });
    application.expect("no-leak");
    application.succeeds();
}
