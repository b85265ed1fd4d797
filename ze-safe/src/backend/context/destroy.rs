//! Destroys objects once the work that was submitted before their destruction has finished.
//!
//! No thread is dedicated to this. The pending objects are checked whenever something is destroyed
//! or allocated, and before a wait gets its reply. Only a context that is closed while it is busy
//! gets a thread, which waits for its work to finish.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use smallvec::SmallVec;

use super::progress::ProgressCheck;
use super::waiter::{CHECK_EVERY, pause_after};
use super::{LocalContext, LocalContextState};
use crate::backend::objects::LocalObject;
use crate::backend::timeline::MarkerKind;
use crate::protocol::Memory;
use crate::report::{Activity, Operation};
use crate::types::{Id, Point, Result};

/// How long closing a context waits for a reply in progress to release its staging memory.
const REPLY_GRACE: Duration = Duration::from_millis(100);

/// Objects whose ids are free, and the points that must be reached before they are destroyed.
pub(super) struct PendingDestroy {
    until: SmallVec<[Point; 2]>,
    objects: Vec<LocalObject>,
}

impl LocalContext {
    /// Destroys one of the context's objects.
    pub(crate) fn destroy(&self, id: Id) -> Result<()> {
        let mut state = self.lock()?;
        let waits = state.timelines.retire(id)?;
        state.read_last_times(Some(id));
        let objects = state.objects.remove(id);
        if !objects.is_empty() {
            state.poisoned.forget(id);
        }
        state.destroy_later(objects);
        state.destroy_unused();
        drop(state);
        for wait in waits {
            // SAFETY: `retire` has checked that all the timeline's work has finished.
            unsafe { wait.payload.deliver(self.health.check(), wait.responder) };
        }
        Ok(())
    }

    /// Destroys the context and all its objects. This happens at once if its work has finished, and
    /// otherwise later on a background thread.
    pub(crate) fn close(self: &Arc<Self>) -> Result<()> {
        // The application may be closing the context in response to a reply that the waiter thread
        // has not finished sending, so wait for that.
        drop(self.delivery.try_write_for(REPLY_GRACE));
        self.lock()?.closed = true;
        if self.destroy_if_idle().is_some() {
            let context = Arc::clone(self);
            self.observer
                .spawn("ze-close", move || context.destroy_when_idle())?;
        }
        Ok(())
    }

    fn destroy_when_idle(&self) {
        self.observer.report_activity(Activity::of(Operation::Wait));
        let (mut position, mut since) = (0, Instant::now());
        let mut progress_check = ProgressCheck::new(since);
        while let Some(new_position) = self.destroy_if_idle() {
            if new_position != position {
                (position, since) = (new_position, Instant::now());
                progress_check = ProgressCheck::new(since);
                self.observer.report_progress();
            }
            progress_check.run_if_due(self);
            thread::sleep(pause_after(since.elapsed()));
        }
    }

    /// Destroys the context if its work has finished. If it is still busy, this returns a number
    /// that changes as the work progresses. It returns `None` if there is nothing more to wait for,
    /// which includes a failed backend.
    fn destroy_if_idle(&self) -> Option<u64> {
        let mut guard = self.state.lock();
        let state = guard.as_mut().filter(|_| !self.health.has_failed())?;
        let mut polled = state.poll_all();
        if state
            .timelines
            .iter()
            .all(|it| it.is_idle() && it.waits.is_drained())
        {
            state.ignore_unless_device_lost(polled, Activity::of(Operation::Destroy));
            state.read_last_times(None);
            *guard = None;
            return None;
        }
        if state.status_checked.elapsed() >= CHECK_EVERY {
            state.status_checked = Instant::now();
            polled = polled.and_then(|()| state.raw.check_status(&state.raw.device));
        }
        state.ignore_unless_device_lost(polled, Activity::of(Operation::Destroy));
        let positions = state
            .timelines
            .iter()
            .map(|it| it.position(MarkerKind::Progress));
        Some(positions.fold(0, u64::wrapping_add))
    }
}

impl LocalContextState {
    /// Keeps objects until the work that has been submitted so far has finished.
    pub(super) fn destroy_later(&mut self, objects: Vec<LocalObject>) {
        if objects.is_empty() {
            return;
        }
        let until = self.timelines.unfinished();
        match self.pending_destroys.back_mut() {
            // Objects are often freed in batches, which then share one list of points.
            Some(last) if last.until == until => last.objects.extend(objects),
            _ => (self.pending_destroys).push_back(PendingDestroy { until, objects }),
        }
    }

    /// Destroys the pending objects that no work needs any more, and returns whether there were
    /// any. This doesn't wait for unfinished work.
    #[inline]
    pub(super) fn destroy_unused(&mut self) -> bool {
        let before = self.pending_destroys.len();
        if before > 0 || self.timelines.any_retired() {
            let destroyed = self.try_destroy_unused();
            self.ignore_unless_device_lost(destroyed, Activity::of(Operation::Destroy));
        }
        self.pending_destroys.len() < before
    }

    #[cold]
    fn try_destroy_unused(&mut self) -> Result<()> {
        self.timelines.destroy_retired(&mut self.pools)?;
        // Later entries wait for later points, so the search ends at the first entry that is still
        // in use.
        while let Some(first) = self.pending_destroys.front_mut() {
            while let Some(&point) = first.until.last() {
                if !self.timelines.has_reached(point, &mut self.pools)? {
                    return Ok(());
                }
                first.until.pop();
            }
            let objects = mem::take(&mut first.objects);
            self.pending_destroys.pop_front();
            for object in objects {
                if let LocalObject::Timer(timer) = object
                    && let Ok((event, _)) = *timer
                {
                    self.pools.release(event);
                }
            }
        }
        Ok(())
    }

    /// Frees unused memory after an allocation has failed, and returns whether a retry may succeed.
    pub(super) fn make_room(&mut self, memory: Memory) -> bool {
        let trimmed = memory != Memory::Device && self.pools.staging.trim();
        self.destroy_unused() || trimmed
    }
}
