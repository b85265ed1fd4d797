//! [`TimelineHandle`], through which a stream or queue owns its timeline and waits for its work.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::progress::Progress;
use super::{
    CallState, ContextShared, DroppedResource, LockedContext, ReplyFuture, Session, SubmitKind,
    block_on,
};
use crate::protocol::{Op, TimelineKind, WaitMode};
use crate::types::{DeviceId, Engine, Error, Id, Point, Result};

/// Owns a timeline. A stream or queue shares this with its events, and the timeline is destroyed
/// once the last of them is dropped and its work has finished.
#[derive(Debug)]
pub(crate) struct TimelineHandle {
    pub(crate) shared: Arc<ContextShared>,
    pub(crate) id: Id,
    pub(crate) device: DeviceId,
    pub(crate) engine: Engine,
    pub(super) progress: Arc<Progress>,
    /// A wait whose future was dropped, for example by a time-out. The next wait for the same point
    /// resumes it. Repeated short waits for a long kernel then don't pile up requests, and don't
    /// miss a reply that arrives between two of them.
    abandoned: Mutex<Option<(Point, ReplyFuture<()>)>>,
    /// A queue's internal stream, which zeroes and uploads memory for its replays. Each queue has
    /// its own, because otherwise a replay that waits for a promise would block other queues.
    _internal_stream: Option<Arc<TimelineHandle>>,
}

impl TimelineHandle {
    /// Creates a stream, or a queue together with its internal stream.
    pub(crate) fn new(
        shared: &Arc<ContextShared>,
        device: DeviceId,
        engine: Engine,
        kind: TimelineKind,
    ) -> Result<Arc<Self>> {
        let internal_stream = (kind == TimelineKind::Queue)
            .then(|| Self::new(shared, device, Engine::Compute, TimelineKind::Stream))
            .transpose()?;
        block_on(|wait_mode| async move {
            let call = shared.call(wait_mode);
            let (id, mut locked) = call.create_timeline(device, engine, kind).await?;
            let state = locked.timeline(id);
            state.internal_stream = internal_stream.as_ref().map(|it| it.id);
            Ok(Arc::new(Self {
                shared: Arc::clone(shared),
                id,
                device,
                engine,
                progress: Arc::clone(&state.progress),
                abandoned: Mutex::default(),
                _internal_stream: internal_stream,
            }))
        })
    }

    /// Begins an API call on this timeline. It fails once if a recovery dropped work here and that
    /// has not been reported yet.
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

    /// Submits an operation that needs no staging memory, blocking if there is no room for it.
    pub(crate) fn submit(&self, op: Op<'_>) -> Result<()> {
        block_on(|wait_mode| async move {
            self.call(wait_mode)?
                .submit(self.id, SubmitKind::Plain, op)
                .await
                .map(drop)
        })
    }

    /// Blocks until all the work so far has finished, and returns its error if it failed.
    #[inline]
    pub(crate) fn synchronize_blocking(&self) -> Result<()> {
        let last = |_: &Session| {
            self.last()
                .filter(|_| !self.progress.has_unreported_interruption())
        };
        self.poll_once(last)
            .unwrap_or_else(|| block_on(|wait_mode| self.synchronize(wait_mode)))
    }

    /// The fast path of [`wait`](Self::wait): polls once for the point that `point` returns.
    /// Returns `None` if the point is not reached, if the fast path is not available, or if the
    /// session has failed. The caller then uses `wait`.
    #[inline(always)]
    pub(crate) fn poll_once(
        &self,
        point: impl FnOnce(&Session) -> Option<Point>,
    ) -> Option<Result<()>> {
        let poll = |LockedContext { session, .. }: &mut LockedContext<'_>| {
            let point = point(session)?;
            match session.try_wait(point, true, WaitMode::Async)? {
                Ok(()) => Some(Ok(point)),
                Err(_) if session.health.has_failed() => None,
                Err(error) => Some(Err(Box::new(error))),
            }
        };
        Some(match self.shared.try_fast_path(poll)?? {
            Ok(point) => {
                self.progress.note_reached(point);
                Ok(())
            }
            Err(error) => Err(*error),
        })
    }

    /// Waits until all the work so far has finished, and returns its error if it failed.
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

    /// Waits for a point in the call's session. If the timeline had failed at that point, it
    /// returns that error.
    pub(crate) async fn wait(&self, call: &CallState<'_>, point: Point) -> Result<()> {
        call.session.wait_for_room().await;
        call.check()?;
        let reply = match self.take_abandoned_wait(point, call.wait_mode) {
            Some(reply) => reply,
            None => {
                if let Some(outcome) = call.session.try_wait(point, true, call.wait_mode) {
                    call.note_reported(outcome)?;
                    self.progress.note_reached(point);
                    return Ok(());
                }
                self.progress.request_wait(&call.session, point, true)
            }
        };
        let mut wait = ResumableWait {
            timeline: self,
            point,
            reply: None,
        };
        let result = wait.reply.insert(reply).await;
        wait.reply = None;
        call.note_reported(result)
    }

    /// Takes the abandoned wait for `point`, if there is one. A blocking wait with no deadline
    /// always makes a new request.
    #[inline]
    fn take_abandoned_wait(&self, point: Point, wait_mode: WaitMode) -> Option<ReplyFuture<()>> {
        if wait_mode == WaitMode::Blocking(None) {
            return None;
        }
        // A stored `Error::Unsignalled` is discarded, because the promise may have been kept by
        // now.
        let is_stale = |error: &Error| matches!(error, Error::Unsignalled);
        let (_, reply) = self.abandoned.lock().take_if(|(at, _)| *at == point)?;
        reply.unless_err(is_stale)
    }

    /// Sets the timeline's name in crash reports, in this session and in later ones.
    pub(crate) fn set_label(&self, label: String) {
        let shared = &self.shared;
        let mut tracker = shared.tracker.lock();
        tracker.timeline(self.id).label = Some(label.clone());
        let session = shared.runtime.session();
        session.health.journal.set_label(self.id, label);
    }
}

impl Drop for TimelineHandle {
    fn drop(&mut self) {
        self.shared.discard(DroppedResource::Timeline(self.id));
    }
}

/// A wait that stores its request in [`TimelineHandle::abandoned`] if it is dropped unfinished.
struct ResumableWait<'a> {
    timeline: &'a TimelineHandle,
    point: Point,
    reply: Option<ReplyFuture<()>>,
}

impl Drop for ResumableWait<'_> {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take() {
            *self.timeline.abandoned.lock() = Some((self.point, reply));
        }
    }
}
