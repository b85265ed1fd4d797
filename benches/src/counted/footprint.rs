//! Measures the wake-ups and the memory that a worker adds.

use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result, anyhow};
use ze_safe::DriverChoice;

use super::at_most;
use crate::raw::Raw;
use crate::safe::Safe;
use crate::timed::transfer::Transfer;
use crate::{Figure, Job, os};

/// Counts the idle wake-ups of the worker's threads, and of the threads that the runtime has added
/// to this process. The watchdog wakes once a second.
pub fn wake_ups(driver: DriverChoice) -> Result<Vec<Figure>> {
    /// The worker that built the module exits after three seconds, so wait for that.
    const SETTLE: Duration = Duration::from_millis(3500);
    const IDLE: Duration = Duration::from_secs(2);

    let others = os::sleeps(process::id())?;
    let mut job = Safe::isolated(driver)?;
    job.compute()?;
    let worker = worker_of(&job)?;
    let count = |process| {
        let threads = os::sleeps(process)?.into_iter();
        let ours = threads.filter(|(thread, _)| !others.contains_key(thread));
        anyhow::Ok(ours.map(|(_, sleeps)| sleeps as f64).sum::<f64>())
    };
    thread::sleep(SETTLE);
    let before = (count(process::id())?, count(worker)?);
    thread::sleep(IDLE);
    let figure = |side, wake_ups: f64| {
        let name = format!("wake-ups when idle, {side}");
        Figure::new(name, wake_ups / IDLE.as_secs_f64(), "a second")
    };
    Ok(vec![
        at_most(1.0, figure("application", count(process::id())? - before.0)),
        at_most(0.0, figure("worker", count(worker)? - before.1)),
    ])
}

/// Measures a worker's resident memory, minus what the same job through raw calls adds to a new
/// process.
pub fn worker_memory(driver: DriverChoice) -> Result<Vec<Figure>> {
    /// Enough to go round the ring, and so to touch all its pages.
    const LAUNCHES: u32 = 100_000;

    fn raw_growth(driver: DriverChoice) -> Result<f64, String> {
        let growth = os::resident(process::id()).and_then(|before| {
            let mut job = Raw::new(driver)?;
            job.burst(LAUNCHES)?;
            job.wait()?;
            Ok(os::resident(process::id())? - before)
        });
        growth.map_err(|error| error.to_string())
    }

    let drivers_own = ze_isolate::call(raw_growth, driver)?.map_err(|error| anyhow!(error))?;
    let mut job = Safe::isolated(driver)?;
    job.burst(LAUNCHES)?;
    job.wait()?;
    let extra = os::resident(worker_of(&job)?)? - drivers_own;
    let name = "worker's memory beyond the driver's own";
    Ok(vec![at_most(10.0, Figure::new(name, extra, "MiB"))])
}

/// Measures how much the peak memory of both processes rises during an upload and a download.
pub fn staging(driver: DriverChoice) -> Result<Vec<Figure>> {
    let mut transfer = Transfer::new(Safe::isolated, driver)?;
    let processes = [process::id(), worker_of(&transfer.job)?];
    let total =
        |measure: fn(u32) -> Result<f64>| processes.into_iter().map(measure).sum::<Result<f64>>();
    processes.into_iter().try_for_each(os::reset_peak)?;
    let before = total(os::resident)?;
    transfer.upload()?;
    transfer.download()?;
    let name = "staging for 256 MiB each way, isolated";
    Ok(vec![at_most(
        64.0,
        Figure::new(name, total(os::peak)? - before, "MiB"),
    )])
}

fn worker_of(job: &Safe) -> Result<u32> {
    job.runtime.worker_id().context("the runtime has no worker")
}
