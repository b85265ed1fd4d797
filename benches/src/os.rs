//! Sets CPU affinity, and reads a process's statistics from `/proc`.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Confines this thread to a number of cores during `work`. Threads and processes that `work`
/// starts stay confined afterwards.
pub fn on_cores<T>(count: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    confined_to(0..count, work)
}

/// Moves this thread to the allowed core with this index, if there is one, without confining it there.
///
/// # Errors
/// If Linux refuses to change the thread's affinity.
pub fn move_to_core(index: usize) -> Result<()> {
    confined_to(index..index + 1, || Ok(()))
}

/// Runs `work` on the allowed cores with these indices, or on all of them if none has such an index.
fn confined_to<T>(indices: Range<usize>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (allowed, mut few) = (sched_getaffinity(None)?, CpuSet::new());
    let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let chosen = cores.take(indices.end).skip(indices.start);
    chosen.for_each(|core| few.set(core));
    if few.count() > 0 {
        sched_setaffinity(None, &few)?;
    }
    let outcome = work();
    sched_setaffinity(None, &allowed)?;
    outcome
}

/// The cores that a thread may use.
pub struct Cores(CpuSet);

impl Cores {
    pub fn allowed() -> Result<Self> {
        Ok(Self(sched_getaffinity(None)?))
    }

    /// The core that this thread is running on.
    pub fn this() -> usize {
        sched_getcpu()
    }

    /// Confines this thread to the allowed cores other than `core`, if there are any.
    pub fn keep_off(&self, core: usize) -> Result<()> {
        let mut others = self.0;
        others.unset(core);
        if others.count() > 0 {
            sched_setaffinity(None, &others)?;
        }
        Ok(())
    }
}

/// The CPU time that all of a process's threads have used. `/proc` has it only in steps of 10 ms.
#[allow(unsafe_code, reason = "rustix has no clocks of other processes")]
pub fn cpu_time(process: u32) -> Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: each call only writes through its pointer, which is to a local variable.
    let succeeded = unsafe {
        libc::clock_getcpuclockid(process.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(succeeded, "can't read the CPU time of process {process}");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// A process's resident memory, in MiB.
pub fn resident(process: u32) -> Result<f64> {
    Ok(status(&process.to_string(), "VmRSS")? as f64 / 1024.0)
}

/// The highest value of [`resident`] since [`reset_peak`].
pub fn peak(process: u32) -> Result<f64> {
    Ok(status(&process.to_string(), "VmHWM")? as f64 / 1024.0)
}

pub fn reset_peak(process: u32) -> Result<()> {
    Ok(fs::write(format!("/proc/{process}/clear_refs"), "5")?)
}

/// How often each thread of a process has gone to sleep, and so has been woken.
pub fn sleeps(process: u32) -> Result<HashMap<u32, u64>> {
    let threads = fs::read_dir(format!("/proc/{process}/task"))?;
    let count = |thread: u32| {
        let sleeps = status(
            &format!("{process}/task/{thread}"),
            "voluntary_ctxt_switches",
        );
        // The thread may have ended meanwhile.
        Some((thread, sleeps.ok()?))
    };
    let ids = threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(ids.filter_map(count).collect())
}

fn status(of: &str, field: &str) -> Result<u64> {
    let path = format!("/proc/{of}/status");
    let status = fs::read_to_string(&path)?;
    let mut values = status.lines().filter_map(|line| line.strip_prefix(field));
    let number = values.find_map(|rest| rest.split_whitespace().nth(1)?.parse().ok());
    number.with_context(|| format!("{path} has no {field}"))
}
