//! Two matrix multiplies, one of them tiled in local memory, timed by the device's own clock.
//!
//! An argument sets the size of the matrices, which has to be a multiple of 128.

#![forbid(unsafe_code)]

mod common;

use ze_safe::typed::Timed;
use ze_safe::{Buffer, Event, Result};

ze_macros::include_kernels!("../kernels/examples/matmul.spv");

fn main() -> Result<()> {
    let runtime = common::spawn()?;
    let context = runtime.default_device()?.context()?;
    let stream = context.stream()?;
    let kernels = MatmulKernels::load(&context)?;

    let n: usize = match std::env::args().nth(1) {
        Some(size) => size.parse().expect("the size is a number"),
        None if common::has_gpu(&runtime) => 1024,
        None => 128,
    };
    assert!(
        n > 0 && n.is_multiple_of(128),
        "the size is a multiple of 128"
    );

    // Small whole numbers, whose sums are exact in any order.
    let mut random = fastrand::Rng::with_seed(1);
    let mut matrix = || Vec::from_iter((0..n * n).map(|_| f32::from(random.i8(-8..8))));
    let (a, b) = (matrix(), matrix());
    let (a_buffer, b_buffer) = (stream.upload(&a)?, stream.upload(&b)?);

    let report = |name: &str, launch: Event, c: &Buffer<f32>| -> Result<()> {
        let time = launch.elapsed()?;
        let gflops = 2.0 * (n as f64).powi(3) / time.as_secs_f64() / 1e9;
        println!("{name}: {n} x {n} in {time:.2?}, {gflops:.2} GFLOP/s");

        // Check 128 evenly spaced rows. That covers all of a small matrix, and is quick for a large
        // one.
        for (row, computed) in stream.download(c)?.chunks(n).enumerate().step_by(n / 128) {
            let element = |column| {
                (0..n)
                    .map(|k| a[row * n + k] * b[k * n + column])
                    .sum::<f32>()
            };
            assert!(computed.iter().copied().eq((0..n).map(element)));
        }
        Ok(())
    };

    let c = context.device_buffer(n * n)?;
    let launch = kernels.naive(Timed(&stream), [n, n], &a_buffer, &b_buffer, &c)?;
    report("naive", launch, &c)?;

    // This kernel's source requires work groups of 16 x 16, so the grid needn't give a group size.
    let c = context.device_buffer(n * n)?;
    let launch = kernels.tiled(Timed(&stream), [n, n], &a_buffer, &b_buffer, &c)?;
    report("tiled", launch, &c)
}
