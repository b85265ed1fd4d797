//! Measures the time to a first result: after a cold start, with a cached module, and after a
//! crash.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use ze_isolate::Builder;
use ze_safe::{DriverChoice, Kernel, Runtime};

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

/// Times a new process from just before it loads the driver until it has a stream. No new worker can be
/// ready sooner.
pub fn driver_start(driver: DriverChoice) -> Result<Sampler> {
    fn start(driver: DriverChoice) -> Result<Duration, String> {
        let builder = Runtime::builder().driver(driver).cache(None);
        let taken = time(|| Ok(builder.load()?.device(0)?.context()?.stream()?));
        taken.map_err(|error| error.to_string())
    }
    Ok(Box::new(move || {
        let taken = uncached(driver).spawn_worker()?.call(start, driver)?;
        taken.map_err(|error| anyhow!(error))
    }))
}

/// Times what even a spare worker has to wait for. Linux ends the worker that has been killed, which
/// frees its device memory, and a driver that is already running loads the modules' binaries.
pub fn exit_and_load(driver: DriverChoice, modules: u32) -> Result<Sampler> {
    let mut loaded = restartable(driver, modules, false)?;
    let running = Safe::in_process(driver)?;
    let binary = build(running.context())?.module().native_binary();
    Ok(Box::new(move || {
        let (job, _kernels) = &mut loaded;
        let worker = worker_of(job)?;
        let taken = time(|| {
            kill_process(worker, Signal::KILL)?;
            let exited = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            // The library may have collected the worker's status first.
            let waited = waitid(WaitId::Pid(worker), exited);
            ensure!(matches!(waited, Ok(_) | Err(Errno::CHILD)), "{waited:?}");
            let load = |_| running.context().native_module(&binary)?.kernel("saxpy");
            Ok((0..modules).map(load).collect::<Result<Vec<_>, _>>()?)
        })?;
        recover(job).map(|_| taken)
    }))
}

/// Times from the moment at which the worker is killed.
pub fn recovery(driver: DriverChoice, modules: u32, spare: bool) -> Result<Sampler> {
    /// Long enough for the next spare worker to be ready, and so not to disturb another variant.
    const SETTLE: Duration = Duration::from_millis(400);

    let mut loaded = restartable(driver, modules, spare)?;
    Ok(Box::new(move || {
        let (job, _kernels) = &mut loaded;
        let worker = worker_of(job)?;
        let taken = time(|| {
            kill_process(worker, Signal::KILL)?;
            recover(job)
        });
        if spare {
            thread::sleep(SETTLE);
        }
        taken
    }))
}

fn restartable(driver: DriverChoice, modules: u32, spare: bool) -> Result<(Safe, Vec<Kernel>)> {
    // With no window, every restart is like the first, which doesn't back off.
    let builder = uncached(driver).restart_limit(1, Duration::ZERO);
    load(Safe::on(builder.spare_worker(spare).spawn()?)?, modules)
}

fn worker_of(job: &Safe) -> Result<Pid> {
    let id = job.runtime.worker_id();
    (id.and_then(|id| Pid::from_raw(id as i32))).context("the runtime has no worker")
}

/// Finds that the worker has died, recovers, and computes a result.
fn recover(job: &mut Safe) -> Result<Vec<f32>> {
    ensure!(job.compute().is_err(), "the worker outlived SIGKILL");
    job.runtime.recover()?;
    job.compute()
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
