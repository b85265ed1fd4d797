//! Queues, which replay recorded command lists.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{CommandList, Fence};
use crate::api::event::SubmittedSignal;
use crate::api::{Context, Event};
use crate::core::{Session, SubmitKind, TimelineHandle, block_on_timeout};
use crate::protocol::{Op, TimelineKind, WaitMode};
use crate::types::{Engine, Error, Point, Result};

/// Replays [`CommandList`]s in the order in which they are submitted.
///
/// After a replay has failed, the queue returns that failure until
/// [`clear_error`](Self::clear_error), as a [`Stream`](crate::Stream#failures) does.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// let buffer = context.host_buffer::<u32>(4)?;
/// let mut recorder = context.recorder();
/// recorder.fill(&buffer, 7)?;
/// let list = recorder.finish()?;
///
/// let queue = context.queue()?;
/// let fence = queue.submit(&list)?;
/// fence.wait()?;
/// assert_eq!(*buffer.read()?, [7; 4]);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ze_command_queue_handle_t")]
pub struct Queue {
    timeline: Arc<TimelineHandle>,
    context: Context,
}

impl Queue {
    pub(crate) fn new(context: &Context, engine: Engine) -> Result<Self> {
        let (shared, device) = (&context.shared, context.device.id);
        Ok(Self {
            timeline: TimelineHandle::new(shared, device, engine, TimelineKind::Queue)?,
            context: context.clone(),
        })
    }

    /// Returns the queue's context, set to the queue's device.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Sets the name that crash reports and profiles use for this queue.
    pub fn set_label(&self, label: impl Into<String>) {
        self.timeline.set_label(label.into());
    }

    /// Replays a list that was recorded for this device and engine.
    ///
    /// A list can be submitted again before it has finished. A driver doesn't allow that, so the
    /// library then records another copy of the list, and keeps it for later replays. There are at
    /// most 32 copies, and as few as two of a list with over a thousand steps. This call waits for
    /// earlier replays if it would otherwise exceed that limit. It also waits for the previous
    /// replay if that is on another queue or is waiting for a [`Promise`](crate::Promise), or if a
    /// module of the list uses `printf`. Replays from before an [update](CommandList::update) count
    /// as earlier replays.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a list of another context, device or engine. [`Error::Borrowed`] if
    /// the list uses a buffer in a way that conflicts with a live [`ReadGuard`](crate::ReadGuard)
    /// or [`WriteGuard`](crate::WriteGuard).
    #[doc(alias = "zeCommandQueueExecuteCommandLists")]
    pub fn submit(&self, list: &CommandList) -> Result<Fence> {
        self.check_compatible(list)?;
        let (kind, accesses) = (SubmitKind::Replay(list.0.id), &list.0.recorded.accesses);
        let check_modules = |session: &_| list.check_program_variables_not_lost(session);
        self.timeline.submit_blocking(
            kind,
            accesses.iter().copied(),
            check_modules,
            self.replay(list),
        )
    }

    /// [`submit`](Self::submit), with [`Error::Timeout`] after `timeout`. The list has then not
    /// been submitted.
    pub fn submit_timeout(&self, list: &CommandList, timeout: Duration) -> Result<Fence> {
        block_on_timeout(timeout, |wait_mode| self.submit_impl(list, wait_mode))
    }

    /// [`submit`](Self::submit) as a future.
    pub async fn submit_async(&self, list: &CommandList) -> Result<Fence> {
        self.submit_impl(list, WaitMode::Async).await
    }

    /// Signals `event` once the replays submitted so far have finished, like
    /// [`Stream::signal`](crate::Stream::signal).
    pub fn signal(&self, event: &Event) -> Result<()> {
        event.submit_signal(&self.context, &self.timeline)
    }

    /// Makes later replays wait until `event` is signalled, like
    /// [`Stream::wait`](crate::Stream::wait). The host doesn't wait.
    pub fn wait(&self, event: &Event) -> Result<()> {
        event.submit_wait(&self.context, &self.timeline)
    }

    /// Blocks until all the replays submitted so far have finished.
    #[doc(alias = "zeCommandQueueSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.timeline.synchronize_blocking()
    }

    /// [`synchronize`](Self::synchronize), with [`Error::Timeout`] after `timeout`.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| self.timeline.synchronize(wait_mode))
    }

    /// [`synchronize`](Self::synchronize) as a future.
    pub async fn synchronize_async(&self) -> Result<()> {
        self.timeline.synchronize(WaitMode::Async).await
    }

    /// Lets the queue run work again after a failure.
    pub fn clear_error(&self) -> Result<()> {
        self.timeline.submit(Op::ClearError)
    }

    async fn submit_impl(&self, list: &CommandList, wait_mode: WaitMode) -> Result<Fence> {
        self.check_compatible(list)?;
        let (kind, accesses) = (SubmitKind::Replay(list.0.id), &list.0.recorded.accesses);
        let check_modules = |session: &_| list.check_program_variables_not_lost(session);
        self.timeline
            .begin_call_and_submit(wait_mode, kind, accesses, check_modules, self.replay(list))
            .await
    }

    /// Returns the function that posts a replay of `list`, once the core has assigned its point.
    fn replay(&self, list: &CommandList) -> impl FnOnce(&Session, Point) -> Result<Fence> {
        #[inline(always)]
        move |session, point| {
            session.replay(point, list.0.id)?;
            Ok(Fence(SubmittedSignal::new(&self.timeline, session, point)))
        }
    }

    /// Fails unless the list was recorded for this queue's context, device and engine.
    #[inline]
    fn check_compatible(&self, CommandList(list): &CommandList) -> Result<()> {
        let Self { timeline, context } = self;
        context.check_owns(&list.context, "command list")?;
        if (list.recorded.device, list.recorded.engine) != (context.device.id, timeline.engine) {
            let problem = format!(
                "a list for the {:?} engine of {} can't run on the {:?} engine of {}",
                list.recorded.engine,
                list.context.device.name(),
                timeline.engine,
                context.device.name()
            );
            return Err(Error::invalid(
                problem,
                "make the recorder and the queue for the same device and engine",
            ));
        }
        Ok(())
    }
}

impl CommandList {
    /// Fails if a restart has lost the program-scope variables of one of the list's modules.
    #[inline]
    fn check_program_variables_not_lost(&self, session: &Session) -> Result<()> {
        self.0
            .modules
            .iter()
            .try_for_each(|it| it.check_program_variables_not_lost(session))
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("context", self.context())
            .field("engine", &self.timeline.engine)
            .finish_non_exhaustive()
    }
}
