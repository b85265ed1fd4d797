//! A map keyed by ids. Ids are small and dense, so a look-up is one index into a `Vec`.

use crate::types::Id;

/// A map from [`Id`] to `T`. It has an entry for every id up to the highest that was ever inserted,
/// so large values should be boxed.
#[derive(Debug)]
pub(crate) struct IdMap<T>(Vec<Option<T>>);

impl<T> Default for IdMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> IdMap<T> {
    pub(crate) fn insert(&mut self, Id(id): Id, value: T) {
        let index = id as usize;
        if self.0.len() <= index {
            self.0.resize_with(index + 1, || None);
        }
        self.0[index] = Some(value);
    }

    pub(crate) fn remove(&mut self, Id(id): Id) -> Option<T> {
        self.0.get_mut(id as usize)?.take()
    }

    #[inline(always)]
    pub(crate) fn get(&self, Id(id): Id) -> Option<&T> {
        self.0.get(id as usize)?.as_ref()
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, Id(id): Id) -> Option<&mut T> {
        self.0.get_mut(id as usize)?.as_mut()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        let entries = self.0.iter().zip(0..);
        entries.filter_map(|(entry, id)| Some((Id(id), entry.as_ref()?)))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Id, &mut T)> {
        let entries = self.0.iter_mut().zip(0..);
        entries.filter_map(|(entry, id)| Some((Id(id), entry.as_mut()?)))
    }

    /// Removes and returns the values for which `unwanted` returns true.
    pub(crate) fn extract(&mut self, unwanted: impl Fn(&T) -> bool) -> Vec<T> {
        let entries = self.0.iter_mut();
        entries
            .filter_map(|entry| entry.take_if(|it| unwanted(it)))
            .collect()
    }
}
