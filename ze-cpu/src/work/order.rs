//! Decides which submitted command may run next.

use std::collections::VecDeque;
use std::sync::Arc;

use super::hardware_queue::Ticket;
use super::{Command, Operation, Signal};
use crate::lifetime::Lifetime;

/// With `ZE_CPU_SEED`, any of this many oldest jobs may be chosen to run first.
const WINDOW: usize = 16;

/// One submission of a command.
#[derive(Debug)]
pub(crate) struct Job {
    pub command: Arc<Command>,
    /// The regular list that recorded the command. The list is in use until the job has finished.
    pub list: Option<Arc<Lifetime>>,
    /// Whether this job and those after it wait for all earlier jobs.
    pub in_order: bool,
    /// Its place in its engine's queue, if a quirk needs that.
    pub(super) ticket: Option<Ticket>,
    /// The count that each signal in the command's `waits` has to reach.
    targets: Vec<u64>,
}

impl Job {
    pub fn new(command: Arc<Command>, list: Option<Arc<Lifetime>>, in_order: bool) -> Self {
        Self {
            command,
            list,
            in_order,
            ticket: None,
            targets: Vec::new(),
        }
    }

    /// Makes a job for a command that no list recorded. It runs after everything submitted before
    /// it.
    pub fn after_all(command: Command) -> Self {
        Self::new(Arc::new(command), None, true)
    }

    pub(super) fn uses(&self) -> impl Iterator<Item = &Arc<Lifetime>> {
        self.command.uses().chain(&self.list)
    }

    /// Fixes what the job waits for, and makes later waits for its signal include this execution.
    pub(super) fn note_submission(&mut self) {
        self.targets = self.command.waits.iter().map(|it| it.target()).collect();
        if let Some(signal) = &self.command.signal {
            signal.note_submission();
        }
    }

    /// Whether the job uses this allocation, or may reach it through a pointer in memory.
    pub(super) fn may_use(&self, allocation: &Arc<Lifetime>) -> bool {
        let is_indirect = matches!(&self.command.operation, Operation::Launch(launch)
            if launch.indirect_access.host
                || launch.indirect_access.device
                || launch.indirect_access.shared);
        is_indirect || self.uses().any(|used| Arc::ptr_eq(used, allocation))
    }

    /// The first event that the job still has to wait for.
    pub(super) fn blocker(&self) -> Option<&Arc<Signal>> {
        let mut waits = self.command.waits.iter().zip(&self.targets);
        let unreached = waits.find(|(signal, target)| !signal.has_reached(**target));
        unreached.map(|(signal, _)| signal)
    }

    fn is_ready(&self) -> bool {
        self.blocker().is_none()
    }

    fn is_barrier(&self) -> bool {
        matches!(self.command.operation, Operation::Barrier)
    }

    fn waits_for_earlier_jobs(&self) -> bool {
        self.in_order || (self.is_barrier() && self.command.waits.is_empty())
    }

    fn shares_an_event_with(&self, other: &Self) -> bool {
        (self.command.signals()).any(|a| other.command.signals().any(|b| Arc::ptr_eq(a, b)))
    }
}

/// Returns the position of a job that can run now. Without `rng` only the oldest job is considered.
/// With it, the job is a random one among those that the specification allows to run next.
pub(super) fn pick(jobs: &VecDeque<(u64, Job)>, rng: Option<&mut fastrand::Rng>) -> Option<usize> {
    let Some(rng) = rng else {
        return jobs.front()?.1.is_ready().then_some(0);
    };
    let jobs = || jobs.iter().map(|(_, job)| job);
    let mut ready = Vec::new();
    for (position, job) in jobs().take(WINDOW).enumerate() {
        if position > 0 && job.waits_for_earlier_jobs() {
            break;
        }
        if job.is_ready() && !jobs().take(position).any(|it| it.shares_an_event_with(job)) {
            ready.push(position);
        }
        if job.is_barrier() {
            break;
        }
    }
    rng.choice(ready)
}
