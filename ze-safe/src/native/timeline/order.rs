//! Holds a timeline back, for another timeline or for a gate.
//!
//! A marker goes in before anything that a closed gate can hold up. Work before a gate can so be
//! waited for, and a wait that only the gate holds up can be told from one for a slow kernel.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Key, Place, Timeline};
use crate::Result;
use crate::native::driver::Event;
use crate::native::gate::Gate;
use crate::native::supplies::Supplies;
use crate::native::table::Table;

/// What a timeline's unfinished work waits for.
#[derive(Default)]
pub(super) struct Holds {
    /// The events that it waits for, each with the number of the wait and the event's place.
    events: VecDeque<(u64, Arc<Event>, Option<Place>)>,
    /// The furthest of those places on each other timeline.
    pub(super) upstream: Table<Key, u64>,
    /// The gates in its way, its own and those of the timelines that it waits for, in order.
    pub(super) gates: VecDeque<Barrier>,
}

/// A gate in a timeline's way.
#[derive(Clone)]
pub(super) struct Barrier {
    /// The first work that it holds up.
    pub(super) seq: u64,
    pub(super) gate: Arc<Gate>,
    /// The last point before the gate, on the timeline that was told to wait for it.
    pub(super) approach: Place,
}

impl Holds {
    /// The first work that a closed gate holds up.
    #[inline]
    pub(super) fn first_closed_gate(&self) -> Option<u64> {
        if self.gates.is_empty() {
            return None;
        }
        self.closed_gates().next().map(|barrier| barrier.seq)
    }

    #[inline]
    pub(super) fn closed_gates(&self) -> impl Iterator<Item = &Barrier> {
        self.gates.iter().filter(|it| it.gate.is_closed())
    }

    /// See [`Gate::retry`].
    #[inline]
    pub(super) fn retry_gates(&self) -> Result<()> {
        if self.gates.is_empty() {
            return Ok(());
        }
        self.closed_gates().try_for_each(|it| it.gate.retry())
    }

    /// Forgets the waits up to `seq`, which are over.
    #[inline]
    pub(super) fn release(&mut self, seq: u64, supplies: &mut Supplies) {
        while self.gates.pop_front_if(|it| it.seq <= seq).is_some() {}
        while let Some((_, event, place)) = self.events.pop_front_if(|it| it.0 <= seq) {
            supplies.events.give_back(event);
            if let Some((key, until)) = place
                && self.upstream.get(&key) == Some(&until)
            {
                self.upstream.remove(&key);
            }
        }
    }
}

/// An event that stands for a point of a timeline.
pub(super) struct Cue {
    event: Arc<Event>,
    /// Where it lies, which may be later than the point.
    place: Place,
    /// The closed gates before it.
    gates: Vec<Barrier>,
}

impl Timeline {
    /// The earliest event at or after `seq`, or nothing if that is known to be reached. `key` is the
    /// timeline's own.
    pub(super) fn cue(
        &mut self,
        key: Key,
        seq: u64,
        supplies: &mut Supplies,
    ) -> Result<Option<Cue>> {
        let seq = self.clamp(seq);
        while self.reached < seq {
            let first = self.markers.partition_point(|marker| marker.seq < seq);
            let mut later = self.markers.range(first..);
            if let Some((at, event)) = later.find_map(|it| Some((it.seq, it.event.clone()?))) {
                let gates = self.holds.closed_gates().filter(|it| it.seq <= at);
                return Ok(Some(Cue {
                    event,
                    place: (key, at),
                    gates: gates.cloned().collect(),
                }));
            }
            self.mark(supplies)?;
        }
        Ok(None)
    }

    /// Whether earlier work already waits for a point.
    pub(super) fn follows(&self, other: Key, seq: u64) -> bool {
        self.holds.upstream.get(&other).is_some_and(|&it| it >= seq)
    }

    pub(super) fn await_cue(&mut self, seq: u64, cue: Cue, supplies: &mut Supplies) -> Result<()> {
        self.hold(seq, cue.event, Some(cue.place), cue.gates, supplies)?;
        self.holds.upstream.insert(cue.place.0, cue.place.1);
        Ok(())
    }

    /// `key` is the timeline's own.
    pub(super) fn await_gate(
        &mut self,
        key: Key,
        seq: u64,
        gate: &Arc<Gate>,
        supplies: &mut Supplies,
    ) -> Result<()> {
        let barrier = Barrier {
            seq,
            gate: Arc::clone(gate),
            approach: (key, seq.saturating_sub(1)),
        };
        self.hold(seq, Arc::clone(&gate.event), None, vec![barrier], supplies)
    }

    fn hold(
        &mut self,
        seq: u64,
        event: Arc<Event>,
        place: Option<Place>,
        gates: Vec<Barrier>,
        supplies: &mut Supplies,
    ) -> Result<()> {
        if !gates.is_empty() {
            self.mark(supplies)?;
        }
        if self.lane.is_short() {
            self.poll_markers(supplies)?;
        }
        let marker = self.lane.wait_for(seq, &event)?;
        self.begin(seq);
        if let Some(marker) = marker {
            self.push(marker);
        }
        self.holds.events.push_back((seq, event, place));
        for barrier in gates {
            let known = &mut self.holds.gates;
            known.retain(|it| it.gate.is_closed());
            if !known.iter().any(|it| Arc::ptr_eq(&it.gate, &barrier.gate)) {
                known.push_back(Barrier { seq, ..barrier });
            }
        }
        Ok(())
    }
}
