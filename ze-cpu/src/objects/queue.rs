//! Command queues and their fences.

use std::sync::Arc;

use ze_sys::*;

use super::List;
use crate::device::{Device, QueueGroup};
use crate::error::{Result, require};
use crate::lifetime::{Kind, Lifetime};
use crate::work::{Command, Context, Executor, Job, Operation, Signal};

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
                fence.queue.lifetime.id == self.lifetime.id,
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
    pub queue: Arc<Queue>,
    pub signal: Arc<Signal>,
}

impl Fence {
    pub fn new(queue: Arc<Queue>, is_signalled: bool) -> Self {
        let lifetime = Lifetime::new(Kind::Fence, Some(&queue.lifetime));
        Self {
            signal: Signal::flag(lifetime.clone(), false, is_signalled),
            lifetime,
            queue,
        }
    }

    pub fn wait(&self, timeout: u64) -> Result {
        let scheduler = &self.queue.context.scheduler;
        scheduler.wait_for(&self.signal, timeout).map(drop)
    }
}
