//! Copies and fills, on both engines.

use ze_safe::{Engine, Error};
use ze_workspace::{Gpu, assert_error, in_both_modes};

use crate::count_up;

fn check_fill<const N: usize>(gpu: &Gpu, engine: Engine) -> ze_safe::Result<()>
where
    [u8; N]: bytemuck::Pod,
{
    let stream = gpu.context.stream_on(engine)?;
    let pattern: [u8; N] = std::array::from_fn(|index| index as u8 + 1);
    for (offset, count) in [(0, 1), (1, 37), (2, 1000)] {
        let bytes = gpu.context.device_buffer::<u8>(offset + count * N + 1)?;
        stream.fill(&bytes.slice(offset..offset + count * N)?.cast()?, pattern)?;
        gpu.assert_values(
            &stream.download(&bytes)?,
            &[vec![0; offset], pattern.repeat(count), vec![0]].concat(),
        );
    }
    Ok(())
}

in_both_modes!(
    fn fill_takes_any_pattern_at_any_offset_on_any_engine(gpu: &Gpu) {
        for engine in [Engine::Compute, Engine::Copy] {
            check_fill::<1>(gpu, engine)?;
            check_fill::<2>(gpu, engine)?;
            check_fill::<3>(gpu, engine)?;
            check_fill::<4>(gpu, engine)?;
            check_fill::<24>(gpu, engine)?;
            check_fill::<128>(gpu, engine)?;
        }
    }

    fn copies_pass_through_every_kind_of_memory(gpu: &Gpu) {
        let copier = gpu.context.stream_on(Engine::Copy)?;
        let device = gpu.stream.upload(&count_up(300))?;
        let (host, shared) = (
            gpu.context.host_buffer(300)?,
            gpu.context.shared_buffer(300)?,
        );
        copier.copy(&device, &host)?;
        gpu.stream.barrier()?;
        gpu.stream.copy(&host, &shared)?;
        gpu.assert_values(&shared.read()?, &count_up(300));
    }

    fn overlapping_or_unequal_copies_are_refused(gpu: &Gpu) {
        let data = gpu.stream.upload(&count_up(8))?;
        assert_error!(
            gpu.stream.copy(&data.slice(..5)?, &data.slice(3..)?),
            Error::Invalid { .. },
            "overlaps"
        );
        assert_error!(
            gpu.stream.copy(&data.slice(..2)?, &data.slice(5..)?),
            Error::Invalid { .. },
            "2 elements into 3"
        );
        let square = data.region([4, 2]);
        assert_error!(
            gpu.stream.copy_region(square, square.at([1, 0]), [2, 2]),
            Error::Invalid { .. },
            "overlaps"
        );
        gpu.stream.copy(&data.slice(..4)?, &data.slice(4..)?)?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[0, 1, 2, 3, 0, 1, 2, 3]);
    }

    fn rectangle_is_copied_and_its_surroundings_kept(gpu: &Gpu) {
        for engine in [Engine::Compute, Engine::Copy] {
            let (from, to) = (
                gpu.stream.upload(&count_up(20))?,
                gpu.stream.upload(&[99u32; 9])?,
            );
            let stream = gpu.context.stream_on(engine)?;
            stream.copy_region(
                from.region([5, 4]).at([3, 2]),
                to.region([3, 3]).at([0, 1]),
                [2, 2],
            )?;
            gpu.assert_values(
                &stream.download(&to)?,
                &[99, 99, 99, 13, 14, 99, 18, 19, 99],
            );
        }
    }

    fn box_is_copied(gpu: &Gpu) {
        let (from, to) = (
            gpu.stream.upload(&count_up(64))?,
            gpu.context.device_buffer::<u32>(8)?,
        );
        gpu.stream.copy_region(
            from.region([4, 4, 4]).at([1, 2, 1]),
            to.region([2, 2, 2]),
            [2, 2, 2],
        )?;
        gpu.assert_values(
            &gpu.stream.download(&to)?,
            &[25, 26, 29, 30, 41, 42, 45, 46],
        );
    }

    fn region_out_of_bounds_is_refused(gpu: &Gpu) {
        let (a, b) = (
            gpu.context.device_buffer::<u32>(16)?,
            gpu.context.device_buffer::<u32>(16)?,
        );
        let copy = |from, extent| gpu.stream.copy_region(from, b.region([4, 4]), extent);
        assert_error!(
            copy(a.region([4, 5]), [1, 1]),
            Error::Invalid { .. },
            "[4, 5]",
            "16 elements"
        );
        assert_error!(
            copy(a.region([usize::MAX, 2]), [1, 1]),
            Error::Invalid { .. }
        );
        assert_error!(
            copy(a.region([4, 4]).at([3, 0]), [2, 1]),
            Error::Invalid { .. },
            "[2, 1] at [3, 0]"
        );
        assert_error!(
            copy(a.region([4, 4]).at([usize::MAX, 0]), [2, 1]),
            Error::Invalid { .. }
        );
        copy(a.region([4, 4]), [0, 4])?;
    }
);
