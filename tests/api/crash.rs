//! Makes the driver fail, for the tests of recovery.

use rustix::process::{Pid, Signal, kill_process};
use ze_safe::{Error, Result};
use ze_workspace::{Gpu, skip, test_driver};

use crate::KERNELS;

/// Kills the worker, or causes a kernel fault if the driver is in this process, and waits until the
/// runtime reports the failure. Returns `None` if neither is possible.
pub fn break_driver(gpu: &Gpu) -> Result<Option<Error>> {
    let stream = gpu.context.stream()?;
    match gpu.runtime.worker_id() {
        Some(id) => kill_process(Pid::from_raw(id as i32).unwrap(), Signal::KILL).unwrap(),
        None if test_driver() == "cpu" => {
            let short = gpu.context.device_buffer::<u8>(10)?;
            stream.launch(&gpu.kernel(KERNELS, "poke")?, 1, (&short, 10u64, 1u8))?;
        }
        None => {
            skip("nothing can make this driver fail in this process");
            return Ok(None);
        }
    }
    loop {
        if let Err(error) = stream.synchronize() {
            return Ok(Some(error));
        }
        std::thread::yield_now();
    }
}

/// Calls `break_driver`, and ends the test early if that isn't possible.
macro_rules! crash {
    ($gpu:ident) => {
        match $crate::crash::break_driver($gpu)? {
            Some(error) => error,
            None => return Ok(()),
        }
    };
}

pub(crate) use crash;
