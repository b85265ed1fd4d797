//! A map from disjoint ranges of bytes to values.

use std::ops::Range;

/// Disjoint ranges, each with a value. An empty map allocates nothing.
#[derive(Clone, Debug)]
pub(crate) struct RangeMap<V>(rangemap::RangeMap<u64, Unmerged<V>>);

/// Wraps a value to control merging. `rangemap` merges adjacent ranges whose values are equal, but
/// our values, such as errors, can't be compared. So only zero-sized values count as equal, which
/// lets the ranges of a set (`RangeMap<()>`) merge.
#[derive(Clone, Debug)]
struct Unmerged<V>(V);

impl<V> PartialEq for Unmerged<V> {
    fn eq(&self, _: &Self) -> bool {
        size_of::<V>() == 0
    }
}

impl<V> Default for RangeMap<V> {
    fn default() -> Self {
        Self(rangemap::RangeMap::new())
    }
}

impl<V: Clone> RangeMap<V> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of ranges.
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Sets the value of all of `range`, replacing any earlier values.
    pub(crate) fn insert(&mut self, range: Range<u64>, value: V) {
        self.0.insert(range, Unmerged(value));
    }

    /// Removes the values in `range`. A range that extends beyond it keeps the parts outside.
    pub(crate) fn remove(&mut self, range: Range<u64>) {
        self.0.remove(range);
    }

    /// The whole range that contains `offset`, and its value.
    pub(crate) fn get(&self, offset: u64) -> Option<(Range<u64>, &V)> {
        let (range, value) = self.0.get_key_value(&offset)?;
        Some((range.clone(), &value.0))
    }

    /// The first part of `range` that has a value.
    pub(crate) fn first_in(&self, range: Range<u64>) -> Option<(Range<u64>, &V)> {
        self.parts(range).next()
    }

    /// Every part of `range` that has a value, in order.
    pub(crate) fn parts(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &V)> {
        let parts = self.0.overlapping(range.clone());
        parts.map(move |(it, value)| (it.start.max(range.start)..it.end.min(range.end), &value.0))
    }

    /// Every part of `range` that has no value, in order.
    pub(crate) fn gaps(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + use<V> {
        Vec::from_iter(self.0.gaps(&range)).into_iter()
    }
}

impl RangeMap<()> {
    /// Adds `range` to the set, and merges it with adjacent ranges.
    pub(crate) fn add(&mut self, range: Range<u64>) {
        self.insert(range, ());
    }
}

/// Whether two ranges share a byte.
#[inline]
pub(crate) fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_range(rng: &mut fastrand::Rng) -> Range<u64> {
        let start = rng.u64(0..=64);
        start..rng.u64(start..=64)
    }

    #[test]
    fn map_agrees_with_an_array_of_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (RangeMap::default(), [None; 64]);
        for step in 0..5000 {
            let (range, value) = (random_range(&mut rng), rng.bool().then_some(step));
            model[range.start as usize..range.end as usize].fill(value);
            match value {
                Some(value) => map.insert(range, value),
                None => map.remove(range),
            }
            let window = random_range(&mut rng);
            let found = map
                .parts(window.clone())
                .flat_map(|(part, &value)| part.map(move |at| (at, value)));
            assert!(
                map.gaps(window.clone())
                    .flatten()
                    .eq(window.clone().filter(|&at| model[at as usize].is_none()))
            );
            let expected = window.filter_map(|at| Some((at, model[at as usize]?)));
            assert!(found.eq(expected), "step {step}");
        }
    }

    #[test]
    fn set_joins_ranges_that_touch() {
        let mut set = RangeMap::default();
        for range in [0..2, 6..8, 2..6, 9..10] {
            set.add(range);
        }
        assert_eq!(
            set.parts(0..20).map(|(part, ())| part).collect::<Vec<_>>(),
            [0..8, 9..10]
        );
    }
}
