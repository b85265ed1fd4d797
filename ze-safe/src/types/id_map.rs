//! A map keyed by ids, in which a look-up is nearly always one index into a `Vec`.

use rustc_hash::FxHashMap;

use crate::types::Id;

/// A map from [`Id`] to `T`, whose size depends only on its number of entries.
///
/// An entry is stored in the slot that the low bits of its id select. Ids are small and dense, so
/// two of them rarely select the same slot, unless several contexts share the ids out among
/// themselves. There are at least twice as many slots as entries, so large values should be boxed.
#[derive(Debug)]
pub(crate) struct IdMap<T> {
    /// Its length is zero or a power of two.
    slots: Vec<Option<(Id, T)>>,
    /// The entries whose slots were taken.
    overflow: FxHashMap<Id, T>,
    len: usize,
}

impl<T> Default for IdMap<T> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            overflow: FxHashMap::default(),
            len: 0,
        }
    }
}

impl<T> IdMap<T> {
    const MIN_SLOTS: usize = 64;

    pub(crate) fn insert(&mut self, id: Id, value: T) {
        self.remove(id);
        if self.len >= self.slots.len() / 2 {
            self.grow();
        }
        self.len += 1;
        let index = self.index(id);
        match &mut self.slots[index] {
            slot @ None => *slot = Some((id, value)),
            Some(_) => drop(self.overflow.insert(id, value)),
        }
    }

    pub(crate) fn remove(&mut self, id: Id) -> Option<T> {
        let index = self.index(id);
        let in_slot = self.slots.get_mut(index)?.take_if(|it| it.0 == id);
        let value = in_slot.map(|it| it.1).or_else(|| self.overflow.remove(&id));
        value.inspect(|_| self.len -= 1)
    }

    #[inline(always)]
    pub(crate) fn get(&self, id: Id) -> Option<&T> {
        match self.slots.get(self.index(id))? {
            Some((key, value)) if *key == id => Some(value),
            _ => out_of_line(|| self.overflow.get(&id)),
        }
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        let (index, overflow) = (self.index(id), &mut self.overflow);
        match self.slots.get_mut(index)? {
            Some((key, value)) if *key == id => Some(value),
            _ => out_of_line(move || overflow.get_mut(&id)),
        }
    }

    /// The entries, in no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        let in_slots = self.slots.iter().flatten().map(|(id, it)| (*id, it));
        in_slots.chain(self.overflow.iter().map(|(id, it)| (*id, it)))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Id, &mut T)> {
        let in_slots = self.slots.iter_mut().flatten().map(|(id, it)| (*id, it));
        in_slots.chain(self.overflow.iter_mut().map(|(id, it)| (*id, it)))
    }

    #[inline(always)]
    fn index(&self, Id(id): Id) -> usize {
        id as usize & self.slots.len().wrapping_sub(1)
    }

    fn grow(&mut self) {
        let Self {
            slots, overflow, ..
        } = std::mem::take(self);
        let count = Self::MIN_SLOTS.max(slots.len() * 2);
        self.slots.resize_with(count, || None);
        for (id, value) in slots.into_iter().flatten().chain(overflow) {
            self.insert(id, value);
        }
    }
}

/// Keeps a hash table's look-up out of the code of a launch.
#[cold]
#[inline(never)]
fn out_of_line<T>(look_up: impl FnOnce() -> T) -> T {
    look_up()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn map_agrees_with_a_hash_map_and_its_size_does_not_depend_on_the_ids() {
        let mut rng = fastrand::Rng::with_seed(3);
        let (mut map, mut model) = (IdMap::default(), HashMap::new());
        for step in 0..5000 {
            let id = Id((rng.u32(..20) << 20) + rng.u32(..20));
            if rng.bool() {
                map.insert(id, step);
                model.insert(id, step);
            } else {
                assert_eq!(map.remove(id), model.remove(&id));
            }
            assert_eq!(map.get(id), model.get(&id));
            assert_eq!(map.get_mut(id), model.get_mut(&id));
        }
        assert_eq!(map.iter().count(), model.len());
        assert!(map.iter().all(|(id, step)| model[&id] == *step));
        assert!(map.slots.len() <= 1024);
    }
}
