use ze_safe::typed::Local;
use ze_safe::{Buffer, Stream};

ze_macros::include_kernels!("../../../kernels/saxpy.spv");
ze_macros::include_kernels!(struct Named = "../../../kernels/typed/builds/params-named.spv");

fn scalars(kernels: &SaxpyKernels, stream: &Stream, x: &Buffer<f32>) {
    let _ = kernels.saxpy(stream, 8, 2.0f64, x, x, 8);
    let _ = kernels.saxpy(stream, 8, 2.0, x, x, x.len());
}

fn pointers(kernels: &SaxpyKernels, stream: &Stream, x: &Buffer<f32>, integers: &Buffer<u32>) {
    let _ = kernels.saxpy(stream, 8, 2.0, integers, x, 8);
    let _ = kernels.saxpy(stream, 8, 2.0, &[1.0f32; 8], x, 8);
}

fn recorded_signs(kernels: &Named, stream: &Stream, x: &Buffer<i32>, out: &Buffer<[f32; 4]>) {
    let _ = kernels.vectors(stream, 8, [0.0; 3], [0i32; 2], out);
    let _ = kernels.reverse(stream, 8, Local::<u32>::new(8), x);
}

fn main() {}
