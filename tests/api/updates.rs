//! Updates of recorded lists.

use std::time::Duration;

use ze_safe::{Arg, Buffer, CommandList, Engine, Error, Grid, Recorder};
use ze_workspace::{Gpu, assert_error, in_both_modes, live_objects, stall_worker};

use crate::crash::crash;
use crate::{KERNELS, count_up};

in_both_modes!(
    fn update_changes_scalars_buffers_grids_and_offsets(gpu: &Gpu) {
        let (add, queue) = (gpu.kernel(KERNELS, "add")?, gpu.context.queue()?);
        let buffers = [
            gpu.stream.upload(&[0u32; 64])?,
            gpu.stream.upload(&[0u32; 64])?,
        ];
        let mut expected = [[0; 64]; 2];
        let mut recorder = gpu.context.recorder();
        recorder.launch(&add, 0, (&buffers[0], 0u32))?;
        let index = recorder.step_count();
        recorder.launch(&add, 1, (&buffers[0], 0u32))?;
        recorder.launch(&add, 1, (&buffers[1], 1000u32))?;
        let mut list = recorder.finish()?;
        assert_eq!(index, 1);

        // Each kind of change comes several times in a row, so that a driver that supports only
        // some kinds gets to patch its list too. The last rounds change everything.
        let mut state = [0; 5];
        for round in 0..24 {
            for (kind, value) in state.iter_mut().enumerate() {
                *value += usize::from(round / 4 == kind || round >= 20);
            }
            let [amount, buffer, start, groups, offset] = state;
            let (buffer, size) = (buffer % 2, 1 + groups % 3);
            let grid = Grid::groups([1 + groups], [size]).with_offset([offset]);
            let arguments = (&buffers[buffer].slice(start..)?, amount as u32);
            list.update(index..=index, |new| new.launch(&add, grid, arguments))?;
            queue.submit(&list)?;

            for word in &mut expected[buffer][start + offset..][..(1 + groups) * size] {
                *word += amount as u32;
            }
            expected[1][0] += 1000;
            for (buffer, expected) in buffers.iter().zip(&expected) {
                gpu.assert_values(&gpu.stream.download(buffer)?, expected);
            }
        }
    }

    fn update_changes_structs_local_memory_and_null_pointers(gpu: &Gpu) {
        let module = gpu.context.module(&gpu.spirv(KERNELS))?;
        let [affine, reverse, is_null] =
            ["affine", "reverse_groups", "is_null"].map(|it| module.kernel(it).unwrap());
        let (floats, words) = (
            gpu.context.device_buffer::<f32>(2)?,
            gpu.context.device_buffer::<u32>(5)?,
        );
        let (mut list, queue) = (gpu.context.recorder().finish()?, gpu.context.queue()?);
        for (shift, size, null) in [
            (1, 2, false),
            (2, 2, false),
            (3, 2, false),
            (4, 4, false),
            (5, 4, true),
            (6, 4, false),
        ] {
            list.update(.., |new| {
                new.fill(&floats, 1.0)?;
                new.write(&words, &count_up(5))?;
                let map = [2f32.to_bits(), shift, 2, 0];
                new.launch(&affine, 2, (Arg::structure(&map), &floats))?;
                let grid = Grid::from(4).with_group_size([size]);
                new.launch(&reverse, grid, (&words, Arg::local::<u32>(size)))?;
                new.launch(
                    &is_null,
                    1,
                    ((!null).then_some(&floats), &words.slice(4..)?),
                )
            })?;
            queue.submit(&list)?;
            let [a, b, c, d] = if size == 2 {
                [1, 0, 3, 2]
            } else {
                [3, 2, 1, 0]
            };
            gpu.assert_values(&gpu.stream.download(&floats)?, &[2.0 + shift as f32; 2]);
            gpu.assert_values(&gpu.stream.download(&words)?, &[a, b, c, d, null.into()]);
        }
    }

    fn submitted_replays_and_clones_keep_their_old_steps(gpu: &Gpu) {
        let (add, queue) = (gpu.kernel(KERNELS, "add")?, gpu.context.queue()?);
        let (data, event) = (gpu.context.device_buffer::<u32>(100)?, gpu.context.event());
        let step = |at: usize| {
            let (add, data) = (&add, &data);
            move |new: &mut Recorder| new.launch(add, 1, (&data.slice(at..)?, at as u32))
        };
        let mut list = gpu.context.recorder().finish()?;
        list.update(.., step(1))?;
        let promise = event.promise()?;
        queue.wait(&event)?;
        queue.submit(&list)?;
        list.update(.., step(2))?;
        let clone = list.clone();
        list.update(.., step(3))?;
        promise.signal();
        for at in 4..=100 {
            queue.submit(&list)?;
            list.update(.., step(at))?;
        }
        queue.submit(&clone)?;
        gpu.assert_values(&gpu.stream.download(&data)?, &count_up(100));
    }

    fn replay_is_checked_against_the_new_buffers_only(gpu: &Gpu) {
        let (add, queue) = (
            gpu.kernel(KERNELS, "add_through_table")?,
            gpu.context.queue()?,
        );
        let buffer = || gpu.context.host_buffer::<u32>(1);
        let (old, a, b) = (buffer()?, buffer()?, buffer()?);
        let table = gpu.stream.pointer_table(&[&a, &b])?;
        let mut recorder = gpu.context.recorder();
        recorder.fill(&old, 1)?;
        recorder.launch(&add, 2, (&table, 1u32))?;
        recorder.launch(&add, 2, (&table, 10u32))?;
        let mut list = recorder.finish()?;
        drop(table);

        // This removes the first launch with the table. The second still writes all its targets.
        list.update(..2, |_| Ok(()))?;
        let _guard = old.write()?;
        for target in [&a, &b] {
            let _guard = target.read()?;
            assert_error!(queue.submit(&list), Error::Borrowed { .. });
        }
        queue.submit(&list)?;
        gpu.assert_values(&[a.read()?[0], b.read()?[0]], &[10, 10]);
    }

    fn old_buffers_and_kernels_can_be_freed_between_updates(gpu: &Gpu) {
        let (mut add, queue) = (gpu.kernel(KERNELS, "add")?, gpu.context.queue()?);
        let mut list = gpu.context.recorder().finish()?;
        for round in 0..6u32 {
            if round == 4 {
                add = gpu.kernel(KERNELS, "add")?;
            }
            // The second update gets a new allocation, which may have the id of the last round's.
            list.update(.., |_| Ok(()))?;
            gpu.context.trim()?;
            let data: Buffer<u32> = gpu.context.device_buffer(1 << 20)?.slice(..2)?;
            list.update(.., |new| new.launch(&add, 2, (&data, 1 + round / 2)))?;
            queue.submit(&list)?;
            gpu.assert_values(&gpu.stream.download(&data)?, &[1 + round / 2; 2]);
        }
    }

    fn refused_update_changes_nothing(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(1)?,
        );
        let mut recorder = gpu.context.recorder();
        recorder.launch(&add, 1, (&data, 3u32))?;
        let mut list = recorder.finish()?;
        let wrong_argument = list.update(.., |new| {
            new.fill(&data, 9)?;
            new.launch(&add, 1, (&data, 1f32))
        });
        assert_error!(wrong_argument, Error::Argument { position: 1, .. });
        for index in [1, usize::MAX] {
            assert_error!(
                list.update(index..=index, |_| Ok(())),
                Error::Invalid { .. },
                "a list of 1 steps"
            );
        }
        let other_recorder = list.update(.., |new| {
            *new = gpu.context.recorder_on(Engine::Copy);
            Ok(())
        });
        assert_error!(other_recorder, Error::Invalid { .. }, "another context");
        gpu.context.queue()?.submit(&list)?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[3]);
    }

    fn crash_report_names_the_kernels_that_were_submitted_before_an_update(gpu: &Gpu) {
        let module = gpu.context.module(&gpu.spirv(KERNELS))?;
        let (add, sum) = (module.kernel("add")?, module.kernel("sum")?);
        let (data, queue) = (gpu.stream.upload(&[0u32])?, gpu.context.queue()?);
        queue.set_label("replays");
        let mut recorder = gpu.context.recorder();
        recorder.launch(&add, 1, (&data, 1u32))?;
        let mut list = recorder.finish()?;
        queue.submit(&list)?;
        // One of these versions gets the id of the first.
        for _ in 0..10 {
            list.update(.., |new| new.launch(&sum, 1, (&data, &data, &data)))?;
        }
        let error = crash!(gpu);
        let mut in_flight = error.report().unwrap().in_flight.iter();
        let replays = in_flight.find(|it| it.label.as_deref() == Some("replays"));
        assert_eq!(replays.unwrap().kernels, ["add"]);
        gpu.runtime.recover()?;
    }

    fn updates_survive_a_recovery(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(2)?,
        );
        let mut recorder = gpu.context.recorder();
        recorder.fill(&data, 0)?;
        recorder.launch(&add, 1, (&data, 1u32))?;
        let (mut list, queue) = (recorder.finish()?, gpu.context.queue()?);
        list.update(1.., |new| new.launch(&add, 2, (&data, 2u32)))?;

        crash!(gpu);
        assert!(list.update(1.., |_| Ok(())).is_err());
        gpu.runtime.recover()?;
        for amount in 2..5u32 {
            queue.submit(&list)?;
            gpu.assert_values(&gpu.stream.download(&data)?, &[amount; 2]);
            list.update(1.., |new| new.launch(&add, 2, (&data, amount + 1)))?;
        }
    }
);

/// Replays a list with five versions of a launch, the last of which writes out of bounds. Returns how
/// that ended, after checking the values of the others.
fn replay_versions(variable: &str, value: &str) -> ze_safe::Result<()> {
    let builder = ze_isolate::Builder::new().driver(ze_safe::DriverChoice::Cpu);
    let gpu = Gpu::of(builder.env(variable, value).spawn()?)?;
    let (add, queue) = (gpu.kernel(KERNELS, "add")?, gpu.context.queue()?);
    let (data, mut list) = (
        gpu.context.device_buffer::<u32>(2)?,
        gpu.context.recorder().finish()?,
    );
    for (amount, len, sum) in [(1u32, 2, 1), (2, 2, 3), (3, 2, 6), (4, 2, 10), (4, 1, 0)] {
        list.update(.., |new| new.launch(&add, 2, (&data.slice(..len)?, amount)))?;
        queue.submit(&list)?;
        assert_eq!(gpu.stream.download(&data)?, [sum; 2]);
    }
    Ok(())
}

#[test]
fn updated_step_that_the_driver_refuses_does_not_prevent_a_recovery() -> ze_safe::Result<()> {
    let builder = ze_isolate::Builder::new().driver(ze_safe::DriverChoice::Cpu);
    let fault = "zeKernelSetGlobalOffsetExp=out_of_device_memory";
    let gpu = &Gpu::of(builder.env("ZE_CPU_FAULTS", fault).spawn()?)?;
    let (add, queue) = (gpu.kernel(KERNELS, "add")?, gpu.context.queue()?);
    let data = gpu.context.device_buffer::<u32>(2)?;
    let mut list = gpu.context.recorder().finish()?;
    let grid = Grid::from(1).with_offset([1]);
    list.update(.., |new| new.launch(&add, grid, (&data, 1u32)))?;

    crash!(gpu);
    gpu.runtime.recover()?;
    gpu.stream.fill(&data, 0)?;
    assert_error!(queue.submit(&list)?.wait(), Error::OutOfMemory { .. });
    Ok(())
}

#[test]
fn list_that_an_update_makes_long_gives_up_its_extra_copies() -> ze_safe::Result<()> {
    let builder = ze_isolate::Builder::new().driver(ze_safe::DriverChoice::Cpu);
    let gpu = Gpu::of(builder.spawn()?)?;
    let (add, queue) = (gpu.kernel(KERNELS, "add")?, gpu.context.queue()?);
    let data = gpu.context.device_buffer::<u32>(1 << 16)?;
    let mut list = gpu.context.recorder().finish()?;
    let make_long_and_count = |list: &mut CommandList| -> ze_safe::Result<u32> {
        list.update(.., |new| (0..1100).try_for_each(|_| new.barrier()))?;
        queue.submit(list)?.wait()?;
        let objects = live_objects(&gpu.runtime)?;
        let lists = objects
            .split(", ")
            .find_map(|it| it.strip_suffix(" command lists"));
        Ok(lists.unwrap().parse().unwrap())
    };
    gpu.stream.fill(&data, 0)?;
    let mut counts = Vec::new();
    for burst in [1, 30] {
        list.update(.., |new| new.launch(&add, data.len(), (&data, 1u32)))?;
        stall_worker(&gpu.stream, Duration::from_millis(20))?;
        (0..burst).try_for_each(|_| queue.submit(&list).map(drop))?;
        queue.synchronize()?;
        counts.push(make_long_and_count(&mut list)?);
    }
    // The list had one copy, and may now have two.
    assert!(counts[1] <= counts[0] + 1, "{counts:?}");
    Ok(())
}

#[test]
fn list_is_patched_if_the_driver_can_and_otherwise_recorded_again() {
    for (variable, value) in [
        // A patched list needs no third launch to be appended.
        ("ZE_CPU_FAULTS", "zeCommandListAppendLaunchKernel#3=abort"),
        (
            "ZE_CPU_FAULTS",
            "zeCommandListUpdateMutableCommandsExp=out_of_device_memory",
        ),
        (
            "ZE_CPU_FAULTS",
            "zeCommandListGetNextCommandIdExp=out_of_device_memory",
        ),
        ("ZE_SAFE_WITHOUT", "mutable-lists"),
    ] {
        assert_error!(
            replay_versions(variable, value),
            Error::DeviceLost(_),
            "`add`"
        );
    }
}
