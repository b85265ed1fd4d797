//! A map from disjoint ranges of bytes to values.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges, each with a value. An empty map allocates nothing.
#[derive(Clone, Debug)]
pub(crate) struct RangeMap<V> {
    /// From each start to its end and value.
    ranges: BTreeMap<u64, (u64, V)>,
}

impl<V> Default for RangeMap<V> {
    fn default() -> Self {
        Self {
            ranges: BTreeMap::new(),
        }
    }
}

impl<V: Clone> RangeMap<V> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Gives all of `range` this value, whatever it had.
    pub(crate) fn insert(&mut self, range: Range<u64>, value: V) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.ranges.insert(range.start, (range.end, value));
        }
    }

    /// Takes `range` out, and keeps what lies on either side of it.
    pub(crate) fn remove(&mut self, range: Range<u64>) {
        while let Some(start) = self.first_start(&range)
            && let Some((end, value)) = self.ranges.remove(&start)
        {
            if start < range.start {
                self.ranges.insert(start, (range.start, value.clone()));
            }
            if range.end < end {
                self.ranges.insert(range.end, (end, value));
            }
        }
    }

    /// The first part of `range` that has a value.
    pub(crate) fn first_in(&self, range: Range<u64>) -> Option<(Range<u64>, &V)> {
        let start = self.first_start(&range)?;
        let (end, value) = &self.ranges[&start];
        Some((start.max(range.start)..range.end.min(*end), value))
    }

    /// Every part of `range` that has a value, in order.
    pub(crate) fn parts(&self, mut range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &V)> {
        std::iter::from_fn(move || {
            let (part, value) = self.first_in(range.clone())?;
            range.start = part.end;
            Some((part, value))
        })
    }

    /// Every part of `range` that has no value, in order.
    pub(crate) fn gaps(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let (mut start, end) = (range.start, range.end);
        let parts = self
            .parts(range)
            .map(|(part, _)| part)
            .chain(std::iter::once(end..end));
        parts
            .map(move |part| std::mem::replace(&mut start, part.end)..part.start)
            .filter(|gap| !gap.is_empty())
    }

    fn first_start(&self, range: &Range<u64>) -> Option<u64> {
        if range.is_empty() {
            return None;
        }
        let before = self.ranges.range(..range.start).next_back();
        let reaching = before.filter(|(_, (end, _))| *end > range.start);
        reaching
            .or_else(|| self.ranges.range(range.clone()).next())
            .map(|(&start, _)| start)
    }
}

impl RangeMap<()> {
    /// Adds `range` to the set, joined with its neighbours.
    pub(crate) fn add(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        let reach = range.start.saturating_sub(1)..range.end.saturating_add(1);
        while let Some(start) = self.first_start(&reach)
            && let Some((end, ())) = self.ranges.remove(&start)
        {
            range = range.start.min(start)..range.end.max(end);
        }
        self.ranges.insert(range.start, (range.end, ()));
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
