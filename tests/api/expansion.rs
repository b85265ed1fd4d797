//! The code that `include_kernels!` of ze-macros 0.1.0 generates for `kernels/typed/params.spv`,
//! without its docs and the launcher of the kernel `many`.
//!
//! Launchers from that release call hidden items of `ze_safe::typed`, which the listings in `api/`
//! don't include. If this file stops compiling, so do those launchers: fix `ze-safe`, and don't
//! edit the expansion.

use half::f16;
use ze_safe::Grid;
use ze_safe::typed::{Local, Null, Timed};
use ze_workspace::{Gpu, in_both_modes};

#[derive(::core::clone::Clone, ::core::fmt::Debug)]
#[allow(dead_code)]
struct ParamsKernels {
    module: ::ze_safe::Module,
    kernels: ::std::sync::Arc<[::ze_safe::Kernel]>,
}

#[allow(dead_code, non_snake_case, clippy::all, clippy::pedantic)]
impl ParamsKernels {
    pub fn spirv() -> ::ze_safe::Result<::ze_safe::Spirv> {
        ::ze_safe::Spirv::parse(::core::include_bytes!("../../kernels/typed/params.spv"))
    }

    pub fn load(context: &::ze_safe::Context) -> ::ze_safe::Result<Self> {
        Self::from_module(context.module(&Self::spirv()?)?)
    }

    pub fn from_module(module: ::ze_safe::Module) -> ::ze_safe::Result<Self> {
        let kernels = ::std::sync::Arc::new([
            module.kernel("scalars")?,
            module.kernel("vectors")?,
            module.kernel("structs")?,
            module.kernel("reverse")?,
            module.kernel("widen")?,
            module.kernel("firsts")?,
            module.kernel("copy_bytes")?,
            module.kernel("nothing")?,
            module.kernel("many")?,
        ]);
        ::core::result::Result::Ok(Self { module, kernels })
    }

    pub fn module(&self) -> &::ze_safe::Module {
        &self.module
    }

    pub fn scalars<On: ::ze_safe::typed::Target>(
        &self,
        on: On,
        grid: impl ::core::convert::Into<::ze_safe::Grid>,
        arg0: impl ::ze_safe::typed::Fits<::ze_safe::typed::Int<8>>,
        arg1: impl ::ze_safe::typed::Fits<::ze_safe::typed::Int<16>>,
        arg2: impl ::ze_safe::typed::Fits<::ze_safe::typed::Int<32>>,
        arg3: impl ::ze_safe::typed::Fits<::ze_safe::typed::Int<64>>,
        arg4: ::ze_safe::typed::f16,
        arg5: ::core::primitive::f32,
        arg6: impl ::ze_safe::typed::Pointer<::ze_safe::typed::Int<64>>,
    ) -> ::ze_safe::Result<On::Output> {
        on.launch(
            &self.kernels[0usize],
            grid.into(),
            &[
                ::ze_safe::typed::Fits::<::ze_safe::typed::Int<8>>::to_arg(&arg0),
                ::ze_safe::typed::Fits::<::ze_safe::typed::Int<16>>::to_arg(&arg1),
                ::ze_safe::typed::Fits::<::ze_safe::typed::Int<32>>::to_arg(&arg2),
                ::ze_safe::typed::Fits::<::ze_safe::typed::Int<64>>::to_arg(&arg3),
                ::ze_safe::Arg::from(arg4),
                ::ze_safe::Arg::from(arg5),
                ::ze_safe::typed::Pointer::<::ze_safe::typed::Int<64>>::to_arg(&arg6),
            ],
        )
    }

    pub fn vectors<On: ::ze_safe::typed::Target>(
        &self,
        on: On,
        grid: impl ::core::convert::Into<::ze_safe::Grid>,
        arg0: [::core::primitive::f32; 3],
        arg1: impl ::ze_safe::typed::Fits<[::ze_safe::typed::Int<32>; 2]>,
        arg2: impl ::ze_safe::typed::Pointer<[::core::primitive::f32; 4]>,
    ) -> ::ze_safe::Result<On::Output> {
        on.launch(
            &self.kernels[1usize],
            grid.into(),
            &[
                ::ze_safe::Arg::from(arg0),
                ::ze_safe::typed::Fits::<[::ze_safe::typed::Int<32>; 2]>::to_arg(&arg1),
                ::ze_safe::typed::Pointer::<[::core::primitive::f32; 4]>::to_arg(&arg2),
            ],
        )
    }

    pub fn structs<On: ::ze_safe::typed::Target>(
        &self,
        on: On,
        grid: impl ::core::convert::Into<::ze_safe::Grid>,
        arg0: impl ::ze_safe::typed::Fits<::ze_safe::typed::Struct<8>>,
        arg1: impl ::ze_safe::typed::Pointer<::ze_safe::typed::Struct<8>>,
    ) -> ::ze_safe::Result<On::Output> {
        on.launch(
            &self.kernels[2usize],
            grid.into(),
            &[
                ::ze_safe::typed::Fits::<::ze_safe::typed::Struct<8>>::to_arg(&arg0),
                ::ze_safe::typed::Pointer::<::ze_safe::typed::Struct<8>>::to_arg(&arg1),
            ],
        )
    }

    pub fn reverse<On: ::ze_safe::typed::Target>(
        &self,
        on: On,
        grid: impl ::core::convert::Into<::ze_safe::Grid>,
        arg0: ::ze_safe::typed::Local<impl ::ze_safe::typed::Fits<::ze_safe::typed::Int<32>>>,
        arg1: impl ::ze_safe::typed::Pointer<::ze_safe::typed::Int<32>>,
    ) -> ::ze_safe::Result<On::Output> {
        on.launch(
            &self.kernels[3usize],
            grid.into(),
            &[
                arg0.to_arg::<::ze_safe::typed::Int<32>>(),
                ::ze_safe::typed::Pointer::<::ze_safe::typed::Int<32>>::to_arg(&arg1),
            ],
        )
    }

    pub fn widen<On: ::ze_safe::typed::Target>(
        &self,
        on: On,
        grid: impl ::core::convert::Into<::ze_safe::Grid>,
        arg0: impl ::ze_safe::typed::Pointer<::ze_safe::typed::f16>,
        arg1: impl ::ze_safe::typed::Pointer<::core::primitive::f32>,
        arg2: impl ::ze_safe::typed::Pointer<::core::primitive::f32>,
    ) -> ::ze_safe::Result<On::Output> {
        on.launch(
            &self.kernels[4usize],
            grid.into(),
            &[
                ::ze_safe::typed::Pointer::<::ze_safe::typed::f16>::to_arg(&arg0),
                ::ze_safe::typed::Pointer::<::core::primitive::f32>::to_arg(&arg1),
                ::ze_safe::typed::Pointer::<::core::primitive::f32>::to_arg(&arg2),
            ],
        )
    }

    pub fn firsts<On: ::ze_safe::typed::Target>(
        &self,
        on: On,
        grid: impl ::core::convert::Into<::ze_safe::Grid>,
        arg0: impl ::ze_safe::typed::Pointer<::ze_safe::typed::Int<64>>,
        arg1: impl ::ze_safe::typed::Pointer<::core::primitive::f32>,
    ) -> ::ze_safe::Result<On::Output> {
        on.launch(
            &self.kernels[5usize],
            grid.into(),
            &[
                ::ze_safe::typed::Pointer::<::ze_safe::typed::Int<64>>::to_arg(&arg0),
                ::ze_safe::typed::Pointer::<::core::primitive::f32>::to_arg(&arg1),
            ],
        )
    }

    pub fn copy_bytes<On: ::ze_safe::typed::Target>(
        &self,
        on: On,
        grid: impl ::core::convert::Into<::ze_safe::Grid>,
        arg0: impl ::ze_safe::typed::Pointer<::ze_safe::typed::Void>,
        arg1: impl ::ze_safe::typed::Pointer<::ze_safe::typed::Void>,
    ) -> ::ze_safe::Result<On::Output> {
        on.launch(
            &self.kernels[6usize],
            grid.into(),
            &[
                ::ze_safe::typed::Pointer::<::ze_safe::typed::Void>::to_arg(&arg0),
                ::ze_safe::typed::Pointer::<::ze_safe::typed::Void>::to_arg(&arg1),
            ],
        )
    }

    pub fn nothing<On: ::ze_safe::typed::Target>(
        &self,
        on: On,
        grid: impl ::core::convert::Into<::ze_safe::Grid>,
    ) -> ::ze_safe::Result<On::Output> {
        on.launch(&self.kernels[7usize], grid.into(), &[])
    }
}

in_both_modes!(
    fn launchers_of_the_first_release_still_work(gpu: &Gpu) {
        let kernels = ParamsKernels::from_module(gpu.context.module(&gpu.spirv("typed/params"))?)?;
        let (stream, out) = (&gpu.stream, gpu.context.device_buffer::<i64>(6)?);
        kernels.scalars(stream, 1, -1i8, 2u16, 3, -4i64, f16::ONE, 6.0, &out)?;
        gpu.assert_values(&stream.download(&out)?, &[-1, 2, 3, -4, 1, 6]);

        let (x, mut recorder) = (stream.upload(&[1, 2, 3])?, gpu.context.recorder());
        kernels.reverse(
            &mut recorder,
            Grid::groups([1], [3]),
            Local::<i32>::new(3),
            &x,
        )?;
        gpu.context.queue()?.submit(&recorder.finish()?)?.wait()?;
        gpu.assert_values(&stream.download(&x)?, &[3, 2, 1]);

        let (halves, wide) = (
            stream.upload(&[f16::ONE])?,
            gpu.context.device_buffer::<f32>(1)?,
        );
        kernels
            .widen(Timed(stream), 1, &halves, Null, &wide)?
            .wait()?;
        gpu.assert_values(&stream.download(&wide)?, &[1.0]);
    }
);
