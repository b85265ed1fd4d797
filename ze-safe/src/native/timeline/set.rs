//! The timelines of a context, and the order between them.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::slab::Slab;
use super::{Key, Timeline};
use crate::id_map::IdMap;
use crate::native::supplies::Supplies;
use crate::native::table::unknown;
use crate::seam::Id;
use crate::{Error, Result};

/// A point that stays valid when its timeline's id passes on.
pub(in crate::native) type Place = (Key, u64);

#[derive(Default)]
pub(in crate::native) struct Timelines {
    keys: IdMap<Key>,
    all: Slab,
    /// Waits that the driver has yet to accept, oldest first. The seam's caller counts on each to
    /// keep two uses of memory apart, so a refused one is never dropped: it is tried again, and its
    /// timeline does nothing else until then.
    owed: VecDeque<(Key, u64, Place)>,
}

impl Timelines {
    pub(in crate::native) fn insert(&mut self, timeline: Timeline) {
        self.keys.insert(timeline.id, self.all.insert(timeline));
    }

    #[inline(always)]
    pub(in crate::native) fn find(&mut self, id: Id) -> Result<(Key, &mut Timeline)> {
        let missing = || unknown("stream or queue", id);
        let key = *self.keys.get(id).ok_or_else(missing)?;
        Ok((key, self.all.get(key).ok_or_else(missing)?))
    }

    /// A timeline, unless it has been destroyed and has finished.
    #[inline]
    pub(in crate::native) fn get(&mut self, key: Key) -> Option<&mut Timeline> {
        self.all.get(key)
    }

    pub(in crate::native) fn iter(&self) -> impl Iterator<Item = (Key, &Timeline)> {
        self.all.iter()
    }

    pub(in crate::native) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Timeline> {
        self.all.iter_mut()
    }

    pub(in crate::native) fn ids(&self) -> Vec<Id> {
        self.keys.iter().map(|(id, _)| id).collect()
    }

    pub(in crate::native) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Frees a timeline's id. It lasts until [`remove_if_over`](Self::remove_if_over).
    pub(in crate::native) fn close(&mut self, id: Id) -> Option<Key> {
        let key = self.keys.remove(id)?;
        self.get(key)?.closed = true;
        Some(key)
    }

    /// Destroys a closed timeline if its work and waits are over, and tells whether it is gone.
    pub(in crate::native) fn remove_if_over(&mut self, key: Key) -> bool {
        let is_over = |it: &mut Timeline| it.closed && it.is_idle() && it.waits.is_over();
        let gone = self.all.get(key).is_none_or(is_over);
        if gone {
            self.all.remove(key);
        }
        gone
    }

    /// The ends of the timelines that are not known to have finished.
    pub(in crate::native) fn unfinished(&self) -> SmallVec<[Place; 2]> {
        let busy = self.all.iter().filter(|(_, it)| it.reached < it.submitted);
        busy.map(|(key, it)| (key, it.submitted)).collect()
    }

    /// As [`Timeline::has_reached`].
    pub(in crate::native) fn has_reached(
        &mut self,
        (key, seq): Place,
        supplies: &mut Supplies,
    ) -> Result<bool> {
        let timeline = self.get(key);
        timeline.map_or(Ok(true), |it| it.has_reached(seq, supplies))
    }

    /// Makes the work from `seq` on wait, once [`settle`](Self::settle) has succeeded.
    pub(in crate::native) fn owe(&mut self, key: Key, seq: u64, dependency: Place) {
        self.owed.push_back((key, seq, dependency));
    }

    #[inline]
    pub(in crate::native) fn owes_nothing(&self) -> bool {
        self.owed.is_empty()
    }

    /// Gives the driver the waits that it is owed. This fails if any of timeline `id`'s are left.
    #[inline]
    pub(in crate::native) fn settle(&mut self, id: Id, supplies: &mut Supplies) -> Result<()> {
        if self.owes_nothing() {
            return Ok(());
        }
        self.repay(id, supplies)
    }

    fn repay(&mut self, id: Id, supplies: &mut Supplies) -> Result<()> {
        while let Some((key, seq, dependency)) = self.owed.front().copied() {
            if let Err(error) = self.hold(key, seq, dependency, supplies) {
                if matches!(error, Error::DeviceLost(_)) {
                    return Err(error);
                }
                if !self.has_reached(dependency, supplies)? {
                    let own = self.keys.get(id);
                    let concerned = self.owed.iter().any(|(key, ..)| Some(key) == own);
                    return if concerned { Err(error) } else { Ok(()) };
                }
            }
            self.owed.pop_front();
        }
        Ok(())
    }

    fn hold(
        &mut self,
        key: Key,
        seq: u64,
        (source, until): Place,
        supplies: &mut Supplies,
    ) -> Result<()> {
        if let Some((own, other)) = self.all.pair(key, source)
            && !own.follows(source, other.clamp(until))
            && let Some((event, at)) = other.event_after(until, supplies)?
        {
            own.await_event(seq, event, (source, at), supplies)?;
        }
        Ok(())
    }

    /// A number that changes when work finishes that a timeline waits for, however indirectly.
    pub(in crate::native) fn upstream_progress(
        &mut self,
        key: Key,
        supplies: &mut Supplies,
    ) -> Result<u64> {
        let (mut chain, mut next, mut sum) = (vec![key], 0, 0u64);
        while let Some(timeline) = chain.get(next).and_then(|key| self.all.get(*key)) {
            for (source, until) in timeline.holds.upstream.clone() {
                if !chain.contains(&source) && !self.has_reached((source, until), supplies)? {
                    chain.push(source);
                    sum = sum.wrapping_add(self.get(source).map_or(0, |it| it.reached));
                }
            }
            next += 1;
        }
        Ok(sum)
    }
}
