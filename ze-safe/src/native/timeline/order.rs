//! Makes a timeline wait for a point of another.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Key, Place, Timeline};
use crate::Result;
use crate::native::driver::Event;
use crate::native::supplies::Supplies;
use crate::native::table::Table;

/// The events that a timeline's unfinished work names, other than those of its markers.
#[derive(Default)]
pub(super) struct Holds {
    /// Each event with the number of that work. One that it waits for comes with its place too.
    pub(super) events: VecDeque<(u64, Arc<Event>, Option<Place>)>,
    /// The furthest of those places on each other timeline.
    pub(super) upstream: Table<Key, u64>,
}

impl Holds {
    /// Gives back the events of the work up to `seq`, which has finished.
    #[inline]
    pub(super) fn release(&mut self, seq: u64, supplies: &mut Supplies) {
        while let Some((_, event, place)) = self.events.pop_front_if(|it| it.0 <= seq) {
            supplies.give_back(event);
            if let Some((key, until)) = place
                && self.upstream.get(&key) == Some(&until)
            {
                self.upstream.remove(&key);
            }
        }
    }
}

impl Timeline {
    /// The earliest event at or after `seq` and its number, or nothing if `seq` is known to be
    /// reached.
    pub(super) fn event_after(
        &mut self,
        seq: u64,
        supplies: &mut Supplies,
    ) -> Result<Option<(Arc<Event>, u64)>> {
        let seq = self.clamp(seq);
        while self.reached < seq {
            let first = self.markers.partition_point(|marker| marker.seq < seq);
            let mut later = self.markers.range(first..);
            if let Some(found) = later.find_map(|it| Some((it.event.clone()?, it.seq))) {
                return Ok(Some(found));
            }
            self.mark(supplies)?;
        }
        Ok(None)
    }

    /// Whether earlier work already waits for a point.
    pub(super) fn follows(&self, other: Key, seq: u64) -> bool {
        self.holds.upstream.get(&other).is_some_and(|&it| it >= seq)
    }

    /// Makes the work from `seq` on wait for an event, which another timeline signals at `place`.
    pub(super) fn await_event(
        &mut self,
        seq: u64,
        event: Arc<Event>,
        place: Place,
        supplies: &mut Supplies,
    ) -> Result<()> {
        if self.lane.is_short() {
            self.poll_markers(supplies)?;
        }
        let since = self.submission_time();
        let marker = self.lane.wait_for(seq, &event)?;
        self.begin(seq, since);
        if let Some(marker) = marker {
            self.push(marker);
        }
        self.holds.events.push_back((seq, event, Some(place)));
        self.holds.upstream.insert(place.0, place.1);
        Ok(())
    }
}
