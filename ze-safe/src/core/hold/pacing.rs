//! Pacing: limits how long work waits in a device's hardware queue.
//!
//! i915 starts the time limit of a piece of work when it is submitted, not when it starts to run. A
//! long backlog of short kernels can therefore be cancelled, although none of them hangs. So each
//! engine has a *budget* of a quarter of the limit, and gets only as much work as is expected to
//! fit in that time.
//!
//! The expected durations are measured. Submissions are grouped into batches, and the end of each
//! batch is awaited in the background. Its duration becomes the estimate for each kind of work in
//! it. An estimate rises at once but falls gradually, and a kernel that has not been measured is
//! assumed to be slow.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::queues::FinishTime;
use crate::core::Session;
use crate::protocol::{Inventory, Op, Request, Shape, Step, Work, request};
use crate::report::{Activity, Operation};
use crate::types::{DeviceId, Engine, Id, Point};

/// An engine's budget is the time limit divided by this. The factor allows for work that also waits
/// for a full budget on the other engine, and for work that takes twice its estimate.
const LIMIT_PER_BUDGET: u32 = 4;

/// The most submissions in flight on an engine, however short they are expected to be. This is what
/// bounds the backlog when a kernel suddenly gets slower, because of its arguments.
const MAX_IN_FLIGHT: usize = 64;

/// A full backlog is split into this many batches, so that the device still has work while the host
/// reacts to the end of one.
const BATCHES: u32 = 4;

/// One measurement lowers an estimate by this factor at most.
const DECAY: u32 = 4;

/// The estimated time for each byte of a transfer that has not been measured yet: 250 MB/s.
const BYTE_TIME: Duration = Duration::from_nanos(4);

/// The key of an estimate. Pieces of work with the same key are expected to take about the same
/// time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct WorkKind {
    operation: Operation,
    /// The kernel or the list.
    subject: Option<Id>,
    /// The binary logarithm of its work items or bytes.
    size: u32,
}

impl WorkKind {
    pub(super) fn of_work(work: &Work<'_>) -> Self {
        let activity = work.activity();
        let (Op::Step(Step::Launch(launch)) | Op::Timed { launch, .. }) = &work.op else {
            return Self::new(activity, activity.bytes);
        };
        let product = |sizes: [u32; 3]| {
            sizes
                .map(u64::from)
                .into_iter()
                .fold(1, u64::saturating_mul)
        };
        let items = match launch.shape() {
            Shape::Global(size) => product(size),
            Shape::Groups { count, size } => product(count).saturating_mul(product(size)),
        };
        Self::new(activity, items)
    }

    pub(super) fn of_request(request: &Request<'_>) -> Self {
        let activity = request.activity();
        Self::new(activity, activity.bytes)
    }

    fn new(activity: Activity, size: u64) -> Self {
        Self {
            operation: activity.operation,
            subject: activity.subject,
            size: size.max(1).ilog2(),
        }
    }
}

/// Decides when the paced devices may have more work.
#[derive(Default)]
pub(super) struct Pacer {
    /// The budget of each device, by index. This is empty if no device has a time limit.
    budgets: Vec<Option<Duration>>,
    /// The context and the engine of each paced timeline.
    timelines: FxHashMap<Id, (Id, (DeviceId, Engine))>,
    engines: FxHashMap<(DeviceId, Engine), Backlog>,
}

/// The unfinished work of one engine.
#[derive(Default)]
struct Backlog {
    budget: Duration,
    /// The batch that new work joins.
    open: Option<Batch>,
    /// The batches that are being waited for, oldest first.
    closed: VecDeque<(Batch, FinishTime)>,
    /// When the batch before those finished.
    last_finish: Option<Instant>,
    /// The estimated durations. They are grouped by kernel or list, so that they are quick to
    /// remove when its id is reused.
    estimates: FxHashMap<Option<Id>, FxHashMap<WorkKind, Duration>>,
    /// The timelines whose held work is waiting for room on this engine.
    waiting: Vec<Id>,
    /// Whether a batch has finished since the waiting timelines were last unblocked.
    has_shrunk: bool,
}

/// Consecutive submissions to one engine, whose total duration is measured.
struct Batch {
    started: Instant,
    /// Its last point on each timeline.
    ends: SmallVec<[Point; 2]>,
    work: Vec<WorkKind>,
    expected: Duration,
}

impl Pacer {
    pub(super) fn new(inventory: &Inventory) -> Self {
        let limits = inventory.devices.iter().map(|it| it.request_timeout);
        let budgets = limits.clone().map(|it| Some(it? / LIMIT_PER_BUDGET));
        Self {
            budgets: match limits.flatten().next() {
                Some(_) => budgets.collect(),
                None => Vec::new(),
            },
            ..Self::default()
        }
    }

    pub(super) fn is_enabled(&self) -> bool {
        !self.budgets.is_empty()
    }

    pub(super) fn any_waiting(&self) -> bool {
        self.engines.values().any(|it| !it.waiting.is_empty())
    }

    /// Updates the pacer for a request that creates an object. The id may be a reused one, so the
    /// state of its previous object is removed.
    pub(super) fn before_request(&mut self, request: &Request<'_>) {
        match *request {
            Request::CreateTimeline(request::CreateTimeline {
                id,
                context,
                device,
                engine,
                ..
            }) => match self.budgets.get(device.0 as usize) {
                Some(&Some(budget)) => {
                    self.engines.entry((device, engine)).or_default().budget = budget;
                    self.timelines.insert(id, (context, (device, engine)));
                }
                _ => drop(self.timelines.remove(&id)),
            },
            Request::CreateKernel(request::CreateKernel { id, .. })
            | Request::CreateList(request::CreateList { id, .. }) => {
                for backlog in self.engines.values_mut() {
                    backlog.estimates.remove(&Some(id));
                }
            }
            _ => {}
        }
    }

    /// Closes each open batch that has work on the timeline or context `id`, which is about to be
    /// destroyed. Closing it later would start a wait on a destroyed timeline.
    pub(super) fn before_destroy(&mut self, id: Id, session: &Session) {
        let is_destroyed =
            |end: &Point| end.timeline == id || self.timelines[&end.timeline].0 == id;
        for backlog in self.engines.values_mut() {
            if backlog
                .open
                .iter()
                .flat_map(|it| &it.ends)
                .any(is_destroyed)
            {
                backlog.close_batch(session);
            }
        }
    }

    /// Whether new work may go to the backend now. Work that is already waiting comes first.
    pub(super) fn admits_new(&mut self, timeline: Id, kind: WorkKind, session: &Session) -> bool {
        self.backlog(timeline)
            .is_none_or(|it| it.waiting.is_empty() && it.has_room(kind, session))
    }

    /// Whether held work may go to the backend now. If not, its timeline waits.
    pub(super) fn admits_held(&mut self, timeline: Id, kind: WorkKind, session: &Session) -> bool {
        self.backlog(timeline).is_none_or(|backlog| {
            let has_room = backlog.has_room(kind, session);
            backlog.waiting.extend((!has_room).then_some(timeline));
            has_room
        })
    }

    /// Calls `unblock` with each waiting timeline whose engine has finished some work.
    pub(super) fn unblock_waiting(&mut self, mut unblock: impl FnMut(Id)) {
        for backlog in self.engines.values_mut() {
            backlog.retire_batches();
            if std::mem::take(&mut backlog.has_shrunk) {
                backlog.waiting.drain(..).for_each(&mut unblock);
            }
        }
    }

    /// Counts work that the backend has just been given.
    pub(super) fn note(&mut self, at: Point, kind: WorkKind, session: &Session) {
        let Some(backlog) = self.backlog(at.timeline) else {
            return;
        };
        let expected = backlog.estimate(kind);
        let batch = backlog.open.get_or_insert_with(|| Batch {
            started: Instant::now(),
            ends: SmallVec::new(),
            work: Vec::new(),
            expected: Duration::ZERO,
        });
        batch.ends.retain(|end| end.timeline != at.timeline);
        batch.ends.push(at);
        batch.work.push(kind);
        batch.expected += expected;
        if batch.work.len() >= MAX_IN_FLIGHT / BATCHES as usize
            || batch.expected >= backlog.budget / BATCHES
        {
            backlog.close_batch(session);
        }
    }

    fn backlog(&mut self, timeline: Id) -> Option<&mut Backlog> {
        self.engines.get_mut(&self.timelines.get(&timeline)?.1)
    }
}

impl Backlog {
    /// Whether work of this kind fits in the budget. Any work fits if the engine is idle. If it
    /// doesn't fit, the open batch is closed, so that the release thread is woken as the work in
    /// flight finishes.
    fn has_room(&mut self, kind: WorkKind, session: &Session) -> bool {
        self.retire_batches();
        let batches = self.closed.iter().map(|(batch, _)| batch).chain(&self.open);
        let count: usize = batches.clone().map(|it| it.work.len()).sum();
        let expected: Duration = batches.map(|it| it.expected).sum();
        let fits = count < MAX_IN_FLIGHT && expected + self.estimate(kind) <= self.budget;
        if count > 0 && !fits {
            self.close_batch(session);
            return false;
        }
        true
    }

    fn estimate(&self, kind: WorkKind) -> Duration {
        let known = self.estimates.get(&kind.subject);
        let estimate = match (kind.operation, known.and_then(|it| it.get(&kind))) {
            (Operation::Order, _) => Duration::ZERO,
            (_, Some(measured)) => *measured,
            (Operation::Launch | Operation::Replay | Operation::Raw, None) => self.budget,
            (_, None) => BYTE_TIME * 2u32.saturating_pow(kind.size),
        };
        estimate.min(self.budget)
    }

    /// Ends the open batch, and starts waiting for it in the background.
    fn close_batch(&mut self, session: &Session) {
        if let Some(batch) = self.open.take() {
            let finished = session.watch_finish(&batch.ends);
            self.closed.push_back((batch, finished));
        }
    }

    /// Removes the batches that have finished, and updates the estimates from their durations.
    fn retire_batches(&mut self) {
        while let Some(&finished) = self.closed.front().and_then(|(_, time)| time.get())
            && let Some((batch, _)) = self.closed.pop_front()
        {
            let started = self
                .last_finish
                .map_or(batch.started, |it| it.max(batch.started));
            let duration = finished.saturating_duration_since(started);
            (self.last_finish, self.has_shrunk) = (Some(finished.max(started)), true);
            let mut counts = FxHashMap::<WorkKind, u32>::default();
            for kind in batch.work {
                *counts.entry(kind).or_default() += 1;
            }
            // Only the whole batch is timed, so each kind of work in it is assumed to have taken
            // all of that time.
            for (kind, count) in counts {
                let estimate = (duration / count).max(self.estimate(kind) / DECAY);
                let known = self.estimates.entry(kind.subject).or_default();
                known.insert(kind, estimate);
            }
        }
    }
}
