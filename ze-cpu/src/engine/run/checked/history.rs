//! The latest accesses to each byte of a page of memory.
//!
//! For each kind of access a byte keeps two records. Two work items are enough to show a race with
//! any third access, as long as they are as far apart as possible: in different groups, or else in
//! different sub-groups.
//!
//! Most memory needs only one or two of those eight records, so a page stores each in a *layer* of
//! its own, which it adds on first use.

use super::order::Moment;
use super::record::Record;
use crate::engine::memory::prefetch;

/// The bytes that a [`Page`] covers.
pub const PAGE: usize = 1 << 11;
/// Two for each [`Kind`].
pub const LAYERS: usize = 8;
/// No single access is larger than this.
const MAX_CELL_SIZE: usize = 8;

/// A race is reported with the first of these kinds that takes part in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Write,
    Read,
    AtomicWrite,
    AtomicRead,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Write, Self::Read, Self::AtomicWrite, Self::AtomicRead];

    /// The number of this kind's first layer. The second has the next number.
    #[inline(always)]
    fn layer(self) -> usize {
        2 * self as usize
    }

    /// The layers of the accesses that race with this one, unless something orders them.
    #[inline(always)]
    fn conflicts(self) -> u8 {
        let both = |kind: Self| 0b11 << kind.layer();
        match self {
            Self::Write => u8::MAX,
            Self::Read => both(Self::Write) | both(Self::AtomicWrite),
            Self::AtomicWrite => both(Self::Write) | both(Self::Read),
            Self::AtomicRead => both(Self::Write),
        }
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicRead | Self::AtomicWrite)
    }
}

/// The numbers of the layers whose bits are set.
#[inline(always)]
pub fn each_layer(mut bits: u8) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let layer = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        layer
    })
}

/// The records of some bytes that have always been accessed together.
pub trait Cell {
    /// One bit for each layer that exists.
    fn layers(&self) -> u8;

    /// The record in a layer that exists.
    fn get(&self, layer: usize) -> Record;

    /// Replaces the record in a layer, which is added if need be.
    fn set(&mut self, layer: usize, record: Record);

    /// Records an access, or returns an earlier one that it races with. `changes` tells whether a
    /// write changed the bytes. Two writes of the same value don't count as a race.
    #[inline(always)]
    fn access(
        &mut self,
        moment: &Moment<'_>,
        kind: Kind,
        current: Record,
        changes: bool,
    ) -> Result<(), (Kind, Record)> {
        for layer in each_layer(self.layers() & kind.conflicts()) {
            let earlier = self.get(layer);
            if moment.follows(earlier, current) {
                continue;
            }
            let other = Kind::ALL[layer / 2];
            let is_harmless = (kind, other) == (Kind::Write, Kind::Write) && !changes;
            if !is_harmless && !moment.follows_by_atomics(earlier, other.is_atomic(), current) {
                return Err((other, earlier));
            }
        }
        let get = |layer: usize| match self.layers() & 1 << layer {
            0 => 0,
            _ => self.get(layer),
        };
        let first = get(kind.layer());
        if moment.follows(first, current) {
            self.set(kind.layer(), current);
        } else {
            let second = get(kind.layer() + 1);
            let nearness = |record: Record| ((record ^ first) & moment.identity).leading_zeros();
            if moment.follows(second, current) || nearness(current) <= nearness(second) {
                self.set(kind.layer() + 1, current);
            }
        }
        Ok(())
    }
}

/// A page, and the index of one of its cells.
impl Cell for (&mut Page, usize) {
    #[inline(always)]
    fn layers(&self) -> u8 {
        self.0.layers
    }

    #[inline(always)]
    fn get(&self, layer: usize) -> Record {
        self.0.records[self.0.start(layer) + self.1]
    }

    #[inline(always)]
    fn set(&mut self, layer: usize, record: Record) {
        if self.0.layers & 1 << layer == 0 {
            self.0.add(layer);
        }
        let index = self.0.start(layer) + self.1;
        self.0.records[index] = record;
    }
}

/// The bytes of a page are grouped into cells that have always been accessed whole.
pub struct Page {
    /// The logarithm of a cell's size.
    shift: u8,
    /// One bit for each layer that exists.
    layers: u8,
    /// How many layers come before each of those in `records`.
    positions: [u8; LAYERS],
    /// A record for each cell of each layer.
    records: Vec<Record>,
}

impl Default for Page {
    fn default() -> Self {
        Self {
            shift: MAX_CELL_SIZE.ilog2() as u8,
            layers: 0,
            positions: [0; LAYERS],
            records: Vec::new(),
        }
    }
}

impl Page {
    /// Forgets every access, but keeps the memory and the size of the cells.
    pub fn clear(&mut self) {
        self.layers = 0;
        self.records.clear();
    }

    /// Forgets every access, and sets the logarithm of a cell's size.
    pub fn reset(&mut self, shift: u8) {
        self.clear();
        self.shift = shift;
    }

    /// Adds a layer, with a record for each cell.
    pub fn set_layer(&mut self, layer: usize, records: impl Iterator<Item = Record>) {
        self.add(layer);
        let start = self.start(layer);
        for (cell, record) in self.records[start..].iter_mut().zip(records) {
            *cell = record;
        }
    }

    /// Where the first layer of this kind is, for [`prefetch_record`]. That is its address, with the
    /// page's `shift` in the lowest bits, which the alignment of a record leaves free.
    #[inline(always)]
    pub fn hint(&self, kind: Kind) -> usize {
        let start = self.start(kind.layer());
        self.records.as_ptr().wrapping_add(start).addr() | usize::from(self.shift)
    }

    /// Does [`Cell::access`] for each cell of an access. For a write, `changed` has the bits that it
    /// changed.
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
            self.split((offset | size).trailing_zeros() as u8);
        }
        let shift = self.shift;
        let (mut cell, end) = (offset >> shift, PAGE.min(offset + size) >> shift);
        while cell < end {
            let changes = changed << (64 - (8 << shift)) != 0;
            Cell::access(&mut (&mut *self, cell), moment, kind, current, changes)?;
            changed = changed.unbounded_shr(8 << shift);
            cell += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn start(&self, layer: usize) -> usize {
        (usize::from(self.positions[layer]) * PAGE) >> self.shift
    }

    #[cold]
    fn add(&mut self, layer: usize) {
        let (start, cells) = (self.records.len(), PAGE >> self.shift);
        self.records.reserve_exact(cells);
        self.records.resize(start + cells, 0);
        self.positions[layer] = (start / cells) as u8;
        self.layers |= 1 << layer;
    }

    /// Makes the cells smaller. Each new one inherits the records of the one that contained it.
    #[cold]
    fn split(&mut self, shift: u8) {
        let parts = 1 << (self.shift - shift);
        let mut records = Vec::with_capacity(self.records.len() * parts);
        for &record in &self.records {
            records.extend(std::iter::repeat_n(record, parts));
        }
        (self.records, self.shift) = (records, shift);
    }
}

/// Starts loading the record of the byte at `offset` into the cache. The [hint](Page::hint) may be
/// out of date, or zero.
#[inline(always)]
pub fn prefetch_record(hint: usize, offset: usize) {
    let (address, shift) = (hint & !(align_of::<Record>() - 1), hint & 0b11);
    prefetch(address + (offset >> shift) * size_of::<Record>());
}
