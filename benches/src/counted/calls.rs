//! Counts the heap allocations and system calls of launches, in the steady state.

#![allow(unsafe_code, reason = "runs a function in the worker")]

use std::process;

use anyhow::Result;
use ze_safe::raw::RawCall;
use ze_safe::{DriverChoice, Stream};

use super::heap::heap_allocations;
use super::{at_most, syscalls};
use crate::raw::Raw;
use crate::safe::Safe;
use crate::{Figure, Job};

const LAUNCHES: u32 = 10_000;

pub fn allocations(driver: DriverChoice) -> Result<Vec<Figure>> {
    if driver == DriverChoice::Cpu {
        eprintln!("skipped heap allocations: the CPU device's own can't be told from ours");
        return Ok(Vec::new());
    }
    let count = |job| {
        let mut job: Safe = warm(job)?;
        let (stream, mut launched) = (job.stream.clone(), Ok(()));
        let counts = heap_allocations(&stream, || {
            launched = job.burst(LAUNCHES);
            Ok(())
        })?;
        launched.map(|()| counts)
    };
    let [in_process, _] = count(Safe::in_process(driver)?)?;
    let [caller, worker] = count(Safe::isolated(driver)?)?;
    let figure = |mode, count: u64| {
        let name = format!("heap allocations in 10,000 launches, {mode}");
        at_most(0.0, Figure::new(name, count as f64, ""))
    };
    Ok(vec![
        figure("in process", in_process),
        figure("isolated", caller + worker),
    ])
}

/// Counts the system calls that we add to those of raw calls, on this thread and on the worker's
/// thread that calls the driver.
pub fn system_calls(driver: DriverChoice) -> Result<Vec<Figure>> {
    let raw = match trace(warm(Raw::new(driver)?)?, None) {
        Ok(count) => count,
        Err(error) => {
            eprintln!("skipped system calls: they need `perf`, and the right to trace: {error:#}");
            return Ok(Vec::new());
        }
    };
    let figure = |mode, job: Safe| {
        let worker = job.runtime.worker_id().map(|id| (id, job.stream.clone()));
        let name = format!("system calls of ours in 10,000 launches, {mode}");
        let ours = trace(warm(job)?, worker)?.saturating_sub(raw);
        Ok(at_most(0.0, Figure::new(name, ours as f64, "")))
    };
    let (in_process, isolated) = (Safe::in_process(driver)?, Safe::isolated(driver)?);
    [
        figure("in process", in_process),
        figure("isolated", isolated),
    ]
    .into_iter()
    .collect()
}

fn warm<J: Job>(mut job: J) -> Result<J> {
    job.burst(LAUNCHES)?;
    job.wait().map(|()| job)
}

/// Counts the system calls during a burst. Earlier launches have woken the worker, if there is one.
fn trace(mut job: impl Job, worker: Option<(u32, Stream)>) -> Result<usize> {
    let threads = [Some(process::id()), worker.as_ref().map(|it| it.0)];
    let threads: Vec<_> = threads.into_iter().flatten().collect();
    let mark_worker = || {
        // SAFETY: the function uses none of the driver's handles.
        let mark = |(_, stream): &(_, Stream)| unsafe { stream.run_raw(mark_in_worker, &[], &[]) };
        worker.iter().try_for_each(mark)
    };
    syscalls::between_marks(&threads, || {
        job.burst(LAUNCHES / 10)?;
        mark_worker()?;
        syscalls::mark();
        job.burst(LAUNCHES)?;
        syscalls::mark();
        mark_worker()?;
        job.wait()
    })
}

fn mark_in_worker(_: &RawCall<'_>) -> Result<(), String> {
    syscalls::mark();
    Ok(())
}
