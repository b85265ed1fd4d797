//! The tracker's state for each timeline. This module creates and destroys timelines, waits for
//! points on any of them, and limits their uploads in flight.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::progress::Progress;
use super::{
    CallState, DroppedResource, LockedContext, Session, SharedWait, TimelineHandle, TrackedObject,
};
use crate::protocol::{Op, Request, TimelineKind, WaitMode, request};
use crate::report::SubmissionRecord;
use crate::types::{DeviceId, Engine, Id, Point, Result};

/// The number of uploaded bytes between two markers on a stream.
const UPLOAD_BYTES_PER_MARKER: u64 = 4 << 20;
/// The most upload markers that a stream may have in flight. Before an upload adds another, it
/// waits for the oldest. This is what limits the bytes that a stream's uploads have in flight.
const MAX_UPLOAD_MARKERS: usize = 3;

/// What the tracker knows about a timeline.
#[derive(Debug)]
pub(crate) struct TimelineState {
    pub(super) device: DeviceId,
    pub(super) engine: Engine,
    pub(super) kind: TimelineKind,
    /// For a queue, the internal stream that zeroes and uploads memory for its replays.
    pub(super) internal_stream: Option<Id>,
    pub(super) label: Option<String>,
    /// The handle that owns this timeline. The context's internal stream has none. A wait upgrades
    /// this, to keep the timeline alive while it spins outside the lock.
    pub(super) handle: Weak<TimelineHandle>,
    pub(super) progress: Arc<Progress>,
    /// The submitted work, for crash reports.
    pub(super) submissions: Arc<SubmissionRecord>,
    /// The sequence number of the last work whose loss in a recovery has to be reported.
    pub(super) last_seq_to_report: u64,
    /// For each other timeline, the last sequence number that this one has been ordered after.
    awaited: FxHashMap<Id, u64>,
    /// Bytes uploaded since the last of `upload_markers`.
    bytes_since_marker: u64,
    /// The markers that follow this stream's recent uploads, oldest first.
    upload_markers: VecDeque<Point>,
}

impl TimelineState {
    fn new(device: DeviceId, engine: Engine, kind: TimelineKind) -> Self {
        Self {
            device,
            engine,
            kind,
            internal_stream: None,
            label: None,
            handle: Weak::new(),
            progress: Arc::default(),
            submissions: Arc::default(),
            last_seq_to_report: 0,
            awaited: FxHashMap::default(),
            bytes_since_marker: 0,
            upload_markers: VecDeque::new(),
        }
    }

    /// The request that creates this timeline in a backend.
    pub(super) fn request(&self, id: Id, context: Id) -> request::CreateTimeline {
        request::CreateTimeline {
            id,
            context,
            device: self.device,
            engine: self.engine,
            kind: self.kind,
        }
    }

    /// Prepares the timeline for a new session. All its points up to `seq` count as synchronized.
    pub(super) fn attach_to_session(&mut self, session: &Session, id: Id, seq: u64) {
        let completion = Arc::clone(&self.progress.completion);
        completion.note_synchronized(seq);
        let journal = &session.health.journal;
        self.submissions = journal.add_timeline(id, self.device, self.label.clone(), completion);
    }

    /// Whether an upload of `bytes` would be the last one before a marker.
    pub(super) fn is_marker_due_after(&self, bytes: u64) -> bool {
        let earlier_bytes = match self.bytes_since_marker {
            // A marker is already due. It goes before this upload, and the count starts again.
            UPLOAD_BYTES_PER_MARKER.. => 0,
            count => count,
        };
        earlier_bytes + bytes >= UPLOAD_BYTES_PER_MARKER
    }

    /// Records that this timeline waits for `point`. Returns `false` if an earlier wait already
    /// covers it.
    pub(super) fn note_wait(&mut self, point: Point) -> bool {
        let known = self.awaited.entry(point.timeline).or_default();
        let is_new = *known < point.seq;
        *known = point.seq.max(*known);
        is_new
    }
}

impl CallState<'_> {
    /// Creates a timeline, and adds it to the tracker. Returns its id and the context's lock, which
    /// is still held.
    pub(super) async fn create_timeline(
        &self,
        device: DeviceId,
        engine: Engine,
        kind: TimelineKind,
    ) -> Result<(Id, LockedContext<'_>)> {
        let mut state = Box::new(TimelineState::new(device, engine, kind));
        let (id_guard, ()) = self.create(|id| state.request(id, self.context.id)).await?;
        let mut locked = self.lock()?;
        state.attach_to_session(&self.session, id_guard.id(), locked.seq);
        let id = locked.adopt(id_guard, TrackedObject::Timeline(state));
        locked.timelines.insert(id);
        Ok((id, locked))
    }

    /// The context's internal stream for a device, which is created on first use.
    pub(crate) async fn internal_stream(&self, device: DeviceId) -> Result<Id> {
        if let Some(id) = self.lock()?.internal_stream(device) {
            return Ok(id);
        }
        let created = self.create_timeline(device, Engine::Compute, TimelineKind::Stream);
        let (id, mut locked) = created.await?;
        // If another thread has created one meanwhile, the new stream is not needed.
        if let Some(other) = locked.internal_stream(device) {
            locked.destroy_when_idle(id);
            return Ok(other);
        }
        locked.internal_streams.push((device, id));
        Ok(id)
    }

    /// Waits for a point on any timeline, and ignores a failure of the work there. `own` is the
    /// timeline that this call was made on.
    pub(super) async fn wait_ignoring_failure(&self, own: Id, point: Point) -> Result<()> {
        let _profile_timer = self.profile_wait("wait", point.timeline);
        // Only a wait for the call's own timeline spins. Spinning has to happen outside the lock,
        // where any other timeline could be destroyed.
        let reply = match self.timeline_progress.filter(|_| point.timeline == own) {
            Some(progress) => self.spin_or_start_wait(progress, point)?,
            None => self.lock()?.start_wait(point),
        };
        let Some(reply) = reply else { return Ok(()) };
        let outcome = self.session.await_reply(reply.outcome(), self.wait_mode);
        self.mark_reported_if_fatal(outcome.await)
    }

    /// Spins briefly for a point, and ignores a failure of the work there. If the point isn't reached
    /// by then, this returns the wait to await. The caller must keep the timeline alive.
    pub(super) fn spin_or_start_wait(
        &self,
        progress: &Progress,
        point: Point,
    ) -> Result<Option<Arc<SharedWait>>> {
        if let Some(wait) = progress.pending_wait(&self.session, point, false) {
            return Ok(Some(wait));
        }
        let Some(outcome) = self.session.try_wait(point, false, self.wait_mode) else {
            return Ok(Some(progress.send_new_wait(&self.session, point, false)));
        };
        self.mark_reported_if_fatal(outcome)?;
        progress.note_synchronized(point);
        Ok(None)
    }

    /// Waits for all the context's work so far, and ignores its failures. Work that may be waiting
    /// for a promise is left out.
    pub(crate) async fn wait_for_all_work(&self) -> Result<()> {
        self.session.wait_for_room().await;
        let replies: Vec<_> = {
            let mut locked = self.lock()?;
            let points = locked.last_points();
            let wait = |mut point: Point| {
                if locked.may_wait_for_promise(point) {
                    point = self.session.last_released(point);
                }
                let progress = &locked.timeline(point.timeline).progress;
                match self.session.is_held(point) {
                    // Freeing a dropped buffer is queued behind the held work that uses it. An
                    // earlier wait could be ahead of that in the queue, and return before the
                    // memory is free. So send a new wait, which goes to the end of the queue.
                    true => progress.send_new_wait(&self.session, point, false),
                    false => progress.start_wait(&self.session, point),
                }
            };
            points.into_iter().map(wait).collect()
        };
        let _profile_timer = self.profile("wait", || "all the work of a context".into());
        for reply in replies {
            reply.outcome().await?;
        }
        self.lock().map(drop)
    }
}

impl LockedContext<'_> {
    /// Whether the work at a point is still on the host.
    ///
    /// A block can still hold points of timelines that have been destroyed. Another context may
    /// since have reused such a timeline's id, with unrelated sequence numbers. The session is
    /// therefore asked only about points that this context doesn't count as synchronized.
    pub(super) fn is_held(&self, point: Point) -> bool {
        !self.is_synchronized(point) && self.session.is_held(point)
    }

    /// Notes that the work at `at` waits for `point`. Once `at` has finished, `point` has too.
    pub(super) fn note_dependency(&mut self, at: Point, point: Point) {
        if !self.is_synchronized(point) {
            let other = Arc::clone(&self.timeline(point.timeline).progress.completion);
            let waiter = &self.timeline(at.timeline).progress.completion;
            waiter.note_wait(at.seq, &other, point.seq);
        }
    }

    /// Whether the work at a point may be waiting for a promise that has not been kept yet.
    #[inline]
    pub(super) fn may_wait_for_promise(&self, point: Point) -> bool {
        self.context.unkept_promises.load(Ordering::Acquire) > 0 && self.is_held(point)
    }

    /// Whether new work on a timeline may have to wait for a promise that has not been kept yet.
    pub(super) fn is_behind_promise(&self, timeline: Id) -> bool {
        // This point counts as held if any of the timeline's work is held.
        let seq = u64::MAX;
        self.may_wait_for_promise(Point { timeline, seq })
    }

    fn internal_stream(&self, device: DeviceId) -> Option<Id> {
        let found = self.internal_streams.iter().find(|it| it.0 == device);
        found.map(|it| it.1)
    }

    /// The stream that zeroes or uploads `block` for work on `timeline`.
    ///
    /// That is usually the timeline itself, or a queue's internal stream. If that stream is waiting
    /// for a promise, the zeroing or upload would wait too, and so would every other reader of the
    /// block. The device's internal stream is then used instead, unless earlier work on the block
    /// may itself be waiting for a promise.
    pub(super) fn stream_for_internal_work(&mut self, timeline: Id, block: Id) -> Id {
        let state = self.timeline(timeline);
        let (own, device) = (state.internal_stream.unwrap_or(timeline), state.device);
        let avoids_promise_wait = |&stream: &Id| {
            let mut uses = self.uses_of(block).filter(|it| it.timeline != stream);
            self.is_behind_promise(own) && !uses.any(|it| self.may_wait_for_promise(it))
        };
        self.internal_stream(device)
            .filter(avoids_promise_wait)
            .unwrap_or(own)
    }

    /// Starts a wait for any timeline's point, unless it is synchronized already.
    pub(super) fn start_wait(&mut self, point: Point) -> Option<Arc<SharedWait>> {
        let session = self.session;
        let pending = !self.is_synchronized(point);
        pending.then(|| {
            self.timeline(point.timeline)
                .progress
                .start_wait(session, point)
        })
    }

    /// Counts an upload against the stream's limit on bytes in flight. If a marker is due, it first
    /// posts that. At the limit it does neither, and returns a wait, which the caller awaits before
    /// it tries again.
    pub(super) fn count_upload(&mut self, stream: Id, bytes: u64) -> Option<Arc<SharedWait>> {
        if self.timeline(stream).bytes_since_marker >= UPLOAD_BYTES_PER_MARKER {
            let marks = &self.timeline(stream).upload_markers;
            if marks.len() >= MAX_UPLOAD_MARKERS {
                let oldest = marks[0];
                if let Some(reply) = self.start_wait(oldest) {
                    return Some(reply);
                }
                self.timeline(stream).upload_markers.pop_front();
            }
            let mark = self.post_internal(stream, Op::Mark);
            let state = self.timeline(stream);
            state.upload_markers.push_back(mark);
            state.bytes_since_marker = 0;
            // Before the next marker is placed, this function has to wait for the oldest one. A
            // worker's reply takes a while, so start that wait now.
            let (oldest, is_full) = (
                state.upload_markers[0],
                state.upload_markers.len() == MAX_UPLOAD_MARKERS,
            );
            if is_full && !self.session.is_in_process() && !self.session.is_held(oldest) {
                self.start_wait(oldest);
            }
        }
        self.timeline(stream).bytes_since_marker += bytes;
        None
    }

    /// Destroys a timeline whose handle has been dropped, once its work has finished. Until then,
    /// other work may need to wait for it. If it is not idle yet, it is added to the drop queue
    /// later, which calls this again.
    pub(super) fn destroy_when_idle(&mut self, id: Id) {
        let progress = Arc::clone(&self.timeline(id).progress);
        match progress.last(id) {
            Some(point) if !self.session.health.has_failed() && self.session.is_held(point) => {
                self.discard_after(vec![point], DroppedResource::Timeline(id));
            }
            Some(point) if !self.is_synchronized(point) && !self.session.health.has_failed() => {
                let drop_queue = Arc::clone(&self.context.drop_queue);
                let wait = Request::wait(point, false);
                self.session
                    .request_with(&wait, WaitMode::NO_SPIN, move |reply| {
                        let idle = reply.is_ok();
                        if idle {
                            progress.note_synchronized(point);
                        }
                        // After a non-fatal error, another wait would fail too. The timeline is
                        // then destroyed with its context.
                        if idle || reply.is_err_and(|it| it.is_crash_hang_or_device_loss()) {
                            drop_queue.push(DroppedResource::Timeline(id));
                        }
                        Ok(())
                    });
            }
            _ => {
                self.timelines.remove(&id);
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
            state.note_wait(Point {
                timeline: Id(id),
                seq,
            })
        });
        assert_eq!(posted, [true, false, false, true, true]);
    }
}
