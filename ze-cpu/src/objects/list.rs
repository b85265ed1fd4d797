//! Command lists: a regular one records its commands, and an immediate one submits them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ze_sys::*;

use super::Kernel;
use super::exclusive::Exclusive;
use super::mutable::{MutableLaunch, MutableLaunches};
use crate::device::{Device, QueueGroup};
use crate::error::{Error, Result, require};
use crate::lifetime::{Kind, Lifetime};
use crate::work::{Command, Context, Executor, Job, Launch};

#[derive(Debug)]
pub(crate) struct List {
    pub lifetime: Arc<Lifetime>,
    pub context: Arc<Context>,
    pub device: Device,
    pub group: QueueGroup,
    pub in_order: bool,
    pub is_mutable: bool,
    /// Only an immediate list has an executor.
    executor: Option<Executor>,
    /// Whether a barrier or a wait has been appended, for the quirk `small_copies_block`.
    pub has_barrier: AtomicBool,
    recording: Exclusive<Recording>,
}

#[derive(Debug, Default)]
struct Recording {
    commands: Vec<Arc<Command>>,
    is_closed: bool,
    mutable: MutableLaunches,
}

impl List {
    pub fn new(context: Arc<Context>, device: Device, group: QueueGroup, in_order: bool) -> Self {
        Self {
            lifetime: Lifetime::new(Kind::List, None),
            context,
            device,
            group,
            in_order,
            is_mutable: false,
            executor: None,
            has_barrier: AtomicBool::new(false),
            recording: Exclusive::default(),
        }
    }

    pub fn into_immediate(self, is_synchronous: bool) -> Result<Self> {
        let executor = Some(Executor::new(
            &self.context,
            &self.lifetime,
            self.device,
            self.group,
            is_synchronous,
        )?);
        Ok(Self { executor, ..self })
    }

    pub fn is_immediate(&self) -> bool {
        self.executor.is_some()
    }

    pub fn is_in_order_immediate(&self) -> bool {
        self.in_order && self.is_immediate()
    }

    pub fn executor(&self) -> Result<&Executor> {
        self.executor.as_ref().ok_or_else(|| {
            let message = format!("{} is not an immediate list", self.lifetime);
            Error::misuse(ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE, message)
        })
    }

    /// Appends the command that `make` returns. Making it may change an event, so that happens only
    /// once the list is known to accept a command.
    pub fn append(&self, make: impl FnOnce() -> Command) -> Result {
        let mut recording = self.recording.write(&self.lifetime)?;
        if let Some(executor) = &self.executor {
            return executor.submit([Job::new(Arc::new(make()), None, self.in_order)]);
        }
        self.context.scheduler.status()?;
        require!(
            !recording.is_closed,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{} is closed",
            self.lifetime
        );
        recording.commands.push(Arc::new(make()));
        Ok(())
    }

    pub fn close(&self) -> Result {
        let recording = &mut *self.recording.write(&self.lifetime)?;
        recording.is_closed = true;
        recording.mutable.commit(&mut recording.commands)
    }

    /// Returns the id of the next launch, which will allow the changes in `flags`.
    pub fn next_command_id(&self, flags: u32) -> Result<u64> {
        let mut recording = self.recording.write(&self.lifetime)?;
        require!(
            self.is_mutable && !recording.is_closed,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{} is not an open, mutable list",
            self.lifetime
        );
        Ok(recording.mutable.next_id(flags))
    }

    /// Must be called just before a launch is appended to a mutable list.
    pub fn note_launch(&self, kernel: &Kernel, launch: &Launch) -> Result {
        let recording = &mut *self.recording.write(&self.lifetime)?;
        if recording.is_closed {
            return Ok(());
        }
        self.context.scheduler.status()?;
        (recording.mutable).note(recording.commands.len(), kernel, launch)
    }

    /// Makes a change of the kind `flag` to a launch. It takes effect when the list is closed again.
    pub fn mutate(
        &self,
        id: u64,
        flag: u32,
        change: impl FnOnce(&mut MutableLaunch) -> Result,
    ) -> Result {
        let mut recording = self.recording.write(&self.lifetime)?;
        self.context.scheduler.check_unused(&self.lifetime)?;
        change(recording.mutable.change(id, flag)?)
    }

    pub fn reset(&self) -> Result {
        let mut recording = self.recording.write(&self.lifetime)?;
        self.context.scheduler.check_unused(&self.lifetime)?;
        *recording = Recording::default();
        Ok(())
    }

    /// Checks that `lists` can be executed in this context and queue group, and returns the jobs
    /// that run them one after the other.
    pub fn jobs_for(lists: &[Arc<Self>], context: &Context, group: QueueGroup) -> Result<Vec<Job>> {
        require!(
            !lists.is_empty(),
            ZE_RESULT_ERROR_INVALID_SIZE,
            "there are no lists to execute"
        );
        context.scheduler.status()?;
        let mut jobs = Vec::new();
        for list in lists {
            context.check_owns(&list.lifetime, &list.context)?;
            list.add_jobs(group, &mut jobs)?;
        }
        Ok(jobs)
    }

    fn add_jobs(&self, group: QueueGroup, jobs: &mut Vec<Job>) -> Result {
        let lifetime = &self.lifetime;
        require!(
            !self.is_immediate(),
            ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
            "{lifetime} is an immediate list"
        );
        require!(
            self.group == group,
            ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
            "{lifetime} is for queue group {}, not {}",
            self.group as u32,
            group as u32
        );
        let recording = self.recording.read(lifetime)?;
        require!(
            recording.is_closed && !recording.mutable.has_changes(),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{lifetime} is not closed"
        );
        self.context.scheduler.check_unused(lifetime)?;
        for (index, command) in recording.commands.iter().enumerate() {
            for used in command.uses() {
                require!(
                    !used.is_destroyed(),
                    ZE_RESULT_ERROR_INVALID_ARGUMENT,
                    "command {index} of {lifetime} uses {used}, which no longer exists"
                );
            }
            let in_order = self.in_order || index == 0;
            jobs.push(Job::new(command.clone(), Some(lifetime.clone()), in_order));
        }
        Ok(())
    }
}
