//! The SIMD lanes of a batch: the values of one register, and masks of the active lanes.

use std::ops::Range;

use super::LANES;

/// One value for each work item of a batch.
pub type Lanes = [u64; LANES];

/// A set of lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mask(pub u64);

impl Mask {
    pub const EMPTY: Self = Self(0);

    pub fn range(lanes: Range<usize>) -> Self {
        Self(u64::MAX.unbounded_shr((LANES - lanes.len()) as u32) << lanes.start)
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn contains(self, lane: usize) -> bool {
        self.0 >> lane & 1 == 1
    }

    /// The lowest lane of a mask that is not empty.
    #[inline(always)]
    pub fn first(self) -> usize {
        self.0.trailing_zeros() as usize % LANES
    }

    /// The range from the lowest lane to the highest. The mask must not be empty.
    #[inline(always)]
    pub fn span(self) -> Range<usize> {
        self.first()..LANES - self.0.leading_zeros() as usize
    }

    #[inline(always)]
    pub fn is_contiguous(self) -> bool {
        let low = self.0 >> self.first();
        low & low.wrapping_add(1) == 0
    }

    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    #[inline(always)]
    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The lanes of this mask in which `values` holds `value`.
    #[inline]
    pub fn where_equal(self, values: &Lanes, value: u64) -> Self {
        let span = self.span();
        let values = &values[span.clone()];
        if values
            .iter()
            .fold(0, |differences, held| differences | (held ^ value))
            == 0
        {
            return self;
        }
        let equal = values
            .iter()
            .rfold(0, |bits, &held| bits << 1 | u64::from(held == value));
        self.and(Self(equal << span.start))
    }
}

/// Yields the lanes from the lowest to the highest.
impl Iterator for Mask {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lane = (!self.is_empty()).then_some(self.first())?;
        self.0 &= self.0.wrapping_sub(1);
        Some(lane)
    }
}

impl FromIterator<usize> for Mask {
    fn from_iter<I: IntoIterator<Item = usize>>(lanes: I) -> Self {
        Self(lanes.into_iter().fold(0, |bits, lane| bits | 1 << lane))
    }
}
