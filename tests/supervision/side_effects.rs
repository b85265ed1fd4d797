//! A worker doesn't change the application's process, and leaves no process or file behind.

use std::os::fd::AsRawFd;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use ze_safe::Error;

use crate::support::*;

#[test]
fn handlers_environment_and_other_children_are_untouched() {
    application(|| {
        let mut other = Command::new("sh").args(["-c", "exit 7"]).spawn().unwrap();
        // SAFETY: `gettid` has no preconditions.
        let thread = Process(unsafe { libc::gettid() }.cast_unsigned());
        let state = || {
            let signals = ["SigCgt", "SigIgn", "SigBlk"].map(|it| thread.status(it));
            (signals, thread.read("limits"))
        };
        let variables: Vec<_> = env::vars_os().collect();
        let before = state();
        let fixture = Fixture::new(faulty(&format!("{LAUNCH}=segv")).env("ONLY_THERE", "1"));
        crashed(fixture.work());
        fixture.runtime.recover().unwrap();
        assert!(fixture.worker().read("environ").contains("ONLY_THERE=1"));
        drop(fixture);
        eventually(|| Process::this().children() == [Process(other.id())]);
        assert_eq!(state(), before);
        assert!(env::vars_os().eq(variables));
        assert_eq!(other.wait().unwrap().code(), Some(7));
    })
    .succeeds();
}

#[test]
fn worker_has_no_descriptor_but_its_own() {
    application(|| {
        let (stray, _) = std::io::pipe().unwrap();
        // SAFETY: the descriptor is open, and its copy, which `exec` keeps, is leaked.
        assert!(unsafe { libc::dup(stray.as_raw_fd()) } > 2);
        let fixture = Fixture::new(cpu());
        let descriptors = fixture.worker().descriptors();
        let kinds = descriptors.iter().map(|it| it.split(':').next().unwrap());
        assert_eq!(
            kinds.collect::<Vec<_>>(),
            ["/dev/null", "pipe", "pipe", "socket", "/memfd", "socket"]
        );
    })
    .succeeds();
}

#[test]
fn children_of_a_worker_are_not_workers() {
    let list_tests = |()| {
        let output = Command::new("/proc/self/exe").arg("--list").output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let listed = ze_isolate::call(list_tests, ()).unwrap();
    assert!(listed.contains("children_of_a_worker_are_not_workers"));
}

/// Faults while SIGSEGV is blocked during its handler, as happens when Intel's handler calls ours.
fn fault_under_a_drivers_handler((): ()) {
    // SAFETY: none. This runs in a worker, to crash it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGSEGV, std::ptr::null(), &mut action);
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
        libc::time(std::ptr::without_provenance_mut(8));
    }
}

#[test]
fn core_is_dumped_only_when_asked_for() {
    application(|| {
        let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
        let mut limit = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: `limit` is valid for both calls.
        unsafe {
            libc::getrlimit(libc::RLIMIT_CORE, &mut limit);
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_CORE, &limit);
        }
        if pattern.contains(['|', '/', '@']) || limit.rlim_max == 0 {
            return skip("this system doesn't write core dumps to the working directory");
        }
        let folder = tempfile::tempdir().unwrap();
        env::set_current_dir(&folder).unwrap();
        let files_after = |faults, core_dumps| {
            crashed(Fixture::new(faulty(faults).core_dumps(core_dumps)).work());
            eventually(|| Process::this().children().iter().all(|it| it.is_gone()));
            fs::read_dir(&folder).unwrap().count()
        };
        assert_eq!(files_after("kernel:saxpy=segv", false), 0);
        assert_eq!(files_after("kernel:saxpy=overflow", false), 0);
        assert_eq!(files_after("kernel:saxpy=segv", true), 1);

        let folder = tempfile::tempdir().unwrap();
        env::set_current_dir(&folder).unwrap();
        let mut worker = cpu().core_dumps(true).spawn_worker().unwrap();
        crashed(worker.call(fault_under_a_drivers_handler, ()));
        eventually(|| Process(worker.id()).is_gone());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    })
    .succeeds();
}

#[test]
fn idle_worker_never_wakes() {
    let fixture = Fixture::new(cpu());
    fixture.work().unwrap();
    let switches = || {
        let threads = fixture.worker().threads().into_iter();
        let keys = [
            "voluntary_ctxt_switches",
            "nonvoluntary_ctxt_switches",
            "State",
        ];
        threads
            .map(|it| keys.map(|key| it.status(key)))
            .collect::<Vec<_>>()
    };
    eventually(|| {
        let before = switches();
        thread::sleep(Duration::from_millis(1100));
        let asleep = before
            .iter()
            .all(|it| it[2].as_deref() == Some("S (sleeping)"));
        asleep && switches() == before
    });
}

#[test]
fn program_that_is_not_a_worker_is_named_in_the_error() {
    for program in ["/no/such/program", "false", "/dev/null"] {
        let error = cpu().worker_program(program).spawn().unwrap_err();
        assert!(matches!(error, Error::Worker { .. }), "{error}");
        assert!(
            error.to_string().contains(&format!("`{program}`")),
            "{error}"
        );
    }
    let error = cpu().env("A", "\0").spawn().unwrap_err();
    assert!(error.to_string().contains("NUL"), "{error}");
}

#[test]
fn lack_of_descriptors_is_an_error_at_every_step_of_a_start() {
    application(|| {
        let mut refused = 0;
        for most in 3.. {
            let limit = libc::rlimit {
                rlim_cur: most,
                rlim_max: 64,
            };
            // SAFETY: `limit` is valid for the call.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
            match ze_isolate::call(|()| (), ()) {
                Ok(()) => break,
                Err(Error::Worker { .. }) => refused += 1,
                Err(error) => panic!("{error}"),
            }
        }
        assert!(refused > 3);
    })
    .succeeds();
}
