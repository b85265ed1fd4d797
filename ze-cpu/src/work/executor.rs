//! The thread that runs the commands of one command queue or immediate list.
//!
//! Every queue and immediate list needs a thread of its own, because the specification lets one
//! queue wait for an event that another queue signals later.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::MutexGuard;
use ze_sys::*;

use super::hardware_queue::HardwareQueue;
use super::scheduler::{Backlog, Guard};
use super::{Context, Job, Operation, PendingOutput, order};
use crate::device::{Device, QueueGroup};
use crate::error::{Error, Result};
use crate::lifetime::Lifetime;
use crate::settings::settings;

#[derive(Debug)]
pub(crate) struct Executor {
    context: Arc<Context>,
    /// The queue or list that owns this executor. It counts as in use while it has unfinished work.
    owner: Arc<Lifetime>,
    id: u64,
    pub device: Device,
    hardware_queue: &'static HardwareQueue,
    pub output: PendingOutput,
    is_synchronous: bool,
    thread: Option<JoinHandle<()>>,
}

impl Executor {
    pub fn new(
        context: &Arc<Context>,
        owner: &Arc<Lifetime>,
        device: Device,
        group: QueueGroup,
        is_synchronous: bool,
    ) -> Result<Self> {
        let hardware_queue = HardwareQueue::of(device, group);
        let mut state = context.scheduler.lock();
        let id = state.executors_created;
        let body = ExecutorThread {
            context: context.clone(),
            owner: owner.clone(),
            id,
            hardware_queue,
            rng: (settings().seed).map(|seed| Rng::with_seed(Rng::with_seed(seed).u64(..) ^ id)),
        };
        let builder = thread::Builder::new().name("ze-cpu queue".into());
        let thread = builder.spawn(|| body.run()).map_err(|error| {
            let message = format!("can't start a thread: {error}");
            Error::new(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, message)
        })?;
        state.backlogs.insert(id, Backlog::default());
        state.executors_created += 1;
        Ok(Self {
            context: context.clone(),
            owner: owner.clone(),
            id,
            device,
            hardware_queue,
            output: PendingOutput::default(),
            is_synchronous,
            thread: Some(thread),
        })
    }

    pub fn submit(&self, jobs: impl IntoIterator<Item = Job>) -> Result {
        let scheduler = &self.context.scheduler;
        let quirks = settings().quirks;
        if let Some(cause) = self.device.permanent_loss() {
            scheduler.lose(cause.clone());
        }
        if let Some(backlog) = scheduler.lock_to_submit()?.backlogs.get_mut(&self.id) {
            for mut job in jobs {
                if quirks.shared_queue || quirks.destroy_waits_for_engine {
                    job.ticket = Some(self.hardware_queue.take_ticket());
                }
                if let Operation::Launch(launch) = &job.command.operation
                    && let Some(buffer) = &launch.printf_buffer
                {
                    self.output.add(buffer);
                }
                job.in_order |= quirks.shared_queue;
                job.note_submission();
                job.uses().for_each(|lifetime| lifetime.add_use());
                self.owner.add_use();
                backlog.jobs.push_back((backlog.submitted, job));
                backlog.submitted += 1;
            }
            scheduler.notify_spinners();
            backlog.wake.notify_one();
        }
        if self.is_synchronous {
            self.synchronize(u64::MAX)?;
        }
        Ok(())
    }

    pub fn synchronize(&self, timeout: u64) -> Result {
        self.output.flush_after(self.wait(timeout))
    }

    /// Waits for the work submitted so far, but not for what other threads submit meanwhile.
    pub fn wait(&self, timeout: u64) -> Result {
        let mut target = None;
        self.context.scheduler.wait(timeout, |state| {
            let backlog = state.backlogs.get_mut(&self.id)?;
            let target = *target.get_or_insert(backlog.submitted);
            if backlog.finished() >= target {
                return Some(());
            }
            backlog.awaited = Some(backlog.awaited.map_or(target, |it| it.min(target)));
            None
        })
    }

    /// Waits for what any list or queue has submitted to the same engine so far.
    pub fn wait_for_engine(&self) {
        let ticket = self.hardware_queue.take_ticket();
        self.hardware_queue.wait_for_turn(ticket.number);
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        let scheduler = &self.context.scheduler;
        let Some(backlog) = scheduler.lock().backlogs.remove(&self.id) else {
            return;
        };
        backlog.wake.notify_one();
        // Work is left unfinished only in a lost context. The thread may then be stuck in a kernel,
        // so it is not joined.
        if let Some(thread) = self.thread.take()
            && backlog.finished() == backlog.submitted
        {
            let _ = thread.join();
        }
    }
}

struct ExecutorThread {
    context: Arc<Context>,
    owner: Arc<Lifetime>,
    id: u64,
    hardware_queue: &'static HardwareQueue,
    /// The source of random pauses and reordering, if `ZE_CPU_SEED` is set.
    rng: Option<Rng>,
}

impl ExecutorThread {
    fn run(mut self) {
        let context = self.context.clone();
        let mut state = context.scheduler.lock();
        while let Some(job) = self.next_job(&mut state) {
            let is_launch = matches!(job.command.operation, Operation::Launch(_));
            let is_transfer = !is_launch && job.command.spans().next().is_some();
            state.transfers += usize::from(is_transfer);
            let seed = self.rng.as_mut().map(|rng| rng.u64(..));
            let outcome = MutexGuard::unlocked(&mut state, || {
                let (memory, cancel) = (&context.memory.map, context.scheduler.cancel_flag());
                let run = AssertUnwindSafe(|| job.command.run(memory, cancel, seed));
                let outcome = panic::catch_unwind(run).unwrap_or_else(|_| {
                    let message = "ze-cpu panicked in a command, which is a bug in ze-cpu";
                    Err(Error::new(ZE_RESULT_ERROR_DEVICE_LOST, message))
                });
                // The handle comes last, where `ze-safe` looks for it to name the stream at fault.
                let lose = |cause: Error| {
                    let message = format!("{}\nsubmitted to {}", cause.message, self.owner);
                    context.lose(Error::new(cause.code, message));
                };
                outcome.map_err(lose).ok()
            });
            state.transfers -= usize::from(is_transfer);
            self.finish(&mut state, job, outcome);
        }
    }

    /// Waits for a job that can run. Returns `None` once the executor is dropped or the context is
    /// lost.
    fn next_job(&mut self, state: &mut Guard<'_>) -> Option<Job> {
        self.pause(state, 1.0 / 16.0);
        let mut has_spun = false;
        while state.lost.is_none() {
            let backlog = state.backlogs.get_mut(&self.id)?;
            if settings().quirks.shared_queue
                && let Some(ticket) = backlog
                    .jobs
                    .front()
                    .and_then(|(_, job)| job.ticket.as_ref())
                && !ticket.is_first()
            {
                let number = ticket.number;
                MutexGuard::unlocked(state, || self.hardware_queue.wait_for_turn(number));
                continue;
            }
            if let Some(position) = order::pick(&backlog.jobs, self.rng.as_mut()) {
                let (number, job) = backlog.jobs.remove(position)?;
                backlog.running = Some(number);
                return Some(job);
            }
            if !has_spun {
                has_spun = true;
                self.context.scheduler.spin(state, Duration::MAX);
            } else if backlog.jobs.is_empty() {
                backlog.wake.clone().wait(state);
            } else if self.rng.is_none()
                && !settings().lenient
                && let Some(signal) = backlog.jobs[0].1.blocker()
            {
                // Only this event can unblock the queue, so other progress need not wake it.
                signal.notify_when_set(&backlog.wake);
                backlog.wake.clone().wait(state);
            } else {
                self.context.scheduler.sleep(state, None);
            }
            self.pause(state, 3.0 / 4.0);
        }
        None
    }

    /// If `ZE_CPU_SEED` is set, sleeps briefly with the given probability. The host and the other
    /// queues then get ahead, and more jobs arrive that can be reordered.
    fn pause(&mut self, state: &mut Guard<'_>, probability: f64) {
        if let Some(rng) = &mut self.rng
            && rng.f64() < probability
        {
            let pause = Duration::from_micros(1 << rng.u32(4..=10));
            MutexGuard::unlocked(state, || thread::sleep(pause));
        }
    }

    /// `times` is `None` if the command failed.
    fn finish(&self, state: &mut Guard<'_>, job: Job, times: Option<[u32; 2]>) {
        job.uses().for_each(|lifetime| lifetime.remove_use());
        self.owner.remove_use();
        let mut is_awaited = state.lost.is_some();
        if let Some(backlog) = state.backlogs.get_mut(&self.id) {
            backlog.running = None;
            let finished = backlog.finished();
            is_awaited |= backlog.awaited.take_if(|it| finished >= *it).is_some();
            let kept = backlog.kept.len();
            backlog.kept.retain(|&(last_user, _)| last_user >= finished);
            is_awaited |= backlog.kept.len() < kept;
        }
        if let Some(signal) = job.command.resets() {
            signal.reset();
        }
        if let Some((signal, times)) = job.command.signal.as_ref().zip(times) {
            signal.set(times);
            is_awaited = true;
        }
        if is_awaited {
            self.context.scheduler.notify_progress();
        }
    }
}
