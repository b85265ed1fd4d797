//! Helpers for the examples, mainly to choose a device and to simulate a crash.

#![allow(dead_code, reason = "each example uses only some of these")]

use rustix::process::{Pid, Signal, kill_process};
use ze_isolate::Builder;
use ze_safe::{DriverChoice, Error, Result, Runtime};

/// `ze_isolate::spawn()`, except that it falls back to the CPU device.
pub fn spawn() -> Result<Runtime> {
    spawn_with(Builder::new())
}

/// Starts a worker on an Intel GPU. If there is none, prints the reason and falls back to the CPU
/// device. The library itself never falls back.
pub fn spawn_with(builder: Builder) -> Result<Runtime> {
    let why = match DriverChoice::from_env()? {
        DriverChoice::Cpu => "ZE_SAFE_DRIVER selects it".to_owned(),
        _ => match builder.spawn() {
            Ok(runtime) if has_gpu(&runtime) => {
                println!("Using {}.\n", runtime.default_device()?.name());
                return Ok(runtime);
            }
            Ok(_) => "no Level Zero device here is a GPU".to_owned(),
            Err(error @ Error::NoDevice { .. }) => error.to_string(),
            Err(error) => return Err(error),
        },
    };
    println!("Using the built-in CPU device, because:");
    quote(why);
    builder.driver(DriverChoice::Cpu).spawn()
}

/// Whether the runtime's default device is a GPU, as opposed to the CPU device.
pub fn has_gpu(runtime: &Runtime) -> bool {
    let device = runtime.default_device();
    device.is_ok_and(|it| it.properties().kind.is_gpu())
}

/// Kills the runtime's worker, which has the same effect as a crash of the driver.
pub fn kill_worker(runtime: &Runtime) {
    let worker = runtime
        .worker_id()
        .and_then(|id| Pid::from_raw(id.cast_signed()));
    kill_process(worker.expect("the runtime has a worker"), Signal::KILL)
        .expect("the worker is our child");
}

/// Prints a message, indented and with a blank line before and after it.
pub fn quote(message: impl ToString) {
    println!();
    for line in message.to_string().lines() {
        println!("    {line}");
    }
    println!();
}

/// What `collatz.cl` computes, in plain Rust.
pub fn collatz_steps(mut n: u64) -> u32 {
    let mut steps = 0;
    while n > 1 {
        n = if n.is_multiple_of(2) {
            n / 2
        } else {
            3 * n + 1
        };
        steps += 1;
    }
    steps
}
