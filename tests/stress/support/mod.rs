//! Helpers for the stress tests.

pub mod process;
mod retry;
mod special_memory;
mod threads;
mod workload;

use std::time::Duration;

pub use retry::Retry;
pub use threads::with_workload_threads;
pub use workload::Workload;
use ze_isolate::Builder;
use ze_safe::{DriverChoice, Error, Runtime};
use ze_workspace::{Gpu, Mode, signal_of};

/// A builder for workers that abort on any misuse of the C API, and restart immediately and without
/// limit.
pub fn builder() -> Builder {
    Builder::new()
        .driver(DriverChoice::Cpu)
        .env("ZE_CPU_STRICT", "1")
        .env("ZE_CPU_CHECKS", "all")
        .restart_limit(u32::MAX, Duration::from_millis(1))
}

/// Sets all three time-outs to `limit`.
pub fn with_timeouts(builder: Builder, limit: Duration) -> Builder {
    let limit = Some(limit);
    let builder = builder.call_timeout(limit).wait_timeout(limit);
    builder.build_timeout(limit)
}

/// A runtime on the CPU device, whatever driver the other suites are testing.
pub fn start(mode: Mode) -> Gpu {
    let runtime = match mode {
        Mode::InProcess => Runtime::builder().driver(DriverChoice::Cpu).load(),
        Mode::Isolated => builder().spawn(),
    };
    Gpu::of(runtime.unwrap()).unwrap()
}

#[track_caller]
pub fn assert_killed(error: &Error) {
    assert_eq!(
        error.report().and_then(signal_of),
        Some("SIGKILL"),
        "{error}"
    );
}
