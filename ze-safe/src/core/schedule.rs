//! The tracker's side of timelines: making them, waiting for any of them, and retiring them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::progress::Progress;
use super::{CallState, DroppedResource, LockedContext, TrackedObject};
use crate::core::{ReplyFuture, Session};
use crate::protocol::{Op, TimelineKind, WaitMode, request};
use crate::report::SubmissionRecord;
use crate::types::{DeviceId, Engine, Id, Point, Result};

/// Uploads are marked at this interval, and wait once `STAGING_MARKS` marks are pending. That
/// bounds a stream's staging to 16 MiB.
const STAGING_INTERVAL: u64 = 4 << 20;
const STAGING_MARKS: usize = 3;

/// What the tracker knows about a timeline.
#[derive(Debug)]
pub(crate) struct TimelineState {
    pub(super) device: DeviceId,
    pub(super) engine: Engine,
    pub(super) kind: TimelineKind,
    /// A queue's stream for zeroing and uploads.
    pub(super) housekeeper: Option<Id>,
    pub(super) label: Option<String>,
    pub(super) progress: Arc<Progress>,
    pub(super) trail: Arc<SubmissionRecord>,
    /// The last point of each other timeline that it has been told to wait for.
    awaited: Vec<Point>,
    /// Bytes uploaded since the last of `staging_marks`.
    staged: u64,
    staging_marks: VecDeque<Point>,
}

impl TimelineState {
    fn new(device: DeviceId, engine: Engine, kind: TimelineKind) -> Self {
        Self {
            device,
            engine,
            kind,
            housekeeper: None,
            label: None,
            progress: Arc::default(),
            trail: Arc::default(),
            awaited: Vec::new(),
            staged: 0,
            staging_marks: VecDeque::new(),
        }
    }

    pub(super) fn request(&self, id: Id, context: Id) -> request::CreateTimeline {
        request::CreateTimeline {
            id,
            context,
            device: self.device,
            engine: self.engine,
            kind: self.kind,
        }
    }

    /// Starts the timeline in a session, as having reached every point up to `seq`.
    pub(super) fn start(&mut self, session: &Session, id: Id, seq: u64) {
        self.progress.completed.fetch_max(seq, Ordering::AcqRel);
        let completed = Arc::clone(&self.progress.completed);
        let journal = &session.health.journal;
        self.trail = journal.add_timeline(id, self.label.clone(), completed);
    }

    /// Notes a wait for `point`, and tells whether it is news.
    pub(super) fn note_reached(&mut self, point: Point) -> bool {
        match self
            .awaited
            .iter_mut()
            .find(|it| it.timeline == point.timeline)
        {
            Some(known) if known.seq >= point.seq => return false,
            Some(known) => *known = point,
            None => self.awaited.push(point),
        }
        true
    }
}

impl CallState<'_> {
    pub(super) async fn create_timeline(
        &self,
        device: DeviceId,
        engine: Engine,
        kind: TimelineKind,
        then: impl FnOnce(&mut LockedContext<'_>, Id),
    ) -> Result<(Id, Arc<Progress>)> {
        let mut state = Box::new(TimelineState::new(device, engine, kind));
        let progress = Arc::clone(&state.progress);
        let (owned, ()) = self.create(|id| state.request(id, self.shared.id)).await?;
        let mut locked = self.lock()?;
        state.start(&self.session, owned.id(), locked.seq);
        let id = locked.adopt(owned, TrackedObject::Timeline(state));
        locked.timelines.push(id);
        then(&mut locked, id);
        Ok((id, progress))
    }

    /// The stream for a device's work that belongs to none of the user's streams.
    pub(crate) async fn internal_stream(&self, device: DeviceId) -> Result<Id> {
        loop {
            let found = self.lock()?.internal_stream(device);
            if let Some(id) = found {
                return Ok(id);
            }
            let enrol = |locked: &mut LockedContext<'_>, id| match locked.internal_stream(device) {
                Some(_) => locked.retire(id),
                None => locked.services.push((device, id)),
            };
            self.create_timeline(device, Engine::Compute, TimelineKind::Stream, enrol)
                .await?;
        }
    }

    /// Waits for any timeline's point, whether or not its work fails. This operation is on `own`.
    pub(super) async fn outwait(&self, own: Id, point: Point) -> Result<()> {
        // Spinning is done outside the lock, where no other timeline is sure to last.
        let answer = match self.caller_stream.filter(|_| point.timeline == own) {
            Some(progress) => match self.session.try_wait(point, false, self.wait_mode) {
                Some(outcome) => {
                    return self.note_reported(outcome).map(|()| progress.reach(point));
                }
                None => Some(progress.request_wait(&self.session, point, false)),
            },
            None => self.lock()?.watch(point),
        };
        match answer {
            Some(answer) => self.note_reported(answer.await),
            None => Ok(()),
        }
    }

    /// Waits for the context's work so far, whether or not it fails. Work that a promise may hold
    /// up is left out.
    pub(crate) async fn drain(&self) -> Result<()> {
        self.session.wait_for_room().await;
        let answers: Vec<_> = {
            let mut locked = self.lock()?;
            let points = locked.last_points();
            let wait = |mut point: Point| {
                if locked.may_wait_for_promise(point) {
                    point = self.session.last_released(point);
                }
                let progress = &locked.timeline(point.timeline).progress;
                progress.request_wait(&self.session, point, false)
            };
            points.into_iter().map(wait).collect()
        };
        for answer in answers {
            answer.await?;
        }
        self.lock().map(drop)
    }
}

impl LockedContext<'_> {
    /// Whether the work at a point may be held up by a promise that is not kept yet.
    pub(super) fn may_wait_for_promise(&self, point: Point) -> bool {
        self.shared.open_promises.load(Ordering::Acquire) > 0 && self.session.is_held(point)
    }

    /// Whether new work on a timeline may be held up by a promise that is not kept yet.
    pub(super) fn is_behind_promise(&self, timeline: Id) -> bool {
        let seq = u64::MAX;
        self.may_wait_for_promise(Point { timeline, seq })
    }

    fn internal_stream(&self, device: DeviceId) -> Option<Id> {
        let found = self.services.iter().find(|it| it.0 == device);
        found.map(|it| it.1)
    }

    /// The stream that does the housekeeping for work on `timeline`.
    pub(super) fn stream_for(&mut self, timeline: Id) -> Id {
        self.timeline(timeline).housekeeper.unwrap_or(timeline)
    }

    /// Starts a wait for any timeline's point, unless it is known to be reached.
    pub(super) fn watch(&mut self, point: Point) -> Option<ReplyFuture<()>> {
        let session = self.session;
        let pending = !self.is_reached(point);
        pending.then(|| {
            self.timeline(point.timeline)
                .progress
                .request_wait(session, point, false)
        })
    }

    /// Counts an upload against a stream's staging, or gives what to wait for first.
    pub(super) fn reserve_staging(&mut self, stream: Id, bytes: u64) -> Option<ReplyFuture<()>> {
        if self.timeline(stream).staged >= STAGING_INTERVAL {
            let marks = &self.timeline(stream).staging_marks;
            if marks.len() >= STAGING_MARKS {
                let oldest = marks[0];
                if let Some(answer) = self.watch(oldest) {
                    return Some(answer);
                }
                self.timeline(stream).staging_marks.pop_front();
            }
            let mark = self.housekeep(stream, Op::Mark);
            let state = self.timeline(stream);
            state.staging_marks.push_back(mark);
            state.staged = 0;
        }
        self.timeline(stream).staged += bytes;
        None
    }

    /// Destroys a timeline that has no owner, once nothing can need to wait for it.
    pub(super) fn retire(&mut self, id: Id) {
        let progress = Arc::clone(&self.timeline(id).progress);
        match progress.last(id) {
            Some(point) if !self.session.health.has_failed() && self.session.is_held(point) => {
                self.discard_after(vec![point], DroppedResource::Timeline(id));
            }
            Some(point) if !self.is_reached(point) && !self.session.health.has_failed() => {
                let bin = Arc::clone(&self.shared.bin);
                let wait = request::Wait {
                    point,
                    inherit_failure: false,
                }
                .into();
                self.session
                    .request_with(&wait, WaitMode::Async, move |reply| {
                        let idle = reply.is_ok();
                        if idle {
                            progress.reach(point);
                        }
                        // Any other error would only repeat. The context takes the timeline along.
                        if idle || reply.is_err_and(|it| it.report().is_some()) {
                            bin.push(DroppedResource::Timeline(id));
                        }
                        Ok(())
                    });
            }
            _ => {
                self.timelines.retain(|&it| it != id);
                self.session.health.journal.forget_timeline(id);
                self.destroy(id);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_an_earlier_one_implies_is_skipped() {
        let mut state = TimelineState::new(DeviceId(0), Engine::Compute, TimelineKind::Stream);
        let waits = [(1, 5), (1, 3), (1, 5), (2, 4), (1, 6)];
        let posted = waits.map(|(id, seq)| {
            state.note_reached(Point {
                timeline: Id(id),
                seq,
            })
        });
        assert_eq!(posted, [true, false, false, true, true]);
    }
}
