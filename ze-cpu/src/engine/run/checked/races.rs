//! Finds data races, by comparing each access to local or global memory with the earlier ones to
//! the same bytes. Unless atomics order the accesses, it doesn't matter in which order the work
//! items happened to run.

use std::ops::Range;

use super::history::{Cell, Kind, PAGE, Page};
use super::order::{Moment, Order, Publications, Shared};
use super::pages::{MAX_PAGES, Pages};
use super::record::Record;
use super::uniform::UniformPages;
use crate::engine::code::Storage;
use crate::engine::memory::{Bytes, prefetch};
use crate::engine::run::plan::{Binding, Plan};

/// The pages to expect if the kernel's arguments don't tell how much memory it writes.
const DEFAULT_PAGES: usize = 1 << 11;
/// Accesses that are at least this far apart count as scattered.
const CACHE_LINE: usize = 64;

/// The accesses to global memory of all the groups of a launch.
pub struct LaunchHistory {
    uniform: UniformPages,
    pages: Pages,
    /// For each of the kernel's objects, whether the launch may write to any of its bytes. If not,
    /// it can't have a race, and its reads aren't recorded.
    watched: Vec<bool>,
    publications: Publications,
}

impl LaunchHistory {
    pub fn new(plan: &Plan<'_>) -> Self {
        let code = &plan.kernel.code;
        let addresses = |storage: &Storage| -> Range<u64> {
            let (start, size) = match storage {
                Storage::Program(region) => (region.address(), region.size()),
                &Storage::Argument(index) => match &plan.bindings[index] {
                    Binding::Global(bounds) => (bounds.address, bounds.size),
                    _ => (0, 0),
                },
                _ => (0, 0),
            };
            start..start.saturating_add(size as u64)
        };
        let ranges: Vec<_> = code
            .objects
            .iter()
            .map(|it| addresses(&it.storage))
            .collect();
        let written = code.written.as_ref().and_then(|tags| {
            let written = tags.iter().map(|&tag| ranges.get(tag as usize - 1));
            let mut written: Vec<_> = written.collect::<Option<_>>()?;
            written.retain(|range| !range.is_empty());
            Some(written)
        });
        let is_watched = |range: &Range<u64>| {
            let overlaps = |other: &&Range<u64>| other.start < range.end && range.start < other.end;
            written.as_ref().is_none_or(|all| all.iter().any(overlaps))
        };
        let bytes = ranges
            .iter()
            .filter(|it| is_watched(it))
            .map(|it| it.end - it.start);
        let pages = bytes.fold(0, u64::saturating_add) as usize / PAGE;
        let least = if written.is_some() { 1 } else { DEFAULT_PAGES };
        // A small launch on a large buffer shouldn't pay for a large table.
        let items = (plan.groups as usize).saturating_mul(plan.items);
        let pages = pages.clamp(least, items.max(DEFAULT_PAGES));
        // Spare slots keep the pages of different buffers from competing for the same ones.
        let slots = (2 * pages.min(MAX_PAGES / 2)).next_power_of_two();
        Self {
            uniform: UniformPages::new(slots, items),
            pages: Pages::new(pages),
            watched: ranges.iter().map(is_watched).collect(),
            publications: Publications::default(),
        }
    }

    /// Records accesses to global memory.
    #[inline(always)]
    fn record(
        &self,
        moment: &Moment<'_>,
        accesses: Accesses<'_>,
        each: impl Iterator<Item = Single> + Clone,
    ) -> Result<(), Race> {
        let Accesses {
            bytes,
            base,
            kind,
            size,
            ..
        } = accesses;
        let cells = self.uniform.cells(size);
        // An atomic instruction waits for the previous access, so the cache misses of scattered
        // accesses would never overlap. Their memory is therefore requested in advance.
        let mut first_two = each.clone().map(|it| it.offset);
        let distance = first_two.next().zip(first_two.next());
        if distance.is_some_and(|(a, b)| a.abs_diff(b) >= CACHE_LINE) {
            for Single { offset, .. } in each.clone() {
                prefetch(bytes.start().addr().get() + offset);
                if !cells.is_some_and(|it| it.prefetch(base + offset as u64)) {
                    self.pages.prefetch(base + offset as u64, kind);
                }
            }
        }
        let mut each = each;
        loop {
            let rest = each.clone();
            let Some(current) = each.next() else {
                return Ok(());
            };
            let address = base + current.offset as u64;
            if let Some(mut cell) = cells.and_then(|it| it.lock(address)) {
                let changes = accesses.write(current) != 0;
                let record = moment.record | current.item as u64;
                (cell.access(moment, kind, record, changes))
                    .map_err(|earlier| Race { current, earlier })?;
                continue;
            }
            let number = address / PAGE as u64;
            each = self.pages.with(
                number,
                kind,
                #[inline(always)]
                |page| {
                    self.uniform.close(number, page);
                    record_in_page(page, number, moment, accesses, rest)
                },
            )?;
        }
    }
}

/// Accesses of one kind and size, by one instruction, to one object.
#[derive(Clone, Copy)]
pub struct Accesses<'a> {
    pub memory: Shared,
    pub bytes: &'a Bytes,
    /// The address of `bytes`, or zero for local memory.
    pub base: u64,
    pub kind: Kind,
    pub size: usize,
    pub site: u32,
}

impl Accesses<'_> {
    /// Carries out an access if it is a plain write, and returns the bits that it changed.
    #[inline(always)]
    fn write(&self, Single { offset, value, .. }: Single) -> u64 {
        if self.kind != Kind::Write {
            return 0;
        }
        let changed = self.bytes.load(offset, self.size) ^ value;
        self.bytes.store(offset, self.size, value);
        changed & u64::MAX >> (64 - 8 * self.size)
    }
}

/// One of several [`Accesses`].
#[derive(Clone, Copy)]
pub struct Single {
    /// The work item's index in its group.
    pub item: usize,
    pub offset: usize,
    /// What a plain write stores.
    pub value: u64,
}

pub struct Race {
    pub current: Single,
    pub earlier: (Kind, Record),
}

/// The part of the check that belongs to one thread.
pub struct Races<'a> {
    pub order: Order<'a>,
    launch: &'a LaunchHistory,
    local: Vec<Page>,
}

impl<'a> Races<'a> {
    pub fn new(plan: &Plan<'_>, launch: &'a LaunchHistory) -> Self {
        Self {
            order: Order::new(plan, &launch.publications),
            launch,
            local: (0..plan.local_size.div_ceil(PAGE))
                .map(|_| Page::default())
                .collect(),
        }
    }

    pub fn start_group(&mut self, turn: u64) {
        self.order.start_group(turn);
        self.local.iter_mut().for_each(Page::clear);
    }

    /// Whether accesses to the object in global memory that has this tag have to be recorded.
    pub fn watches(&self, tag: u64) -> bool {
        self.launch.watched.get(tag as usize - 1) != Some(&false)
    }

    /// Records the accesses, up to the first that races.
    ///
    /// Plain writes are also carried out. That happens under the lock of their cell or page, so
    /// that a write can tell whether another thread's earlier write stored the same value.
    #[inline(always)]
    pub fn record(
        &mut self,
        accesses: Accesses<'_>,
        each: impl Iterator<Item = Single> + Clone,
    ) -> Result<(), Race> {
        let moment = self.order.moment(accesses.memory, accesses.site);
        if accesses.memory == Shared::Global {
            return self.launch.record(&moment, accesses, each);
        }
        let mut each = each;
        while let Some(next) = each.clone().next() {
            let number = next.offset / PAGE;
            let page = &mut self.local[number];
            each = record_in_page(page, number as u64, &moment, accesses, each)?;
        }
        Ok(())
    }
}

/// Takes accesses for as long as they are in the page that has this number, and returns the rest.
#[inline(always)]
fn record_in_page<I: Iterator<Item = Single> + Clone>(
    page: &mut Page,
    number: u64,
    moment: &Moment<'_>,
    accesses: Accesses<'_>,
    mut each: I,
) -> Result<I, Race> {
    let Accesses {
        base, kind, size, ..
    } = accesses;
    let start = (number * PAGE as u64).wrapping_sub(base) as usize;
    loop {
        let rest = each.clone();
        let Some(current) = each
            .next()
            .filter(|it| it.offset.wrapping_sub(start) < PAGE)
        else {
            return Ok(rest);
        };
        let changed = accesses.write(current);
        let record = moment.record | current.item as u64;
        let place = (current.offset.wrapping_sub(start), size);
        (page.access(moment, kind, record, place, changed))
            .map_err(|earlier| Race { current, earlier })?;
    }
}
