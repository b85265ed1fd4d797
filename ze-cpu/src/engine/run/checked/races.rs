//! Finds data races, by comparing each access to local or global memory with the earlier ones to
//! the same bytes. Unless atomics order the accesses, it doesn't matter in which order the work
//! items happened to run.

use std::iter::Peekable;
use std::ops::Range;

use super::history::{Kind, PAGE, Page};
use super::order::{Moment, Order, Publications, Shared};
use super::pages::Pages;
use super::record::Record;
use crate::engine::code::Storage;
use crate::engine::memory::{Bytes, prefetch};
use crate::engine::run::plan::{Binding, Plan};

/// The pages to expect if the kernel's arguments don't tell how much memory it writes.
const DEFAULT_PAGES: usize = 1 << 11;
/// How many scattered accesses ahead memory is requested.
const PREFETCH_DISTANCE: usize = 12;

/// The accesses to global memory of all the groups of a launch.
pub struct LaunchHistory {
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
        Self {
            pages: Pages::new(pages.clamp(least, items.max(DEFAULT_PAGES))),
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
        // Taking a page's lock waits for the previous access, so the cache misses of scattered
        // accesses would never overlap. Their memory is therefore requested some way ahead.
        let mut ahead = each.clone().map(|it| it.offset);
        let mut first_two = ahead.clone();
        let distance = first_two.next().zip(first_two.next());
        let is_scattered = distance.is_some_and(|(a, b)| a.abs_diff(b) >= PAGE / 4);
        let prefetch_access = |offset: usize| {
            if accesses.kind == Kind::Write {
                prefetch(accesses.bytes.start().addr().get() + offset);
            }
            (self.pages).prefetch(accesses.base + offset as u64, accesses.kind);
        };
        if is_scattered {
            // The CPU drops many of so large a burst of requests, but it still saves time.
            ahead.clone().for_each(prefetch_access);
            ahead
                .by_ref()
                .take(PREFETCH_DISTANCE)
                .for_each(prefetch_access);
        }
        let mut each = each.peekable();
        while let Some(next) = each.peek() {
            if is_scattered && let Some(offset) = ahead.next() {
                prefetch_access(offset);
            }
            let number = (accesses.base + next.offset as u64) / PAGE as u64;
            self.pages.with(
                number,
                accesses.kind,
                #[inline(always)]
                |page| record_in_page(page, number, moment, accesses, &mut each),
            )?;
        }
        Ok(())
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
    /// Plain writes are also carried out. That happens under the page's lock, so that a write can
    /// tell whether another thread's earlier write stored the same value.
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
        let mut each = each.peekable();
        while let Some(next) = each.peek() {
            let number = next.offset / PAGE;
            let page = &mut self.local[number];
            record_in_page(page, number as u64, &moment, accesses, &mut each)?;
        }
        Ok(())
    }
}

/// Takes accesses for as long as they are in the page that has this number.
#[inline(always)]
fn record_in_page(
    page: &mut Page,
    number: u64,
    moment: &Moment<'_>,
    Accesses {
        bytes,
        base,
        kind,
        size,
        ..
    }: Accesses<'_>,
    each: &mut Peekable<impl Iterator<Item = Single>>,
) -> Result<(), Race> {
    let start = (number * PAGE as u64).wrapping_sub(base) as usize;
    while let Some(current) = each.next_if(|next| next.offset.wrapping_sub(start) < PAGE) {
        let mut changed = 0;
        if kind == Kind::Write {
            changed = bytes.load(current.offset, size) ^ current.value;
            bytes.store(current.offset, size, current.value);
        }
        let record = moment.record | current.item as u64;
        let place = (current.offset.wrapping_sub(start), size);
        (page.access(moment, kind, record, place, changed))
            .map_err(|earlier| Race { current, earlier })?;
    }
    Ok(())
}
