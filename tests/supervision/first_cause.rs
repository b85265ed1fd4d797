//! After a failure everyone wakes, and everyone gets the same first error.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{self, Poll, Wake, Waker};
use std::{ptr, thread};

use ze_safe::{Error, Result};

use crate::support::*;

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

#[track_caller]
fn assert_same(first: &Error, later: Result<()>) {
    let later = later.unwrap_err();
    assert!(
        ptr::eq(first.report().unwrap(), later.report().unwrap()),
        "{later}"
    );
}

#[test]
fn death_wakes_every_thread_and_future_with_one_error_that_then_sticks() {
    let rig = Rig::new(faulty("kernel:saxpy=hang"));
    let x = rig.stream.upload(&[0f32]).unwrap();
    rig.stream
        .launch(&rig.saxpy, 1, (1f32, &x, &x, 1u32))
        .unwrap();

    let woken = Arc::new(Woken::default());
    let waker = Waker::from(woken.clone());
    let mut task = task::Context::from_waker(&waker);
    let mut future = pin!(rig.stream.synchronize_async());
    assert!(future.as_mut().poll(&mut task).is_pending());

    thread::scope(|scope| {
        let waiters = [(); 8].map(|()| scope.spawn(|| rig.stream.synchronize()));
        thread::sleep(LIMIT / 20);
        rig.worker().signal(libc::SIGKILL);
        eventually(|| woken.0.load(SeqCst));
        let Poll::Ready(Err(first)) = future.poll(&mut task) else {
            panic!("the future was woken for nothing");
        };
        waiters
            .into_iter()
            .for_each(|it| assert_same(&first, it.join().unwrap()));
        assert_same(&first, rig.work());
        assert_same(&first, rig.context.stream().map(drop));
        assert_same(&first, rig.context.module(&saxpy()).map(drop));
    });
}

#[test]
fn device_lost_in_a_one_way_command_arrives_unasked_and_is_not_hidden_by_the_workers_end() {
    let rig = Rig::new(faulty(&format!("{LAUNCH}=device_lost")));
    let (x, worker) = (rig.stream.upload(&[0f32]).unwrap(), rig.worker());
    rig.stream
        .launch(&rig.saxpy, 1, (1f32, &x, &x, 1u32))
        .unwrap();
    eventually(|| worker.is_gone());

    let first = rig.runtime.health().unwrap_err();
    let Error::DeviceLost(report) = &first else {
        panic!("{first}");
    };
    assert_eq!(report.call.as_deref(), Some(LAUNCH));
    assert_eq!(report.during.as_deref(), Some("launch of `saxpy`"));
    assert_same(&first, rig.work());
    rig.runtime.recover().unwrap();
    rig.work().unwrap();
}

#[test]
fn runtimes_fail_alone() {
    let (doomed, bystander) = (Rig::new(faulty(&format!("{LAUNCH}=segv"))), Rig::new(cpu()));
    crashed(doomed.work());
    bystander.work().unwrap();
}
