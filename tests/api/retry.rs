//! `Runtime::retry`, and what errors say about retrying.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use pollster::block_on;
use ze_safe::{Error, Result};
use ze_workspace::{Gpu, assert_error, in_both_modes};

use crate::KERNELS;
use crate::crash::{break_driver, crash};

/// Calls `retry`, or `retry_async` with a future that calls `work`.
fn retry<T>(gpu: &Gpu, is_async: bool, retries: u32, work: impl Fn() -> Result<T>) -> Result<T> {
    match is_async {
        true => block_on(gpu.runtime.retry_async(retries, || async { work() })),
        false => gpu.runtime.retry(retries, work),
    }
}

/// Makes the driver fail and recovers it, on another thread.
fn crash_and_recover_elsewhere(gpu: &Gpu) -> Result<()> {
    let job = || break_driver(gpu).and_then(|_| gpu.runtime.recover());
    thread::scope(|scope| scope.spawn(job).join().unwrap())
}

in_both_modes!(
    fn retries_are_bounded_and_the_next_call_recovers(gpu: &Gpu) {
        crash!(gpu);
        for is_async in [false, true] {
            let attempts = Cell::new(0);
            let error = retry::<()>(gpu, is_async, 1, || {
                attempts.set(attempts.get() + 1);
                Err(break_driver(gpu)?.unwrap())
            });
            assert!(error.is_err_and(|it| it.needs_recovery() && !it.is_transient()));
            assert_eq!(attempts.get(), 2);
        }
        gpu.runtime.retry(0, || gpu.stream.synchronize())?;
        assert_eq!(gpu.runtime.restarts(), 5);
    }

    fn error_that_a_recovery_cannot_help_is_not_retried(gpu: &Gpu) {
        let (data, event) = (gpu.stream.upload(&[1u8])?, gpu.stream.record()?);
        gpu.stream.synchronize()?;
        crash!(gpu);
        for is_async in [false, true] {
            let attempts = Cell::new(0);
            let count = || attempts.set(attempts.get() + 1);
            let lost = retry(gpu, is_async, 5, || {
                gpu.stream.download(&data).inspect_err(|_| count())
            });
            assert!(
                lost.as_ref()
                    .is_err_and(|it| !it.needs_recovery() && !it.is_transient())
            );
            assert_error!(lost, Error::ContentsLost { .. });
            let old = retry(gpu, is_async, 5, || event.wait().inspect_err(|_| count()));
            assert!(old.is_err_and(|it| it.report().is_some() && !it.needs_recovery()));
            assert_eq!(attempts.get(), 2);
        }
    }

    fn attempt_never_continues_after_another_threads_recovery(gpu: &Gpu) {
        crash!(gpu);
        gpu.runtime.recover()?;
        let (add, data) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
        gpu.stream.checkpoint(&[&data])?;
        for (is_async, expected) in [(false, 11), (true, 22)] {
            let is_first = Cell::new(true);
            retry(gpu, is_async, 1, || {
                gpu.stream.launch(&add, 1, (&data, 1u32))?;
                gpu.stream.synchronize()?;
                if is_first.take() {
                    crash_and_recover_elsewhere(gpu)?;
                }
                gpu.stream.launch(&add, 1, (&data, 10u32))?;
                gpu.stream.checkpoint(&[&data])
            })?;
            gpu.assert_values(&gpu.stream.download(&data)?, &[expected]);
        }
    }

    fn work_that_an_attempt_lost_uses_up_no_retries(gpu: &Gpu) {
        crash!(gpu);
        gpu.runtime.recover()?;
        let (data, is_first) = (gpu.context.device_buffer::<u32>(1)?, Cell::new(true));
        let streams = [gpu.context.stream()?, gpu.context.stream()?];
        streams[0].write_with(&data, |_, _| Ok(()))?;
        let values = retry(gpu, true, 1, || {
            streams.iter().try_for_each(|it| it.fill(&data, 2))?;
            if is_first.take() {
                break_driver(gpu)?;
            }
            gpu.stream.download(&data)
        })?;
        gpu.assert_values(&values, &[2]);
    }

    fn work_that_was_lost_outside_an_attempt_is_reported(gpu: &Gpu) {
        crash!(gpu);
        gpu.runtime.recover()?;
        let data = gpu.stream.upload(&[1u32])?;
        gpu.stream.checkpoint(&[&data])?;
        for crashes_in_the_attempt in [false, true] {
            gpu.stream.fill(&data, 2)?;
            let is_first = Cell::new(crashes_in_the_attempt);
            if !crashes_in_the_attempt {
                crash!(gpu);
            }
            let result = gpu.runtime.retry(3, || {
                if is_first.take() {
                    break_driver(gpu)?;
                }
                gpu.stream.download(&data)
            });
            assert!(result.is_err_and(|it| it.report().is_some() && !it.needs_recovery()));
        }
    }

    fn work_that_was_seen_to_finish_indirectly_is_not_reported_as_lost(gpu: &Gpu) {
        let (data, other) = (
            gpu.context.device_buffer::<u32>(1)?,
            gpu.context.device_buffer::<u32>(1)?,
        );
        let mut recorder = gpu.context.recorder();
        recorder.fill(&data, 1)?;
        let (list, queue) = (recorder.finish()?, gpu.context.queue()?);
        queue.set_label("replays");
        for way in ["download", "two streams", "event", "poll", "unrelated"] {
            let (fence, between) = (queue.submit(&list)?, gpu.context.stream()?);
            match way {
                "download" => drop(gpu.stream.download(&data)?),
                "two streams" => {
                    between.copy(&data, &other)?;
                    gpu.stream.download(&other)?;
                }
                "event" => {
                    let event = gpu.context.event();
                    queue.signal(&event)?;
                    gpu.stream.wait(&event)?;
                    gpu.stream.synchronize()?;
                }
                "poll" => {
                    while !fence.is_done()? {
                        thread::yield_now();
                    }
                }
                _ => {
                    gpu.stream.fill(&other, 1)?;
                    gpu.stream.synchronize()?;
                }
            }
            let (error, is_lost) = (crash!(gpu), way == "unrelated");
            let mut in_flight = error.report().unwrap().in_flight.iter();
            let is_listed = in_flight.any(|it| it.label.as_deref() == Some("replays"));
            let retried = gpu.runtime.retry(0, || queue.submit(&list)?.wait());
            assert_eq!([is_listed, retried.is_err()], [is_lost; 2], "{way}");
        }
    }

    fn nested_retry_is_a_part_of_the_outer_attempt(gpu: &Gpu) {
        crash!(gpu);
        gpu.runtime.recover()?;
        let (add, data) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[1u32])?);
        gpu.stream.checkpoint(&[&data])?;
        for (is_async, expected) in [(false, 11), (true, 21)] {
            let is_first = Cell::new(true);
            retry(gpu, is_async, 1, || {
                gpu.stream.launch(&add, 1, (&data, 10u32))?;
                if is_first.take() {
                    break_driver(gpu)?;
                }
                retry(gpu, is_async, 1, || gpu.stream.checkpoint(&[&data]))
            })?;
            gpu.assert_values(&gpu.stream.download(&data)?, &[expected]);
        }
    }

    fn guard_that_an_attempt_returns_never_loses_writes_silently(gpu: &Gpu) {
        crash!(gpu);
        gpu.runtime.recover()?;
        let (host, is_first) = (gpu.context.host_buffer::<u32>(1)?, Cell::new(true));
        gpu.stream.checkpoint(&[&host])?;
        let take_guard = || {
            let guard = host.write()?;
            if is_first.take() {
                crash_and_recover_elsewhere(gpu)?;
            }
            Ok(guard)
        };
        gpu.runtime.retry(1, take_guard)?[0] = 7;
        gpu.assert_values(&gpu.stream.download(&host)?, &[7]);

        let guard = gpu.runtime.retry(0, take_guard)?;
        crash_and_recover_elsewhere(gpu)?;
        drop(guard);
        assert_error!(host.read(), Error::ContentsLost { .. });
    }

    fn guard_whose_attempt_failed_or_was_dropped_before_a_recovery_leaves_its_range_lost(
        gpu: &Gpu,
    ) {
        crash!(gpu);
        gpu.runtime.recover()?;
        for is_dropped in [false, true] {
            let (host, kept) = (gpu.context.host_buffer::<u32>(1)?, Cell::new(None));
            gpu.stream.checkpoint(&[&host])?;
            let mut attempt = Box::pin(gpu.runtime.retry_async(0, || async {
                kept.set(Some(host.write()?));
                if is_dropped {
                    std::future::pending::<()>().await;
                }
                gpu.stream.write(&host, &[1, 2])
            }));
            let polled = attempt
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()));
            let failed = polled.map(|it| it.is_err());
            assert_eq!(
                failed,
                if is_dropped {
                    Poll::Pending
                } else {
                    Poll::Ready(true)
                }
            );
            drop(attempt);
            crash_and_recover_elsewhere(gpu)?;
            kept.take().unwrap()[0] = 7;
            assert_error!(host.read(), Error::ContentsLost { .. }, "`write` guard");
        }
    }

    fn guard_that_outlives_an_interrupted_attempt_loses_its_range_only_if_it_is_written(gpu: &Gpu) {
        crash!(gpu);
        gpu.runtime.recover()?;
        for is_async in [false, true] {
            for written in ["never", "in the next attempt", "after retry"] {
                let (host, kept) = (gpu.context.host_buffer::<u32>(1)?, Cell::new(None));
                gpu.stream.checkpoint(&[&host])?;
                let is_first = Cell::new(true);
                retry(gpu, is_async, 1, || {
                    if is_first.take() {
                        kept.set(Some(host.write()?));
                        crash_and_recover_elsewhere(gpu)?;
                    } else if written == "in the next attempt" {
                        kept.take().unwrap()[0] = 7;
                    }
                    Ok(())
                })?;
                let mut guard = kept.take();
                if written == "never" {
                    drop(guard);
                    gpu.assert_values(&host.read()?, &[0]);
                } else {
                    guard.iter_mut().for_each(|it| it[0] = 7);
                    assert_error!(host.read(), Error::ContentsLost { .. }, "`write` guard");
                    // The next recovery restores the range only if the guard is gone.
                    crash_and_recover_elsewhere(gpu)?;
                    assert_eq!(host.read().is_ok(), guard.is_none());
                }
            }
        }
    }

    fn write_through_a_guard_from_before_a_recovery_is_not_hidden_by_an_overwrite(gpu: &Gpu) {
        let host = gpu.context.host_buffer::<u32>(3)?;
        let (written, unwritten, scratch) = (host.slice(..1)?, host.slice(1..2)?, host.slice(2..)?);
        scratch.mark_as_scratch()?;
        let mut guards = [written.write()?, unwritten.write()?, scratch.write()?];
        crash!(gpu);
        gpu.runtime.recover()?;
        guards[2][0] = 7;
        for _ in 0..2 {
            gpu.stream.fill(&host.slice(..2)?, 1)?;
            guards[0][0] = 7;
            assert_error!(written.read(), Error::ContentsLost { .. }, "`write` guard");
        }
        gpu.stream.fill(&written, 2)?;
        drop(guards);
        gpu.assert_values(&host.read()?, &[2, 1, 0]);
    }

    fn attempt_that_held_a_guard_gets_its_checkpoint_back(gpu: &Gpu) {
        crash!(gpu);
        gpu.runtime.recover()?;
        let (host, is_first) = (gpu.context.host_buffer::<u32>(1)?, Cell::new(true));
        gpu.stream.checkpoint(&[&host])?;
        let values = gpu.runtime.retry(1, || {
            let mut guard = host.write()?;
            if is_first.take() {
                crash_and_recover_elsewhere(gpu)?;
            }
            guard[0] += 1;
            drop(guard);
            gpu.stream.download(&host)
        })?;
        gpu.assert_values(&values, &[1]);
    }

    fn tasks_share_one_recovery_thread(gpu: &Gpu) {
        // The function keeps the recovery running until the test lets it go on.
        let (data, is_armed) = (
            gpu.context.device_buffer::<u8>(1)?,
            Arc::new(AtomicBool::new(false)),
        );
        let ((go_on, gate), armed) = (mpsc::channel::<()>(), Arc::clone(&is_armed));
        let gate = Mutex::new(gate);
        gpu.stream.write_with(&data, move |_, _| {
            if armed.load(Ordering::Relaxed) {
                let _ = gate.lock().unwrap().recv();
            }
            Ok(())
        })?;
        is_armed.store(true, Ordering::Relaxed);
        crash!(gpu);
        let mut tasks: Vec<_> = (0..300)
            .map(|_| Box::pin(gpu.runtime.recover_async()))
            .collect();
        let task = &mut Context::from_waker(Waker::noop());
        assert!(
            tasks
                .iter_mut()
                .all(|it| it.as_mut().poll(task).is_pending())
        );
        let threads = ze_workspace::Process::this().threads().into_iter();
        let count = threads
            .filter(|it| it.read("comm").trim() == "ze-recover")
            .count();
        drop(go_on);
        // Other tests of this process may be recovering too.
        assert!(count < 100, "{count} threads");
        // The task that started the thread is cancelled.
        tasks.into_iter().skip(1).try_for_each(block_on)?;
        assert_eq!(gpu.runtime.restarts(), 1);
    }

    fn write_and_elapsed_time_out_while_their_stream_waits(gpu: &Gpu) {
        // A stream may have up to 24 MiB of uploads in flight, depending on the sizes of the chunks.
        let data = gpu.context.device_buffer::<u32>(8 << 20)?;
        let add = gpu.kernel(KERNELS, "add")?;
        let (event, moment) = (gpu.context.event(), Duration::from_millis(1));
        let promise = event.promise()?;
        gpu.stream.wait(&event)?;
        let timed = gpu.stream.launch_timed(&add, 1, (&data, 1u32))?;
        assert!(
            timed
                .elapsed_timeout(moment)
                .is_err_and(|it| it.is_transient())
        );
        let ones = vec![1; data.len()];
        assert_error!(
            gpu.stream.write_timeout(&data, &ones, moment),
            Error::Timeout { .. }
        );
        assert_error!(
            gpu.stream.upload_timeout(&ones, moment),
            Error::Timeout { .. }
        );
        promise.signal();
        assert_eq!(block_on(timed.elapsed_async())?, timed.elapsed()?);
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "not been finished"
        );
    }
);
