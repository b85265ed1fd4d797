//! Tests the five failures in `docs/failures.md` and the message that a user gets for each. It also
//! tests the workarounds and the cache of native binaries.
//!
//! The first four failures come from Intel's driver, and run under `cargo xtask with-card`. The
//! other tests inject faults into the CPU device, on a fake machine.

mod cache;
mod five;
mod machine;
mod small_bar;
mod snapshot;
mod workarounds;

use ze_isolate::Builder;
use ze_safe::{DriverChoice, Result};
use ze_workspace::Gpu;

/// A builder for workers that run the CPU device with these injected faults.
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
