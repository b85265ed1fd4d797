//! What launches ask of the allocator and of the operating system, in the steady state.

use std::io::{Read, Write};
use std::process::{self, Command, Stdio};

use anyhow::{Context, Result};
use ze_safe::DriverChoice;

use super::heap::heap_allocations;

use super::at_most;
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

/// Beyond those of raw calls. Waking the worker for the burst, and its going to sleep afterwards,
/// take a few, which the target of one in a hundred launches allows for.
pub fn system_calls(driver: DriverChoice) -> Result<Vec<Figure>> {
    let raw = match trace(warm(Raw::new(driver)?)?, None) {
        Ok(count) => count,
        Err(error) => {
            eprintln!("skipped system calls: they need `perf`, and the right to trace: {error:#}");
            return Ok(Vec::new());
        }
    };
    let figure = |mode, job: Safe| {
        let worker = job.runtime.worker_id();
        let name = format!("system calls of ours in 10,000 launches, {mode}");
        let ours = trace(warm(job)?, worker)?.saturating_sub(raw);
        Ok(at_most(100.0, Figure::new(name, ours as f64, "")))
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

/// Counts the system calls of a burst and its wait, by the main threads of this process and of a
/// worker. `perf` counts for as long as its `cat` runs, and an echo shows that it has begun.
fn trace(mut job: impl Job, worker: Option<u32>) -> Result<u64> {
    let threads = [Some(process::id()), worker].into_iter().flatten();
    let threads: Vec<_> = threads.map(|id| id.to_string()).collect();
    let mut perf = Command::new("perf")
        .args(["stat", "-x,", "-e", "raw_syscalls:sys_enter", "-t"])
        .args([&threads.join(","), "--", "cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let pipes = perf.stdin.as_mut().zip(perf.stdout.as_mut());
    let (input, output) = pipes.context("`perf` has no pipes")?;
    if input
        .write_all(b"\n")
        .and_then(|()| output.read_exact(&mut [0]))
        .is_ok()
    {
        job.burst(LAUNCHES)?;
        job.wait()?;
    }
    let report = String::from_utf8(perf.wait_with_output()?.stderr)?;
    let count = report
        .lines()
        .find_map(|line| line.split(',').next()?.parse().ok());
    count.context(report)
}
