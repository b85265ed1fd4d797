//! Arguments and grids.

use half::f16;
use ze_safe::{Arg, Engine, Error, Grid};
use ze_workspace::{Gpu, assert_error, in_both_modes};

use crate::{KERNELS, count_up};

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Affine {
    scale: f32,
    shift: i32,
    count: u64,
}

in_both_modes!(
    fn saxpy_computes(gpu: &Gpu) {
        let (x, y) = (
            gpu.stream.upload(&[1.0f32; 1024])?,
            gpu.stream.upload(&[2.0f32; 1024])?,
        );
        gpu.stream.launch(
            &gpu.kernel("saxpy", "saxpy")?,
            1024,
            (3.0f32, &x, &y, 1024u32),
        )?;
        gpu.assert_values(&gpu.stream.download(&y)?, &[5.0; 1024]);
    }

    fn every_work_item_runs_though_the_kernel_reads_no_id(gpu: &Gpu) {
        let count = gpu.context.device_buffer::<u32>(1)?;
        let grid = ze_safe::Grid::groups([3, 1], [10, 4]);
        gpu.stream
            .launch(&gpu.kernel("api/no_ids", "count_items")?, grid, (&count,))?;
        gpu.assert_values(&gpu.stream.download(&count)?, &[120]);
    }

    fn scalars_vectors_and_structs_go_by_value(gpu: &Gpu) {
        let module = gpu.context.module(&gpu.spirv(KERNELS))?;
        let out = gpu.context.device_buffer::<f32>(3)?;
        let scalars = (
            -1i8,
            20u16,
            300i32,
            4000u64,
            f16::from_f32(0.5),
            0.25f32,
            &out.slice(..1)?,
        );
        gpu.stream.launch(&module.kernel("scalars")?, 1, scalars)?;
        let vectors = (
            [1.0f32, 0.0, 0.0, 2.0],
            [10i32, 0, 20],
            [0u8, 100],
            &out.slice(1..2)?,
        );
        gpu.stream.launch(&module.kernel("vectors")?, 1, vectors)?;
        let map = Affine {
            scale: 2.0,
            shift: -1,
            count: 2,
        };
        gpu.stream
            .launch(&module.kernel("affine")?, 3, (Arg::structure(&map), &out))?;
        gpu.assert_values(&gpu.stream.download(&out)?, &[8638.5, 265.0, 0.0]);
    }

    fn vectors_and_structs_that_differ_only_at_their_ends_are_set_again(gpu: &Gpu) {
        let (vectors, affine) = (
            gpu.kernel(KERNELS, "vectors")?,
            gpu.kernel(KERNELS, "affine")?,
        );
        let out = gpu.context.device_buffer::<f32>(2)?;
        for (last, count, expected) in [(1.0f32, 1, [12.0, 0.0]), (2.0, 2, [14.0, 10.0])] {
            gpu.stream.launch(
                &vectors,
                1,
                ([0.0, 0.0, 0.0, last], [0, 0, count], [0u8; 2], &out),
            )?;
            let map = Affine {
                scale: 1.0,
                shift: 10,
                count: count as u64,
            };
            gpu.stream
                .launch(&affine, 2, (Arg::structure(&map), &out))?;
            gpu.assert_values(&gpu.stream.download(&out)?, &expected);
        }
    }

    fn list_built_at_run_time_takes_null_and_local_memory(gpu: &Gpu) {
        let module = gpu.context.module(&gpu.spirv(KERNELS))?;
        let (data, out) = (
            gpu.stream.upload(&count_up(8))?,
            gpu.context.device_buffer::<u32>(1)?,
        );
        let arguments: Vec<Arg<'_>> = vec![(&data).into(), Arg::local::<u32>(4)];
        gpu.stream.launch(
            &module.kernel("reverse_groups")?,
            Grid::groups([2], [4]),
            &arguments,
        )?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[3, 2, 1, 0, 7, 6, 5, 4]);
        for (pointer, is_null) in [
            (Arg::null(), 1),
            (Some(&data).into(), 0),
            ((&data.slice(..0)?).into(), 1),
        ] {
            gpu.stream
                .launch(&module.kernel("is_null")?, 1, [pointer, (&out).into()])?;
            gpu.assert_values(&gpu.stream.download(&out)?, &[is_null]);
        }
    }

    fn one_buffer_may_appear_twice(gpu: &Gpu) {
        let data = gpu.stream.upload(&count_up(4))?;
        gpu.stream
            .launch(&gpu.kernel(KERNELS, "sum")?, 4, (&data, &data, &data))?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[0, 2, 4, 6]);
    }

    fn wrong_arguments_name_the_kernel_the_position_and_both_types(gpu: &Gpu) {
        let module = gpu.context.module(&gpu.spirv(KERNELS))?;
        let (add, data) = (module.kernel("add")?, gpu.stream.upload(&[1u32])?);
        let launch = |arguments: &[Arg<'_>]| gpu.stream.launch(&add, 1, arguments);
        let buffer = Arg::from(&data);
        assert_eq!(
            launch(&[buffer.clone(), 1.0f32.into()])
                .unwrap_err()
                .to_string(),
            "wrong argument 1 for kernel `add`\n  expected: i32 amount\n  given:    f32"
        );
        for wrong in [
            1u64.into(),
            1u16.into(),
            [1u16; 2].into(),
            buffer.clone(),
            Arg::null(),
            Arg::bytes(&[0; 4]),
            Arg::local::<u8>(4),
        ] {
            assert_error!(
                launch(&[buffer.clone(), wrong]),
                Error::Argument { position: 1, .. }
            );
        }
        assert_error!(
            launch(&[0u64.into(), 1u32.into()]),
            Error::Argument { position: 0, .. },
            "global i32* data",
            "u64"
        );
        assert_error!(
            gpu.stream.launch(&add, 1, (&data,)),
            Error::Argument { position: 1, .. },
            "only 1 argument"
        );
        assert_error!(
            gpu.stream.launch(&add, 0, ()),
            Error::Argument { position: 0, .. }
        );
        assert_error!(
            gpu.stream.launch(&add, 1, (&data, 1, 1)),
            Error::Argument { position: 2, .. },
            "only 2 arguments"
        );
        let affine = gpu
            .stream
            .launch(&module.kernel("affine")?, 1, (Arg::bytes(&[0; 12]), &data));
        assert_error!(
            affine,
            Error::Argument { .. },
            "struct of 16 bytes",
            "struct of 12 bytes"
        );
        let vectors = gpu.stream.launch(
            &module.kernel("vectors")?,
            1,
            ([0f32; 4], [0i32; 4], [0u8; 2], &data),
        );
        assert_error!(
            vectors,
            Error::Argument { position: 1, .. },
            "i32x3",
            "[i32; 4]"
        );
        for len in [0, 1 << 30, usize::MAX] {
            let local = gpu.stream.launch(
                &module.kernel("reverse_groups")?,
                1,
                (&data, Arg::local::<u32>(len)),
            );
            assert_error!(local, Error::Argument { position: 1, .. }, "local memory");
        }
        gpu.assert_values(&gpu.stream.download(&data)?, &[1]);
    }

    fn grid_is_exact_in_one_to_three_dimensions(gpu: &Gpu) {
        let coordinates = gpu.kernel(KERNELS, "coordinates")?;
        let grids = [
            (Grid::from(97), [97, 1, 1]),
            ([7, 11].into(), [7, 11, 1]),
            ([6, 5, 3].into(), [6, 5, 3]),
            (Grid::groups([2, 3, 2], [4, 2, 1]), [8, 6, 2]),
            (Grid::from([8, 6]).with_group_size([2, 3]), [8, 6, 1]),
        ];
        for (grid, [x, y, z]) in grids {
            let out = gpu.context.device_buffer::<u32>((x * y * z + 1) as usize)?;
            gpu.stream.launch(&coordinates, grid, (&out,))?;
            let expected =
                (0..x * y * z).map(|i: u32| i % x + 100 * (i / x % y) + 10_000 * (i / x / y));
            gpu.assert_values(
                &gpu.stream.download(&out)?,
                &expected.chain([0]).collect::<Vec<_>>(),
            );
        }
    }

    fn bad_grid_is_refused_every_time(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(100)?,
        );
        let launch = |grid: Grid| gpu.stream.launch(&add, grid, (&data, 1u32));
        for _ in 0..2 {
            assert_error!(
                launch(Grid::from(100).with_group_size([64])),
                Error::Invalid { .. },
                "`add`",
                "don't divide"
            );
            assert_error!(
                launch(Grid::groups([1], [1 << 20])),
                Error::Invalid { .. },
                "a group has from 1 to"
            );
            assert_error!(
                launch(Grid::groups([1], [0])),
                Error::Invalid { .. },
                "a group has from 1 to"
            );
            assert_error!(launch((1 << 32).into()), Error::Invalid { .. }, "32 bits");
            assert_error!(
                launch(Grid::groups([1 << 26], [64])),
                Error::Invalid { .. },
                "in groups of [64, 1, 1]",
                "32 bits"
            );
            assert_error!(
                launch(Grid::groups([usize::MAX], [2])),
                Error::Invalid { .. },
                "32 bits"
            );
        }
        gpu.assert_values(&gpu.stream.download(&data)?, &[0; 100]);
    }

    fn required_group_size_is_used_and_enforced(gpu: &Gpu) {
        let (kernel, out) = (
            gpu.kernel(KERNELS, "group_size_of_eight")?,
            gpu.context.device_buffer::<u32>(64)?,
        );
        assert_eq!(kernel.properties().required_group_size, Some([8, 1, 1]));
        assert_eq!(kernel.suggest_group_size(64)?, [8, 1, 1]);
        gpu.stream.launch(&kernel, 64, (&out,))?;
        gpu.assert_values(&gpu.stream.download(&out)?, &[8; 64]);
        assert_error!(
            gpu.stream.launch(&kernel, Grid::groups([4], [16]), (&out,)),
            Error::Invalid { .. },
            "demands groups of [8, 1, 1]"
        );
        assert_error!(
            gpu.stream.launch(&kernel, 12, (&out,)),
            Error::Invalid { .. },
            "don't divide"
        );
    }

    fn suggested_group_size_divides_the_grid(gpu: &Gpu) {
        let add = gpu.kernel(KERNELS, "add")?;
        let [x, y, z] = add.suggest_group_size([96, 10])?;
        assert!(
            96 % x == 0
                && 10 % y == 0
                && z == 1
                && x * y <= add.properties().max_total_group_size as usize
        );
    }

    fn copy_engine_refuses_launches(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(1)?,
        );
        assert_error!(
            gpu.context
                .stream_on(Engine::Copy)?
                .launch(&add, 1, (&data, 1)),
            Error::Invalid { .. },
            "copy engine"
        );
    }

    fn table_of_pointers_keeps_and_tracks_its_buffers(gpu: &Gpu) {
        let (device, host) = (
            gpu.stream.upload(&[1u32, 2])?,
            gpu.context.host_buffer::<u32>(1)?,
        );
        let table = gpu.stream.pointer_table(&[
            &device.slice(1..)?,
            &host,
            &gpu.stream.upload(&[5u32])?,
        ])?;
        let (add, other) = (
            gpu.kernel(KERNELS, "add_through_table")?,
            gpu.context.stream()?,
        );
        let guard = host.read()?;
        assert_error!(
            other.launch(&add, table.len(), (&table, 10u32)),
            Error::Borrowed { .. }
        );
        drop(guard);
        other.launch(&add, table.len(), (&table, 10u32))?;
        drop(table);
        gpu.assert_values(&gpu.stream.download(&device)?, &[1, 12]);
        gpu.assert_values(&host.read()?, &[10]);
    }

    fn threads_share_a_kernel_a_buffer_and_a_stream(gpu: &Gpu) {
        let (add, data) = (
            gpu.kernel(KERNELS, "add")?,
            gpu.context.device_buffer::<u32>(16)?,
        );
        let streams = [
            gpu.stream.clone(),
            gpu.stream.clone(),
            gpu.context.stream()?,
            gpu.context.stream()?,
        ];
        std::thread::scope(|scope| {
            for (stream, amount) in streams.iter().zip([1u32, 10, 100, 1000]) {
                let (add, data) = (&add, &data);
                scope.spawn(move || {
                    (0..100).for_each(|_| stream.launch(add, 16, (data, amount)).unwrap())
                });
            }
        });
        gpu.assert_values(&gpu.stream.download(&data)?, &[111_100; 16]);
    }

    fn slice_that_is_misaligned_for_its_parameter_is_refused(gpu: &Gpu) {
        let module = gpu.context.module(&gpu.spirv(KERNELS))?;
        let (add, bytes) = (module.kernel("add")?, gpu.context.device_buffer::<u8>(8)?);
        let misaligned = gpu.stream.launch(&add, 1, (&bytes.slice(2..)?, 1u32));
        assert_error!(
            misaligned,
            Error::Argument { position: 0, .. },
            "byte 2",
            "multiple of 4"
        );
        gpu.stream.launch(&add, 1, (&bytes.slice(4..)?, 1u32))?;
        gpu.stream
            .launch(&module.kernel("poke")?, 1, (&bytes.slice(1..)?, 0u64, 7u8))?;
        gpu.assert_values(&gpu.stream.download(&bytes)?, &[0, 7, 0, 0, 1, 0, 0, 0]);
    }

    fn table_can_point_to_a_kind_of_memory_that_its_kernel_has_not_used_yet(gpu: &Gpu) {
        let add = gpu.kernel(KERNELS, "add_through_table")?;
        let (device, shared) = (
            gpu.stream.upload(&[1u32])?,
            gpu.context.shared_buffer::<u32>(1)?,
        );
        gpu.stream
            .launch(&add, 1, (&gpu.stream.pointer_table(&[&device])?, 10u32))?;
        let table = gpu.stream.pointer_table(&[&shared, &device]);
        if !gpu.context.device().properties().concurrent_shared_access {
            assert_error!(table, Error::Unsupported { .. }, "shared buffer");
            return Ok(());
        }
        gpu.stream.launch(&add, 2, (&table?, 100u32))?;
        gpu.assert_values(&gpu.stream.download(&device)?, &[111]);
        gpu.assert_values(&shared.read()?, &[100]);
    }
);
