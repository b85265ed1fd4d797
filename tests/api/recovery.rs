//! What becomes of handles, contents and unfinished work when the driver dies and is restarted.

use ze_safe::{Error, Grid, Overwrite};
use ze_workspace::{Gpu, assert_error, in_both_modes, skip, test_driver};

use crate::KERNELS;
use crate::crash::{break_driver, crash};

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
                    .contains("stream \"request 7\" with unfinished launches of `add`"),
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
        // The checkpoint is still there for the next recovery.
        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&host.read()?, &[0; 4]);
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
        // The report names the device at fault, not that of the newest context.
        let _newer = gpu.runtime.device(1)?.context()?;
        let data = gpu.context.device_buffer::<u32>(100)?;
        gpu.stream
            .launch(&gpu.kernel(KERNELS, "add")?, 11, (&data.slice(..10)?, 1u32))?;
        assert_error!(
            gpu.stream.synchronize(),
            Error::DeviceLost(_),
            "`add`",
            "40",
            "ze-cpu 0"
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

    fn launch_that_overwrites_a_lost_buffer_makes_it_valid(gpu: &Gpu) {
        let sum = gpu.kernel(KERNELS, "sum")?;
        let (one, out) = (
            gpu.stream.upload(&[1u32; 4])?,
            gpu.stream.upload(&[9u32; 4])?,
        );
        gpu.stream.checkpoint(&[&one])?;
        let record = |first| {
            let mut recorder = gpu.context.recorder();
            recorder.launch(&sum, 4, (first, &one, Overwrite(&out)))?;
            recorder.finish()
        };
        let (queue, plain, in_place) = (gpu.context.queue()?, record(&one)?, record(&out)?);
        assert_error!(
            gpu.stream.launch(&sum, 4, (Overwrite(&out), &one, &out)),
            Error::Argument { position: 0, .. },
            "never writes"
        );
        for is_recorded in [false, true] {
            crash!(gpu);
            gpu.runtime.recover()?;
            let reads_too = (&out, &one, Overwrite(&out));
            assert_error!(
                gpu.stream.launch(&sum, 4, reads_too),
                Error::ContentsLost { .. }
            );
            assert_error!(queue.submit(&in_place), Error::ContentsLost { .. });
            match is_recorded {
                true => drop(queue.submit(&plain)?),
                false => gpu.stream.launch(&sum, 4, (&one, &one, Overwrite(&out)))?,
            }
            gpu.assert_values(&gpu.stream.download(&out)?, &[2; 4]);
        }
    }

    fn errors_show_a_buffers_label(gpu: &Gpu) {
        let (add, host) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.host_buffer::<u32>(4)?,
        );
        host.slice(1..)?.set_label("logits");
        let name = "buffer \"logits\"";
        assert_error!(host.slice(..5), Error::Invalid { .. }, name);
        assert_error!(
            gpu.stream.launch(&add, 1, (&host, &host)),
            Error::Argument { .. },
            name
        );
        assert_error!(gpu.stream.copy(&host, &host), Error::Invalid { .. }, name);
        let other = gpu.context.device().context()?.stream()?;
        assert_error!(other.fill(&host, 0), Error::Invalid { .. }, name);
        let guard = host.read()?;
        assert_error!(gpu.stream.fill(&host, 0), Error::Borrowed { .. }, name);
        drop((guard, other));
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(host.read(), Error::ContentsLost { .. }, name);

        // The next owner of the memory doesn't inherit the label.
        drop(host);
        let next = gpu.context.host_buffer::<u32>(4)?;
        let _guard = next.read()?;
        assert_error!(
            gpu.stream.fill(&next, 0),
            Error::Borrowed { .. },
            "of a buffer"
        );
    }
);
