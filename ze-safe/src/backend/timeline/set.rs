//! The timelines of a context, and the waits between them.
//!
//! A timeline's id can be reused once all its work has finished. A point may still name the old
//! timeline. Its number is lower than any of the new timeline's work, so it counts as reached.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::{LocalTimeline, PendingWait, WaitQueue};
use crate::backend::objects::unknown_id;
use crate::backend::pools::ResourcePools;
use crate::types::{Error, Id, IdMap, Point, Result};

/// All the streams and queues of one context.
#[derive(Default)]
pub(crate) struct TimelineSet {
    /// For each id, the index of its timeline in `live`.
    indices: IdMap<usize>,
    live: Vec<LocalTimeline>,
    /// Timelines whose ids have been freed, but whose markers the device may still have to signal.
    retired: Vec<LocalTimeline>,
    /// Waits between timelines that the driver has not accepted yet, oldest first. Each entry has
    /// the point that waits, and the point that it waits for.
    ///
    /// Dropping a refused wait could let two timelines race, so it is retried. Until the driver
    /// accepts it or its point is reached, its timeline accepts no work. Nor does any timeline
    /// whose wait is queued behind it.
    queued_waits: VecDeque<(Point, Point)>,
}

impl TimelineSet {
    pub(crate) fn insert(&mut self, timeline: LocalTimeline) {
        self.indices.insert(timeline.id, self.live.len());
        self.live.push(timeline);
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, id: Id) -> Option<&mut LocalTimeline> {
        self.live.get_mut(*self.indices.get(id)?)
    }

    /// As [`get`](Self::get), for a timeline that has to exist.
    #[inline(always)]
    pub(crate) fn find(&mut self, id: Id) -> Result<&mut LocalTimeline> {
        self.get(id)
            .ok_or_else(|| unknown_id("stream or queue", id))
    }

    /// Returns both the live and the retired timelines.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &LocalTimeline> {
        self.live.iter().chain(&self.retired)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut LocalTimeline> {
        self.live.iter_mut().chain(&mut self.retired)
    }

    /// Frees the id of a timeline whose work has finished, and returns its waits that have no reply
    /// yet. An id that doesn't name a timeline is ignored.
    pub(crate) fn retire(&mut self, id: Id) -> Result<VecDeque<PendingWait>> {
        if self.get(id).is_some_and(|it| it.reached < it.submitted) {
            return Err(Error::bug(
                "a stream or queue was destroyed while it was busy",
            ));
        }
        let Some(index) = self.indices.remove(id) else {
            return Ok(VecDeque::new());
        };
        let mut timeline = self.live.swap_remove(index);
        if let Some(moved) = self.live.get(index) {
            self.indices.insert(moved.id, index);
        }
        self.queued_waits.retain(|(at, _)| at.timeline != id);
        let pending = std::mem::take(&mut timeline.waits.pending);
        // Dropping the old queue wakes its waiter thread, which then exits.
        timeline.waits = WaitQueue::default();
        self.retired.push(timeline);
        Ok(pending)
    }

    #[inline]
    pub(crate) fn any_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Destroys the retired timelines that the device has finished with.
    pub(crate) fn destroy_retired(&mut self, pools: &mut ResourcePools) -> Result<()> {
        self.retired.iter_mut().try_for_each(|it| it.poll(pools))?;
        match self.retired.extract_if(.., |it| it.is_idle()).count() {
            0 => Ok(()),
            _ => pools.reset_used_events(),
        }
    }

    /// Returns the last submitted point of each timeline that is not known to have finished.
    pub(crate) fn unfinished(&self) -> SmallVec<[Point; 2]> {
        let busy = self.live.iter().filter(|it| it.reached < it.submitted);
        busy.map(|it| it.point(it.submitted)).collect()
    }

    /// As [`LocalTimeline::has_reached`]. A destroyed timeline has reached all its points.
    pub(crate) fn has_reached(&mut self, point: Point, pools: &mut ResourcePools) -> Result<bool> {
        let timeline = self.get(point.timeline);
        timeline.map_or(Ok(true), |it| it.has_reached(point.seq, pools))
    }

    /// A cheaper form of [`has_reached`](Self::has_reached) for a replay. Every replay has a fence
    /// that serves as its marker, so this only has to poll the markers.
    #[inline(always)]
    pub(crate) fn has_finished_replay(
        &mut self,
        replay: Point,
        pools: &mut ResourcePools,
    ) -> Result<bool> {
        let Some(queue) = self.get(replay.timeline) else {
            return Ok(true);
        };
        if queue.reached < replay.seq {
            queue.poll_markers(pools)?;
        }
        Ok(queue.reached >= queue.clamp_to_submitted(replay.seq))
    }

    /// Makes the work from `at` on wait for `point`, once [`flush_waits`](Self::flush_waits) succeeds.
    pub(crate) fn queue_wait(&mut self, at: Point, point: Point) {
        self.queued_waits.push_back((at, point));
    }

    #[inline]
    pub(crate) fn has_queued_waits(&self) -> bool {
        !self.queued_waits.is_empty()
    }

    /// Passes the queued waits to the driver. This fails if a wait of timeline `id` remains in the
    /// queue, or if the device is lost.
    #[inline(always)]
    pub(crate) fn flush_waits(&mut self, id: Id, pools: &mut ResourcePools) -> Result<()> {
        match self.has_queued_waits() {
            true => self.append_queued_waits(id, pools),
            false => Ok(()),
        }
    }

    #[cold]
    fn append_queued_waits(&mut self, id: Id, pools: &mut ResourcePools) -> Result<()> {
        while let Some(&(at, point)) = self.queued_waits.front() {
            if let Err(error) = self.append_wait(at, point, pools) {
                if matches!(error, Error::DeviceLost(_)) {
                    return Err(error);
                }
                if !self.has_reached(point, pools)? {
                    let blocks_this_timeline =
                        self.queued_waits.iter().any(|(at, _)| at.timeline == id);
                    return if blocks_this_timeline {
                        Err(error)
                    } else {
                        Ok(())
                    };
                }
            }
            self.queued_waits.pop_front();
        }
        Ok(())
    }

    fn append_wait(&mut self, at: Point, point: Point, pools: &mut ResourcePools) -> Result<()> {
        if at.timeline != point.timeline
            && let Some(source) = self.get(point.timeline)
            && let Some(event) = source.event_after(point.seq, pools)?
        {
            self.find(at.timeline)?.await_event(at.seq, event, pools)?;
        }
        Ok(())
    }
}
