use ze_safe::{Buffer, Kernel, Stream};

ze_macros::include_kernels!("../../../kernels/saxpy.spv");

fn untyped(stream: &Stream, kernel: &Kernel, x: Buffer<f32>) {
    let _ = stream.launch(kernel, 8, (x,));
}

fn typed(stream: &Stream, kernels: &SaxpyKernels, x: Buffer<f32>, y: &Buffer<f32>) {
    let _ = kernels.saxpy(stream, 8, 2.0, x, y, 8);
}

fn main() {}
