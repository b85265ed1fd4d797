//! A waker may do anything inside `wake`, because it never runs on a thread that others depend on.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::thread;

use ze_safe::{DriverChoice, Runtime};
use ze_workspace::Gpu;

use crate::support::*;

/// A task whose waker polls it inside `wake`.
struct InlineTask {
    future: Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>,
    is_woken: AtomicBool,
    is_done: AtomicBool,
}

impl InlineTask {
    fn start(future: impl Future<Output = ()> + Send + 'static) -> Arc<Self> {
        let task = Arc::new(Self {
            future: Mutex::new(Some(Box::pin(future))),
            is_woken: false.into(),
            is_done: false.into(),
        });
        task.clone().wake();
        task
    }
}

impl Wake for InlineTask {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        let waker = Waker::from(self.clone());
        while self.is_woken.load(SeqCst)
            && let Ok(mut future) = self.future.try_lock()
        {
            self.is_woken.store(false, SeqCst);
            let task = &mut Context::from_waker(&waker);
            if future
                .take_if(|it| it.as_mut().poll(task).is_ready())
                .is_some()
            {
                self.is_done.store(true, SeqCst);
            }
        }
    }
}

#[test]
fn task_that_is_polled_inside_wake_may_make_blocking_calls() {
    let in_process = Runtime::builder().driver(DriverChoice::Cpu).load();
    for runtime in [in_process, cpu().spawn()] {
        let gpu = Gpu::of(runtime.unwrap()).unwrap();
        let stream = gpu.context.stream().unwrap();
        let task = InlineTask::start(async move {
            let data = vec![7u8; 100_000];
            let buffer = stream.upload(&data).unwrap();
            for _ in 0..100 {
                assert_eq!(stream.download_async(&buffer).await.unwrap(), data);
                assert_eq!(stream.download(&buffer).unwrap(), data);
            }
        });
        // A blocked thread delivers the replies that arrive while it spins for its own.
        let other = thread::spawn(move || {
            let buffer = gpu.stream.upload(&[1u8]).unwrap();
            while !task.is_done.load(SeqCst) {
                assert_eq!(gpu.stream.download(&buffer).unwrap(), [1]);
            }
        });
        eventually(|| other.is_finished());
        other.join().unwrap();
    }
}

#[test]
fn task_that_a_crash_wakes_may_recover_inside_wake() {
    let fixture = Fixture::new(faulty("kernel:saxpy=hang"));
    let worker = fixture.worker();
    let task = InlineTask::start(async move {
        let x = fixture.stream.upload(&[0f32]).unwrap();
        let launched = fixture
            .stream
            .launch(&fixture.saxpy, 1, (1f32, &x, &x, 1u32));
        launched.unwrap();
        crashed(fixture.stream.synchronize_async().await);
        eventually(|| worker.is_gone());
        fixture.runtime.recover().unwrap();
        fixture.work().unwrap();
    });
    worker.signal(libc::SIGKILL);
    eventually(|| task.is_done.load(SeqCst));
}
