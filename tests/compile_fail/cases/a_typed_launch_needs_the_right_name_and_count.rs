use ze_safe::{Buffer, Stream};

ze_macros::include_kernels!("../../../kernels/saxpy.spv");

fn misuse(kernels: &SaxpyKernels, stream: &Stream, x: &Buffer<f32>) {
    let _ = kernels.sapxy(stream, 8, 2.0, x, x, 8);
    let _ = kernels.saxpy(stream, 8, 2.0, x, x);
    let _ = kernels.saxpy(stream, 8, 2.0, x, x, 8, 8);
}

fn main() {}
