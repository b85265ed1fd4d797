//! What every case starts with, and the measurement of its cost in both processes.

#![allow(unsafe_code, reason = "in this process, a kernel has to be trusted")]

use std::cell::Cell;
use std::process;

use anyhow::{Context as _, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use ze_safe::memory::Memory;
use ze_safe::{Buffer, Context, DriverChoice, Kernel, Runtime, Spirv, Stream};

use crate::{os, safe};

const KERNELS: &[u8] = include_bytes!("../../../kernels/api/launch.spv");

/// CPU time and the growth of peak resident memory, summed over the application and its worker.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Cost {
    pub milliseconds: f64,
    pub mebibytes: f64,
}

pub struct Fixture {
    pub runtime: Runtime,
    pub context: Context,
    pub stream: Stream,
    /// A buffer of one element.
    pub cell: Buffer<u32>,
    /// `data[i] += amount`
    pub add: Kernel,
    /// `out[i] = a[i] + b[i]`
    pub sum: Kernel,
    /// `*table[i] += amount`
    pub add_through_table: Kernel,
    saxpy: Kernel,
    /// The totals of the workers that have been killed.
    dead_workers: Cell<Cost>,
}

impl Fixture {
    pub fn new(isolated: bool) -> Result<Self> {
        let driver = DriverChoice::from_env()?;
        let runtime = match isolated {
            true => ze_isolate::Builder::new()
                .driver(driver)
                .cache(None)
                .spawn(),
            false => Runtime::builder().driver(driver).cache(None).load(),
        }?;
        let context = runtime.device(0)?.context()?;
        // SAFETY: every case launches one work item, on buffers that have at least one element.
        let module = context.module(&unsafe { Spirv::parse(KERNELS)?.trusted() })?;
        let stream = context.stream()?;
        let cell = stream.upload(&[0])?;
        stream.synchronize()?;
        Ok(Self {
            add: module.kernel("add")?,
            sum: module.kernel("sum")?,
            add_through_table: module.kernel("add_through_table")?,
            saxpy: safe::build(&context)?,
            dead_workers: Cell::default(),
            runtime,
            context,
            stream,
            cell,
        })
    }

    pub fn measure(&self, job: impl FnOnce() -> Result<()>) -> Result<Cost> {
        self.processes().try_for_each(os::reset_peak)?;
        let before = self.totals()?;
        job()?;
        // A worker replies only after it has handled all the earlier commands.
        self.context.event_pool(1)?;
        let after = self.totals()?;
        Ok(Cost {
            milliseconds: after.milliseconds - before.milliseconds,
            mebibytes: after.mebibytes - before.mebibytes,
        })
    }

    /// Launches one work item that updates [`cell`](Self::cell).
    pub fn launch(&self, stream: &Stream) -> ze_safe::Result<()> {
        stream.launch(&self.add, 1, (&self.cell, 1u32))
    }

    /// Launches the kernel that doesn't finish in a [stalling](super::Case::stalls) case.
    pub fn stall(&self) -> Result<()> {
        let buffer = self.cell.cast::<f32>()?;
        let arguments = (0f32, &buffer, &buffer, 1u32);
        Ok(self.stream.launch(&self.saxpy, 1, arguments)?)
    }

    /// Kills the worker, and recovers.
    pub fn crash_and_recover(&self) -> Result<()> {
        self.stream.synchronize()?;
        let worker = self.runtime.worker_id().context("there is no worker")?;
        self.dead_workers
            .set(add_process(self.dead_workers.get(), worker)?);
        let pid = Pid::from_raw(worker.cast_signed()).context("the worker's id is zero")?;
        kill_process(pid, Signal::KILL)?;
        ensure!(self.context.event_pool(1).is_err(), "the worker survived");
        self.runtime.recover()?;
        Ok(())
    }

    fn processes(&self) -> impl Iterator<Item = u32> {
        self.runtime.worker_id().into_iter().chain([process::id()])
    }

    fn totals(&self) -> Result<Cost> {
        self.processes()
            .try_fold(self.dead_workers.get(), add_process)
    }
}

fn add_process(total: Cost, process: u32) -> Result<Cost> {
    Ok(Cost {
        milliseconds: total.milliseconds + os::cpu_time(process)?.as_secs_f64() * 1e3,
        mebibytes: total.mebibytes + os::peak(process)?,
    })
}

/// Calls `make` `n` times, and keeps what it returns.
pub fn many<T>(n: usize, make: impl FnMut(usize) -> ze_safe::Result<T>) -> ze_safe::Result<Vec<T>> {
    (0..n).map(make).collect()
}

/// Calls `step` `n` times, and drops what it returns.
pub fn repeat<T>(n: usize, mut step: impl FnMut() -> ze_safe::Result<T>) -> Result<()> {
    Ok((0..n).try_for_each(|_| step().map(drop))?)
}

/// Every second element of a buffer, each as a slice. No two of them can be merged into one range.
pub fn rows<M: Memory>(buffer: &Buffer<u32, M>) -> ze_safe::Result<Vec<Buffer<u32, M>>> {
    many(buffer.len() / 2, |row| buffer.slice(2 * row..=2 * row))
}
