//! Putting work on a timeline: check its memory, order it, number it, post it.

use smallvec::SmallVec;

use super::block::Accessor;
use super::call::TrackerLock;
use super::{CallState, ContextShared, LockedContext, TimelineHandle, TrackedObject};
use crate::core::{ReplyFuture, Session, block_on};
use crate::protocol::{Access, Mode, Op, WaitMode};
use crate::types::{Error, Id, Point, Result};

/// The memory that one piece of work uses.
pub(super) type Accesses = SmallVec<[Access; 16]>;

/// What sets a piece of work apart for the tracker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SubmitKind {
    Plain,
    /// Runs this kernel.
    Launch(Id),
    /// Moves this many bytes through the backend's staging.
    Staged(u64),
    /// As `Staged`, and writes just what the span's registered reload gives.
    Reload(u64),
    /// Reads for a guard, within that guard's claim.
    Fetch,
    /// Replays this list, which has to be idle first.
    Replay(Id),
}

/// Why an attempt under the lock came to nothing.
enum SubmitError {
    /// Boxed, so that a success doesn't move all the bytes of an error.
    Failed(Box<Error>),
    /// Something else was posted first, or has to be waited for.
    Retry(Option<ReplyFuture<()>>),
    /// The list's last replay is not known to have finished.
    Running(Point),
}

impl From<Error> for SubmitError {
    #[cold]
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

impl ContextShared {
    /// Runs `work` under the lock, with no [`CallState`] and no future, if the lock is free and the backend
    /// is healthy and has room. Launches, allocations and drops nearly always find that so.
    ///
    /// The lock is merely tried, since its holder may be a recovery, or a thread that a fork has left
    /// behind.
    #[inline(always)]
    pub(crate) fn at_once<T>(&self, work: impl FnOnce(&mut LockedContext<'_>) -> T) -> Option<T> {
        let mut tracker = self.tracker.try_lock()?;
        // Moved out and back, which unlike a clone takes no atomic operation.
        let session = tracker.current.take_if(|session| session.is_ready())?;
        let outcome = {
            let mut locked = LockedContext {
                shared: self,
                session: &session,
                tracker: TrackerLock::Lent(&mut tracker),
            };
            locked.collect();
            work(&mut locked)
        };
        tracker.current = Some(session);
        Some(outcome)
    }
}

impl TimelineHandle {
    /// Blocks for [`submit_at`](Self::submit_at), and takes no future if nothing is in the way.
    #[inline(always)]
    pub(crate) fn submit_with<T>(
        &self,
        kind: SubmitKind,
        accesses: impl Iterator<Item = Access> + Clone,
        admit: impl Fn(&Session) -> Result<()>,
        emit: impl FnOnce(&Session, Point) -> Result<T>,
    ) -> Result<T> {
        let mut emit = Some(emit);
        let attempt = self.shared.at_once(
            #[inline(always)]
            |locked| {
                if self.progress.has_unreported_loss() || admit(locked.session).is_err() {
                    return Err(SubmitError::Retry(None));
                }
                let attempt = locked.attempt(self.id, kind, accesses.clone(), &mut emit);
                if let Err(SubmitError::Failed(error)) = &attempt {
                    self.progress.note_told(error, locked.session.generation);
                }
                attempt
            },
        );
        match attempt {
            Some(Ok(posted)) => Ok(posted),
            Some(Err(SubmitError::Failed(error))) => Err(*error),
            Some(Err(_)) | None => {
                let emit = emit.expect("work that isn't posted keeps its `emit`");
                self.wait_and_submit(kind, accesses, admit, emit)
            }
        }
    }

    #[inline(never)]
    fn wait_and_submit<T>(
        &self,
        kind: SubmitKind,
        accesses: impl Iterator<Item = Access> + Clone,
        admit: impl Fn(&Session) -> Result<()>,
        emit: impl FnOnce(&Session, Point) -> Result<T>,
    ) -> Result<T> {
        let accesses: Accesses = accesses.collect();
        block_on(|wait_mode| self.submit_with_async(wait_mode, kind, &accesses, admit, emit))
    }

    /// [`Call::submit_with`] on this timeline, if `admit` accepts the session.
    pub(crate) async fn submit_with_async<T>(
        &self,
        wait_mode: WaitMode,
        kind: SubmitKind,
        accesses: &[Access],
        admit: impl Fn(&Session) -> Result<()>,
        emit: impl FnOnce(&Session, Point) -> Result<T>,
    ) -> Result<T> {
        let call = self.call(wait_mode)?;
        admit(&call.session)?;
        call.submit_with(self.id, kind, accesses, emit).await
    }
}

impl CallState<'_> {
    /// Submits an operation that names its own memory.
    #[inline]
    pub(crate) async fn submit(&self, timeline: Id, kind: SubmitKind, op: Op<'_>) -> Result<Point> {
        let mut accesses = Accesses::new();
        op.for_each_access(|access| accesses.push(access));
        self.submit_with(timeline, kind, &accesses, |session, at| {
            session.post_work(at, op)
        })
        .await
    }

    /// Submits work that makes `accesses`. `emit` hands it to the backend, under the lock.
    #[inline]
    pub(crate) async fn submit_with<T>(
        &self,
        timeline: Id,
        kind: SubmitKind,
        accesses: &[Access],
        emit: impl FnOnce(&Session, Point) -> Result<T>,
    ) -> Result<T> {
        let mut emit = Some(emit);
        loop {
            self.session.wait_for_room().await;
            let attempt = self
                .lock()?
                .attempt(timeline, kind, accesses.iter().copied(), &mut emit);
            match attempt {
                Ok(posted) => return Ok(posted),
                Err(SubmitError::Failed(error)) => return self.note_reported(Err(*error)),
                Err(SubmitError::Retry(Some(answer))) => self.note_reported(answer.await)?,
                Err(SubmitError::Retry(None)) => {}
                Err(SubmitError::Running(point)) => self.outwait(timeline, point).await?,
            }
        }
    }
}

impl LockedContext<'_> {
    #[inline(always)]
    fn attempt<T>(
        &mut self,
        timeline: Id,
        kind: SubmitKind,
        accesses: impl Iterator<Item = Access> + Clone,
        emit: &mut Option<impl FnOnce(&Session, Point) -> Result<T>>,
    ) -> Result<T, SubmitError> {
        let tracker = &mut **self;
        let is_routine = accesses.clone().all(
            #[inline(always)]
            |it| tracker.block(it.span.memory).is_routine(timeline, it.mode),
        );
        match is_routine {
            true => self.hold_back(timeline, kind)?,
            false => self.prepare(timeline, kind, accesses.clone())?,
        }

        let at = self.next_point(timeline);
        let tracker = &mut **self;
        for access in accesses {
            tracker.block(access.span.memory).uses.note(access.mode, at);
        }
        if let SubmitKind::Replay(list) = kind
            && let Some(TrackedObject::List { last_replay, .. }) = self.get_mut(list)
        {
            *last_replay = Some(at);
        }
        let emit = emit.take().expect("work is posted once");
        let subject = match kind {
            SubmitKind::Launch(id) | SubmitKind::Replay(id) => Some(id),
            _ => None,
        };
        self.hand_over(
            at,
            subject,
            #[inline(always)]
            |session, at| Ok(emit(session, at)?),
        )
    }

    /// Has `emit` post the work at a point. A report must know of the work before the backend does,
    /// and a wait only after.
    #[inline(always)]
    pub(super) fn hand_over<T>(
        &mut self,
        at: Point,
        subject: Option<Id>,
        emit: impl FnOnce(&Session, Point) -> T,
    ) -> T {
        let session = self.session;
        let timeline = self.timeline(at.timeline);
        timeline.trail.note(at.seq, subject);
        let posted = emit(session, at);
        timeline.progress.submit(at.seq);
        posted
    }

    /// Checks work whose memory is not routine, posts what has to come first, and notes its writes.
    #[inline(never)]
    fn prepare(
        &mut self,
        timeline: Id,
        kind: SubmitKind,
        accesses: impl Iterator<Item = Access>,
    ) -> Result<(), SubmitError> {
        let accesses: Accesses = accesses.collect();
        let (mut dirty, mut needs_zeroing) = (None, false);
        for &access in accesses.iter().filter(|_| kind != SubmitKind::Fetch) {
            let contents = &self.block(access.span.memory).contents;
            contents.check(access, Accessor::Work)?;
            needs_zeroing |= contents.needs_zeroing;
            dirty = dirty.or_else(|| contents.host.as_ref()?.first_dirty(access.span));
        }
        if let Some(span) = dirty {
            return Err(SubmitError::Retry(self.flush(timeline, span)));
        }
        self.hold_back(timeline, kind)?;
        if needs_zeroing {
            self.zero_unless_overwritten(timeline, &accesses);
        }
        // A guard has waited for the earlier writers, and keeps later ones out of its range. Those of
        // other ranges may be behind a promise.
        if kind != SubmitKind::Fetch {
            self.order_after_others(timeline, &accesses);
        }
        for &access in accesses.iter().filter(|it| it.mode != Mode::Read) {
            let contents = &mut self.block(access.span.memory).contents;
            contents.note_write(access);
            if !matches!(kind, SubmitKind::Reload(_)) {
                contents.saves.note_change(access.span.range());
            }
        }
        Ok(())
    }

    /// Sets work of this kind back if something has to finish before it can be posted.
    #[inline(always)]
    fn hold_back(&mut self, timeline: Id, kind: SubmitKind) -> Result<(), SubmitError> {
        match kind {
            SubmitKind::Plain | SubmitKind::Launch(_) | SubmitKind::Fetch => Ok(()),
            SubmitKind::Staged(bytes) | SubmitKind::Reload(bytes) => {
                match self.reserve_staging(timeline, bytes) {
                    None => Ok(()),
                    answer => Err(SubmitError::Retry(answer)),
                }
            }
            SubmitKind::Replay(list) => match self.get(list) {
                Some(&TrackedObject::List {
                    last_replay: Some(point),
                    ..
                }) if !self.is_reached(point) => self.await_replay(point),
                _ => Ok(()),
            },
        }
    }

    /// Sets a replay back unless the last one, at `point`, proves to have finished.
    fn await_replay(&mut self, point: Point) -> Result<(), SubmitError> {
        let outcome = self.session.try_wait(point, false, WaitMode::Async);
        outcome.ok_or(SubmitError::Running(point))??;
        self.timeline(point.timeline).progress.reach(point);
        Ok(())
    }

    #[inline]
    pub(super) fn next_point(&mut self, timeline: Id) -> Point {
        self.seq += 1;
        Point {
            timeline,
            seq: self.seq,
        }
    }
}
