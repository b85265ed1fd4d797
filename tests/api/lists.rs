//! Recorded lists, queues and fences.

use std::time::Duration;

use ze_safe::{Advice, Engine, Error};
use ze_workspace::{Gpu, assert_error, in_both_modes};

use crate::{KERNELS, count_up};

in_both_modes!(
    fn replays_run_their_steps_in_order_on_current_contents(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(4)?,
        );
        let out = gpu.context.host_buffer::<u32>(6)?;
        let mut recorder = gpu.context.recorder();
        recorder.launch(&add, 4, (&data, 1u32))?;
        recorder.barrier()?;
        recorder.launch(&add, 2, (&data, 10u32))?;
        recorder.fill(&out, 7)?;
        recorder.copy_region(data.region([2, 2]), out.region([3, 2]), [2, 2])?;
        let (list, queue) = (recorder.finish()?, gpu.context.queue()?);

        queue.submit(&list)?;
        queue.submit(&list)?;
        gpu.assert_values(&out.read()?, &[22, 22, 7, 2, 2, 7]);
        gpu.stream.write(&data, &count_up(4))?;
        let fence = gpu.context.queue()?.submit(&list)?;
        fence.wait()?;
        assert!(fence.is_done()?);
        gpu.assert_values(&gpu.stream.download(&out)?, &[11, 12, 7, 3, 4, 7]);
    }

    fn replays_back_to_back_on_one_queue_or_two_all_run(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(1 << 12)?,
        );
        let mut recorder = gpu.context.recorder();
        recorder.launch(&add, data.len(), (&data, 1u32))?;
        let (list, queues) = (
            recorder.finish()?,
            [gpu.context.queue()?, gpu.context.queue()?],
        );
        for count in [1, 2] {
            for turn in 0..100 {
                queues[turn % count].submit(&list)?;
            }
            gpu.assert_values(&gpu.stream.download(&data)?, &[100 * count as u32; 1 << 12]);
        }
    }

    fn list_keeps_its_buffers_and_kernels_and_can_be_dropped_in_flight(gpu: &Gpu) {
        let (out, host_event, queue) = (
            gpu.context.device_buffer::<u32>(4)?,
            gpu.context.event(),
            gpu.context.queue()?,
        );
        let mut recorder = gpu.context.recorder();
        let input = gpu.stream.upload(&count_up(4))?;
        recorder.launch(&gpu.kernel(KERNELS, "sum")?, 4, (&input, &input, &out))?;
        drop(input);
        gpu.stream.fill(&gpu.context.device_buffer::<u32>(4)?, 99)?;

        let promise = host_event.promise()?;
        queue.wait(&host_event)?;
        let fence = queue.submit(&recorder.finish()?)?;
        assert!(!fence.is_done()?);
        assert_error!(
            fence.wait_timeout(Duration::from_millis(5)),
            Error::Timeout { .. }
        );
        drop((fence, queue, promise));
        gpu.assert_values(&gpu.stream.download(&out)?, &[0, 2, 4, 6]);
    }

    fn replay_repeats_the_checks_on_guards_and_flushes_them(gpu: &Gpu) {
        let (host, device) = (
            gpu.context.host_buffer::<u32>(2)?,
            gpu.context.device_buffer::<u32>(2)?,
        );
        let mut recorder = gpu.context.recorder_on(Engine::Copy);
        recorder.copy(&host, &device)?;
        let (list, queue) = (recorder.finish()?, gpu.context.queue_on(Engine::Copy)?);
        let mut guard = host.write()?;
        guard.fill(5);
        assert_error!(queue.submit(&list), Error::Borrowed { .. });
        drop(guard);
        queue.submit(&list)?;
        let done = gpu.context.event();
        queue.signal(&done)?;
        done.wait()?;
        queue.synchronize()?;
        gpu.assert_values(&gpu.stream.download(&device)?, &[5, 5]);
    }

    fn writes_and_hints_are_recorded_on_either_engine(gpu: &Gpu) {
        for (engine, len) in [(Engine::Compute, 3), (Engine::Copy, 1 << 18)] {
            let (shared, mut data) = (gpu.context.shared_buffer::<u32>(len)?, count_up(len));
            let mut recorder = gpu.context.recorder_on(engine);
            recorder.advise(&shared, Advice::PreferDevice(true))?;
            recorder.prefetch(&shared)?;
            recorder.write(&shared, &data)?;
            data.fill(9);
            let (list, queue) = (recorder.finish()?, gpu.context.queue_on(engine)?);
            for _ in 0..2 {
                queue.submit(&list)?;
                gpu.assert_values(&shared.read()?, &count_up(len));
                shared.write_at(0, &data)?;
            }
        }
        let long = vec![0u8; (1 << 20) + 1];
        let buffer = gpu.context.device_buffer(long.len())?;
        let mut recorder = gpu.context.recorder();
        assert_error!(
            recorder.write(&buffer, &long),
            Error::Invalid { .. },
            "the limit is"
        );
        assert_error!(
            recorder.write(&buffer, &[1]),
            Error::Invalid { .. },
            "1 elements"
        );
    }

    fn list_runs_only_on_its_own_engine(gpu: &Gpu) {
        let list = gpu.context.recorder().finish()?;
        assert_error!(
            gpu.context.queue_on(Engine::Copy)?.submit(&list),
            Error::Invalid { .. },
            "Compute engine",
            "Copy engine"
        );
        gpu.context.queue()?.submit(&list)?.wait()?;
    }

    fn recording_checks_arguments_and_a_refused_step_is_left_out(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(1)?,
        );
        let mut recorder = gpu.context.recorder();
        assert_error!(
            recorder.launch(&add, 1, (&data, 1.0f32)),
            Error::Argument { position: 1, .. }
        );
        recorder.launch(&add, 1, (&data, 3u32))?;
        gpu.context.queue()?.submit(&recorder.finish()?)?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[3]);
    }
);
