//! The fast path of the check for races on global memory.
//!
//! In most kernels all the accesses to a page are aligned and have one size. The records of such a
//! *uniform* page are kept in flat arrays, one for each layer, and each cell has its own lock. An
//! access then takes one atomic instruction and no lookup, however scattered the accesses are.
//!
//! The first access of another size *closes* the page: its records move to a [`Page`], which takes
//! all later accesses.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::{ptr, thread};

use super::history::{Cell, LAYERS, PAGE, Page, each_layer};
use super::record::Record;
use crate::engine::memory::{ZeroedWords, prefetch};

/// A cell's record in layer 0 has this value while the cell is locked. No real record is so small.
const LOCKED: Record = 1;

// A slot's state is zero until a page takes the slot. It then holds that page's address, and these
// fields below it. No bit is ever cleared.
/// One bit for each layer that exists.
const LAYER_BITS: u64 = (1 << LAYERS) - 1;
/// The position of the logarithm of a cell's size, which has two bits.
const SHIFT_POSITION: usize = LAYERS;
const CLOSED: u64 = 1 << (SHIFT_POSITION + 2);
const _: () = assert!(CLOSED < PAGE as u64);

/// A slot for each page number, modulo their count. The first page that is accessed gets the slot.
pub struct UniformPages {
    states: Box<[AtomicU64]>,
    /// For each size of cell, the layers, each with the records of every slot.
    records: [OnceLock<Option<ZeroedWords>>; 4],
    work_items: usize,
}

/// The part of [`UniformPages`] for accesses of one size.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    states: &'a [AtomicU64],
    records: &'a [AtomicU64],
    shift: u32,
}

impl UniformPages {
    /// `slots` is a power of two.
    pub fn new(slots: usize, work_items: usize) -> Self {
        Self {
            states: (0..slots).map(|_| 0.into()).collect(),
            records: Default::default(),
            work_items,
        }
    }

    /// The cells for accesses of this size, if a uniform page can have such accesses.
    #[inline(always)]
    pub fn cells(&self, size: usize) -> Option<Cells<'_>> {
        let shift = size.is_power_of_two().then_some(size.trailing_zeros())?;
        let count = (self.states.len() * PAGE) >> shift;
        let allocate = || {
            // A huge page repays its clearing only if many of its records are used.
            let is_dense = self.work_items >= count.max(1 << 20) / 64;
            ZeroedWords::new(LAYERS * count, is_dense)
        };
        let records = self.records.get(shift as usize)?.get_or_init(allocate);
        Some(Cells {
            states: &self.states,
            records: records.as_ref()?,
            shift,
        })
    }

    /// Makes sure that a page is not uniform from now on, and moves its records to `page` if it was.
    /// The caller holds the lock of `page`.
    #[inline(always)]
    pub fn close(&self, number: u64, page: &mut Page) {
        let state = &self.states[number as usize & (self.states.len() - 1)];
        let close = |state| {
            let is_open = state / PAGE as u64 == number && state & CLOSED == 0;
            (state == 0 || is_open).then_some(state | CLOSED)
        };
        if state
            .fetch_update(SeqCst, SeqCst, close)
            .is_ok_and(|it| it != 0)
        {
            self.move_records(number * PAGE as u64, state, page);
        }
    }

    #[cold]
    fn move_records(&self, address: u64, state: &AtomicU64, page: &mut Page) {
        let cells = self.cells(1 << (state.load(Relaxed) >> SHIFT_POSITION & 0b11));
        let cells = cells.expect("an access of that size has taken the slot");
        let first = cells.index(address);
        let records = |layer| {
            let indices = first..first + (PAGE >> cells.shift);
            indices.map(move |index| cells.record(layer, index))
        };
        // A thread that locks a cell after it has been read here finds the page closed, and changes
        // nothing. So once layer 0 has been read, the other layers are final too.
        page.reset(cells.shift as u8);
        page.set_layer(0, records(0).map(when_unlocked));
        for layer in each_layer(state.load(SeqCst) as u8 & !1) {
            page.set_layer(layer, records(layer).map(|it| it.load(Relaxed)));
        }
    }
}

fn when_unlocked(record: &AtomicU64) -> Record {
    loop {
        match record.load(SeqCst) {
            LOCKED => thread::yield_now(),
            record => return record,
        }
    }
}

impl<'a> Cells<'a> {
    #[inline(always)]
    fn index(self, address: u64) -> usize {
        (address as usize >> self.shift) & (self.records.len() / LAYERS - 1)
    }

    #[inline(always)]
    fn record(self, layer: usize, index: usize) -> &'a AtomicU64 {
        &self.records[self.records.len() / LAYERS * layer + index]
    }

    #[inline(always)]
    fn state(self, address: u64) -> &'a AtomicU64 {
        &self.states[(address as usize / PAGE) & (self.states.len() - 1)]
    }

    /// Starts loading the records of an address into the cache. Returns `false` instead if its slot
    /// is closed.
    #[inline(always)]
    pub fn prefetch(self, address: u64) -> bool {
        let (state, index) = (self.state(address).load(Relaxed), self.index(address));
        if state & CLOSED != 0 {
            return false;
        }
        for layer in each_layer(state as u8 | 1) {
            prefetch(ptr::from_ref(self.record(layer, index)).addr());
        }
        true
    }

    /// Locks the cell at an address. Returns `None` if the access needs a [`Page`].
    #[inline(always)]
    pub fn lock(self, address: u64) -> Option<LockedCell<'a>> {
        let open = address & !(PAGE as u64 - 1) | u64::from(self.shift) << SHIFT_POSITION;
        let state = self.state(address);
        let take = |state| (state == 0).then_some(open);
        let found = state.fetch_update(SeqCst, Relaxed, take).err();
        if found.is_some_and(|it| it & !LAYER_BITS != open) || address.trailing_zeros() < self.shift
        {
            return None;
        }
        let index = self.index(address);
        let first = loop {
            match self.record(0, index).swap(LOCKED, SeqCst) {
                LOCKED => when_unlocked(self.record(0, index)),
                record => break record,
            };
        };
        // This load follows the swap, so either it sees that the page has been closed, or the thread
        // that closes it sees that the cell is locked, and waits.
        let current = state.load(SeqCst);
        let cell = LockedCell {
            cells: self,
            index,
            state,
            layers: current as u8 | 1,
            first,
        };
        (current & CLOSED == 0).then_some(cell)
    }
}

/// A cell that only this thread may use, until this is dropped.
pub struct LockedCell<'a> {
    cells: Cells<'a>,
    index: usize,
    state: &'a AtomicU64,
    layers: u8,
    /// The record of layer 0, in whose place the lock is.
    first: Record,
}

impl Cell for LockedCell<'_> {
    #[inline(always)]
    fn layers(&self) -> u8 {
        self.layers
    }

    #[inline(always)]
    fn get(&self, layer: usize) -> Record {
        match layer {
            0 => self.first,
            _ => self.cells.record(layer, self.index).load(Relaxed),
        }
    }

    #[inline(always)]
    fn set(&mut self, layer: usize, record: Record) {
        if layer == 0 {
            return self.first = record;
        }
        if self.layers & 1 << layer == 0 {
            self.layers |= 1 << layer;
            self.state.fetch_or(1 << layer, SeqCst);
        }
        self.cells.record(layer, self.index).store(record, Relaxed);
    }
}

impl Drop for LockedCell<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.cells.record(0, self.index).store(self.first, Release);
    }
}
