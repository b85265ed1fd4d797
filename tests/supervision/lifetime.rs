//! The worker lives exactly as long as its application needs it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use ze_safe::{Cause, Error};

use crate::support::*;

/// Runs `child` in a forked process, which exits with status 0 if it returns `true`.
fn fork(child: impl FnOnce() -> bool) -> Process {
    // SAFETY: the child leaves by `_exit`, and glibc keeps `malloc` usable in it.
    unsafe {
        match libc::fork() {
            0 => libc::_exit((!child()).into()),
            pid => Process(pid.try_into().unwrap()),
        }
    }
}

fn succeeds(child: Process) -> bool {
    let mut status = -1;
    // SAFETY: `status` is valid for the write.
    unsafe { libc::waitpid(child.0.cast_signed(), &mut status, 0) };
    status == 0
}

#[test]
fn worker_outlives_its_spawning_thread_and_ctrl_c_but_not_the_application() {
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_: i32) {
        INTERRUPTED.store(true, SeqCst);
    }
    let mut application = application(|| {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(libc::SIGINT, note as *const () as usize) };
        let fixture = thread::spawn(|| Fixture::new(cpu())).join().unwrap();
        send_to_test("worker", fixture.worker().0);
        eventually(|| INTERRUPTED.load(SeqCst));
        fixture.work().unwrap();
        send_to_test("survived", "");
        wait_for_test();
    });
    let worker = application.expect_process("worker");
    application.process().signal_group(libc::SIGINT);
    application.expect("survived");
    application.process().signal(libc::SIGKILL);
    eventually(|| worker.is_dead());
}

#[test]
fn stopped_worker_dies_with_an_application_whose_fork_lives_on() {
    let mut application = application(|| {
        let fixture = Fixture::new(cpu());
        fork(|| {
            wait_for_test();
            true
        });
        fixture.worker().signal(libc::SIGSTOP);
        send_to_test("worker", fixture.worker().0);
        wait_for_test();
    });
    let worker = application.expect_process("worker");
    application.process().signal(libc::SIGKILL);
    eventually(|| worker.is_dead());
}

#[test]
fn write_guard_that_a_forked_child_drops_leaves_the_parents_buffer_alone() {
    application(|| {
        let fixture = Fixture::new(cpu());
        let host = fixture.context.host_buffer::<u32>(1).unwrap();
        let mut guard = Some(host.write().unwrap());
        let child = fork(|| {
            // The parent has copied its own guard back by then.
            thread::sleep(std::time::Duration::from_millis(50));
            guard.take().unwrap()[0] = 7;
            matches!(host.write_at(0, &[8]), Err(Error::Worker { .. }))
        });
        drop(guard);
        assert!(succeeds(child));
        assert_eq!(fixture.stream.download(&host).unwrap(), [0]);
    })
    .succeeds();
}

#[test]
fn forked_child_gets_an_error_and_its_drops_leave_the_parents_worker_alone() {
    application(|| {
        let mut held = Some((Fixture::new(cpu()), cpu().spawn_worker().unwrap()));
        let child = fork(|| {
            let (fixture, mut worker) = held.take().unwrap();
            let results = [
                fixture.work(),
                fixture.stream.synchronize(),
                worker.call(|()| (), ()),
            ];
            results
                .iter()
                .all(|it| matches!(it, Err(Error::Worker { .. })))
        });
        assert!(succeeds(child));
        let (fixture, mut worker) = held.unwrap();
        fixture.work().unwrap();
        assert_eq!(worker.call(|n: u8| n + 1, 1).unwrap(), 2);
    })
    .succeeds();
}

#[test]
fn worker_starts_and_a_fork_is_detected_where_the_kernel_refuses_wipe_on_fork() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    application(|| {
        let step = |code: u32, k, jf| libc::sock_filter {
            code: code as u16,
            jt: 0,
            jf,
            k,
        };
        // The offsets are those of the call's number and its third argument in `seccomp_data`.
        let mut steps = [
            step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ, libc::SYS_madvise as u32, 3),
            step(BPF_LD | BPF_W | BPF_ABS, 32, 0),
            step(BPF_JMP | BPF_JEQ, libc::MADV_WIPEONFORK as u32, 1),
            step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EINVAL as u32, 0),
            step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let program = libc::sock_fprog {
            len: steps.len() as u16,
            filter: steps.as_mut_ptr(),
        };
        // SAFETY: the program outlives the call that installs it, and the advice covers no bytes.
        unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program);
            assert_eq!(
                libc::madvise(std::ptr::null_mut(), 0, libc::MADV_WIPEONFORK),
                -1
            );
        }
        let fixture = Fixture::new(cpu());
        assert!(succeeds(fork(|| matches!(
            fixture.work(),
            Err(Error::Worker { .. })
        ))));
        fixture.work().unwrap();
    })
    .succeeds();
}

#[test]
fn child_forked_among_busy_threads_gets_errors_and_does_not_deadlock() {
    application(|| {
        let (fixture, done) = (Fixture::new(cpu()), AtomicBool::new(false));
        let x = fixture.stream.upload(&[0f32]).unwrap();
        let launch = || {
            fixture
                .stream
                .launch(&fixture.saxpy, 1, (1f32, &x, &x, 1u32))
        };
        let child = || {
            // SAFETY: `alarm` has no preconditions.
            unsafe { libc::alarm(30) };
            let results = [
                launch(),
                fixture.work(),
                fixture.stream.synchronize(),
                fixture.runtime.recover(),
            ];
            results
                .iter()
                .all(|it| matches!(it, Err(Error::Worker { .. })))
        };
        let all_succeed = thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    (0..20).for_each(|_| launch().unwrap());
                    fixture.work().unwrap();
                }
            });
            let all_succeed = (0..100).all(|_| succeeds(fork(child)));
            done.store(true, SeqCst);
            all_succeed
        });
        assert!(all_succeed);
    })
    .succeeds();
}

#[test]
fn deaths_are_typed_in_an_application_that_ignores_sigchld() {
    application(|| {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
        let die = |kind| crashed(Fixture::new(faulty(&format!("{LAUNCH}={kind}"))).work());
        assert_eq!(signal_of(&die("bus")), Some("SIGBUS"));
        assert!(matches!(die("exit:7").cause, Cause::Exit { status: 7, .. }));

        let fixture = Fixture::new(cpu());
        fixture.worker().signal(libc::SIGKILL);
        assert_eq!(crashed(fixture.work()).cause, Cause::Unknown);
    })
    .succeeds();
}

#[test]
fn child_that_was_forked_during_a_recovery_gets_an_error() {
    let turn = std::sync::Arc::new(std::sync::Barrier::new(2));
    let hooks_turn = turn.clone();
    let fixture = Fixture::new(cpu().on_start(move |start| match start.failures() {
        0 => _ = start.env("ZE_CPU_FAULTS", format!("{LAUNCH}=segv")),
        _ => _ = (hooks_turn.wait(), hooks_turn.wait()),
    }));
    crashed(fixture.work());
    let runtime = &fixture.runtime;
    thread::scope(|scope| {
        scope.spawn(|| pollster::block_on(runtime.recover_async()).unwrap());
        turn.wait();
        let child = fork(|| {
            let results = [
                runtime.recover(),
                pollster::block_on(runtime.recover_async()),
            ];
            (results.iter()).all(|it| matches!(it, Err(ze_safe::Error::Worker { .. })))
        });
        turn.wait();
        assert!(succeeds(child));
    });
}
