//! A map keyed by ids, in which a look-up is usually one index into a `Vec`.

use rustc_hash::FxHashMap;

use crate::types::Id;

/// A map from [`Id`] to `T`, whose size is bounded by its number of entries.
///
/// A runtime's ids are small and dense, so they normally index a `Vec`, and large values should be
/// boxed. One of many contexts has only a few of those ids, and keeps the high ones in a hash table.
#[derive(Debug)]
pub(crate) struct IdMap<T> {
    /// An entry for every id below its length.
    dense: Vec<Option<T>>,
    /// The entries with higher ids.
    sparse: FxHashMap<Id, T>,
    len: usize,
}

impl<T> Default for IdMap<T> {
    fn default() -> Self {
        Self {
            dense: Vec::new(),
            sparse: FxHashMap::default(),
            len: 0,
        }
    }
}

impl<T> IdMap<T> {
    /// `dense` grows to cover any id below `ALWAYS_DENSE`, and `IDS_PER_ENTRY` more for each entry.
    const ALWAYS_DENSE: usize = 1024;
    const IDS_PER_ENTRY: usize = 8;

    pub(crate) fn insert(&mut self, id: Id, value: T) {
        let index = id.0 as usize;
        if (self.dense.len()..Self::ALWAYS_DENSE + Self::IDS_PER_ENTRY * self.len).contains(&index)
        {
            let end = (index + 1).next_power_of_two();
            self.dense.resize_with(end, || None);
            for (id, value) in self.sparse.extract_if(|id, _| (id.0 as usize) < end) {
                self.dense[id.0 as usize] = Some(value);
            }
        }
        let replaced = match self.dense.get_mut(index) {
            Some(entry) => entry.replace(value),
            None => self.sparse.insert(id, value),
        };
        self.len += usize::from(replaced.is_none());
    }

    pub(crate) fn remove(&mut self, id: Id) -> Option<T> {
        let value = match self.dense.get_mut(id.0 as usize) {
            Some(entry) => entry.take(),
            None => self.sparse.remove(&id),
        };
        value.inspect(|_| self.len -= 1)
    }

    #[inline(always)]
    pub(crate) fn get(&self, id: Id) -> Option<&T> {
        match self.dense.get(id.0 as usize) {
            Some(entry) => entry.as_ref(),
            None => out_of_line(move || self.sparse.get(&id)),
        }
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        let sparse = &mut self.sparse;
        match self.dense.get_mut(id.0 as usize) {
            Some(entry) => entry.as_mut(),
            None => out_of_line(move || sparse.get_mut(&id)),
        }
    }

    /// The entries, in no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        let dense = self.dense.iter().zip(0..);
        let dense = dense.filter_map(|(entry, id)| Some((Id(id), entry.as_ref()?)));
        dense.chain(self.sparse.iter().map(|(id, it)| (*id, it)))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Id, &mut T)> {
        let dense = self.dense.iter_mut().zip(0..);
        let dense = dense.filter_map(|(entry, id)| Some((Id(id), entry.as_mut()?)));
        dense.chain(self.sparse.iter_mut().map(|(id, it)| (*id, it)))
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
            let id = Id(rng.u32(..40) << rng.u32(..20));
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
        assert!((2048..=8192).contains(&map.dense.len()));
    }
}
