//! Copies and fills that reach the limits of the hardware's commands, or of the driver's buffers.

use ze_safe::{Engine, Result};
use ze_workspace::{Gpu, Mode};

use crate::{in_both_modes, on_card};

/// Copies a box from the corner of one array to the corner of another, on a copy stream and then in a
/// recorded list, and checks every element of the destination.
fn check_region(gpu: &Gpu, from: [usize; 3], to: [usize; 3], extent: [usize; 3]) -> Result<()> {
    let index =
        |[width, height, _]: [usize; 3], [x, y, z]: [usize; 3]| (z * height + y) * width + x;
    let values = Vec::from_iter((1u32..).take(from.iter().product()));
    let mut expected = vec![0; to.iter().product()];
    for z in 0..extent[2] {
        for y in 0..extent[1] {
            let row = &values[index(from, [0, y, z])..][..extent[0]];
            expected[index(to, [0, y, z])..][..extent[0]].copy_from_slice(row);
        }
    }
    let (context, stream) = (&gpu.context, gpu.context.stream_on(Engine::Copy)?);
    let source = stream.upload(&values)?;
    for is_recorded in [false, true] {
        let target = context.device_buffer::<u32>(expected.len())?;
        if is_recorded {
            let mut recorder = context.recorder_on(Engine::Copy);
            recorder.copy_region(source.region(from), target.region(to), extent)?;
            let queue = context.queue_on(Engine::Copy)?;
            queue.submit(&recorder.finish()?)?.wait()?;
        } else {
            stream.copy_region(source.region(from), target.region(to), extent)?;
        }
        gpu.assert_values(&stream.download(&target)?, &expected);
    }
    Ok(())
}

#[test]
fn regions_that_exceed_one_blit_are_copied_exactly() {
    in_both_modes(&[], |gpu| {
        // Wide rows, many rows and many slices.
        for shape in [[50_257, 2, 1], [1, 40_000, 1], [2, 2, 10_000]] {
            check_region(gpu, shape, shape, shape)?;
        }
        // A large pitch on each side.
        let (wide, column) = ([100_000, 4, 1], [1, 4, 1]);
        check_region(gpu, wide, column, column)?;
        check_region(gpu, column, wide, column)
    });
}

#[test]
fn column_with_a_large_pitch_can_be_copied_many_times() {
    in_both_modes(&[], |gpu| {
        let (stream, matrix) = (gpu.context.stream_on(Engine::Copy)?, [65_536, 128]);
        let from = stream.upload(&vec![1u32; 65_536 * 128])?;
        let to = stream.upload(&[0u32; 128])?;
        for _ in 0..400 {
            stream.copy_region(from.region(matrix), to.region([1, 128]), [1, 128])?;
        }
        gpu.assert_values(&stream.download(&to)?, &[1; 128]);
        Ok(())
    });
}

#[test]
fn copy_stream_runs_more_commands_than_one_command_buffer_holds() {
    in_both_modes(&[], |gpu| {
        let stream = gpu.context.stream_on(Engine::Copy)?;
        let values = Vec::from_iter(1..=12_000u32);
        let from = stream.upload(&values)?;
        let to = gpu.context.device_buffer::<u32>(values.len())?;
        for at in 0..values.len() {
            stream.copy(&from.slice(at..=at)?, &to.slice(at..=at)?)?;
        }
        gpu.assert_values(&stream.download(&to)?, &values);
        Ok(())
    });
}

#[test]
fn stream_and_list_take_tens_of_thousands_of_fills() {
    const FILLS: u32 = 36_000;
    on_card(&[], || {
        let gpu = Gpu::new(Mode::InProcess)?;
        let words = gpu.context.device_buffer::<u32>(4)?;
        (1..=FILLS).try_for_each(|value| gpu.stream.fill(&words, value))?;
        gpu.assert_values(&gpu.stream.download(&words)?, &[FILLS; 4]);

        let rows = gpu.context.device_buffer::<[u32; 32]>(2)?;
        let row = |first: u32| std::array::from_fn(|at| first + at as u32);
        let mut recorder = gpu.context.recorder();
        (1..=FILLS).try_for_each(|first| recorder.fill(&rows, row(first)))?;
        gpu.context.queue()?.submit(&recorder.finish()?)?.wait()?;
        gpu.assert_values(&gpu.stream.download(&rows)?, &[row(FILLS); 2]);
        Ok(())
    });
}
