//! Submits work to a timeline. Every launch, copy, fill, replay and chunk of a transfer passes
//! through here.
//!
//! [`LockedContext::try_submit`] does these steps under the context's lock:
//!
//! 1. It checks the work's memory. The work is refused if it conflicts with a guard, or reads lost
//!    bytes.
//! 2. It posts the internal work that has to come first: uploads of what guards have written, the
//!    zeroing of new buffers, and waits for other timelines' conflicting work on the same blocks.
//! 3. It gives the work the next sequence number, and stores that point in each block that the work
//!    uses.
//! 4. It posts the work to the [`Session`].
//!
//! Steps 1 and 2 are skipped if a quick test of each block shows that they aren't needed, which is
//! the usual case for a launch. An upload or a replay may also be told to wait before step 3, if
//! too many others are in flight.
//!
//! Two paths lead to `try_submit`. Replays from `Queue::submit`, and launches that are not timed,
//! first try the fast path in [`TimelineHandle::submit_blocking`]. It needs no future and no
//! allocation, but applies only if the calling thread doesn't have to wait. All other work takes
//! the general path, [`CallState::submit_with`], which waits outside the lock and then tries again.

use std::hint::cold_path;
use std::sync::Arc;

use smallvec::SmallVec;

use super::block::Accessor;
use super::strided::StridedCopy;
use super::{
    CallState, LockedContext, Session, SharedWait, TimelineHandle, TrackedObject, block_on,
};
use crate::protocol::{Access, Mode, Op, WaitMode};
use crate::types::{Error, Id, Point, Result};

/// The memory that one piece of work uses.
pub(crate) type Accesses = SmallVec<[Access; 16]>;

/// The kinds of work that need different handling when they are submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SubmitKind {
    /// Needs no special handling.
    Plain,
    /// Runs this kernel.
    Launch(Id),
    /// Uploads this many bytes, which count towards the stream's limit on uploads in flight.
    Upload(u64),
    /// Like `Upload`, but the bytes come from their [restore source](super::saved). An ordinary
    /// write makes the core forget the file or function that is saved for its bytes, since they now
    /// have other contents. This kind leaves it saved.
    WriteFromSource(u64),
    /// Downloads bytes for a guard. They were checked when the guard claimed their range, so they
    /// are not checked again.
    GuardDownload,
    /// Copies rows that have gaps between them.
    Strided(StridedCopy),
    /// Replays this recorded list. The number of its replays in flight is limited.
    Replay(Id),
}

/// The error is boxed so that the result of a launch fits in a register.
type SubmitResult<T> = Result<T, Box<SubmitError>>;

/// Why [`LockedContext::try_submit`] did not submit the work.
enum SubmitError {
    Failed(Error),
    /// The stream is at its limit on uploads in flight, or the backend has no room. The caller
    /// should await the wait, if one is given, and then try again.
    MustWait(Option<Arc<SharedWait>>),
    /// An earlier replay of the list has to finish first. The caller should wait for this point,
    /// and then try again.
    MustWaitForReplay(Point),
}

#[doc(hidden)]
impl From<Error> for Box<SubmitError> {
    #[cold]
    fn from(error: Error) -> Self {
        Self::new(SubmitError::Failed(error))
    }
}

impl TimelineHandle {
    /// Submits work that uses the memory in `accesses`. It tries the fast path first, and otherwise
    /// blocks on [`begin_call_and_submit`](Self::begin_call_and_submit).
    ///
    /// `check_session` can refuse the work in the current session. `post` gets the work's point,
    /// and passes the work to the session. It is called at most once, under the context's lock.
    #[inline(always)]
    pub(crate) fn submit_blocking<T>(
        &self,
        kind: SubmitKind,
        accesses: impl Iterator<Item = Access> + Clone,
        check_session: impl Fn(&Session) -> Result<()>,
        post: impl FnOnce(&Session, Point) -> Result<T>,
    ) -> Result<T> {
        let mut post = Some(post);
        let mut failure = None;
        let posted = self.context.try_fast_path(
            #[inline(always)]
            |locked, is_in_retry| {
                // The general path repeats these two checks, and returns their errors.
                if self.progress.has_unreported_discarded_work()
                    || check_session(locked.session).is_err()
                {
                    return None;
                }
                locked
                    .try_submit(self.id, kind, is_in_retry, accesses.clone(), &mut post)
                    .map_err(|error| failure = self.error_unless_must_wait(error, locked.session))
                    .ok()
            },
        );
        if let Some(posted) = posted {
            return Ok(posted);
        } else if let Some(error) = failure {
            return Err(*error);
        }
        cold_path();
        let post = post.expect("`post` is taken only when the work is posted");
        self.wait_and_submit(kind, accesses, check_session, post)
    }

    /// The error to return for a submission, or `None` if it has to be tried again.
    #[cold]
    #[expect(clippy::boxed_local, reason = "the fast path doesn't unbox it")]
    fn error_unless_must_wait(
        &self,
        error: Box<SubmitError>,
        session: &Session,
    ) -> Option<Box<Error>> {
        let SubmitError::Failed(error) = *error else {
            return None;
        };
        (self.context.runtime).note_error_returned(&self.progress, &error, session);
        Some(error.into())
    }

    /// The general path of [`submit_blocking`](Self::submit_blocking). It is not inlined, so that the fast
    /// path stays short.
    #[inline(never)]
    fn wait_and_submit<T>(
        &self,
        kind: SubmitKind,
        accesses: impl Iterator<Item = Access> + Clone,
        check_session: impl Fn(&Session) -> Result<()>,
        post: impl FnOnce(&Session, Point) -> Result<T>,
    ) -> Result<T> {
        let accesses: Accesses = accesses.collect();
        block_on(|wait_mode| {
            self.begin_call_and_submit(wait_mode, kind, &accesses, check_session, post)
        })
    }

    /// Calls [`CallState::submit_with`] for this timeline, unless `check_session` returns an error.
    pub(crate) async fn begin_call_and_submit<T>(
        &self,
        wait_mode: WaitMode,
        kind: SubmitKind,
        accesses: &[Access],
        check_session: impl Fn(&Session) -> Result<()>,
        post: impl FnOnce(&Session, Point) -> Result<T>,
    ) -> Result<T> {
        let call = self.begin_call(wait_mode)?;
        check_session(&call.session)?;
        call.submit_with(self.id, kind, accesses, post).await
    }
}

impl CallState<'_> {
    /// Submits an operation whose memory accesses can be read from `op` itself, and returns its
    /// point.
    #[inline]
    pub(crate) async fn submit(&self, timeline: Id, kind: SubmitKind, op: Op<'_>) -> Result<Point> {
        let mut accesses = Accesses::new();
        op.for_each_access(|access| accesses.push(access));
        let kind = match &op {
            Op::Step(step) if let Some((copy, ..)) = StridedCopy::of(step) => {
                SubmitKind::Strided(copy)
            }
            _ => kind,
        };
        self.submit_with(timeline, kind, &accesses, |session, at| {
            session.post_work(at, op)
        })
        .await
    }

    /// Submits work that uses the memory in `accesses`, waiting and trying again as often as
    /// necessary. `post` passes the work to the session. It is called at most once, under the
    /// context's lock.
    #[inline]
    pub(crate) async fn submit_with<T>(
        &self,
        timeline: Id,
        kind: SubmitKind,
        accesses: &[Access],
        post: impl FnOnce(&Session, Point) -> Result<T>,
    ) -> Result<T> {
        self.submit_then(timeline, kind, accesses, post, |_| ())
            .await
    }

    /// As [`submit_with`](Self::submit_with), and calls `then` once the work has been posted, before
    /// the lock is released.
    #[inline]
    pub(super) async fn submit_then<T>(
        &self,
        timeline: Id,
        kind: SubmitKind,
        accesses: &[Access],
        post: impl FnOnce(&Session, Point) -> Result<T>,
        then: impl Fn(&mut LockedContext<'_>),
    ) -> Result<T> {
        let mut post = Some(post);
        loop {
            self.session.wait_for_room().await;
            let result = {
                let mut locked = self.lock()?;
                let (is_in_retry, each) = (self.context.runtime.is_in_retry(), accesses.iter());
                let result =
                    locked.try_submit(timeline, kind, is_in_retry, each.copied(), &mut post);
                // A checkpoint starts again if other work writes bytes that it has not downloaded
                // yet. If this work is one of its downloads, tell it that these bytes are done.
                if let (Ok(_), Some(checkpoint)) = (&result, &self.checkpoint) {
                    accesses
                        .iter()
                        .for_each(|it| checkpoint.note_submitted(it.span));
                }
                result.inspect(|_| then(&mut locked))
            };
            match result.map_err(|it| *it) {
                Ok(posted) => return Ok(posted),
                Err(SubmitError::Failed(error)) => return self.mark_reported_if_fatal(Err(error)),
                Err(SubmitError::MustWait(Some(reply))) => {
                    let _profile_timer = self.profile_wait("wait", timeline);
                    self.mark_reported_if_fatal(reply.outcome().await)?
                }
                Err(SubmitError::MustWait(None)) => {}
                Err(SubmitError::MustWaitForReplay(point)) => {
                    self.wait_ignoring_failure(timeline, point).await?
                }
            }
        }
    }
}

impl LockedContext<'_> {
    /// Does the steps that the module's documentation lists. It takes the closure out of `post`
    /// only if it gets to the last step, so the caller can try again with the same closure.
    #[inline(always)]
    fn try_submit<T>(
        &mut self,
        timeline: Id,
        kind: SubmitKind,
        is_in_retry: bool,
        accesses: impl Iterator<Item = Access> + Clone,
        post: &mut Option<impl FnOnce(&Session, Point) -> Result<T>>,
    ) -> SubmitResult<T> {
        let tracker = &mut **self;
        let needs_no_preparation = accesses.clone().all(
            #[inline(always)]
            |it| {
                tracker
                    .block(it.span.allocation)
                    .needs_no_preparation(timeline, it.mode)
            },
        );
        match needs_no_preparation {
            true => self.apply_in_flight_limits(timeline, kind)?,
            false => {
                cold_path();
                self.prepare(timeline, kind, accesses.clone())?
            }
        }

        let at = self.next_point(timeline);
        let tracker = &mut **self;
        for access in accesses {
            tracker
                .block(access.span.allocation)
                .uses
                .note(access.mode, at);
        }
        if let SubmitKind::Replay(list) = kind
            && let Some(TrackedObject::List { replays, .. }) = self.get_mut(list)
        {
            replays.note(at);
        }
        // If a recovery discards this work, the stream returns an error. Two kinds of work are
        // exempt: a write from a restore source, which the recovery repeats, and work inside a
        // `retry` closure, for which `retry` is responsible.
        let report_if_discarded = !matches!(kind, SubmitKind::WriteFromSource(_)) && !is_in_retry;
        let post = post.take().expect("work is posted only once");
        let subject = match kind {
            SubmitKind::Launch(id) | SubmitKind::Replay(id) => Some(id),
            _ => None,
        };
        self.record_and_post(
            at,
            subject,
            report_if_discarded,
            #[inline(always)]
            |session, at| Ok(post(session, at)?),
        )
    }

    /// Calls `post`, and records the work at `at`. `subject` is the kernel or list that the work
    /// runs. With `report_if_discarded`, the timeline returns an error after a recovery that
    /// discards the work.
    ///
    /// The record for crash reports is written first, because posting may crash the driver. The
    /// timeline's progress is updated last, because another thread may then wait for this point,
    /// and the work must already be with the backend or in the queue of held work.
    #[inline(always)]
    pub(super) fn record_and_post<T>(
        &mut self,
        at: Point,
        subject: Option<Id>,
        report_if_discarded: bool,
        post: impl FnOnce(&Session, Point) -> T,
    ) -> T {
        let session = self.session;
        let timeline = self.timeline(at.timeline);
        if report_if_discarded {
            timeline.last_seq_to_report = at.seq;
        }
        timeline.submissions.note(at.seq, subject);
        let posted = post(session, at);
        timeline.progress.note_submitted(at.seq);
        posted
    }

    /// Checks the work's memory, posts the internal work that has to come first, and records which
    /// bytes the work is going to write.
    #[inline(never)]
    fn prepare(
        &mut self,
        timeline: Id,
        kind: SubmitKind,
        accesses: impl Iterator<Item = Access>,
    ) -> SubmitResult<()> {
        let accesses: Accesses = accesses.collect();
        // The spans of a strided copy include the gaps between its rows. `exact` has only the rows, so
        // that the gaps don't count as read or written.
        let exact = self.exact_accesses(kind, &accesses);
        let exact = exact.as_deref().unwrap_or(&accesses);
        let needs_checks = |_: &&Access| kind != SubmitKind::GuardDownload;
        let (mut has_guard_writes_to_upload, mut needs_zeroing) = (false, false);
        for &access in accesses.iter().filter(needs_checks) {
            let contents = &self.block(access.span.allocation).contents;
            contents.check_guards(access, Accessor::Work)?;
            needs_zeroing |= contents.needs_zeroing;
            has_guard_writes_to_upload |= contents.first_dirty(access.span).is_some();
        }
        for &access in exact.iter().filter(needs_checks) {
            self.block(access.span.allocation)
                .contents
                .check_lost(access)?;
        }
        if has_guard_writes_to_upload {
            self.upload_all_dirty(timeline, &accesses)?;
        }
        self.apply_in_flight_limits(timeline, kind)?;
        if needs_zeroing {
            self.zero_unless_overwritten(timeline, &accesses);
        }
        // A guard's download needs no ordering: the guard has waited for earlier writers, and its
        // claim refuses later writers of its range. Waiting for writers of other ranges could block
        // on a promise.
        if kind != SubmitKind::GuardDownload {
            self.order_after_others(timeline, &accesses);
        }
        for &access in exact.iter().filter(|it| it.mode != Mode::Read) {
            let contents = &mut self.block(access.span.allocation).contents;
            // An overwrite makes lost bytes readable again. Any write makes a mirror of them stale.
            contents.note_write(access);
            if !matches!(kind, SubmitKind::WriteFromSource(_)) {
                // A recovery must not refill them from a file or function any more.
                contents.saved.note_change(access.span.range());
            }
        }
        Ok(())
    }

    /// Uploads the bytes that guards have written to the mirrors of the work's memory. If the backend
    /// is full, or the stream is at its limit on bytes in flight, it stops early, and returns
    /// `SubmitError::MustWait`.
    fn upload_all_dirty(&mut self, timeline: Id, accesses: &[Access]) -> SubmitResult<()> {
        for &Access { span, .. } in accesses {
            while let Some(dirty) = self.block(span.allocation).contents.first_dirty(span) {
                let wait = self.upload_dirty(timeline, dirty);
                if wait.is_some() || !self.session.is_ready() {
                    return Err(SubmitError::MustWait(wait).into());
                }
            }
        }
        Ok(())
    }

    /// Returns `SubmitError::MustWait` or `SubmitError::MustWaitForReplay` if the caller has to wait and try
    /// again. An upload has to wait if the stream is at its limit on bytes in flight, and a replay may
    /// have to wait for an earlier one of its list. An upload that need not wait is counted towards
    /// that limit.
    #[inline(always)]
    fn apply_in_flight_limits(&mut self, timeline: Id, kind: SubmitKind) -> SubmitResult<()> {
        match kind {
            SubmitKind::Plain
            | SubmitKind::Launch(_)
            | SubmitKind::Strided(_)
            | SubmitKind::GuardDownload => Ok(()),
            SubmitKind::Upload(bytes) | SubmitKind::WriteFromSource(bytes) => {
                // At the limit, this counts nothing, and returns a wait for earlier uploads.
                match self.count_upload(timeline, bytes) {
                    None => Ok(()),
                    wait => Err(SubmitError::MustWait(wait).into()),
                }
            }
            SubmitKind::Replay(list) => {
                let Some(TrackedObject::List { replays, .. }) = self.get(list) else {
                    return Ok(());
                };
                match replays.replay_to_wait_for(timeline, |it| self.may_wait_for_promise(it)) {
                    Some(point) if !self.is_synchronized(point) => self.poll_replay(point),
                    _ => Ok(()),
                }
            }
        }
    }

    /// Returns `MustWaitForReplay` unless the replay at `point` has finished.
    fn poll_replay(&mut self, point: Point) -> SubmitResult<()> {
        let outcome = self.session.poll(point, false);
        outcome.ok_or_else(|| Box::new(SubmitError::MustWaitForReplay(point)))??;
        self.timeline(point.timeline)
            .progress
            .note_synchronized(point);
        Ok(())
    }

    /// Takes the context's next sequence number, for new work on `timeline`.
    #[inline]
    pub(super) fn next_point(&mut self, timeline: Id) -> Point {
        self.seq += 1;
        Point {
            timeline,
            seq: self.seq,
        }
    }
}
