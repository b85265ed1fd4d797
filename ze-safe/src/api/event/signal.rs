//! Signals that have been submitted to a timeline. Events and fences both wait for these.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::core::{CallState, LastWait, Session, TimelineHandle, block_on};
use crate::protocol::{WaitMode, request};
use crate::report::Health;
use crate::types::{Point, Result};

/// A point on a timeline that the host or another timeline can wait for.
#[derive(Debug)]
pub(crate) struct SubmittedSignal {
    timeline: Arc<TimelineHandle>,
    point: Point,
    /// The health of the session in which the signal was submitted.
    pub(super) health: Arc<Health>,
    /// Whether a wait has seen the work succeed. A later crash doesn't change that result.
    succeeded: AtomicBool,
    last_wait: LastWait,
}

impl SubmittedSignal {
    #[inline]
    pub(crate) fn new(timeline: &Arc<TimelineHandle>, session: &Session, point: Point) -> Self {
        let health = Arc::clone(&session.health);
        Self {
            timeline: Arc::clone(timeline),
            point,
            health,
            succeeded: AtomicBool::new(false),
            last_wait: LastWait::default(),
        }
    }

    /// Returns the point to wait for, or `None` if the work is already known to have succeeded.
    /// Fails if the signal's session has ended.
    pub(crate) fn pending(&self, call: &CallState<'_>) -> Result<Option<Point>> {
        call.check()?;
        if self.succeeded.load(Ordering::Acquire) {
            return Ok(None);
        }
        // A point has a meaning only in its own session. If `call` is in a later session, then the
        // signal's session has failed, and this returns that failure.
        self.health
            .check_as_seen_from(&call.session.health)
            .map(|()| Some(self.point))
    }

    /// The blocking form of [`wait`](Self::wait), with a fast path for work that has finished.
    #[inline]
    pub(crate) fn wait_blocking(&self) -> Result<()> {
        let point =
            |session: &Session| Arc::ptr_eq(&session.health, &self.health).then_some(self.point);
        if !self.succeeded.load(Ordering::Acquire)
            && let Some(outcome) = self.timeline.poll_once(point)
        {
            outcome?;
            self.succeeded.store(true, Ordering::Release);
            return Ok(());
        }
        block_on(|wait_mode| self.wait(wait_mode))
    }

    pub(crate) async fn wait(&self, wait_mode: WaitMode) -> Result<()> {
        let call = self.timeline.context.begin_call(wait_mode);
        if let Some(point) = self.pending(&call)? {
            self.timeline.wait(&call, point, &self.last_wait).await?;
            self.succeeded.store(true, Ordering::Release);
        }
        Ok(())
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        block_on(|wait_mode| async move {
            let call = self.timeline.context.begin_call(wait_mode);
            let Some(point) = self.pending(&call)? else {
                return Ok(true);
            };
            let reached = call
                .session
                .request(request::Poll { point }, wait_mode)
                .await?;
            if reached {
                self.succeeded.store(true, Ordering::Release);
                self.timeline.note_finished(point);
            }
            Ok(reached)
        })
    }
}
