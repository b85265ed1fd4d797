//! The queue of held items for each timeline, and what blocks each queue.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::PromiseState;
use super::estimates::WorkKind;
use crate::protocol::{Request, Responder, Work};
use crate::types::{Id, Point};

/// One item in a timeline's queue.
pub(super) enum HeldItem {
    /// Holds the later items until the promise is kept.
    AwaitPromise(Arc<PromiseState>),
    /// A serialised `Work` command. `after` is a point on another timeline that has to be released
    /// first.
    Work {
        encoded: Vec<u8>,
        after: Option<Point>,
        kind: WorkKind,
    },
    /// A download or a wait. If a promise blocks it for too long, its responder is taken and called
    /// with an error.
    Request {
        request: Request<'static>,
        requested_at: Instant,
        responder: Option<Responder>,
    },
    /// Unblocks another timeline, which is waiting for the previous item to be released.
    Unblock(Id),
    /// A reference to a clean-up function, which runs when its last reference is dropped.
    Cleanup(#[expect(dead_code, reason = "it is stored only to be dropped")] Arc<Cleanup>),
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

/// The time at which some work was seen to finish. It is empty until then.
pub(super) type FinishTime = Arc<OnceLock<Instant>>;

/// What a timeline's first item waits for, other than the pacer.
enum Blocker {
    /// A promise. The value is when the device finished the work before the promise. It is `None`
    /// until [`Queues::take_expired`] starts waiting for that work.
    Promise(Option<FinishTime>),
    /// Held work on the other timeline that has this id.
    Timeline(Id),
}

/// The held items of one timeline.
struct Queue {
    /// The items with their sequence numbers, sorted by that number and then by age.
    items: VecDeque<(u64, HeldItem)>,
    /// All the timeline's work up to this sequence number has been released.
    released: u64,
    blocker: Option<Blocker>,
    /// No request among the items is older than this.
    oldest_request: Option<Instant>,
}

/// The queues of the timelines that have held work.
#[derive(Default)]
pub(super) struct Queues {
    queues: FxHashMap<Id, Queue>,
    /// The timelines whose first item is not known to be blocked. They are served round-robin. The
    /// front one stays in this list while its item is being passed to the backend.
    ready: VecDeque<Id>,
    /// The timelines that each promise blocks, by the promise's address.
    behind_promises: FxHashMap<usize, Vec<Id>>,
    len: usize,
    /// How many of the items are in queues that have a blocker.
    blocked_len: usize,
}

impl Queues {
    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    #[cfg(all(test, feature = "cpu"))]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The number of items, less those that may be waiting for a promise.
    pub(super) fn releasable_len(&self) -> usize {
        match self.behind_promises.is_empty() {
            true => self.len,
            false => self.len - self.blocked_len,
        }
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

    /// For each queue, a held point at or after its last item.
    pub(super) fn last_points(&self) -> Vec<Point> {
        let end = |(&timeline, queue): (&Id, &Queue)| {
            let last = queue.items.back().map_or(0, |(seq, _)| *seq);
            let seq = last.max(queue.released + 1);
            Point { timeline, seq }
        };
        self.queues.iter().map(end).collect()
    }

    /// Adds a timeline's newest work.
    pub(super) fn push(&mut self, at: Point, item: HeldItem) {
        self.queues.entry(at.timeline).or_insert_with(|| {
            self.ready.push_back(at.timeline);
            Queue {
                items: VecDeque::new(),
                released: at.seq - 1,
                blocker: None,
                oldest_request: None,
            }
        });
        self.insert(at, item);
    }

    /// Adds an item directly after the work at a held point.
    pub(super) fn insert(&mut self, point: Point, item: HeldItem) {
        let queue = self.queue(point.timeline);
        if let HeldItem::Request { requested_at, .. } = item {
            queue.oldest_request.get_or_insert(requested_at);
        }
        let place = queue.items.partition_point(|(seq, _)| *seq <= point.seq);
        queue.items.insert(place, (point.seq, item));
        self.blocked_len += usize::from(queue.blocker.is_some());
        self.len += 1;
    }

    pub(super) fn unblock(&mut self, timeline: Id) {
        let queue = self.queue(timeline);
        self.blocked_len -= queue.blocker.take().map_or(0, |_| queue.items.len());
        self.ready.push_back(timeline);
    }

    pub(super) fn unblock_waiters_of_promise(&mut self, promise: &Arc<PromiseState>) {
        let blocked = self.behind_promises.remove(&Arc::as_ptr(promise).addr());
        for timeline in blocked.into_iter().flatten() {
            self.unblock(timeline);
        }
    }

    /// Takes the next item that can be released. The caller must call [`finish`](Self::finish)
    /// after releasing it.
    ///
    /// `admits` asks the pacer whether the work may go to the device. If the pacer refuses, it is
    /// responsible for unblocking that timeline later.
    pub(super) fn take_next(
        &mut self,
        mut admits: impl FnMut(Id, WorkKind) -> bool,
    ) -> Option<(Point, HeldItem)> {
        while let Some(&timeline) = self.ready.front() {
            let (_, first) = self.queues[&timeline].items.front()?;
            let blocker = match first {
                HeldItem::AwaitPromise(promise) if !promise.is_kept() => {
                    let address = Arc::as_ptr(promise).addr();
                    let blocked = self.behind_promises.entry(address).or_default();
                    blocked.push(timeline);
                    Some(Blocker::Promise(None))
                }
                &HeldItem::Work {
                    after: Some(point), ..
                } if self.is_held(point) => {
                    self.insert(point, HeldItem::Unblock(timeline));
                    Some(Blocker::Timeline(point.timeline))
                }
                _ if first.kind().is_some_and(|kind| !admits(timeline, kind)) => None,
                _ => {
                    let queue = self.queue(timeline);
                    let (seq, item) = queue.items.pop_front()?;
                    // Once a wait has its reply, its point must not look held, even if a clean-up
                    // follows.
                    if item.is_wait_of_host() {
                        queue.released = queue.released.max(seq);
                    }
                    self.len -= 1;
                    return Some((Point { timeline, seq }, item));
                }
            };
            let queue = self.queue(timeline);
            queue.blocker = blocker;
            self.blocked_len += queue.blocker.as_ref().map_or(0, |_| queue.items.len());
            self.ready.pop_front();
        }
        None
    }

    /// Records that the item from [`take_next`](Self::take_next) has been released.
    pub(super) fn finish(&mut self, Point { timeline, seq }: Point) {
        self.ready.pop_front();
        let queue = self.queue(timeline);
        // The point stays held until only waits are left there. Otherwise a new wait could overtake its
        // work, or a clean-up that frees a dropped buffer.
        let from_point = queue.items.iter().skip_while(|(next, _)| *next < seq);
        let mut at_point = from_point.take_while(|(next, _)| *next == seq);
        if at_point.all(|(_, it)| it.is_wait_of_host() || matches!(it, HeldItem::Unblock(_))) {
            queue.released = queue.released.max(seq);
        }
        match queue.items.is_empty() {
            true => drop(self.queues.remove(&timeline)),
            false => self.ready.push_back(timeline),
        }
    }

    /// Takes the responders of the requests that a promise has blocked for at least `limit`.
    ///
    /// That time counts from when the device finished the work before the promise. `watch` starts a
    /// wait for that work, which also lets the backend detect it if that work hangs.
    pub(super) fn take_expired(
        &mut self,
        limit: Duration,
        mut watch: impl FnMut(Point) -> FinishTime,
    ) -> Vec<Responder> {
        let mut candidates = Vec::new();
        for (&timeline, queue) in &mut self.queues {
            if let Some(Blocker::Promise(reached)) = &mut queue.blocker {
                let seq = queue.released;
                reached.get_or_insert_with(|| watch(Point { timeline, seq }));
            }
            if queue.oldest_request.is_some_and(|it| it.elapsed() >= limit) {
                candidates.push(timeline);
            }
        }
        candidates.retain(|&it| {
            self.blocked_since(it)
                .is_some_and(|it| it.elapsed() >= limit)
        });

        let mut expired = Vec::new();
        for timeline in candidates {
            let queue = self.queue(timeline);
            queue.oldest_request = None;
            for (_, item) in &mut queue.items {
                match item {
                    HeldItem::Request {
                        requested_at,
                        responder,
                        ..
                    } if requested_at.elapsed() >= limit => expired.extend(responder.take()),
                    HeldItem::Request { requested_at, .. } => {
                        let oldest = queue
                            .oldest_request
                            .map_or(*requested_at, |it| it.min(*requested_at));
                        queue.oldest_request = Some(oldest);
                    }
                    _ => {}
                }
            }
            // An expired download stays, since it has a point of its own that has to be released.
            let before = queue.items.len();
            queue.items.retain(|(_, item)| !item.is_expired_wait());
            let removed = before - queue.items.len();
            self.len -= removed;
            self.blocked_len -= removed;
        }
        expired
    }

    /// The time since which a timeline has been waiting only for a promise, directly or through
    /// other timelines.
    fn blocked_since(&self, mut timeline: Id) -> Option<Instant> {
        // A timeline is only ever blocked by work that was submitted earlier, so this loop ends.
        loop {
            match self.queues.get(&timeline)?.blocker.as_ref()? {
                Blocker::Promise(reached) => return reached.as_ref()?.get().copied(),
                Blocker::Timeline(other) => timeline = *other,
            }
        }
    }

    /// All the items, in no particular order.
    pub(super) fn into_items(self) -> impl Iterator<Item = HeldItem> {
        let items = self.queues.into_values().flat_map(|queue| queue.items);
        items.map(|(_, item)| item)
    }

    fn queue(&mut self, timeline: Id) -> &mut Queue {
        let queue = self.queues.get_mut(&timeline);
        queue.expect("a timeline keeps its queue while it has held items")
    }
}

impl HeldItem {
    pub(super) fn work(work: &Work<'_>, after: Option<Point>, kind: WorkKind) -> Self {
        let encoded = postcard::to_stdvec(work).expect("`Work` can always be serialised");
        Self::Work {
            encoded,
            after,
            kind,
        }
    }

    fn is_wait_of_host(&self) -> bool {
        matches!(
            self,
            Self::Request {
                request: Request::Wait(_),
                ..
            }
        )
    }

    fn is_expired_wait(&self) -> bool {
        matches!(
            self,
            Self::Request {
                request: Request::Wait(_),
                responder: None,
                ..
            }
        )
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    const POINT: Point = Point {
        timeline: Id(1),
        seq: 6,
    };

    /// Releases items that are all at `POINT`, and returns whether it was still held after each.
    fn held_after_each(items: impl IntoIterator<Item = HeldItem>) -> Vec<bool> {
        let mut queues = Queues::default();
        items.into_iter().for_each(|it| queues.push(POINT, it));
        let release = || {
            let (at, _) = queues.take_next(|_, _| true)?;
            queues.finish(at);
            Some(queues.is_held(POINT))
        };
        std::iter::from_fn(release).collect()
    }

    #[test]
    fn point_is_held_until_its_work_and_its_clean_ups_have_been_released() {
        let kind = WorkKind::of_request(&Request::wait(POINT, false));
        let work = || HeldItem::Work {
            encoded: Vec::new(),
            after: None,
            kind,
        };
        let clean_up = || HeldItem::Cleanup(Arc::new(Cleanup::new(|| ())));
        let wait = || HeldItem::Unblock(Id(2));
        let wait_of_host = HeldItem::Request {
            request: Request::wait(POINT, false),
            requested_at: Instant::now(),
            responder: None,
        };
        assert_eq!(
            held_after_each([work(), wait_of_host, clean_up()]),
            [true, false, false]
        );
        assert_eq!(held_after_each([work(), wait()]), [false, false]);
        assert_eq!(held_after_each([clean_up(), work()]), [true, false]);
        assert_eq!(
            held_after_each([work(), wait(), clean_up(), wait()]),
            [true, true, false, false]
        );
    }
}
