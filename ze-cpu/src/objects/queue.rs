//! Command queues and their fences.

use std::sync::Arc;

use ze_sys::*;

use super::List;
use crate::device::{Device, QueueGroup};
use crate::error::{Result, require};
use crate::lifetime::{Kind, Lifetime};
use crate::work::{Command, Context, Executor, Job, Operation, PendingOutput, Signal};

#[derive(Debug)]
pub(crate) struct Queue {
    pub lifetime: Arc<Lifetime>,
    pub context: Arc<Context>,
    pub executor: Executor,
    group: QueueGroup,
}

impl Queue {
    pub fn new(
        context: Arc<Context>,
        device: Device,
        group: QueueGroup,
        is_synchronous: bool,
    ) -> Result<Self> {
        let lifetime = Lifetime::new(Kind::Queue, None);
        Ok(Self {
            executor: Executor::new(&context, &lifetime, device, group, is_synchronous)?,
            lifetime,
            context,
            group,
        })
    }

    pub fn execute(&self, lists: &[Arc<List>], fence: Option<&Fence>) -> Result {
        let mut jobs = List::jobs_for(lists, &self.context, self.group)?;
        if let Some(fence) = fence {
            require!(
                fence.lifetime.is_child_of(&self.lifetime),
                ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT,
                "{} belongs to another queue, not to {}",
                fence.lifetime,
                self.lifetime
            );
            self.context.scheduler.check_unused(&fence.lifetime)?;
            jobs.push(Job::after_all(Command {
                operation: Operation::Nothing,
                waits: Vec::new(),
                signal: Some(fence.signal.clone()),
            }));
        }
        self.executor.submit(jobs)
    }
}

#[derive(Debug)]
pub(crate) struct Fence {
    pub lifetime: Arc<Lifetime>,
    pub context: Arc<Context>,
    pub signal: Arc<Signal>,
    /// Shared with the fence's queue.
    pub output: Arc<PendingOutput>,
}

impl Fence {
    pub fn new(queue: &Queue, is_signalled: bool) -> Self {
        let lifetime = Lifetime::new(Kind::Fence, Some(&queue.lifetime));
        Self {
            signal: Signal::new(lifetime.clone(), false, is_signalled),
            lifetime,
            context: queue.context.clone(),
            output: queue.executor.output.clone(),
        }
    }
}
