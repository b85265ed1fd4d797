//! Destroys objects once the work that was posted before has finished.
//!
//! No thread watches for that. Condemned objects are looked at whenever something is destroyed or
//! allocated, and before a wait is answered. Only a busy timeline, and so a busy context, is seen
//! out by its waiter.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Context, State};
use crate::Result;
use crate::native::driver::Event;
use crate::native::timeline::{Key, Place};
use crate::seam::{Activity, Id, Memory, Verb};

/// How long closing a context waits for a reply in progress to let go of its staging.
const REPLY_GRACE: Duration = Duration::from_millis(100);

/// An object, and the points that it must outlive.
pub(super) struct Condemned {
    until: SmallVec<[Place; 2]>,
    remains: Remains,
}

enum Remains {
    Timer(Arc<Event>),
    /// Something that only has to be dropped.
    Other(#[expect(dead_code, reason = "it is held for its destructor")] Box<dyn Send>),
}

impl Context {
    /// Destroys one of the context's objects.
    pub(in crate::native) fn destroy(self: &Arc<Self>, id: Id) -> Result<()> {
        let mut state = self.lock()?;
        if let Some(key) = state.timelines.close(id) {
            self.see_out(&mut state, key)?;
        } else if let Some(remains) = state.take(id) {
            let until = state.timelines.unfinished();
            state.condemned.push_back(Condemned { until, remains });
        }
        state.reap();
        Ok(())
    }

    /// Destroys the context and all that it has: at once if its work has finished.
    pub(in crate::native) fn close(self: &Arc<Self>) -> Result<()> {
        // The reply that let the application come here may not have returned yet.
        drop(self.delivery.try_write_for(REPLY_GRACE));
        let mut outcome = Ok(());
        let mut place = self.state.lock();
        if let Some(state) = &mut *place {
            state.closed = true;
            for id in state.timelines.ids() {
                if let Some(key) = state.timelines.close(id) {
                    outcome = outcome.and(self.see_out(state, key));
                }
            }
        }
        State::drop_if_over(&mut place);
        outcome
    }

    /// Destroys a closed timeline, or has its waiter do so when it has finished.
    fn see_out(self: &Arc<Self>, state: &mut State, key: Key) -> Result<()> {
        let finished = state
            .timelines
            .has_reached((key, u64::MAX), &mut state.supplies);
        state.tolerate(finished.map(drop), Activity::of(Verb::Destroy));
        self.health.check()?;
        if !state.remove_if_over(key)
            && let Some(timeline) = state.timelines.get(key)
        {
            self.wake_waiter(key, timeline)?;
        }
        Ok(())
    }
}

impl State {
    /// Destroys a closed context if its last timeline is gone.
    pub(super) fn drop_if_over(place: &mut Option<Self>) {
        place.take_if(|state| state.closed && state.timelines.is_empty());
    }

    /// Destroys a closed timeline if it has finished, and tells whether it is gone.
    pub(super) fn remove_if_over(&mut self, key: Key) -> bool {
        let gone = self.timelines.remove_if_over(key);
        if gone && !self.closed {
            let refreshed = self.supplies.refresh();
            self.tolerate(refreshed, Activity::of(Verb::Destroy));
        }
        gone
    }

    /// Frees an id, and returns what the device may still be using.
    fn take(&mut self, id: Id) -> Option<Remains> {
        let operands = &mut self.operands;
        let object: Box<dyn Send> = if let Some(memory) = operands.memories.remove(id) {
            self.spoiled.forget(id);
            memory
        } else if let Some(list) = self.lists.remove(&id) {
            Box::new(list)
        } else if let Some(kernel) = operands.kernels.remove(id) {
            kernel
        } else if let Some(place) = self.modules.remove(&id) {
            // Each kernel holds its module. With none, nothing of it can be running.
            let module = place.get()?;
            Box::new(operands.kernels.extract(|it| it.belongs_to(module)))
        } else {
            let timer = self.timers.remove(&id)?.ok()?;
            return Some(Remains::Timer(timer.event));
        };
        Some(Remains::Other(object))
    }

    /// Destroys what no work needs any more, and tells whether there was any. This never waits.
    #[inline]
    pub(super) fn reap(&mut self) -> bool {
        let before = self.condemned.len();
        if before > 0 {
            let reaped = self.try_reap();
            self.tolerate(reaped, Activity::of(Verb::Destroy));
        }
        self.condemned.len() < before
    }

    fn try_reap(&mut self) -> Result<()> {
        // Later objects wait for later points, so the first that must stay ends the search.
        while let Some(first) = self.condemned.front_mut() {
            while let Some(&point) = first.until.last() {
                if !self.timelines.has_reached(point, &mut self.supplies)? {
                    return Ok(());
                }
                first.until.pop();
            }
            if let Some(Remains::Timer(event)) = self.condemned.pop_front().map(|it| it.remains) {
                self.supplies.give_back(event);
            }
        }
        Ok(())
    }

    /// Frees what it can after an allocation has failed, and tells whether that may help.
    pub(super) fn make_room(&mut self, memory: Memory) -> bool {
        let trimmed = memory != Memory::Device && self.supplies.staging.trim();
        self.reap() || trimmed
    }
}
