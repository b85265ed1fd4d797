//! After a failure, every waiting thread and future wakes and receives the same error.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{self, Poll, Wake, Waker};
use std::{ptr, thread};

use ze_safe::{Error, Result};

use crate::support::*;

/// A waker that records whether it has been woken.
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
fn crash_wakes_every_thread_and_future_and_later_calls_get_the_same_error() {
    let fixture = Fixture::new(faulty("kernel:saxpy=hang"));
    let x = fixture.stream.upload(&[0f32]).unwrap();
    fixture
        .stream
        .launch(&fixture.saxpy, 1, (1f32, &x, &x, 1u32))
        .unwrap();

    let woken = Arc::new(Woken::default());
    let waker = Waker::from(woken.clone());
    let mut task = task::Context::from_waker(&waker);
    let mut future = pin!(fixture.stream.synchronize_async());
    assert!(future.as_mut().poll(&mut task).is_pending());

    thread::scope(|scope| {
        let waiters = [(); 8].map(|()| scope.spawn(|| fixture.stream.synchronize()));
        thread::sleep(TIMEOUT / 20);
        fixture.worker().signal(libc::SIGKILL);
        eventually(|| woken.0.load(SeqCst));
        let Poll::Ready(Err(first)) = future.poll(&mut task) else {
            panic!("the future was woken but did not return an error");
        };
        waiters
            .into_iter()
            .for_each(|it| assert_same(&first, it.join().unwrap()));
        assert_same(&first, fixture.work());
        assert_same(&first, fixture.context.stream().map(drop));
        assert_same(&first, fixture.context.module(&saxpy()).map(drop));
    });
}

#[test]
fn device_lost_in_a_launch_is_reported_without_a_wait_and_survives_the_workers_exit() {
    let fixture = Fixture::new(faulty(&format!("{LAUNCH}=device_lost")));
    let (x, worker) = (fixture.stream.upload(&[0f32]).unwrap(), fixture.worker());
    fixture
        .stream
        .launch(&fixture.saxpy, 1, (1f32, &x, &x, 1u32))
        .unwrap();
    eventually(|| worker.is_gone());

    let first = fixture.runtime.health().unwrap_err();
    let Error::DeviceLost(report) = &first else {
        panic!("{first}");
    };
    assert_eq!(report.call.as_deref(), Some(LAUNCH));
    assert_eq!(report.during.as_deref(), Some("launch of `saxpy`"));
    assert_same(&first, fixture.work());
    fixture.runtime.recover().unwrap();
    fixture.work().unwrap();
}

#[test]
fn crash_in_one_runtime_does_not_affect_another() {
    let (failing, healthy) = (
        Fixture::new(faulty(&format!("{LAUNCH}=segv"))),
        Fixture::new(cpu()),
    );
    crashed(failing.work());
    healthy.work().unwrap();
}

#[test]
fn report_names_the_stream_at_fault_before_the_one_that_noticed() -> Result<()> {
    let fixture = Fixture::new(faulty("kernel:saxpy=delay:200"));
    let (innocent, guilty) = (&fixture.stream, fixture.context.stream()?);
    innocent.set_label("innocent");
    guilty.set_label("guilty");
    let (x, y) = (innocent.upload(&[0f32])?, guilty.upload(&[0f32])?);
    for _ in 0..20 {
        innocent.launch(&fixture.saxpy, 1, (1f32, &x, &x, 1u32))?;
    }
    guilty.launch(&fixture.saxpy, 2, (1f32, &y, &y, 2u32))?;
    let message = innocent.synchronize().unwrap_err().to_string();
    let second_line = message.lines().nth(1);
    assert_eq!(
        second_line,
        Some("  fault:  stream \"guilty\" with unfinished launches of `saxpy`"),
        "{message}"
    );
    Ok(())
}

#[test]
fn upload_that_returns_an_earlier_crash_does_not_hide_the_next_one() -> Result<()> {
    let fixture = Fixture::new(cpu());
    let (runtime, stream) = (&fixture.runtime, &fixture.stream);
    let kill_and_recover = || {
        fixture.worker().signal(libc::SIGKILL);
        eventually(|| runtime.health().is_err());
        runtime.recover()
    };
    fixture.worker().signal(libc::SIGSTOP);
    eventually(|| (fixture.worker().status("State")).is_some_and(|it| it.starts_with('T')));
    let mut upload = pin!(stream.upload_async(&[1u32]));
    let mut context = task::Context::from_waker(Waker::noop());
    assert!(upload.as_mut().poll(&mut context).is_pending());
    kill_and_recover()?;
    crashed(pollster::block_on(upload));

    let data = stream.upload(&[1u32])?;
    stream.checkpoint(&[&data])?;
    stream.fill(&data, 2)?;
    kill_and_recover()?;
    crashed(stream.download(&data));
    assert_eq!(stream.download(&data)?, [1]);
    Ok(())
}
