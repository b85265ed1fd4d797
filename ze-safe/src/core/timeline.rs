//! [`TimelineHandle`], through which a stream or queue owns its timeline and waits for its work.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::progress::Progress;
use super::{
    CallState, ContextShared, DroppedResource, LastWait, LockedContext, Session, SubmitKind,
    block_on,
};
use crate::protocol::{Op, TimelineKind, WaitMode};
use crate::types::{DeviceId, Engine, Id, Point, Result};

/// Owns a timeline. A stream or queue shares this with its events, and the timeline is destroyed
/// once the last of them is dropped and its work has finished.
#[derive(Debug)]
pub(crate) struct TimelineHandle {
    pub(crate) context: Arc<ContextShared>,
    pub(crate) id: Id,
    pub(crate) device: DeviceId,
    pub(crate) engine: Engine,
    pub(super) progress: Arc<Progress>,
    /// The last wait request that [`synchronize`](Self::synchronize) sent to the backend. If that
    /// call timed out, the next one can still use the reply.
    last_wait: LastWait,
    /// A queue's internal stream, which zeroes and uploads memory for its replays. Each queue has
    /// its own, because otherwise a replay that waits for a promise would block other queues.
    _internal_stream: Option<Arc<TimelineHandle>>,
}

impl TimelineHandle {
    /// Creates a stream, or a queue together with its internal stream.
    pub(crate) fn new(
        context: &Arc<ContextShared>,
        device: DeviceId,
        engine: Engine,
        kind: TimelineKind,
    ) -> Result<Arc<Self>> {
        let internal_stream = (kind == TimelineKind::Queue)
            .then(|| Self::new(context, device, Engine::Compute, TimelineKind::Stream))
            .transpose()?;
        block_on(|wait_mode| async move {
            let call = context.begin_call(wait_mode);
            let (id, mut locked) = call.create_timeline(device, engine, kind).await?;
            let state = locked.timeline(id);
            state.internal_stream = internal_stream.as_ref().map(|it| it.id);
            let handle = Arc::new(Self {
                context: Arc::clone(context),
                id,
                device,
                engine,
                progress: Arc::clone(&state.progress),
                last_wait: LastWait::default(),
                _internal_stream: internal_stream,
            });
            state.handle = Arc::downgrade(&handle);
            Ok(handle)
        })
    }

    /// Begins an API call on this timeline. If a recovery has discarded work on the timeline, this
    /// returns the crash's error, once.
    #[inline]
    pub(crate) fn begin_call(&self, wait_mode: WaitMode) -> Result<CallState<'_>> {
        let mut call = self.context.begin_call(wait_mode);
        call.timeline_progress = Some(&self.progress);
        if wait_mode == WaitMode::Async {
            self.progress.used_by_tasks.store(true, Ordering::Relaxed);
        }
        if let Err(error) = self.progress.report_discarded_work() {
            // The discarded work was submitted before `retry` began, so running the closure again would
            // not redo it. Make `needs_recovery()` false, so that `retry` returns the error.
            return Err(match self.context.runtime.is_in_retry() {
                true => error.marked_as_recovered(),
                false => error,
            });
        }
        Ok(call)
    }

    /// Submits an operation that doesn't count towards the stream's limit on uploads in flight,
    /// blocking if there is no room for it.
    pub(crate) fn submit(&self, op: Op<'_>) -> Result<()> {
        block_on(|wait_mode| async move {
            self.begin_call(wait_mode)?
                .submit(self.id, SubmitKind::Plain, op)
                .await
                .map(drop)
        })
    }

    /// Makes later work wait on the device for `point`, and fail if the work there has failed.
    pub(crate) async fn submit_wait(&self, call: &CallState<'_>, point: Point) -> Result<()> {
        let op = Op::Await {
            point,
            inherit_failure: true,
        };
        let post = |session: &Session, at| session.post_work(at, op).map(drop);
        let note = |locked: &mut LockedContext<'_>| {
            if let Some(at) = self.last() {
                locked.note_dependency(at, point);
            }
        };
        call.submit_then(self.id, SubmitKind::Plain, &[], post, note)
            .await
    }

    /// Notes that the work at `point` is known to have finished, although the host has not waited
    /// for it. Crash reports and recoveries then don't count it as interrupted, but the core still
    /// can't skip a wait for it.
    pub(crate) fn note_finished(&self, point: Point) {
        self.progress.completion.note_finished(point.seq);
    }

    /// Blocks until all the work so far has finished, and returns its error if it failed.
    #[inline]
    pub(crate) fn synchronize_blocking(&self) -> Result<()> {
        let last = |_: &Session| {
            self.last()
                .filter(|_| !self.progress.has_unreported_discarded_work())
        };
        self.poll_once(last)
            .unwrap_or_else(|| block_on(|wait_mode| self.synchronize(wait_mode)))
    }

    /// The fast path of [`wait`](Self::wait): polls once for the point that `point` returns.
    /// Returns `None` if the point is not reached, if the fast path is not available, or if the
    /// session has failed. With a worker it doesn't poll, and always returns `None`. The caller
    /// then uses `wait`.
    #[inline(always)]
    pub(crate) fn poll_once(
        &self,
        point: impl FnOnce(&Session) -> Option<Point>,
    ) -> Option<Result<()>> {
        self.context.try_fast_path(
            #[inline(always)]
            |&mut LockedContext { session, .. }, _| {
                let point = point(session)?;
                match session.poll(point, true)? {
                    Ok(()) => {
                        self.progress.note_synchronized(point);
                        Some(Ok(()))
                    }
                    Err(_) if session.health.has_failed() => None,
                    Err(error) => Some(Err(error)),
                }
            },
        )
    }

    /// Waits until all the work so far has finished, and returns its error if it failed.
    pub(crate) async fn synchronize(&self, wait_mode: WaitMode) -> Result<()> {
        let call = self.begin_call(wait_mode)?;
        match self.last() {
            Some(point) => self.wait(&call, point, &self.last_wait).await,
            None => call.check(),
        }
    }

    /// The point of the last work in this session.
    pub(crate) fn last(&self) -> Option<Point> {
        self.progress.last(self.id)
    }

    /// Waits for a point in the call's session. If the timeline had failed at that point, it
    /// returns that error. `last_wait` stores the latest wait request of the stream, event or fence
    /// that is waited for, so that a call after a time-out can use that request's reply.
    pub(crate) async fn wait(
        &self,
        call: &CallState<'_>,
        point: Point,
        last_wait: &LastWait,
    ) -> Result<()> {
        let session = &*call.session;
        session.wait_for_room().await;
        call.check()?;
        let _profile_timer = call.profile_wait("wait", self.id);
        let pending = self.progress.pending_wait(session, point, true);
        if let Some(outcome) = last_wait.take_outcome(point) {
            return call.mark_reported_if_fatal(outcome);
        }
        if pending.is_none()
            && let Some(outcome) = session.try_wait(point, true, call.wait_mode)
        {
            call.mark_reported_if_fatal(outcome)?;
            self.progress.note_synchronized(point);
            return Ok(());
        }
        let wait = pending.unwrap_or_else(|| self.progress.send_new_wait(session, point, true));
        last_wait.set(&wait);
        let outcome = session.await_reply(wait.outcome(), call.wait_mode).await;
        // Remove the reply from `last_wait`, so that the next wait asks the backend again instead
        // of repeating a transient error.
        last_wait.take_outcome(point);
        call.mark_reported_if_fatal(outcome)
    }

    /// Sets the timeline's name in crash reports and profiles, in this session and in later ones.
    pub(crate) fn set_label(&self, label: String) {
        let context = &self.context;
        let mut tracker = context.tracker.lock();
        tracker.timeline(self.id).label = Some(label.clone());
        let session = context.runtime.current_session();
        session.health.journal.set_label(self.id, label.clone());
        context.runtime.profiles.set_label(self.id, &label);
    }
}

impl Drop for TimelineHandle {
    fn drop(&mut self) {
        self.context.discard(DroppedResource::Timeline(self.id));
    }
}
