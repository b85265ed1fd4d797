//! The held work of each timeline, and what it waits for.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::PromiseState;
use super::pacing::WorkKind;
use crate::protocol::{Request, Responder};
use crate::types::{Id, Point};

/// One held item.
pub(super) enum Action {
    /// Holds the later items until the promise is kept.
    AwaitPromise(Arc<PromiseState>),
    /// Work for the backend, which may have to come after a point of another timeline.
    Work {
        encoded: Vec<u8>,
        after: Option<Point>,
        kind: WorkKind,
    },
    /// A download or a wait. It loses its responder if a promise holds it up for too long.
    Request {
        request: Request<'static>,
        asked: Instant,
        responder: Option<Responder>,
    },
    /// Lets another timeline go on, which waits for the item before this one.
    Unblock(Id),
    /// Gives up a share in a clean-up.
    Clean(#[expect(dead_code, reason = "it is held for its destructor")] Arc<Cleanup>),
}

/// Calls a function when it is dropped.
pub(super) struct Cleanup(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Cleanup {
    pub(super) fn new(function: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(function)))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        if let Some(function) = self.0.take() {
            function();
        }
    }
}

/// Is set to the time at which the device was seen to finish some work.
pub(super) type FinishTime = Arc<OnceLock<Instant>>;

/// What a timeline's first item waits for, other than the pacer.
enum Blocker {
    /// A promise, and when the device finished the work before it, once somebody has asked.
    Promise(Option<FinishTime>),
    /// Held work of this timeline.
    Timeline(Id),
}

struct Queue {
    /// The items, by their sequence numbers and then by age.
    items: VecDeque<(u64, Action)>,
    /// The backend has all the timeline's work up to this number.
    released: u64,
    blocker: Option<Blocker>,
    /// No request among the items is older than this.
    oldest_request: Option<Instant>,
}

/// The queues of the timelines that have held work.
#[derive(Default)]
pub(super) struct Queues {
    queues: FxHashMap<Id, Queue>,
    /// The timelines whose first item is not known to be blocked. They take turns, and the first
    /// stays here while its item goes to the backend.
    ready: VecDeque<Id>,
    /// The timelines that each promise blocks, by the promise's address.
    behind_promises: FxHashMap<usize, Vec<Id>>,
    len: usize,
}

impl Queues {
    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// The number of items.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn any_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(super) fn has(&self, timeline: Id) -> bool {
        self.queues.contains_key(&timeline)
    }

    pub(super) fn is_held(&self, point: Point) -> bool {
        self.last_released(point) != point
    }

    pub(super) fn last_released(&self, Point { timeline, seq }: Point) -> Point {
        let queue = self.queues.get(&timeline);
        let seq = queue.map_or(seq, |queue| seq.min(queue.released));
        Point { timeline, seq }
    }

    /// A point behind all the items of each queue.
    pub(super) fn ends(&self) -> Vec<Point> {
        let end = |(&timeline, queue): (&Id, &Queue)| {
            let last = queue.items.back().map_or(0, |(seq, _)| *seq);
            let seq = last.max(queue.released + 1);
            Point { timeline, seq }
        };
        self.queues.iter().map(end).collect()
    }

    /// Adds a timeline's newest work.
    pub(super) fn push(&mut self, at: Point, action: Action) {
        self.queues.entry(at.timeline).or_insert_with(|| {
            self.ready.push_back(at.timeline);
            Queue {
                items: VecDeque::new(),
                released: at.seq - 1,
                blocker: None,
                oldest_request: None,
            }
        });
        self.insert(at, action);
    }

    /// Adds an item right behind the work at a held point.
    pub(super) fn insert(&mut self, point: Point, action: Action) {
        let queue = self.queue(point.timeline);
        if let Action::Request { asked, .. } = action {
            queue.oldest_request.get_or_insert(asked);
        }
        let place = queue.items.partition_point(|(seq, _)| *seq <= point.seq);
        queue.items.insert(place, (point.seq, action));
        self.len += 1;
    }

    pub(super) fn unblock(&mut self, timeline: Id) {
        self.queue(timeline).blocker = None;
        self.ready.push_back(timeline);
    }

    pub(super) fn unblock_behind(&mut self, promise: &Arc<PromiseState>) {
        let blocked = self.behind_promises.remove(&Arc::as_ptr(promise).addr());
        for timeline in blocked.into_iter().flatten() {
            self.unblock(timeline);
        }
    }

    /// Takes the next item that can go to the backend. [`finish`](Self::finish) has to follow.
    ///
    /// `admits` is the pacer. If it refuses a timeline's work, it unblocks that timeline later.
    pub(super) fn take_next(
        &mut self,
        mut admits: impl FnMut(Id, WorkKind) -> bool,
    ) -> Option<(Point, Action)> {
        while let Some(&timeline) = self.ready.front() {
            let (_, first) = self.queues[&timeline].items.front()?;
            let blocker = match first {
                Action::AwaitPromise(promise) if !promise.is_kept() => {
                    let address = Arc::as_ptr(promise).addr();
                    let blocked = self.behind_promises.entry(address).or_default();
                    blocked.push(timeline);
                    Some(Blocker::Promise(None))
                }
                &Action::Work {
                    after: Some(point), ..
                } if self.is_held(point) => {
                    self.insert(point, Action::Unblock(timeline));
                    Some(Blocker::Timeline(point.timeline))
                }
                _ if first.kind().is_some_and(|kind| !admits(timeline, kind)) => None,
                _ => {
                    let (seq, action) = self.queue(timeline).items.pop_front()?;
                    self.len -= 1;
                    return Some((Point { timeline, seq }, action));
                }
            };
            self.queue(timeline).blocker = blocker;
            self.ready.pop_front();
        }
        None
    }

    /// Notes that the backend has the item that was taken last.
    pub(super) fn finish(&mut self, Point { timeline, seq }: Point) {
        self.ready.pop_front();
        let queue = self.queue(timeline);
        queue.released = queue.released.max(seq);
        match queue.items.is_empty() {
            true => drop(self.queues.remove(&timeline)),
            false => self.ready.push_back(timeline),
        }
    }

    /// Takes the responders of the requests that a promise has held up for `limit`.
    ///
    /// That time starts when the device has finished the work before the promise, which `watch`
    /// finds out. Waiting for that work also shows if it hangs.
    pub(super) fn take_expired(
        &mut self,
        limit: Duration,
        mut watch: impl FnMut(Point) -> FinishTime,
    ) -> Vec<Responder> {
        let mut suspects = Vec::new();
        for (&timeline, queue) in &mut self.queues {
            if let Some(Blocker::Promise(reached)) = &mut queue.blocker {
                let seq = queue.released;
                reached.get_or_insert_with(|| watch(Point { timeline, seq }));
            }
            if queue.oldest_request.is_some_and(|it| it.elapsed() >= limit) {
                suspects.push(timeline);
            }
        }
        suspects.retain(|&it| self.stopped_at(it).is_some_and(|it| it.elapsed() >= limit));

        let mut expired = Vec::new();
        for timeline in suspects {
            let queue = self.queue(timeline);
            queue.oldest_request = None;
            for (_, action) in &mut queue.items {
                match action {
                    Action::Request {
                        asked, responder, ..
                    } if asked.elapsed() >= limit => expired.extend(responder.take()),
                    Action::Request { asked, .. } => {
                        let oldest = queue.oldest_request.map_or(*asked, |it| it.min(*asked));
                        queue.oldest_request = Some(oldest);
                    }
                    _ => {}
                }
            }
        }
        expired
    }

    /// Since when a promise has been all that keeps a timeline from going on.
    fn stopped_at(&self, mut timeline: Id) -> Option<Instant> {
        // Each step leads to earlier work, so there is no cycle.
        loop {
            match self.queues.get(&timeline)?.blocker.as_ref()? {
                Blocker::Promise(reached) => return reached.as_ref()?.get().copied(),
                Blocker::Timeline(other) => timeline = *other,
            }
        }
    }

    /// All the items, in no particular order.
    pub(super) fn into_actions(self) -> impl Iterator<Item = Action> {
        let items = self.queues.into_values().flat_map(|queue| queue.items);
        items.map(|(_, action)| action)
    }

    fn queue(&mut self, timeline: Id) -> &mut Queue {
        let queue = self.queues.get_mut(&timeline);
        queue.expect("a timeline keeps its queue while it has held items")
    }
}

impl Action {
    /// The kind of work that this gives the device, if any.
    pub(super) fn kind(&self) -> Option<WorkKind> {
        match self {
            Self::Work { kind, .. } => Some(*kind),
            Self::Request {
                request: request @ Request::Download(_),
                responder: Some(_),
                ..
            } => Some(WorkKind::of_request(request)),
            _ => None,
        }
    }
}
