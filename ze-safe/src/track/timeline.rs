//! Streams and queues, as sequences of numbered work.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::task::{self, Poll, ready};

use parking_lot::Mutex;

use super::{Call, Garbage, Kind, Locked, Object};
use crate::info::Engine;
use crate::seam::{DeviceId, Id, Op, Pace, Point, Request, TimelineKind};
use crate::session::{Answer, Session, block_on, done};
use crate::{Context, Error, Result};

/// Uploads are marked at this interval, and wait once `STAGING_MARKS` marks are pending. That
/// bounds a stream's staging to 16 MiB.
const STAGING_INTERVAL: u64 = 4 << 20;
const STAGING_MARKS: usize = 3;

/// The owner of a timeline, shared by a stream or queue and its events.
#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) context: Context,
    pub(crate) id: Id,
    pub(crate) engine: Engine,
    pub(super) progress: Arc<Progress>,
    /// A wait that was given up. Polling with a time-out takes it up again, so that requests don't
    /// pile up behind a long kernel.
    abandoned: Mutex<Option<(Point, Answer<()>)>>,
}

/// What can be read without the context's lock.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// The number of the last work posted in this session, or zero.
    submitted: AtomicU64,
    /// All work up to this number is known to have finished.
    pub(super) completed: Arc<AtomicU64>,
    /// The thread that submitted last.
    submitter: AtomicUsize,
    /// Whether a future has used the timeline. Tasks share threads, so the thread then says nothing
    /// about who knows of a recovery.
    used_by_tasks: AtomicBool,
    /// The last session that ended with work in flight here, and the last whose end the user has
    /// heard of.
    interrupted: AtomicU64,
    told: AtomicU64,
    interruption: Mutex<Option<Error>>,
}

/// What the tracker knows about a timeline.
#[derive(Debug)]
pub(crate) struct TimelineState {
    pub(super) device: DeviceId,
    pub(super) engine: Engine,
    pub(super) kind: TimelineKind,
    pub(super) label: Option<String>,
    pub(super) progress: Arc<Progress>,
    /// The last point of each other timeline that it has been told to wait for.
    awaited: Vec<Point>,
    /// Bytes uploaded since the last of `staging_marks`.
    staged: u64,
    staging_marks: VecDeque<Point>,
}

impl Timeline {
    pub(crate) async fn new(
        context: &Context,
        engine: Engine,
        kind: TimelineKind,
        pace: Pace,
    ) -> Result<Self> {
        let (call, device) = (context.scope.call(pace), context.device.id);
        if kind == TimelineKind::Queue {
            call.service(device).await?;
        }
        let (id, progress) = call
            .create_timeline(device, engine, kind, |_, _| ())
            .await?;
        Ok(Self {
            context: context.clone(),
            id,
            engine,
            progress,
            abandoned: Mutex::default(),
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
        if let Some(outcome) = call.session.try_wait(point) {
            call.tell(outcome)?;
            self.progress
                .completed
                .fetch_max(point.seq, Ordering::AcqRel);
            return Ok(());
        }
        let earlier = self
            .abandoned
            .lock()
            .take_if(|(at, answer)| *at == point && answer.is_pending());
        let answer = earlier.map_or_else(
            || {
                self.progress
                    .request_wait(&call.session, point, true, call.pace)
            },
            |(_, answer)| answer,
        );
        call.tell(
            Wait {
                timeline: self,
                point,
                answer: Some(answer),
            }
            .await,
        )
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
            .lock()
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

impl Progress {
    #[inline]
    pub(super) fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn submit(&self, seq: u64) {
        self.submitted.store(seq, Ordering::Release);
        self.submitter.store(this_thread(), Ordering::Relaxed);
    }

    pub(super) fn last(&self, timeline: Id) -> Option<Point> {
        let seq = self.submitted.load(Ordering::Acquire);
        (seq > 0).then_some(Point { timeline, seq })
    }

    fn request_wait(
        &self,
        session: &Session,
        point: Point,
        inherit: bool,
        pace: Pace,
    ) -> Answer<()> {
        let completed = Arc::clone(&self.completed);
        session.request(&Request::Wait { point, inherit }, pace, move |reply| {
            done(reply)?;
            completed.fetch_max(point.seq, Ordering::AcqRel);
            Some(())
        })
    }

    /// Notes whether an error that goes to the user gives the news of a session's end.
    #[cold]
    pub(super) fn note_told(&self, error: &Error, generation: u64) {
        if error.report().is_some() {
            self.told(generation);
        }
    }

    fn told(&self, generation: u64) {
        self.told.fetch_max(generation, Ordering::AcqRel);
    }

    /// Whether the user has yet to hear that a recovery dropped work here.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.interrupted.load(Ordering::Acquire) > self.told.load(Ordering::Acquire)
    }

    #[inline]
    fn report_interruption(&self) -> Result<()> {
        if !self.has_news() {
            return Ok(());
        }
        self.told(self.interrupted.load(Ordering::Acquire));
        self.interruption.lock().clone().map_or(Ok(()), Err)
    }

    /// Ends the timeline's life in a session that `error` ended. The thread that asked for the
    /// recovery knows of that; any other has to hear that its work was dropped.
    pub(super) fn interrupt(&self, generation: u64, error: &Error) {
        let submitted = self.submitted.swap(0, Ordering::AcqRel);
        let knows = self.submitter.load(Ordering::Relaxed) == this_thread()
            && !self.used_by_tasks.load(Ordering::Relaxed);
        if submitted > self.completed() && !knows {
            *self.interruption.lock() = Some(error.clone());
            self.interrupted.store(generation, Ordering::Release);
        }
    }
}

/// A number that no other thread has, or has had. An address would pass to a later thread.
#[inline]
fn this_thread() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|&number| number)
}

impl TimelineState {
    pub(super) fn request(&self, id: Id, context: Id) -> Request<'static> {
        Request::CreateTimeline {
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
        session
            .health
            .journal
            .lock()
            .add_timeline(id, self.label.clone(), completed);
    }

    /// Notes a wait for `point`, and tells whether it is news.
    pub(super) fn learn(&mut self, point: Point) -> bool {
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

impl Call<'_> {
    async fn create_timeline(
        &self,
        device: DeviceId,
        engine: Engine,
        kind: TimelineKind,
        then: impl FnOnce(&mut Locked<'_>, Id),
    ) -> Result<(Id, Arc<Progress>)> {
        let progress = Arc::<Progress>::default();
        let mut state = Box::new(TimelineState {
            device,
            engine,
            kind,
            label: None,
            progress: Arc::clone(&progress),
            awaited: Vec::new(),
            staged: 0,
            staging_marks: VecDeque::new(),
        });
        let (owned, ()) = self
            .create(|id| state.request(id, self.scope.id), done)
            .await?;
        let mut locked = self.lock()?;
        state.start(&self.session, owned.id(), locked.seq);
        let id = locked.adopt(owned, Object::Timeline(state));
        locked.timelines.push(id);
        then(&mut locked, id);
        Ok((id, progress))
    }

    /// The stream for a device's work that belongs to none of the user's streams.
    pub(crate) async fn service(&self, device: DeviceId) -> Result<Id> {
        loop {
            let found = self.lock()?.service(device);
            if let Some(id) = found {
                return Ok(id);
            }
            let enrol = |locked: &mut Locked<'_>, id| match locked.service(device) {
                Some(_) => locked.retire(id),
                None => locked.services.push((device, id)),
            };
            self.create_timeline(device, Engine::Compute, TimelineKind::Stream, enrol)
                .await?;
        }
    }

    /// Waits for all the context's work so far, whether or not it fails.
    pub(crate) async fn drain(&self) -> Result<()> {
        self.session.room().await;
        let answers: Vec<_> = {
            let mut locked = self.lock()?;
            let ids = locked.timelines.clone();
            let wait = |id| {
                let progress = &locked.timeline(id).progress;
                Some(progress.request_wait(&self.session, progress.last(id)?, false, Pace::Async))
            };
            ids.into_iter().filter_map(wait).collect()
        };
        for answer in answers {
            answer.await?;
        }
        self.lock().map(drop)
    }
}

impl Locked<'_> {
    fn service(&self, device: DeviceId) -> Option<Id> {
        self.services
            .iter()
            .find(|it| it.0 == device)
            .map(|it| it.1)
    }

    /// The stream that does the housekeeping for work on `timeline`.
    pub(super) fn stream_for(&mut self, timeline: Id) -> Id {
        let &mut TimelineState { kind, device, .. } = self.timeline(timeline);
        match kind {
            TimelineKind::Stream => timeline,
            TimelineKind::Queue => self
                .service(device)
                .expect("a queue is made after its service stream"),
        }
    }

    /// Starts a wait for any timeline's point, unless it is known to be reached.
    pub(super) fn watch(&mut self, point: Point) -> Option<Answer<()>> {
        let session = self.session;
        let pending = !self.is_reached(point);
        pending.then(|| {
            self.timeline(point.timeline)
                .progress
                .request_wait(session, point, false, Pace::Async)
        })
    }

    /// Counts an upload against a stream's staging, or gives what to wait for first.
    pub(super) fn reserve_staging(&mut self, stream: Id, bytes: u64) -> Option<Answer<()>> {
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
            Some(point) if !self.is_reached(point) && self.session.health.check().is_ok() => {
                let bin = Arc::clone(&self.scope.bin);
                self.session.request_with(
                    &Request::Wait {
                        point,
                        inherit: false,
                    },
                    Pace::Async,
                    move |reply| {
                        let idle = reply.is_ok();
                        if idle {
                            progress.completed.fetch_max(point.seq, Ordering::AcqRel);
                        }
                        // Any other error would only repeat. The context takes the timeline along.
                        if idle
                            || reply.is_err_and(|it| {
                                it.report().is_some() || matches!(it, Error::Unsignalled)
                            })
                        {
                            bin.push(Garbage::Timeline(id));
                        }
                        Ok(())
                    },
                );
            }
            _ => {
                self.timelines.retain(|&it| it != id);
                self.session.health.journal.lock().forget(id);
                self.destroy(id);
            }
        }
    }
}
