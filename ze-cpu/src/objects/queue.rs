//! Command queues and their fences.

use std::sync::Arc;

use ze_sys::*;

use super::List;
use crate::device::{Device, QueueGroup};
use crate::error::{Result, require};
use crate::life::{Kind, Life};
use crate::work::{Command, Context, Job, Lane, Operation, Signal};

#[derive(Debug)]
pub(crate) struct Queue {
    pub life: Arc<Life>,
    pub context: Arc<Context>,
    pub lane: Lane,
    group: QueueGroup,
}

impl Queue {
    pub fn new(
        context: Arc<Context>,
        device: Device,
        group: QueueGroup,
        is_synchronous: bool,
    ) -> Result<Self> {
        let life = Life::new(Kind::Queue, None);
        Ok(Self {
            lane: Lane::new(&context, &life, device, group, is_synchronous)?,
            life,
            context,
            group,
        })
    }

    pub fn execute(&self, lists: &[Arc<List>], fence: Option<&Fence>) -> Result {
        let mut jobs = List::replay(lists, &self.context, self.group)?;
        if let Some(fence) = fence {
            require!(
                fence.life.is_child_of(&self.life),
                ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT,
                "{} belongs to another queue than {}",
                fence.life,
                self.life
            );
            self.context.scheduler.check_unused(&fence.life)?;
            jobs.push(Job::after_all(Command {
                operation: Operation::Nothing,
                waits: Vec::new(),
                signal: Some(fence.signal.clone()),
            }));
        }
        self.lane.submit(jobs)
    }
}

#[derive(Debug)]
pub(crate) struct Fence {
    pub life: Arc<Life>,
    pub context: Arc<Context>,
    pub signal: Arc<Signal>,
}

impl Fence {
    pub fn new(queue: &Queue, is_signalled: bool) -> Self {
        let life = Life::new(Kind::Fence, Some(&queue.life));
        Self {
            signal: Signal::new(life.clone(), false, is_signalled),
            life,
            context: queue.context.clone(),
        }
    }
}
