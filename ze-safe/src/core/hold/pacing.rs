//! Pacing: limits how long work waits in a device's hardware queue.
//!
//! i915 starts the time limit of a piece of work when it is submitted, not when it starts to run. A
//! long sequence of short kernels can therefore be cancelled, although none of them hangs. So each
//! engine has a *budget* of a quarter of the limit, and gets only as much work as is expected to
//! fit in that time.
//!
//! [`PacedEngine`] applies that rule to one engine, with [measured durations](super::estimates).

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::engine::PacedEngine;
use super::estimates::WorkKind;
use super::list_kinds::ListKinds;
use crate::core::Session;
use crate::protocol::{DerivedList, Inventory, Op, Request, Work, request};
use crate::types::{DeviceId, Engine, Id, Point};

/// An engine's budget is the time limit divided by this. It is the product of two safety factors of
/// 2. Work may have to wait for a whole budget of work on the device's other engine (compute or
/// copy), as well as on its own. And all that work may take twice as long as estimated.
const BUDGETS_PER_TIME_LIMIT: u32 = 4;

/// Decides when the paced devices may have more work.
#[derive(Default)]
pub(super) struct Pacer {
    /// The budget of each device, by index. This is empty if no device has a time limit.
    budgets: Vec<Option<Duration>>,
    driver_is_in_worker: bool,
    /// The context of each paced timeline, and the index of its engine.
    timelines: FxHashMap<Id, (Id, usize)>,
    engine_indices: FxHashMap<(DeviceId, Engine), usize>,
    engines: Vec<PacedEngine>,
    lists: ListKinds,
}

impl Pacer {
    pub(super) fn new(inventory: &Inventory, driver_is_in_worker: bool) -> Self {
        let limits = inventory.devices.iter().map(|it| it.time_limit);
        let budgets = limits.clone().map(|it| Some(it? / BUDGETS_PER_TIME_LIMIT));
        Self {
            budgets: match limits.flatten().next() {
                Some(_) => budgets.collect(),
                None => Vec::new(),
            },
            driver_is_in_worker,
            ..Self::default()
        }
    }

    pub(super) fn is_enabled(&self) -> bool {
        !self.budgets.is_empty()
    }

    pub(super) fn any_waiting(&self) -> bool {
        self.engines.iter().any(|it| !it.waiting.is_empty())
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
                    let index = self
                        .engine_indices
                        .entry((device, engine))
                        .or_insert_with(|| {
                            self.engines
                                .push(PacedEngine::new(budget, self.driver_is_in_worker));
                            self.engines.len() - 1
                        });
                    self.timelines.insert(id, (context, *index));
                }
                _ => drop(self.timelines.remove(&id)),
            },
            Request::CreateKernel(request::CreateKernel { id, .. }) => {
                self.lists.note_new_kernel();
                for engine in &mut self.engines {
                    engine.forget_kernel(id);
                }
            }
            Request::CreateList(ref list) if self.is_enabled() => {
                self.lists.create(list.id, &list.steps);
            }
            _ => {}
        }
    }

    /// Updates the pacer for a new version of a list.
    pub(super) fn before_derive(&mut self, list: &DerivedList<'_>) {
        self.lists.derive(list);
    }

    /// The key of the work's estimate.
    pub(super) fn kind_of(&self, work: &Work<'_>) -> WorkKind {
        match work.op {
            Op::Replay(list) => self.lists.get(list).unwrap_or(WorkKind::of_replay(None)),
            _ => WorkKind::of_work(work),
        }
    }

    /// Closes each open [interval](super::engine) (a group of submissions that is timed together) that
    /// has work on the timeline or context `id`, which is about to be
    /// destroyed. Closing it later would start a wait on a destroyed timeline.
    pub(super) fn before_destroy(&mut self, id: Id, session: &Session) {
        self.lists.remove(id);
        let is_destroyed = |timeline: Id| timeline == id || self.timelines[&timeline].0 == id;
        for engine in &mut self.engines {
            if engine.open_timelines().any(is_destroyed) {
                engine.close_interval(session);
            }
        }
    }

    /// Whether new work may go to the backend now. Work that is already waiting comes first.
    #[inline]
    pub(super) fn admits_new(&mut self, timeline: Id, kind: WorkKind, session: &Session) -> bool {
        self.engine(timeline)
            .is_none_or(|it| it.waiting.is_empty() && it.has_room(timeline, kind, session))
    }

    /// Whether the pacer will wait for the timeline's next submission to finish, because that fills
    /// an [interval](super::engine). This applies only in process.
    #[inline]
    pub(super) fn next_submission_needs_marker(&mut self, timeline: Id) -> bool {
        self.engine(timeline)
            .is_some_and(|it| it.next_ends_interval())
    }

    /// Whether held work may go to the backend now. If not, this adds its timeline to the engine's
    /// `waiting` list, for [`unblock_waiting`](Self::unblock_waiting) to unblock later.
    pub(super) fn admits_held(&mut self, timeline: Id, kind: WorkKind, session: &Session) -> bool {
        self.engine(timeline).is_none_or(|engine| {
            let has_room = engine.has_room(timeline, kind, session);
            engine.waiting.extend((!has_room).then_some(timeline));
            has_room
        })
    }

    /// Calls `unblock` with each waiting timeline whose engine has finished some work.
    pub(super) fn unblock_waiting(&mut self, mut unblock: impl FnMut(Id)) {
        for engine in &mut self.engines {
            engine.retire_intervals();
            if std::mem::take(&mut engine.has_shrunk) {
                engine.waiting.drain(..).for_each(&mut unblock);
            }
        }
    }

    /// Counts work that the backend has just been given.
    #[inline]
    pub(super) fn note(&mut self, at: Point, kind: WorkKind, session: &Session) {
        if let Some(engine) = self.engine(at.timeline) {
            engine.note(at, kind, session);
        }
    }

    #[inline]
    fn engine(&mut self, timeline: Id) -> Option<&mut PacedEngine> {
        self.engines.get_mut(self.timelines.get(&timeline)?.1)
    }
}
