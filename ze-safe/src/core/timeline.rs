//! Streams and queues, as sequences of numbered work.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{self, Poll, ready};

use parking_lot::Mutex;

use super::progress::Progress;
use super::{CallState, ContextShared, DroppedResource, LockedContext, SubmitKind};
use crate::core::{ReplyFuture, Session, block_on};
use crate::protocol::{Op, TimelineKind, WaitMode};
use crate::types::{DeviceId, Engine, Error, Id, Point, Result};

/// The owner of a timeline, shared by a stream or queue and its events.
#[derive(Debug)]
pub(crate) struct TimelineHandle {
    pub(crate) shared: Arc<ContextShared>,
    pub(crate) id: Id,
    pub(crate) engine: Engine,
    pub(super) progress: Arc<Progress>,
    /// A wait that was given up. Polling with a time-out takes it up again, so that requests don't
    /// pile up behind a long kernel, and an answer that comes between two polls is not lost.
    abandoned: Mutex<Option<(Point, ReplyFuture<()>)>>,
    /// A queue's own stream, which zeroes and uploads for its replays. If queues shared one, a replay
    /// behind a promise would hold up the others.
    _housekeeper: Option<Box<TimelineHandle>>,
}

impl TimelineHandle {
    pub(crate) async fn new(
        shared: &Arc<ContextShared>,
        device: DeviceId,
        engine: Engine,
        kind: TimelineKind,
        wait_mode: WaitMode,
    ) -> Result<Self> {
        let housekeeper = match kind {
            TimelineKind::Stream => None,
            TimelineKind::Queue => {
                let stream = Self::create(shared, device, Engine::Compute, None, wait_mode);
                Some(Box::new(stream.await?))
            }
        };
        Self::create(shared, device, engine, housekeeper, wait_mode).await
    }

    /// Creates a queue if there is a stream for its housekeeping, and otherwise a stream.
    async fn create(
        shared: &Arc<ContextShared>,
        device: DeviceId,
        engine: Engine,
        housekeeper: Option<Box<Self>>,
        wait_mode: WaitMode,
    ) -> Result<Self> {
        let kind = match housekeeper {
            Some(_) => TimelineKind::Queue,
            None => TimelineKind::Stream,
        };
        let stream = housekeeper.as_ref().map(|it| it.id);
        let link = |locked: &mut LockedContext<'_>, id| locked.timeline(id).housekeeper = stream;
        let call = shared.call(wait_mode);
        let (id, progress) = call.create_timeline(device, engine, kind, link).await?;
        Ok(Self {
            shared: Arc::clone(shared),
            id,
            engine,
            progress,
            abandoned: Mutex::default(),
            _housekeeper: housekeeper,
        })
    }

    /// Begins an operation, unless the user has yet to hear that a recovery dropped work here.
    #[inline]
    pub(crate) fn call(&self, wait_mode: WaitMode) -> Result<CallState<'_>> {
        let mut call = self.shared.call(wait_mode);
        call.caller_stream = Some(&self.progress);
        if wait_mode == WaitMode::Async {
            self.progress.used_by_tasks.store(true, Ordering::Relaxed);
        }
        self.progress.report_interruption()?;
        Ok(call)
    }

    /// Submits an operation that moves nothing through staging.
    pub(crate) fn submit(&self, op: Op<'_>) -> Result<()> {
        block_on(|wait_mode| async move {
            self.call(wait_mode)?
                .submit(self.id, SubmitKind::Plain, op)
                .await
                .map(drop)
        })
    }

    /// Blocks for all the work so far, and fails if that did.
    #[inline]
    pub(crate) fn synchronize_blocking(&self) -> Result<()> {
        let last = |_: &Session| self.last().filter(|_| !self.progress.has_unreported_loss());
        self.poll_once(last)
            .unwrap_or_else(|| block_on(|wait_mode| self.synchronize(wait_mode)))
    }

    /// The outcome of a [`wait`](Self::wait), if one look with no [`CallState`] and no future shows it, and
    /// it is not the session's end.
    #[inline(always)]
    pub(crate) fn poll_once(
        &self,
        point: impl FnOnce(&Session) -> Option<Point>,
    ) -> Option<Result<()>> {
        let poll_once = |LockedContext { session, .. }: &mut LockedContext<'_>| {
            let point = point(session)?;
            match session.try_wait(point, true, WaitMode::Async)? {
                Ok(()) => Some(Ok(point)),
                Err(_) if session.health.has_failed() => None,
                Err(error) => Some(Err(Box::new(error))),
            }
        };
        Some(match self.shared.at_once(poll_once)?? {
            Ok(point) => {
                self.progress.reach(point);
                Ok(())
            }
            Err(error) => Err(*error),
        })
    }

    /// Waits for all the work so far, and fails if that did.
    pub(crate) async fn synchronize(&self, wait_mode: WaitMode) -> Result<()> {
        let call = self.call(wait_mode)?;
        match self.last() {
            Some(point) => self.wait(&call, point).await,
            None => call.check(),
        }
    }

    /// The point of the last work in this session.
    pub(crate) fn last(&self) -> Option<Point> {
        self.progress.last(self.id)
    }

    /// Waits for a point of the call's session, and fails if the timeline had failed there.
    pub(crate) async fn wait(&self, call: &CallState<'_>, point: Point) -> Result<()> {
        call.session.wait_for_room().await;
        call.check()?;
        let answer = match self.resume(point, call.wait_mode) {
            Some(answer) => answer,
            None => {
                if let Some(outcome) = call.session.try_wait(point, true, call.wait_mode) {
                    call.note_reported(outcome)?;
                    self.progress.reach(point);
                    return Ok(());
                }
                self.progress.request_wait(&call.session, point, true)
            }
        };
        call.note_reported(
            Wait {
                timeline: self,
                point,
                answer: Some(answer),
            }
            .await,
        )
    }

    /// Takes up an abandoned wait for `point`, if this wait is of a kind that may be given up too.
    #[inline]
    fn resume(&self, point: Point, wait_mode: WaitMode) -> Option<ReplyFuture<()>> {
        if wait_mode == WaitMode::Blocking(None) {
            return None;
        }
        // The promise that an earlier wait gave up on may have been kept since.
        let is_stale = |error: &Error| matches!(error, Error::Unsignalled);
        let (_, answer) = self.abandoned.lock().take_if(|(at, _)| *at == point)?;
        answer.unless_err(is_stale)
    }

    pub(crate) fn set_label(&self, label: String) {
        let shared = &self.shared;
        let mut tracker = shared.tracker.lock();
        tracker.timeline(self.id).label = Some(label.clone());
        shared
            .runtime
            .session()
            .health
            .journal
            .set_label(self.id, label);
    }
}

impl Drop for TimelineHandle {
    fn drop(&mut self) {
        self.shared.discard(DroppedResource::Timeline(self.id));
    }
}

struct Wait<'a> {
    timeline: &'a TimelineHandle,
    point: Point,
    answer: Option<ReplyFuture<()>>,
}

impl Future for Wait<'_> {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<()>> {
        let Some(answer) = &mut self.answer else {
            return Poll::Pending;
        };
        let result = ready!(Pin::new(answer).poll(task));
        self.answer = None;
        Poll::Ready(result)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if let Some(answer) = self.answer.take() {
            *self.timeline.abandoned.lock() = Some((self.point, answer));
        }
    }
}
