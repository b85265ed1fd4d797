//! What a recovery restores after the driver has died, and what is lost.

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::task::{Context, Waker};

use rustix::process::{Pid, Signal, kill_process};
use ze_safe::{Error, Grid, Result};
use ze_workspace::{Gpu, assert_error, in_both_modes, skip, test_driver};

use crate::{KERNELS, count_up};

/// Kills the worker, or causes a kernel fault if the driver is in this process, and waits until the
/// runtime reports the failure. Returns `None` if neither is possible.
fn break_driver(gpu: &Gpu) -> Result<Option<Error>> {
    let stream = gpu.context.stream()?;
    match gpu.runtime.worker_id() {
        Some(id) => kill_process(Pid::from_raw(id as i32).unwrap(), Signal::KILL).unwrap(),
        None if test_driver() == "cpu" => {
            let short = gpu.context.device_buffer::<u8>(10)?;
            stream.launch(&gpu.kernel(KERNELS, "poke")?, 1, (&short, 10u64, 1u8))?;
        }
        None => {
            skip("nothing can make this driver fail in this process");
            return Ok(None);
        }
    }
    loop {
        if let Err(error) = stream.synchronize() {
            return Ok(Some(error));
        }
        std::thread::yield_now();
    }
}

/// Calls `break_driver`, and ends the test early if that isn't possible.
macro_rules! crash {
    ($gpu:ident) => {
        match break_driver($gpu)? {
            Some(error) => error,
            None => return Ok(()),
        }
    };
}

in_both_modes!(
    fn first_cause_is_every_calls_error_until_recovery(gpu: &Gpu) {
        let data = gpu.context.device_buffer::<u32>(4)?;
        let first = crash!(gpu);
        assert!(first.report().is_some_and(|report| report.device.as_deref() == Some(gpu.context.device().name())));
        let later = [
            gpu.runtime.health(),
            gpu.stream.fill(&data, 1),
            gpu.stream.synchronize(),
            gpu.context.stream().map(drop),
            gpu.context.device_buffer::<u8>(0).map(drop),
            gpu.context.module(&gpu.spirv("saxpy")).map(drop),
            gpu.context.device().context().map(drop),
        ];
        later
            .into_iter()
            .for_each(|result| assert_eq!(result.unwrap_err().to_string(), first.to_string()));
        for _ in 0..2 {
            gpu.runtime.recover()?;
            assert_eq!(gpu.runtime.restarts(), 1);
        }
    }

    fn every_handle_outlives_the_driver(gpu: &Gpu) {
        let (add, through_table) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.kernel(KERNELS, "add_through_table")?,
        );
        let (data, host) = (
            gpu.stream.upload(&[1u32; 4])?,
            gpu.context.host_buffer::<u32>(4)?,
        );
        let (table, queue, event) = (
            gpu.stream.pointer_table(&[&data])?,
            gpu.context.queue()?,
            gpu.context.event(),
        );
        let mut recorder = gpu.context.recorder();
        recorder.fill(&data, 1)?;
        recorder.launch(&add, 4, (&data, 1u32))?;
        let list = recorder.finish()?;
        for _ in 0..2 {
            crash!(gpu);
            gpu.runtime.recover()?;
            queue.submit(&list)?;
            gpu.stream.launch(&through_table, 1, (&table, 10u32))?;
            gpu.stream.copy(&data, &host)?;
            gpu.stream.signal(&event)?;
            event.wait()?;
            gpu.assert_values(&host.read()?, &[12, 2, 2, 2]);
        }
    }

    fn lost_contents_are_an_error_until_overwritten(gpu: &Gpu) {
        let (add, data, host) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.stream.upload(&[1u32; 4])?,
            gpu.context.host_buffer::<u32>(4)?,
        );
        host.write()?.fill(1);
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "bytes 0..16",
            "checkpoint"
        );
        assert_error!(
            gpu.stream.launch(&add, 4, (&data, 1u32)),
            Error::ContentsLost { .. }
        );
        assert_error!(gpu.stream.copy(&host, &data), Error::ContentsLost { .. });
        assert_error!(host.read(), Error::ContentsLost { .. });
        gpu.stream.write(&data.slice(..3)?, &[5; 3])?;
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "bytes 12..16"
        );
        gpu.assert_values(&gpu.stream.download(&data.slice(..3)?)?, &[5; 3]);
    }

    fn checkpoint_is_restored_whatever_was_written_since(gpu: &Gpu) {
        let (a, b, c) = (
            gpu.stream.upload(&count_up(100_000))?,
            gpu.context.shared_buffer::<u8>(4)?,
            gpu.stream.upload(&[1u8])?,
        );
        b.write()?.fill(3);
        gpu.stream.checkpoint(&[&a, &b, &c])?;
        gpu.stream.fill(&a, 0)?;
        gpu.stream.checkpoint(&[&a.slice(1..3)?])?;
        c.discard_saved()?;
        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(
            &gpu.stream.download(&a)?,
            &[&[0, 0, 0], &count_up(100_000)[3..]].concat(),
        );
        gpu.assert_values(&b.read()?, &[3; 4]);
        assert_error!(gpu.stream.download(&c), Error::ContentsLost { .. });
    }

    fn reload_restores_only_bytes_that_were_not_written_since(gpu: &Gpu) {
        let data = gpu.context.device_buffer::<[u32; 3]>(50_000)?;
        gpu.stream.write_with(&data, |first, piece| {
            piece
                .iter_mut()
                .zip(first as u32..)
                .for_each(|(element, index)| *element = [index; 3]);
            Ok(())
        })?;
        let words = data.cast::<u32>()?;
        gpu.stream.fill(&words.slice(3..5)?, 0)?;
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "bytes 12..20"
        );
        gpu.assert_values(
            &gpu.stream.download(&words.slice(5..)?)?,
            &(5..150_000).map(|i| i / 3).collect::<Vec<_>>(),
        );
    }

    fn file_is_read_again_unless_it_has_changed(gpu: &Gpu) {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(&[1, 2, 3, 4]).unwrap();
        let data = gpu.context.device_buffer::<u8>(3)?;
        gpu.stream.write_file(&data, file.path(), 1)?;
        gpu.stream.synchronize()?;
        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[2, 3, 4]);
        // The file's size and time stay the same.
        let (file, time) = (
            file.as_file(),
            file.as_file().metadata().unwrap().modified().unwrap(),
        );
        file.write_all_at(&[5], 2).unwrap();
        file.set_modified(time).unwrap();
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "has changed"
        );
    }

    fn file_comes_back_after_another_is_renamed_over_it(gpu: &Gpu) {
        let folder = tempfile::tempdir().unwrap();
        let (path, new) = (folder.path().join("weights"), folder.path().join("new"));
        let mut expected: Vec<u8> = (0..700_000u32).map(|it| (it % 251) as u8).collect();
        fs::write(&path, &expected).unwrap();
        let data = gpu.context.device_buffer::<u8>(expected.len() - 3)?;
        gpu.stream.write_file(&data, &path, 3)?;
        // The part that is left starts in the middle of a chunk.
        let expected = expected.split_off(3 + 1000);
        gpu.stream.fill(&data.slice(..1000)?, 0)?;
        fs::write(&new, [9; 700_000]).unwrap();
        fs::rename(&new, &path).unwrap();
        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(
            &gpu.context.stream()?.download(&data.slice(1000..)?)?,
            &expected,
        );
    }

    fn file_has_been_read_when_write_file_returns(gpu: &Gpu) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (data, event) = (gpu.context.device_buffer::<u8>(4)?, gpu.context.event());
        let promise = event.promise()?;
        gpu.stream.wait(&event)?;
        fs::write(file.path(), [1; 4]).unwrap();
        gpu.stream.write_file(&data, file.path(), 0)?;
        fs::write(file.path(), [2; 4]).unwrap();
        promise.signal();
        gpu.assert_values(&gpu.stream.download(&data)?, &[1; 4]);
    }

    fn reload_that_fails_or_recovers_loses_only_its_own_buffer(gpu: &Gpu) {
        let (data, kept) = (
            gpu.context.device_buffer::<u8>(4)?,
            gpu.stream.upload(&[1u8])?,
        );
        gpu.stream.checkpoint(&[&kept])?;
        let (runtime, armed) = (gpu.runtime.clone(), Arc::new(AtomicBool::new(false)));
        let is_armed = Arc::clone(&armed);
        gpu.stream
            .write_with(&data, move |_, _| match is_armed.load(Ordering::SeqCst) {
                true => runtime.recover().map_err(std::io::Error::other),
                false => Ok(()),
            })?;
        armed.store(true, Ordering::SeqCst);
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "could not be reloaded",
            "`recover` was called"
        );
        gpu.assert_values(&gpu.stream.download(&kept)?, &[1]);
    }

    fn work_in_flight_fails_and_another_thread_gets_the_error_once(gpu: &Gpu) {
        let (other, host_event) = (gpu.context.stream()?, gpu.context.event());
        other.set_label("request 7");
        let (add, data, promise) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(1)?,
            host_event.promise()?,
        );
        let barrier = std::sync::Barrier::new(2);
        std::thread::scope(|scope| {
            let submitter = scope.spawn(|| {
                other.wait(&host_event)?;
                other.launch(&add, 1, (&data, 1u32))?;
                let event = other.record()?;
                barrier.wait();
                barrier.wait();
                Ok::<_, Error>([
                    event.wait(),
                    host_event.wait_timeout(std::time::Duration::ZERO),
                    other.barrier(),
                    other.barrier(),
                ])
            });
            barrier.wait();
            let first = break_driver(gpu);
            let recovered = gpu.runtime.recover();
            drop(promise);
            barrier.wait();
            let results = submitter.join().unwrap()?;
            let Some(first) = first? else { return Ok(()) };
            assert!(
                first
                    .to_string()
                    .contains("stream \"request 7\" with `add`"),
                "{first}"
            );
            let heard = results
                .map(|result| result.is_err_and(|error| error.to_string() == first.to_string()));
            assert_eq!(heard, [true, true, true, false]);
            recovered
        })?;
    }

    fn task_gets_the_error_for_its_lost_work_even_if_its_own_thread_recovers(gpu: &Gpu) {
        let data = pollster::block_on(gpu.stream.upload_async(&[1u32]))?;
        let first = crash!(gpu);
        gpu.runtime.recover()?;
        assert_eq!(
            gpu.stream.fill(&data, 2).unwrap_err().to_string(),
            first.to_string()
        );
        gpu.stream.fill(&data, 2)?;
    }

    fn guard_held_through_a_recovery_stays_readable_and_its_writes_are_lost(gpu: &Gpu) {
        let host = gpu.context.host_buffer::<u32>(4)?;
        gpu.stream.checkpoint(&[&host])?;
        let head = host.slice(..2)?;
        let mut guard = head.write()?;
        crash!(gpu);
        gpu.runtime.recover()?;
        guard.fill(9);
        assert_eq!(*guard, [9, 9]);
        drop(guard);
        assert_error!(head.read(), Error::ContentsLost { .. });
        gpu.assert_values(&host.slice(2..)?.read()?, &[0, 0]);
    }

    fn modules_variables_are_never_reset_silently(gpu: &Gpu) {
        let count = gpu.kernel("api/counter", "count")?;
        crash!(gpu);
        gpu.runtime.recover()?;
        let out = gpu.context.device_buffer::<u32>(1)?;
        assert_error!(
            gpu.stream.launch(&count, 1, (&out,)),
            Error::ContentsLost { .. },
            "program-scope variables"
        );
        let fresh = gpu
            .context
            .native_module(&count.module().native_binary())?
            .kernel("count")?;
        gpu.stream.launch(&fresh, 1, (&out,))?;
        gpu.assert_values(&gpu.stream.download(&out)?, &[1]);
    }

    fn kernel_that_overruns_a_view_is_named_by_the_cpu_device(gpu: &Gpu) {
        if test_driver() != "cpu" {
            skip("only the CPU device checks a kernel's accesses");
            return Ok(());
        }
        let data = gpu.context.device_buffer::<u32>(100)?;
        gpu.stream
            .launch(&gpu.kernel(KERNELS, "add")?, 11, (&data.slice(..10)?, 1u32))?;
        assert_error!(
            gpu.stream.synchronize(),
            Error::DeviceLost(_),
            "`add`",
            "40"
        );
        gpu.runtime.recover()?;
    }

    fn work_of_a_thread_that_has_ended_is_not_dropped_silently(gpu: &Gpu) {
        let data = gpu.stream.upload(&[1u32])?;
        gpu.stream.checkpoint(&[&data])?;
        // The second thread is likely to get the first one's stack.
        let (stream, runtime) = (gpu.stream.clone(), gpu.runtime.clone());
        std::thread::spawn(move || stream.fill(&data, 2))
            .join()
            .unwrap()?;
        let first = crash!(gpu);
        std::thread::spawn(move || runtime.recover())
            .join()
            .unwrap()?;
        assert_eq!(
            gpu.stream.synchronize().map_err(|it| it.to_string()),
            Err(first.to_string())
        );
    }

    fn recovery_in_the_middle_of_a_launch_resets_no_variable_silently(gpu: &Gpu) {
        /// Simulates another thread whose recovery happens between a launch's checks and its
        /// submission.
        struct Recovering<'a>(&'a Gpu);

        impl From<Recovering<'_>> for Grid {
            fn from(Recovering(gpu): Recovering<'_>) -> Self {
                gpu.runtime.recover().unwrap();
                Self::from(1)
            }
        }

        for timed in [false, true] {
            let (count, out) = (
                gpu.kernel("api/counter", "count")?,
                gpu.context.device_buffer::<u32>(1)?,
            );
            gpu.stream.checkpoint(&[&out])?;
            crash!(gpu);
            let launched = match timed {
                false => gpu.stream.launch(&count, Recovering(gpu), (&out,)),
                true => gpu
                    .stream
                    .launch_timed(&count, Recovering(gpu), (&out,))
                    .map(drop),
            };
            assert_error!(
                launched,
                Error::ContentsLost { .. },
                "program-scope variables"
            );
        }
    }
);

in_both_modes!(
    fn guard_that_was_only_waiting_leaves_the_checkpoint(gpu: &Gpu) {
        let state = gpu.context.host_buffer::<u32>(4)?;
        state.write()?.fill(7);
        gpu.stream.checkpoint(&[&state])?;
        let event = gpu.context.event();
        let _promise = event.promise()?;
        gpu.stream.wait(&event)?;
        gpu.stream.fill(&state, 8)?;
        let mut waiting = Box::pin(state.write_async());
        let task = &mut Context::from_waker(Waker::noop());
        assert!(waiting.as_mut().poll(task).is_pending());

        crash!(gpu);
        gpu.runtime.recover()?;
        assert!(pollster::block_on(waiting).is_err());
        gpu.assert_values(&gpu.context.stream()?.download(&state)?, &[7; 4]);
    }

    fn promise_that_was_kept_stays_kept(gpu: &Gpu) {
        let (kept, open) = (gpu.context.event(), gpu.context.event());
        kept.promise()?.signal();
        let late = open.promise()?;
        crash!(gpu);
        gpu.runtime.recover()?;
        late.signal();
        kept.wait()?;
        assert!(open.wait().is_err_and(|it| it.report().is_some()));
    }

    fn function_that_fails_or_panics_leaves_the_checkpoint(gpu: &Gpu) {
        let data = gpu.stream.upload(&[7u32; 4])?;
        gpu.stream.checkpoint(&[&data])?;
        let failing = |_, _: &mut [u32]| Err(std::io::Error::other("no data"));
        assert_error!(
            gpu.stream.write_with(&data, failing),
            Error::ContentsLost { .. }
        );
        let panicking = || {
            gpu.stream
                .write_with(&data, |_, _| resume_unwind(Box::new(())))
        };
        assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());

        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&gpu.context.stream()?.download(&data)?, &[7; 4]);
    }

    fn function_that_panics_in_a_recovery_loses_only_its_bytes(gpu: &Gpu) {
        let (data, other) = (
            gpu.context.device_buffer::<u32>(4)?,
            gpu.stream.upload(&[7u32])?,
        );
        gpu.stream.checkpoint(&[&other])?;
        let has_run = AtomicBool::new(false);
        gpu.stream.write_with(&data, move |_, _| {
            match has_run.swap(true, Ordering::Relaxed) {
                true => resume_unwind(Box::new(())),
                false => Ok(()),
            }
        })?;

        crash!(gpu);
        gpu.runtime.recover()?;
        let stream = gpu.context.stream()?;
        assert_error!(
            stream.download(&data),
            Error::ContentsLost { .. },
            "it panicked"
        );
        gpu.assert_values(&stream.download(&other)?, &[7]);
    }

    fn function_gets_the_same_chunks_in_a_recovery(gpu: &Gpu) {
        let data = gpu.context.device_buffer::<[u32; 3]>(50_000)?;
        gpu.stream.write_with(&data, |first, chunk| {
            chunk.fill([first as u32, chunk.len() as u32, 7]);
            Ok(())
        })?;
        let rest = data.slice(1..)?;
        let expected = gpu.stream.download(&rest)?;
        gpu.stream.fill(&data.slice(..1)?, [0; 3])?;
        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&gpu.context.stream()?.download(&rest)?, &expected);
    }

    fn overlapping_functions_come_back_as_they_were_written(gpu: &Gpu) {
        // Two chunks. The second write runs between the chunks of the first.
        let data = gpu.context.device_buffer::<u8>(512 << 10)?;
        let (turn, is_first_run) = (Arc::new(Barrier::new(2)), AtomicBool::new(true));
        let first = {
            let turn = Arc::clone(&turn);
            move |start, chunk: &mut [u8]| {
                if start > 0 && is_first_run.swap(false, Ordering::Relaxed) {
                    turn.wait();
                    turn.wait();
                }
                chunk.fill(1);
                Ok(())
            }
        };
        let second = |_, chunk: &mut [u8]| {
            chunk.fill(2);
            Ok(())
        };
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| gpu.stream.write_with(&data, first));
            turn.wait();
            let written = gpu.stream.write_with(&data, second);
            turn.wait();
            written.and(writer.join().unwrap())
        })?;
        let expected = [vec![2; 256 << 10], vec![1; 256 << 10]].concat();
        gpu.assert_values(&gpu.stream.download(&data)?, &expected);

        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&gpu.context.stream()?.download(&data)?, &expected);
    }
);
