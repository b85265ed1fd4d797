//! The five failures that define the project, each with the message that a user gets, and what
//! else stands between a user and a lost day: workarounds and the cache.
//!
//! The first four come from Intel's driver, and run under `cargo xtask with-card`. The rest is
//! injected into the CPU device, on a made-up machine.

mod cache;
mod five;
mod machine;
mod small_bar;
mod snapshot;
mod workarounds;

use ze_isolate::Builder;
use ze_safe::{DriverChoice, Result};
use ze_workspace::Gpu;

/// Workers of the CPU device with these faults.
fn faulty(faults: &str) -> Builder {
    Builder::new()
        .driver(DriverChoice::Cpu)
        .env("ZE_CPU_FAULTS", faults)
}

/// Copies to the device, launches, and copies back.
fn job(gpu: &Gpu) -> Result<Vec<f32>> {
    let saxpy = gpu.kernel("saxpy", "saxpy")?;
    let x = gpu.stream.upload(&[1.0f32, 2.0])?;
    gpu.stream.launch(&saxpy, 2, (2.0f32, &x, &x, 2u32))?;
    gpu.stream.download(&x)
}
