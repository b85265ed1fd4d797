//! Decides which submitted command may run next.

use std::collections::VecDeque;
use std::sync::Arc;

use super::hardware_queue::Ticket;
use super::{Command, Operation};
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
}

impl Job {
    pub fn new(command: Arc<Command>, list: Option<Arc<Lifetime>>, in_order: bool) -> Self {
        Self {
            command,
            list,
            in_order,
            ticket: None,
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

    fn is_ready(&self) -> bool {
        self.command.waits.iter().all(|signal| signal.is_set())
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
