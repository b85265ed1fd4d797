//! Typed launchers. The code that they reject at compile time is in `tests/compile_fail`.

#![forbid(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use ze_macros::include_kernels;
use ze_safe::typed::{Local, Null, Timed};
use ze_safe::{Buffer, Error, Grid, Module, Result, Spirv};
use ze_workspace::{Gpu, Mode, assert_error, executes, in_both_modes, kernel_file};

include_kernels!("../../kernels/saxpy.spv");
include_kernels!("../../kernels/typed/params.spv");
include_kernels!("../../kernels/typed/names.spv");
include_kernels!(struct Named = "../../kernels/typed/builds/params-named.spv");
include_kernels!(struct Opaque = "../../kernels/reader/signatures.spv");
include_kernels! {
    /// The same file a second time.
    pub struct Renamed = concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/typed/", "names.spv"),
    vec_add = "_ZTS6VecAdd",
    a_b = "a$b",
}

/// A parameter of this name must not become a pattern.
const N: i32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Affine {
    offset: i32,
    scale: f32,
}

fn module(gpu: &Gpu, file: &str) -> Result<Module> {
    gpu.context.module(&gpu.spirv(file))
}

fn params(gpu: &Gpu) -> Result<ParamsKernels> {
    ParamsKernels::from_module(module(gpu, "typed/params")?)
}

fn check<T: Pod + PartialEq + std::fmt::Debug>(
    gpu: &Gpu,
    buffer: &Buffer<T>,
    expected: &[T],
) -> Result<()> {
    gpu.assert_values(&gpu.stream.download(buffer)?, expected);
    Ok(())
}

#[test]
fn the_file_is_embedded_whole() -> Result<()> {
    assert_eq!(SaxpyKernels::spirv()?.as_bytes(), kernel_file("saxpy"));
    assert_eq!(Renamed::spirv()?.as_bytes(), kernel_file("typed/names"));
    Ok(())
}

#[test]
fn a_kernel_with_no_launcher_stays_in_the_module() -> Result<()> {
    assert!(Spirv::kernel_names(&Opaque::spirv()?).any(|name| name == "opaque"));
    Ok(())
}

in_both_modes!(
    fn the_macro_never_trusts_a_module(gpu: &Gpu) {
        match gpu.mode {
            Mode::InProcess => {
                assert_error!(SaxpyKernels::load(&gpu.context), Error::Untrusted { .. })
            }
            Mode::Isolated => assert!(
                SaxpyKernels::load(&gpu.context)?
                    .module()
                    .kernel_names()
                    .eq(["saxpy"])
            ),
        }
    }

    fn a_launch_goes_to_a_stream_a_timer_or_a_recorder(gpu: &Gpu) {
        let built = gpu
            .context
            .module_builder(&gpu.spirv("saxpy"))
            .flags("-ze-opt-disable")
            .build()?;
        let kernels = SaxpyKernels::from_module(built)?;
        let (x, y) = (gpu.stream.upload(&[1.0; 8])?, gpu.stream.upload(&[2.0; 8])?);
        kernels.saxpy(&gpu.stream, 8, 1.0, &x, &y, 8)?;
        let timed = kernels.saxpy(Timed(&gpu.stream), [8], 10.0, &x, &y, 8u32)?;
        if executes() {
            assert!(!timed.elapsed()?.is_zero());
        }
        let mut recorder = gpu.context.recorder();
        kernels.saxpy(&mut recorder, Grid::groups([2], [4]), 100.0, &x, &y, 8i32)?;
        check(gpu, &y, &[13.0; 8])?;
        gpu.context.queue()?.submit(&recorder.finish()?)?.wait()?;
        check(gpu, &y, &[113.0; 8])?;
    }

    fn another_module_is_refused_at_run_time(gpu: &Gpu) {
        assert_error!(
            ParamsKernels::from_module(module(gpu, "saxpy")?),
            Error::KernelNotFound { .. }
        );
    }

    fn integers_take_either_sign_where_the_module_records_none(gpu: &Gpu) {
        let (kernels, half) = (params(gpu)?, f16::from_f32(5.0));
        let out = gpu.context.device_buffer::<i64>(6)?;
        kernels.scalars(&gpu.stream, 1, -1i8, 2u16, 3, -4i64, half, 6.0, &out)?;
        check(gpu, &out, &[-1, 2, 3, -4, 5, 6])?;
        kernels.scalars(
            &gpu.stream,
            1,
            254u8,
            bf16::ONE,
            -1,
            4usize,
            half,
            6.0,
            &out.cast::<u64>()?,
        )?;
        check(gpu, &out, &[-2, 0x3f80, 0xffff_ffff, 4, 5, 6])?;
    }

    fn recorded_source_types_give_literals_their_types(gpu: &Gpu) {
        let kernels = Named::from_module(module(gpu, "typed/builds/params-named")?)?;
        let out = gpu.context.device_buffer(6)?;
        kernels.scalars(&gpu.stream, 1, -1, 65535, 3, -1 << 40, f16::ONE, 6.0, &out)?;
        check(gpu, &out, &[-1, 65535, 3, -1 << 40, 1, 6])?;
    }

    fn a_vector_of_three_is_an_array_of_four_in_memory(gpu: &Gpu) {
        let out = gpu.context.device_buffer::<[f32; 4]>(2)?;
        params(gpu)?.vectors(&gpu.stream, 2, [1.0, 2.0, 3.0], [4u32, 6], &out)?;
        check(gpu, &out.cast::<f32>()?.slice(4..7)?, &[10.0, 20.0, 30.0])?;
    }

    fn structs_go_by_value_and_in_buffers(gpu: &Gpu) {
        let items = gpu.stream.upload(
            &[Affine {
                offset: 1,
                scale: 2.0,
            }; 3],
        )?;
        params(gpu)?.structs(
            &gpu.stream,
            3,
            Affine {
                offset: 10,
                scale: 0.25,
            },
            &items,
        )?;
        check(
            gpu,
            &items,
            &[Affine {
                offset: 11,
                scale: 0.5,
            }; 3],
        )?;
    }

    fn local_memory_is_counted_in_elements(gpu: &Gpu) {
        let x = gpu.stream.upload(&Vec::from_iter(0..N))?;
        params(gpu)?.reverse(
            &gpu.stream,
            Grid::groups([1], [x.len()]),
            Local::<i32>::new(x.len()),
            &x,
        )?;
        check(gpu, &x, &Vec::from_iter((0..N).rev()))?;
    }

    fn a_pointer_takes_any_memory_an_option_or_null(gpu: &Gpu) {
        let (kernels, stream) = (params(gpu)?, &gpu.stream);
        let (x, out) = (
            stream.upload(&[f16::ONE; 2])?,
            gpu.context.device_buffer(2)?,
        );
        let bias = gpu.context.host_buffer::<f32>(2)?;
        bias.write()?.fill(0.5);
        kernels.widen(stream, 2, &x, Null, &out)?;
        check(gpu, &out, &[1.0; 2])?;
        for (bias, expected) in [(Some(&bias), 1.5), (None, 1.0)] {
            kernels.widen(stream, 2, &x, bias, &out)?;
            check(gpu, &out, &[expected; 2])?;
        }
    }

    fn a_pointer_to_pointers_takes_a_table(gpu: &Gpu) {
        let (a, b) = (gpu.stream.upload(&[1.0f32])?, gpu.stream.upload(&[2.0f32])?);
        let out = gpu.context.device_buffer(2)?;
        params(gpu)?.firsts(&gpu.stream, 2, &gpu.stream.pointer_table(&[&b, &a])?, &out)?;
        check(gpu, &out, &[2.0, 1.0])?;
    }

    fn a_pointer_to_void_takes_any_element(gpu: &Gpu) {
        let (from, to) = (
            gpu.stream.upload(&[1.5f32])?,
            gpu.context.device_buffer::<u8>(4)?,
        );
        params(gpu)?.copy_bytes(&gpu.stream, 4, &from, &to)?;
        check(gpu, &to, &1.5f32.to_le_bytes())?;
    }

    fn a_kernel_may_have_no_parameters_or_more_than_a_tuple_holds(gpu: &Gpu) {
        let (kernels, out) = (params(gpu)?, gpu.context.device_buffer::<i32>(1)?);
        kernels.nothing(&gpu.stream, 1)?;
        kernels.many(
            &gpu.stream,
            1,
            1,
            2,
            3,
            4,
            5,
            6,
            7,
            8,
            9,
            10,
            11,
            12,
            13,
            14,
            15,
            16,
            17,
            18,
            19,
            20,
            21,
            22,
            23,
            24,
            25,
            &out,
        )?;
        check(gpu, &out, &[1 + 13 + 25])?;
    }

    fn each_awkward_name_launches_its_own_kernel(gpu: &Gpu) {
        let (module, stream) = (module(gpu, "typed/names")?, &gpu.stream);
        let (kernels, renamed) = (
            NamesKernels::from_module(module.clone())?,
            Renamed::from_module(module)?,
        );
        let out = gpu.context.device_buffer::<i32>(12)?;
        kernels.r#match(stream, 1, &out)?;
        kernels.self_2(stream, 1, &out.slice(1..)?)?;
        kernels.load_3(stream, 1, &out.slice(2..)?)?;
        kernels.load_2(stream, 1, &out.slice(3..)?)?;
        kernels.a_b_2(stream, 1, &out.slice(4..)?)?;
        kernels.a_b(stream, 1, &out.slice(5..)?)?;
        kernels._ZTS6VecAdd(stream, 1, &out.slice(6..)?)?;
        kernels.into_2(stream, 1, &out.slice(7..)?)?;
        kernels.params(stream, 1, 1, 2, 4, 8, N, 32, &out.slice(8..)?)?;
        renamed.vec_add(stream, 1, &out.slice(9..)?)?;
        renamed.a_b(stream, 1, &out.slice(10..)?)?;
        renamed.a_b_2(stream, 1, &out.slice(11..)?)?;
        check(gpu, &out, &[1, 2, 3, 4, 5, 6, 7, 8, 63, 7, 5, 6])?;
    }
);
