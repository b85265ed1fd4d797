//! A point on a timeline that can be waited for: what is behind an event or a fence.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::core::{CallState, Session, TimelineHandle, block_on};
use crate::protocol::{WaitMode, request};
use crate::report::Health;
use crate::types::{Point, Result};

#[derive(Debug)]
pub(crate) struct Signal {
    timeline: Arc<TimelineHandle>,
    point: Point,
    /// That of the session in which the point lies.
    health: Arc<Health>,
    /// Once a wait has seen the work succeed, a later crash doesn't undo that.
    succeeded: AtomicBool,
}

impl Signal {
    #[inline]
    pub(crate) fn new(timeline: &Arc<TimelineHandle>, session: &Session, point: Point) -> Self {
        let health = Arc::clone(&session.health);
        Self {
            timeline: Arc::clone(timeline),
            point,
            health,
            succeeded: AtomicBool::new(false),
        }
    }

    /// The point, in the session of `call`, unless it is known to have been reached.
    pub(crate) fn pending(&self, call: &CallState<'_>) -> Result<Option<Point>> {
        call.check()?;
        if self.succeeded.load(Ordering::Acquire) {
            return Ok(None);
        }
        // If `call` has another session, this one has failed.
        self.health.check().map(|()| Some(self.point))
    }

    /// Blocks for [`wait`](Self::wait).
    #[inline]
    pub(crate) fn block(&self) -> Result<()> {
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
        let call = self.timeline.shared.call(wait_mode);
        if let Some(point) = self.pending(&call)? {
            self.timeline.wait(&call, point).await?;
            self.succeeded.store(true, Ordering::Release);
        }
        Ok(())
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        block_on(|wait_mode| async move {
            let call = self.timeline.shared.call(wait_mode);
            let Some(point) = self.pending(&call)? else {
                return Ok(true);
            };
            let reached = call
                .session
                .request(request::Poll { point }, wait_mode)
                .await?;
            self.succeeded.fetch_or(reached, Ordering::AcqRel);
            Ok(reached)
        })
    }
}
