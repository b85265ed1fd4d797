//! Replaying recorded lists.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{CommandList, Fence};
use crate::api::event::Signal;
use crate::api::{Context, Event};
use crate::core::{Session, SubmitKind, TimelineHandle, block_on, block_on_timeout};
use crate::protocol::{Op, TimelineKind, WaitMode};
use crate::types::{Engine, Error, Point, Result};

/// Replays [`CommandList`]s in the order in which they are given. Failures stick to it as they do
/// to a [`Stream`](crate::Stream).
#[derive(Clone)]
#[doc(alias = "ze_command_queue_handle_t")]
pub struct Queue {
    timeline: Arc<TimelineHandle>,
    context: Context,
}

impl Queue {
    pub(crate) fn new(context: &Context, engine: Engine) -> Result<Self> {
        let (shared, device) = (&context.shared, context.device.id);
        let timeline = block_on(|wait_mode| {
            TimelineHandle::new(shared, device, engine, TimelineKind::Queue, wait_mode)
        })?;
        Ok(Self {
            timeline: Arc::new(timeline),
            context: context.clone(),
        })
    }

    /// Its context, on its device.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Names the queue in crash reports.
    pub fn set_label(&self, label: impl Into<String>) {
        self.timeline.set_label(label.into());
    }

    /// Replays a list that was recorded for this device and engine.
    ///
    /// A driver can't run one list twice at once, so this first waits for the list's last replay.
    /// Two lists in turn keep a queue busy.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a list of another context, device or engine, and [`Error::Borrowed`] if
    /// it conflicts with a live guard.
    #[doc(alias = "zeCommandQueueExecuteCommandLists")]
    pub fn submit(&self, list: &CommandList) -> Result<Fence> {
        self.check_fits(list)?;
        let (kind, accesses) = (SubmitKind::Replay(list.0.id), &list.0.recorded.accesses);
        let admit = |session: &_| list.check_state(session);
        self.timeline
            .submit_with(kind, accesses.iter().copied(), admit, self.replay(list))
    }

    /// [`submit`](Self::submit), with [`Error::Timeout`] and no new replay after `timeout`.
    pub fn submit_timeout(&self, list: &CommandList, timeout: Duration) -> Result<Fence> {
        block_on_timeout(timeout, |wait_mode| self.submit_at(list, wait_mode))
    }

    /// [`submit`](Self::submit) as a future.
    pub async fn submit_async(&self, list: &CommandList) -> Result<Fence> {
        self.submit_at(list, WaitMode::Async).await
    }

    /// Has `event` signalled after the replays so far, as [`Stream::signal`](crate::Stream::signal) does.
    pub fn signal(&self, event: &Event) -> Result<()> {
        event.signal_from(&self.context, &self.timeline)
    }

    /// Holds later replays until `event` is signalled, as [`Stream::wait`](crate::Stream::wait) does.
    pub fn wait(&self, event: &Event) -> Result<()> {
        event.hold(&self.context, &self.timeline)
    }

    /// Waits for all the replays so far.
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

    async fn submit_at(&self, list: &CommandList, wait_mode: WaitMode) -> Result<Fence> {
        self.check_fits(list)?;
        let (kind, accesses) = (SubmitKind::Replay(list.0.id), &list.0.recorded.accesses);
        let admit = |session: &_| list.check_state(session);
        self.timeline
            .submit_with_async(wait_mode, kind, accesses, admit, self.replay(list))
            .await
    }

    fn replay(&self, list: &CommandList) -> impl FnOnce(&Session, Point) -> Result<Fence> {
        #[inline(always)]
        move |session, at| {
            session.post_work(at, Op::Replay(list.0.id))?;
            Ok(Fence(Signal::new(&self.timeline, session, at)))
        }
    }

    #[inline]
    fn check_fits(&self, CommandList(list): &CommandList) -> Result<()> {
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
    #[inline]
    fn check_state(&self, session: &Session) -> Result<()> {
        self.0
            .modules
            .iter()
            .try_for_each(|it| it.check_state(session))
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
