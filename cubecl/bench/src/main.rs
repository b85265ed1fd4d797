//! The host's cost of a launch through CubeCL, beside that of a plain `Stream::launch`.
//!
//! Both launch saxpy on 64 elements, with the driver in one worker. `cargo xtask bench cubecl` runs
//! this on a B580's driver with nothing executing, which leaves out the device's time.

use std::error::Error;
use std::fs;
use std::time::{Duration, Instant};

use cubecl::future::block_on;
use cubecl::prelude::*;
use cubecl_core as cubecl;
use ze_safe::Spirv;

const LEN: usize = 64;
const ROUNDS: usize = 51;

#[cube(launch)]
fn saxpy(a: f32, x: &[f32], y: &mut [f32]) {
    if ABSOLUTE_POS < y.len() {
        y[ABSOLUTE_POS] += a * x[ABSOLUTE_POS];
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let context = cubecl_ze::runtime()?.default_device()?.context()?;
    let stream = context.stream()?;
    let module = fs::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../kernels/saxpy.spv"
    ))?;
    let kernel = context.module(&Spirv::parse(&module)?)?.kernel("saxpy")?;
    let (x, y) = (
        stream.upload(&[1.0f32; LEN])?,
        stream.upload(&[2.0f32; LEN])?,
    );
    report(
        "Stream::launch",
        |a| {
            stream
                .launch(&kernel, LEN, (a, &x, &y, LEN as u32))
                .unwrap()
        },
        || (),
        || stream.synchronize().unwrap(),
    );

    let client = cubecl_ze::client()?;
    let buffers = [1.0, 2.0].map(|value| client.create_from_slice(f32::as_bytes(&[value; LEN])));
    let launch = |a| {
        // SAFETY: each buffer holds `LEN` floats.
        let [x, y] = (buffers.clone()).map(|it| unsafe { BufferArg::from_raw_parts(it, LEN) });
        saxpy::launch(
            &client,
            CubeCount::new_single(),
            CubeDim::new_1d(LEN as u32),
            a,
            x,
            y,
        );
    };
    report(
        "CubeCL",
        launch,
        || client.flush().unwrap(),
        || block_on(client.sync()).unwrap(),
    );
    Ok(())
}

/// `flush` returns once the launches are in the worker's ring, and `wait` once they have finished.
fn report(name: &str, launch: impl Fn(f32), flush: impl Fn(), wait: impl Fn()) {
    let median = |launches: u32, end: &dyn Fn()| {
        let mut times = [Duration::ZERO; ROUNDS].map(|_| {
            wait();
            let start = Instant::now();
            (0..launches).for_each(|index| launch(index as f32));
            end();
            start.elapsed() / launches
        });
        times.sort();
        times[ROUNDS / 2]
    };
    println!("{name}");
    println!(
        "  {:>9.2?} for each launch in a burst of 256",
        median(256, &flush)
    );
    println!(
        "  {:>9.2?} for each of 10,000 launches and a wait",
        median(10_000, &wait)
    );
    println!("  {:>9.2?} for one launch and a wait", median(1, &wait));
}
