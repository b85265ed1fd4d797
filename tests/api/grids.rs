//! Global offsets, and indirect launches.

use std::time::Duration;

use ze_safe::typed::Timed;
use ze_safe::{Engine, Enqueue, Error, Grid, Overwrite};
use ze_workspace::{Gpu, assert_error, in_both_modes, stall_worker};

use crate::KERNELS;
use crate::crash::crash;

in_both_modes!(
    fn offset_shifts_the_global_ids_in_each_dimension(gpu: &Gpu) {
        let coordinates = gpu.kernel(KERNELS, "coordinates")?;
        let out = gpu.context.device_buffer::<u32>(4)?;
        let grid = Grid::from([2, 1, 2]).with_offset([5, 6, 7]);
        gpu.stream.launch(&coordinates, grid, (&out,))?;
        gpu.assert_values(&gpu.stream.download(&out)?, &[70605, 70606, 80605, 80606]);
        assert_eq!(grid.with_offset([0]), Grid::from([2, 1, 2]));
    }

    fn offset_applies_to_one_launch_only(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(3)?,
        );
        let at = |offset| Grid::from(1).with_offset([offset]);
        let mut recorder = gpu.context.recorder();
        recorder.launch(&add, at(0), (&data, 1000u32))?;
        recorder.launch(&add, at(2), (&data, 2000u32))?;
        let list = recorder.finish()?;

        // A worker on a GPU submits these as a batch.
        stall_worker(&gpu.stream, Duration::from_millis(20))?;
        for offset in [0, 1, 1, 0, 2, 0].repeat(5) {
            gpu.stream.launch(&add, at(offset), (&data, 1u32))?;
        }
        gpu.stream.launch_timed(&add, at(1), (&data, 100u32))?;
        gpu.stream.launch(&add, 1, (&data, 200u32))?;
        gpu.context.queue()?.submit(&list)?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[1215, 110, 2005]);
    }

    fn indirect_launch_reads_its_counts_when_it_runs(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(8)?,
        );
        let counts = gpu.context.device_buffer::<u32>(4)?.slice(1..)?;
        let copier = gpu.context.stream_on(Engine::Copy)?;
        let mut recorder = gpu.context.recorder();
        recorder.launch(&add, 1, (&counts, 1u32))?;
        recorder.launch_indirect(
            &add,
            &counts,
            Grid::from(2).with_offset([1]),
            (&data, 10u32),
        )?;
        let (list, queue) = (recorder.finish()?, gpu.context.queue()?);

        copier.write(&counts, &[1, 1, 1])?;
        gpu.stream
            .launch_indirect(&add, &counts, 2, (&data, 1u32))?;
        queue.submit(&list)?;
        queue.submit(&list)?;
        copier.write(&counts, &[4, 0, 1])?;
        gpu.stream
            .launch_indirect(&add, &counts, 2, (&data, 100u32))?;
        gpu.assert_values(&copier.download(&data)?, &[1, 21, 20, 20, 20, 10, 10, 0]);
    }

    fn indirect_launch_shows_its_counts_to_the_kernel(gpu: &Gpu) {
        let kernel = gpu.kernel("api/counts", "add_grid_size")?;
        let (counts, out) = (
            gpu.stream.upload(&[3u32, 2, 1])?,
            gpu.context.device_buffer::<u32>(3)?,
        );
        for _ in 0..3 {
            for _ in 0..3 {
                gpu.stream.launch_indirect(&kernel, &counts, 4, (&out,))?;
            }
            let timed = Timed(&gpu.stream).launch_indirect(&kernel, &counts, 4, (&out,))?;
            assert!(timed.elapsed()? < Duration::from_secs(60));
        }
        let mut recorder = gpu.context.recorder();
        recorder.launch_indirect(&kernel, &counts, 4, (&out,))?;
        gpu.context.queue()?.submit(&recorder.finish()?)?;
        gpu.assert_values(&gpu.stream.download(&out)?, &[39, 26, 13]);
    }

    fn indirect_launch_has_three_dimensions_and_counts_in_any_memory(gpu: &Gpu) {
        let coordinates = gpu.kernel(KERNELS, "coordinates")?;
        let (host, shared) = (gpu.context.host_buffer(3)?, gpu.context.shared_buffer(3)?);
        let out = gpu.context.device_buffer::<u32>(4)?;
        let mut guard = host.write()?;
        guard.copy_from_slice(&[1, 1, 2]);
        let launch = || {
            gpu.stream
                .launch_indirect(&coordinates, &host, [1, 2], (&out,))
        };
        assert_error!(launch(), Error::Borrowed { .. });
        drop(guard);
        launch()?;
        gpu.assert_values(&gpu.stream.download(&out)?, &[0, 100, 10000, 10100]);
        shared.write_at(0, &[2, 2, 1])?;
        gpu.stream
            .launch_indirect(&coordinates, &shared, 1, (&out,))?;
        gpu.assert_values(&gpu.stream.download(&out)?, &[0, 1, 100, 101]);
    }

    fn bursts_of_indirect_launches_all_run(gpu: &Gpu) {
        let (add, stream) = (gpu.kernel(KERNELS, "add")?, &gpu.stream);
        let (data, groups) = (stream.upload(&[0u32])?, stream.upload(&[1u32; 3])?);
        for total in [40, 80, 120] {
            (0..40).try_for_each(|_| stream.launch_indirect(&add, &groups, 1, (&data, 1u32)))?;
            gpu.assert_values(&stream.download(&data)?, &[total]);
        }
    }

    fn indirect_launch_never_counts_as_overwriting(gpu: &Gpu) {
        let sum = gpu.kernel(KERNELS, "sum")?;
        let (input, counts) = (
            gpu.stream.upload(&[1u32; 4])?,
            gpu.stream.upload(&[0u32, 1, 1])?,
        );
        gpu.stream.fill(&gpu.context.device_buffer::<u32>(4)?, 99)?;
        let out = gpu.context.device_buffer::<u32>(4)?;
        let arguments = (&input, &input, Overwrite(&out));
        let launch = || gpu.stream.launch_indirect(&sum, &counts, 4, arguments);
        launch()?;
        gpu.assert_values(&gpu.stream.download(&out)?, &[0; 4]);

        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.stream.fill(&input, 1)?;
        gpu.stream.fill(&counts, 1)?;
        assert_error!(launch(), Error::ContentsLost { .. });
    }

    fn recovery_keeps_recorded_offsets_and_loses_counts(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(4)?,
        );
        let counts = gpu.context.device_buffer::<u32>(3)?;
        let mut recorder = gpu.context.recorder();
        recorder.fill(&data, 0)?;
        recorder.launch_indirect(&add, &counts, Grid::from(1).with_offset([2]), (&data, 5u32))?;
        let (list, queue) = (recorder.finish()?, gpu.context.queue()?);

        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(queue.submit(&list), Error::ContentsLost { .. });
        gpu.stream.fill(&counts, 1)?;
        queue.submit(&list)?;
        gpu.stream.launch(&add, 1, (&data, 1u32))?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[1, 0, 5, 0]);
    }

    fn bad_offset_or_counts_are_refused(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(4)?,
        );
        for offset in [u32::MAX as usize, usize::MAX] {
            let launched =
                gpu.stream
                    .launch(&add, Grid::from(2).with_offset([offset]), (&data, 1u32));
            assert_error!(launched, Error::Invalid { .. }, "don't fit in 32 bits");
        }
        let launch = |counts, group| {
            gpu.stream
                .launch_indirect(&add, &counts, group, (&data, 1u32))
        };
        for (len, group, problem) in [
            (4, Grid::from(1), "needs 3 group counts"),
            (0, Grid::from(1), "has 0"),
            (3, Grid::from(0), "a group has from 1"),
            (3, Grid::from(1 << 20), "a group has from 1"),
            (3, Grid::groups([2], [2]), "only the size of one group"),
        ] {
            assert_error!(
                launch(data.slice(..len)?, group),
                Error::Invalid { .. },
                problem
            );
        }
        let foreign = gpu.context.device().context()?.device_buffer(3)?;
        assert_error!(
            launch(foreign, Grid::from(1)),
            Error::Invalid { .. },
            "context"
        );
        gpu.assert_values(&gpu.stream.download(&data)?, &[0; 4]);
    }
);
