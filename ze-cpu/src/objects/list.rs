//! Command lists: a regular one records its commands, and an immediate one submits them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ze_sys::*;

use super::exclusive::Exclusive;
use crate::device::{Device, QueueGroup};
use crate::error::{Error, Result, require};
use crate::life::{Kind, Life};
use crate::work::{Command, Context, Job, Lane};

#[derive(Debug)]
pub(crate) struct List {
    pub life: Arc<Life>,
    pub context: Arc<Context>,
    pub device: Device,
    pub group: QueueGroup,
    in_order: bool,
    /// Only an immediate list has one.
    lane: Option<Lane>,
    /// Whether a barrier or a wait has been appended, for the quirk `small_copies_block`.
    pub has_barrier: AtomicBool,
    recording: Exclusive<Recording>,
}

#[derive(Debug, Default)]
struct Recording {
    commands: Vec<Arc<Command>>,
    is_closed: bool,
}

impl List {
    pub fn new(context: Arc<Context>, device: Device, group: QueueGroup, in_order: bool) -> Self {
        Self {
            life: Life::new(Kind::List, None),
            context,
            device,
            group,
            in_order,
            lane: None,
            has_barrier: AtomicBool::new(false),
            recording: Exclusive::default(),
        }
    }

    pub fn into_immediate(self, is_synchronous: bool) -> Result<Self> {
        let lane = Some(Lane::new(
            &self.context,
            &self.life,
            self.device,
            self.group,
            is_synchronous,
        )?);
        Ok(Self { lane, ..self })
    }

    pub fn is_immediate(&self) -> bool {
        self.lane.is_some()
    }

    pub fn is_in_order_immediate(&self) -> bool {
        self.in_order && self.is_immediate()
    }

    pub fn lane(&self) -> Result<&Lane> {
        self.lane.as_ref().ok_or_else(|| {
            let message = format!("{} is not an immediate list", self.life);
            Error::misuse(ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE, message)
        })
    }

    pub fn append(&self, command: Command) -> Result {
        let mut recording = self.recording.write(&self.life)?;
        let command = Arc::new(command);
        if let Some(lane) = &self.lane {
            return lane.submit([Job::new(command, None, self.in_order)]);
        }
        self.context.scheduler.status()?;
        require!(
            !recording.is_closed,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{} is closed",
            self.life
        );
        recording.commands.push(command);
        Ok(())
    }

    pub fn close(&self) -> Result {
        self.recording.write(&self.life)?.is_closed = true;
        Ok(())
    }

    pub fn reset(&self) -> Result {
        let mut recording = self.recording.write(&self.life)?;
        self.context.scheduler.check_unused(&self.life)?;
        *recording = Recording::default();
        Ok(())
    }

    /// The jobs that run `lists`, one list after the other, on a lane of this context and group.
    pub fn replay(lists: &[Arc<Self>], context: &Context, group: QueueGroup) -> Result<Vec<Job>> {
        require!(
            !lists.is_empty(),
            ZE_RESULT_ERROR_INVALID_SIZE,
            "there are no lists to execute"
        );
        context.scheduler.status()?;
        let mut jobs = Vec::new();
        for list in lists {
            context.check_owns(&list.life, &list.context)?;
            list.add_jobs(group, &mut jobs)?;
        }
        Ok(jobs)
    }

    fn add_jobs(&self, group: QueueGroup, jobs: &mut Vec<Job>) -> Result {
        let life = &self.life;
        require!(
            !self.is_immediate(),
            ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
            "{life} is an immediate list"
        );
        require!(
            self.group == group,
            ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
            "{life} is for queue group {}, not {}",
            self.group as u32,
            group as u32
        );
        let recording = self.recording.read(life)?;
        require!(
            recording.is_closed,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{life} is not closed"
        );
        self.context.scheduler.check_unused(life)?;
        for (index, command) in recording.commands.iter().enumerate() {
            for used in command.uses() {
                require!(
                    !used.has_ended(),
                    ZE_RESULT_ERROR_INVALID_ARGUMENT,
                    "command {index} of {life} uses {used}, which no longer exists"
                );
            }
            let in_order = self.in_order || index == 0;
            jobs.push(Job::new(command.clone(), Some(life.clone()), in_order));
        }
        Ok(())
    }
}
