//! The timelines of a context, and the order between them.
//!
//! A timeline's id can pass to another once all its work has finished. An old point is harmless then,
//! since sequence numbers only rise: the new timeline counts as having reached it.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::{Timeline, Wait};
use crate::backend::objects::unknown;
use crate::backend::pools::ResourcePools;
use crate::types::{Error, Id, IdMap, Point, Result};

#[derive(Default)]
pub(crate) struct Timelines {
    /// For each id, the place of its timeline in `live`.
    places: IdMap<usize>,
    live: Vec<Timeline>,
    /// Timelines that have been destroyed, but may still have to signal a marker.
    retired: Vec<Timeline>,
    /// Waits that the driver has yet to accept, oldest first, each with the point that it waits for.
    /// A wait keeps two uses of memory apart, so a refused one is never dropped. It is tried again,
    /// and its timeline does nothing else until then.
    queued_waits: VecDeque<(Point, Point)>,
}

impl Timelines {
    pub(crate) fn insert(&mut self, timeline: Timeline) {
        self.places.insert(timeline.id, self.live.len());
        self.live.push(timeline);
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, id: Id) -> Option<&mut Timeline> {
        self.live.get_mut(*self.places.get(id)?)
    }

    /// As [`get`](Self::get), for a timeline that has to exist.
    #[inline(always)]
    pub(crate) fn find(&mut self, id: Id) -> Result<&mut Timeline> {
        self.get(id).ok_or_else(|| unknown("stream or queue", id))
    }

    /// All that the driver still has.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Timeline> {
        self.live.iter().chain(&self.retired)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Timeline> {
        self.live.iter_mut().chain(&mut self.retired)
    }

    /// Frees the id of a timeline whose work has finished, and returns the waits that have not been
    /// answered yet. Any other id is ignored.
    pub(crate) fn retire(&mut self, id: Id) -> Result<VecDeque<Wait>> {
        if self.get(id).is_some_and(|it| it.reached < it.submitted) {
            return Err(Error::bug(
                "a stream or queue was destroyed while it was busy",
            ));
        }
        let Some(place) = self.places.remove(id) else {
            return Ok(VecDeque::new());
        };
        let mut timeline = self.live.swap_remove(place);
        if let Some(moved) = self.live.get(place) {
            self.places.insert(moved.id, place);
        }
        self.queued_waits.retain(|(at, _)| at.timeline != id);
        let open = std::mem::take(&mut std::mem::take(&mut timeline.waits).open);
        self.retired.push(timeline);
        Ok(open)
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
            _ => pools.refresh(),
        }
    }

    /// The last points of the timelines that are not known to have finished.
    pub(crate) fn unfinished(&self) -> SmallVec<[Point; 2]> {
        let busy = self.live.iter().filter(|it| it.reached < it.submitted);
        busy.map(|it| it.point(it.submitted)).collect()
    }

    /// As [`Timeline::has_reached`]. A timeline that is gone has reached all its points.
    pub(crate) fn has_reached(&mut self, point: Point, pools: &mut ResourcePools) -> Result<bool> {
        let timeline = self.get(point.timeline);
        timeline.map_or(Ok(true), |it| it.has_reached(point.seq, pools))
    }

    /// Makes the work from `at` on wait for `point`, once [`flush_waits`](Self::flush_waits) succeeds.
    pub(crate) fn queue_wait(&mut self, at: Point, point: Point) {
        self.queued_waits.push_back((at, point));
    }

    #[inline]
    pub(crate) fn has_queued_waits(&self) -> bool {
        !self.queued_waits.is_empty()
    }

    /// Gives the queued waits to the driver. This fails if any of those of timeline `id` are left.
    #[inline]
    pub(crate) fn flush_waits(&mut self, id: Id, pools: &mut ResourcePools) -> Result<()> {
        while let Some(&(at, point)) = self.queued_waits.front() {
            if let Err(error) = self.append_wait(at, point, pools) {
                if matches!(error, Error::DeviceLost(_)) {
                    return Err(error);
                }
                if !self.has_reached(point, pools)? {
                    let concerned = self.queued_waits.iter().any(|(at, _)| at.timeline == id);
                    return if concerned { Err(error) } else { Ok(()) };
                }
            }
            self.queued_waits.pop_front();
        }
        Ok(())
    }

    #[inline(never)]
    fn append_wait(&mut self, at: Point, point: Point, pools: &mut ResourcePools) -> Result<()> {
        if at.timeline != point.timeline
            && let Some(source) = self.get(point.timeline)
            && let Some((event, signalled_at)) = source.event_after(point.seq, pools)?
        {
            self.find(at.timeline)?
                .await_event(at.seq, event, signalled_at, pools)?;
        }
        Ok(())
    }

    /// A number that changes when work finishes that a timeline waits for, however indirectly.
    pub(crate) fn upstream_progress(&mut self, id: Id, pools: &mut ResourcePools) -> Result<u64> {
        let (mut chain, mut next, mut sum) = (vec![id], 0, 0u64);
        while let Some(timeline) = chain.get(next).and_then(|&id| self.get(id)) {
            let awaited: Vec<_> = timeline
                .events_in_use
                .iter()
                .filter_map(|it| it.2)
                .collect();
            for point in awaited {
                if !chain.contains(&point.timeline) && !self.has_reached(point, pools)? {
                    chain.push(point.timeline);
                    sum = sum.wrapping_add(self.find(point.timeline)?.reached);
                }
            }
            next += 1;
        }
        Ok(sum)
    }
}
