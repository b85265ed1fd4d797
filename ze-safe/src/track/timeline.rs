//! Streams and queues, as sequences of numbered work.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{self, Poll, ready};

use parking_lot::Mutex;

use super::progress::Progress;
use super::{Call, Garbage, Kind, Locked};
use crate::seam::{Id, Op, Pace, Point, TimelineKind};
use crate::session::{Answer, Session, block_on};
use crate::{Context, Engine, Error, Result};

/// The owner of a timeline, shared by a stream or queue and its events.
#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) context: Context,
    pub(crate) id: Id,
    pub(crate) engine: Engine,
    pub(super) progress: Arc<Progress>,
    /// A wait that was given up. Polling with a time-out takes it up again, so that requests don't
    /// pile up behind a long kernel, and an answer that comes between two polls is not lost.
    abandoned: Mutex<Option<(Point, Answer<()>)>>,
    /// A queue's own stream, which zeroes and uploads for its replays. If queues shared one, a replay
    /// behind a promise would hold up the others.
    _housekeeper: Option<Box<Timeline>>,
}

impl Timeline {
    pub(crate) async fn new(
        context: &Context,
        engine: Engine,
        kind: TimelineKind,
        pace: Pace,
    ) -> Result<Self> {
        let housekeeper = match kind {
            TimelineKind::Stream => None,
            TimelineKind::Queue => {
                let stream = Self::create(context, Engine::Compute, None, pace);
                Some(Box::new(stream.await?))
            }
        };
        Self::create(context, engine, housekeeper, pace).await
    }

    /// Creates a queue if there is a stream for its housekeeping, and otherwise a stream.
    async fn create(
        context: &Context,
        engine: Engine,
        housekeeper: Option<Box<Self>>,
        pace: Pace,
    ) -> Result<Self> {
        let kind = match housekeeper {
            Some(_) => TimelineKind::Queue,
            None => TimelineKind::Stream,
        };
        let stream = housekeeper.as_ref().map(|it| it.id);
        let link = |locked: &mut Locked<'_>, id| locked.timeline(id).housekeeper = stream;
        let call = context.scope.call(pace);
        let (id, progress) = call
            .create_timeline(context.device.id, engine, kind, link)
            .await?;
        Ok(Self {
            context: context.clone(),
            id,
            engine,
            progress,
            abandoned: Mutex::default(),
            _housekeeper: housekeeper,
        })
    }

    /// Begins an operation, unless the user has yet to hear that a recovery dropped work here.
    #[inline]
    pub(crate) fn call(&self, pace: Pace) -> Result<Call<'_>> {
        let mut call = self.context.scope.call(pace);
        call.audience = Some(&self.progress);
        if pace == Pace::Async {
            self.progress.used_by_tasks.store(true, Ordering::Relaxed);
        }
        self.progress.report_interruption()?;
        Ok(call)
    }

    /// Submits an operation that moves nothing through staging.
    pub(crate) fn submit(&self, op: Op<'_>) -> Result<()> {
        block_on(|pace| async move {
            self.call(pace)?
                .submit(self.id, Kind::Plain, op)
                .await
                .map(drop)
        })
    }

    /// Blocks for all the work so far, and fails if that did.
    #[inline]
    pub(crate) fn block(&self) -> Result<()> {
        let last = |_: &Session| self.last().filter(|_| !self.progress.has_news());
        self.glance(last)
            .unwrap_or_else(|| block_on(|pace| self.synchronize(pace)))
    }

    /// The outcome of a [`wait`](Self::wait), if one look with no [`Call`] and no future shows it, and
    /// it is not the session's end.
    #[inline(always)]
    pub(crate) fn glance(
        &self,
        point: impl FnOnce(&Session) -> Option<Point>,
    ) -> Option<Result<()>> {
        let glance = |Locked { session, .. }: &mut Locked<'_>| {
            let point = point(session)?;
            match session.try_wait(point, true, Pace::Async)? {
                Ok(()) => Some(Ok(point)),
                Err(_) if session.health.has_failed() => None,
                Err(error) => Some(Err(Box::new(error))),
            }
        };
        Some(match self.context.scope.at_once(glance)?? {
            Ok(point) => {
                self.progress.reach(point);
                Ok(())
            }
            Err(error) => Err(*error),
        })
    }

    /// Waits for all the work so far, and fails if that did.
    pub(crate) async fn synchronize(&self, pace: Pace) -> Result<()> {
        let call = self.call(pace)?;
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
    pub(crate) async fn wait(&self, call: &Call<'_>, point: Point) -> Result<()> {
        call.session.room().await;
        call.check()?;
        let answer = match self.resume(point, call.pace) {
            Some(answer) => answer,
            None => {
                if let Some(outcome) = call.session.try_wait(point, true, call.pace) {
                    call.tell(outcome)?;
                    self.progress.reach(point);
                    return Ok(());
                }
                self.progress.request_wait(&call.session, point, true)
            }
        };
        call.tell(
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
    fn resume(&self, point: Point, pace: Pace) -> Option<Answer<()>> {
        if pace == Pace::Blocking(None) {
            return None;
        }
        // The promise that an earlier wait gave up on may have been kept since.
        let is_stale = |error: &Error| matches!(error, Error::Unsignalled);
        let fits =
            |(at, answer): &mut (Point, Answer<()>)| *at == point && !answer.is_err_and(is_stale);
        Some(self.abandoned.lock().take_if(fits)?.1)
    }

    pub(crate) fn set_label(&self, label: String) {
        let scope = &self.context.scope;
        let mut tracker = scope.tracker.lock();
        tracker.timeline(self.id).label = Some(label.clone());
        scope
            .runtime
            .session()
            .health
            .journal
            .set_label(self.id, label);
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        self.context.scope.discard(Garbage::Timeline(self.id));
    }
}

struct Wait<'a> {
    timeline: &'a Timeline,
    point: Point,
    answer: Option<Answer<()>>,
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
