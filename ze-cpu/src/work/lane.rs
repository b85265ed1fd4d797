//! The thread behind a command queue or an immediate list.
//!
//! Each has its own, because the spec lets one queue wait for an event that another will signal.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{Condvar, MutexGuard};
use ze_sys::*;

use super::scheduler::{Backlog, Guard};
use super::{Job, order};
use crate::error::{Error, Result};
use crate::objects::{Context, Life};
use crate::settings::settings;

#[derive(Debug)]
pub(crate) struct Lane {
    context: Arc<Context>,
    /// That of the queue or list, which is in use while the lane has work.
    owner: Arc<Life>,
    id: u64,
    is_synchronous: bool,
    thread: Option<JoinHandle<()>>,
}

impl Lane {
    pub fn new(context: &Arc<Context>, owner: &Arc<Life>, is_synchronous: bool) -> Result<Self> {
        let wake = Arc::new(Condvar::new());
        let mut state = context.scheduler.lock();
        let id = state.lanes_created;
        let runner = Runner {
            context: context.clone(),
            owner: owner.clone(),
            id,
            wake: wake.clone(),
            rng: (settings().seed).map(|seed| Rng::with_seed(Rng::with_seed(seed).u64(..) ^ id)),
        };
        let builder = thread::Builder::new().name("ze-cpu queue".into());
        let thread = builder.spawn(|| runner.run()).map_err(|error| {
            let message = format!("can't start a thread: {error}");
            Error::new(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, message)
        })?;
        let backlog = Backlog {
            jobs: VecDeque::new(),
            running: None,
            submitted: 0,
            awaited: u64::MAX,
            wake,
        };
        state.lanes.insert(id, backlog);
        state.lanes_created += 1;
        Ok(Self {
            context: context.clone(),
            owner: owner.clone(),
            id,
            is_synchronous,
            thread: Some(thread),
        })
    }

    pub fn submit(&self, jobs: impl IntoIterator<Item = Job>) -> Result {
        let scheduler = &self.context.scheduler;
        if let Some(backlog) = scheduler.lock_healthy()?.lanes.get_mut(&self.id) {
            for job in jobs {
                job.uses().for_each(|life| life.acquire());
                self.owner.acquire();
                backlog.jobs.push_back((backlog.submitted, job));
                backlog.submitted += 1;
            }
            scheduler.touch();
            backlog.wake.notify_one();
        }
        if self.is_synchronous {
            self.synchronize(u64::MAX)?;
        }
        Ok(())
    }

    /// Waits for the work submitted so far, but not for what other threads submit meanwhile.
    pub fn synchronize(&self, timeout: u64) -> Result {
        let mut target = None;
        self.context.scheduler.wait(timeout, |state| {
            let backlog = state.lanes.get_mut(&self.id)?;
            let target = *target.get_or_insert(backlog.submitted);
            if backlog.finished() >= target {
                return Some(());
            }
            backlog.awaited = backlog.awaited.min(target);
            None
        })
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let scheduler = &self.context.scheduler;
        let Some(backlog) = scheduler.lock().lanes.remove(&self.id) else {
            return;
        };
        backlog.wake.notify_one();
        // In a lost context, the thread may be in a kernel that hangs.
        if let Some(thread) = self.thread.take()
            && backlog.finished() == backlog.submitted
        {
            let _ = thread.join();
        }
    }
}

struct Runner {
    context: Arc<Context>,
    owner: Arc<Life>,
    id: u64,
    wake: Arc<Condvar>,
    /// Present in the seeded mode.
    rng: Option<Rng>,
}

impl Runner {
    fn run(mut self) {
        let context = self.context.clone();
        let mut state = context.scheduler.lock();
        while let Some(job) = self.next_job(&mut state) {
            let is_transfer = job.command.spans().next().is_some();
            state.transfers += usize::from(is_transfer);
            let seed = self.rng.as_mut().map(|rng| rng.u64(..));
            let outcome = MutexGuard::unlocked(&mut state, || {
                let run = AssertUnwindSafe(|| job.command.run(&context, seed));
                panic::catch_unwind(run).unwrap_or_else(|_| {
                    let message = "ze-cpu panicked in a command, which is a bug in ze-cpu";
                    Err(Error::new(ZE_RESULT_ERROR_DEVICE_LOST, message))
                })
            });
            state.transfers -= usize::from(is_transfer);
            self.finish(&mut state, job, outcome);
        }
    }

    /// Waits for a job that can run. There is none once the lane is gone or the context lost.
    fn next_job(&mut self, state: &mut Guard<'_>) -> Option<Job> {
        self.pause(state, 1.0 / 16.0);
        let mut has_spun = false;
        while state.lost.is_none() {
            let backlog = state.lanes.get_mut(&self.id)?;
            if let Some(position) = order::pick(&backlog.jobs, self.rng.as_mut()) {
                let (number, job) = backlog.jobs.remove(position)?;
                backlog.running = Some(number);
                return Some(job);
            }
            if !has_spun {
                has_spun = true;
                self.context.scheduler.spin(state, Duration::MAX);
            } else if backlog.jobs.is_empty() {
                self.wake.wait(state);
            } else {
                self.context.scheduler.progress.wait(state);
            }
            self.pause(state, 3.0 / 4.0);
        }
        None
    }

    /// In the seeded mode, may let the host and other lanes get ahead, and this lane's jobs pile up.
    fn pause(&mut self, state: &mut Guard<'_>, probability: f64) {
        if let Some(rng) = &mut self.rng
            && rng.f64() < probability
        {
            let pause = Duration::from_micros(1 << rng.u32(4..=10));
            MutexGuard::unlocked(state, || thread::sleep(pause));
        }
    }

    fn finish(&self, state: &mut Guard<'_>, job: Job, outcome: Result<[u32; 2]>) {
        let scheduler = &self.context.scheduler;
        job.uses().for_each(|life| life.release());
        self.owner.release();
        let mut is_awaited = state.lost.is_some();
        if let Some(backlog) = state.lanes.get_mut(&self.id) {
            backlog.running = None;
            if backlog.finished() >= backlog.awaited {
                backlog.awaited = u64::MAX;
                is_awaited = true;
            }
        }
        let times = match outcome {
            Ok(times) => times,
            Err(cause) => return scheduler.lose_locked(state, cause),
        };
        if let Some(signal) = job.command.resets() {
            signal.reset();
        }
        if let Some(signal) = &job.command.signal {
            signal.set(times);
            is_awaited = true;
        }
        if is_awaited {
            scheduler.announce_progress();
        }
    }
}
