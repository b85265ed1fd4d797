//! The latest accesses to each byte of a page of memory.
//!
//! For each kind of access a byte keeps two records. Two work items are enough to show a race with
//! any third access, as long as they are as far apart as possible: in different groups, or else in
//! different sub-groups.

use super::order::Moment;
use super::record::Record;
use crate::engine::memory::prefetch;

/// The bytes that a [`Page`] covers.
pub const PAGE: usize = 1 << 10;
/// No single access is larger than this.
const MAX_CELL_SIZE: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
}

impl Kind {
    /// The kinds of access that race with this one, unless something orders them.
    #[inline(always)]
    fn conflicts(self) -> &'static [Self] {
        match self {
            Self::Read => &[Self::Write, Self::AtomicWrite],
            Self::Write => &[Self::Write, Self::Read, Self::AtomicWrite, Self::AtomicRead],
            Self::AtomicRead => &[Self::Write],
            Self::AtomicWrite => &[Self::Write, Self::Read],
        }
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicRead | Self::AtomicWrite)
    }
}

/// The bytes of a page are grouped into cells that have always been accessed whole.
pub struct Page {
    /// The logarithm of a cell's size.
    shift: u32,
    /// For each [`Kind`], the records of each cell. Empty until there is an access of that kind.
    records: [Vec<[Record; 2]>; 4],
}

impl Default for Page {
    fn default() -> Self {
        Self {
            shift: MAX_CELL_SIZE.ilog2(),
            records: Default::default(),
        }
    }
}

impl Page {
    /// Forgets every access, but keeps the memory and the size of the cells.
    pub fn clear(&mut self) {
        self.records.iter_mut().for_each(Vec::clear);
    }

    /// Starts loading the records of the byte at `offset` into the cache.
    #[inline(always)]
    pub fn prefetch(&self, offset: usize) {
        let pairs = self
            .records
            .iter()
            .filter_map(|it| it.get(offset >> self.shift));
        pairs.for_each(prefetch);
    }

    /// Records an access, or returns an earlier one that it races with. For a write, `changed` has
    /// the bits that it changed. Two writes of the same value don't count as a race.
    ///
    /// The part of a misaligned access that is beyond the page is left out.
    #[inline(always)]
    pub fn access(
        &mut self,
        moment: &Moment<'_>,
        kind: Kind,
        current: Record,
        (offset, size): (usize, usize),
        mut changed: u64,
    ) -> Result<(), (Kind, Record)> {
        if (offset | size) & ((1 << self.shift) - 1) != 0 {
            self.split((offset | size).trailing_zeros());
        }
        if self.records[kind as usize].is_empty() {
            self.allocate(kind);
        }
        let (mut cell, end) = (offset >> self.shift, PAGE.min(offset + size) >> self.shift);
        while cell < end {
            for &other in kind.conflicts() {
                let Some(pair) = self.records[other as usize].get(cell) else {
                    continue;
                };
                for &earlier in pair {
                    let is_harmless = || {
                        (kind, other) == (Kind::Write, Kind::Write)
                            && changed << (64 - (8 << self.shift)) == 0
                    };
                    if !moment.follows(earlier, current)
                        && !is_harmless()
                        && !moment.follows_by_atomics(earlier, other.is_atomic(), current)
                    {
                        return Err((other, earlier));
                    }
                }
            }
            let [first, second] = &mut self.records[kind as usize][cell];
            let nearness = |record: Record| ((record ^ *first) & moment.identity).leading_zeros();
            if moment.follows(*first, current) {
                *first = current;
            } else if moment.follows(*second, current) || nearness(current) <= nearness(*second) {
                *second = current;
            }
            changed = changed.unbounded_shr(8 << self.shift);
            cell += 1;
        }
        Ok(())
    }

    #[cold]
    fn allocate(&mut self, kind: Kind) {
        self.records[kind as usize].resize(PAGE >> self.shift, [0; 2]);
    }

    /// Makes the cells smaller. Each new one inherits the records of the one that contained it.
    #[cold]
    fn split(&mut self, shift: u32) {
        let parts = 1 << (self.shift - shift);
        for records in self.records.iter_mut().filter(|it| !it.is_empty()) {
            let repeated = records
                .iter()
                .flat_map(|&pair| std::iter::repeat_n(pair, parts));
            *records = repeated.collect();
        }
        self.shift = shift;
    }
}
