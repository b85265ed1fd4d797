//! Measures the time to a first result: after a cold start, with a cached module, and after a
//! crash.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};
use ze_isolate::Builder;
use ze_safe::{DriverChoice, Kernel};

use super::{Sampler, time};
use crate::safe::{Safe, build};

/// Times a new process, from just before it loads the driver. Starting the process is not timed.
pub fn cold(driver: DriverChoice, modules: u32) -> Result<Sampler> {
    fn start((driver, modules): (DriverChoice, u32)) -> Result<Duration, String> {
        let taken = time(|| load(Safe::in_process(driver)?, modules));
        taken.map_err(|error| error.to_string())
    }
    Ok(Box::new(move || {
        let taken = uncached(driver)
            .spawn_worker()?
            .call(start, (driver, modules))?;
        taken.map_err(|error| anyhow!(error))
    }))
}

/// Times from just before `spawn`, with the module in the library's cache.
pub fn cached(driver: DriverChoice) -> Result<Sampler> {
    let folder = tempfile::tempdir()?;
    let sample = move || {
        let builder = uncached(driver).cache(Some(folder.path().into()));
        time(|| load(Safe::on(builder.spawn()?)?, 1))
    };
    sample()?;
    Ok(Box::new(sample))
}

/// Times from the moment at which the worker is killed.
pub fn recovery(driver: DriverChoice, modules: u32, spare: bool) -> Result<Sampler> {
    /// Long enough for the next spare worker to be ready, and so not to disturb another variant.
    const SETTLE: Duration = Duration::from_millis(400);

    // With no window, every restart is like the first, which doesn't back off.
    let builder = uncached(driver).restart_limit(1, Duration::ZERO);
    let mut loaded = load(Safe::on(builder.spare_worker(spare).spawn()?)?, modules)?;
    Ok(Box::new(move || {
        let (job, _kernels) = &mut loaded;
        let worker = job
            .runtime
            .worker_id()
            .and_then(|id| Pid::from_raw(id as i32));
        let worker = worker.context("the runtime has no worker")?;
        let taken = time(|| {
            kill_process(worker, Signal::KILL)?;
            ensure!(job.compute().is_err(), "the worker outlived SIGKILL");
            job.runtime.recover()?;
            job.compute()
        });
        if spare {
            thread::sleep(SETTLE);
        }
        taken
    }))
}

/// A worker that is still spinning after a pause of 10 ms.
pub fn spinning(driver: DriverChoice) -> Result<Safe> {
    let builder = Builder::new().driver(driver).cache(None);
    Safe::on(builder.spin_time(Duration::from_millis(12)).spawn()?)
}

/// Builds more modules, up to a total of `modules`, and computes a result.
fn load(mut job: Safe, modules: u32) -> Result<(Safe, Vec<Kernel>)> {
    let others = (1..modules).map(|_| build(job.context()));
    let others = others.collect::<Result<_>>()?;
    job.compute()?;
    Ok((job, others))
}

/// Returns a builder with both our cache and that of Intel's driver turned off, so that each build
/// compiles.
fn uncached(driver: DriverChoice) -> Builder {
    let builder = Builder::new().driver(driver).cache(None);
    builder.env("NEO_CACHE_PERSISTENT", "0")
}
