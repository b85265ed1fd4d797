//! Where a context keeps its timelines.

use super::Timeline;

/// Names a timeline for good. Its id may pass to another while its work still runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::native) struct Key {
    index: usize,
    /// How many timelines have had that index before.
    generation: u64,
}

/// Finds a timeline by one index, since a launch does so several times.
#[derive(Default)]
pub(super) struct Slab {
    slots: Vec<(u64, Option<Timeline>)>,
    vacant: Vec<usize>,
}

impl Slab {
    pub(super) fn insert(&mut self, timeline: Timeline) -> Key {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push((0, None));
            self.slots.len() - 1
        });
        let (generation, slot) = &mut self.slots[index];
        *slot = Some(timeline);
        let generation = *generation;
        Key { index, generation }
    }

    pub(super) fn remove(&mut self, key: Key) {
        if self.get(key).is_some() {
            self.slots[key.index] = (key.generation + 1, None);
            self.vacant.push(key.index);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.slots.len() == self.vacant.len()
    }

    #[inline]
    pub(super) fn get(&mut self, key: Key) -> Option<&mut Timeline> {
        occupant(self.slots.get_mut(key.index)?, key)
    }

    /// Two different timelines.
    pub(super) fn pair(&mut self, a: Key, b: Key) -> Option<(&mut Timeline, &mut Timeline)> {
        let [first, second] = self.slots.get_disjoint_mut([a.index, b.index]).ok()?;
        occupant(first, a).zip(occupant(second, b))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Timeline> {
        self.slots.iter_mut().filter_map(|(_, slot)| slot.as_mut())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &Timeline)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(index, &(generation, ref slot))| {
            Some((Key { index, generation }, slot.as_ref()?))
        })
    }
}

#[inline]
fn occupant((generation, slot): &mut (u64, Option<Timeline>), key: Key) -> Option<&mut Timeline> {
    slot.as_mut().filter(|_| *generation == key.generation)
}
