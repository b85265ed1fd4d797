//! Decides whether an earlier access *happens before* a work item's next one.
//!
//! Each work-group has a clock, which ticks at barriers and fences. An access is recorded with its
//! work item and the time. It happens before a later access in any of these cases:
//!
//! - The same work item makes both.
//! - A barrier of their group or sub-group, with a fence for that memory, lies between them. For
//!   a split barrier, that means both of its halves.
//! - The first work item *published* it, with a fence and then an atomic write, and the second has
//!   since *acquired*, with an atomic read. A barrier extends either step to the work items that
//!   take part in it. It is not checked that both atomics use the same variable, so a race can be
//!   missed, but a lock or a flag never raises a false alarm. Between groups, both atomics have to
//!   be on global memory, but atomics on local memory extend either step as a barrier does.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::record::{Format, Record};
use crate::engine::code::Fences;
use crate::engine::run::plan::Plan;

/// The memory that an access is to. It indexes the arrays that have an entry for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shared {
    Local = 0,
    Global = 1,
}

/// The work items that an atomic can synchronise with.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nobody,
    Group,
    Launch,
}

/// For each work item of a group, and then for the group as a whole, the time before which its
/// accesses are published.
type Published = Arc<[AtomicU32]>;

/// What the groups of a launch have published, by turn.
#[derive(Default)]
pub struct Publications(Mutex<HashMap<u64, Published>>);

/// The order of the accesses of the group that a thread is running.
pub struct Order<'a> {
    pub format: Format,
    publications: &'a Publications,
    sub_group_size: usize,
    /// A record with only the group's bits set.
    group: Record,
    /// The clock. It stops at the last time that a record can hold, plus one.
    now: u32,
    /// The time of the last barrier with a fence for each [`Shared`] memory, and of the last of any
    /// kind.
    fenced: [u32; 2],
    last_barrier: u32,
    /// The same for the barriers of each sub-group. Empty until there is one.
    sub_groups: Vec<[u32; 2]>,
    /// The time at which each work item arrived at a split barrier that it has yet to wait for.
    arrivals: Vec<u32>,
    /// For each work item and [`Shared`] memory, the time of its arrival at the last split barrier
    /// that the group has waited for. Empty until there is one.
    split: Vec<[u32; 2]>,
    /// The time of each work item's last fence. Empty until there is one.
    fences: Vec<u32>,
    /// From whom each work item has acquired. Empty until one has.
    acquired: Vec<Reach>,
    /// The greatest of `acquired`.
    widest: Reach,
    /// Like [`Published`], but for the group's own work items. Empty until one has published.
    published_in_group: Vec<u32>,
    /// Whether `published_in_group` may be ahead of `published`.
    is_ahead: bool,
    published: Option<Published>,
    items: usize,
}

/// What is needed to record and compare the accesses of one instruction.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    order: &'a Order<'a>,
    memory: Shared,
    /// The record of an access by work item 0.
    pub record: Record,
    /// The bits of a record that identify a work item in the launch.
    pub identity: u64,
    group: Record,
    /// The group's records below `group + fenced` are from before its last barrier.
    fenced: u64,
}

impl<'a> Order<'a> {
    pub fn new(plan: &Plan<'_>, publications: &'a Publications) -> Self {
        Self {
            format: Format::new(plan),
            publications,
            sub_group_size: plan.kernel.sub_group_size() as usize,
            group: 0,
            now: 0,
            fenced: [0; 2],
            last_barrier: 0,
            sub_groups: Vec::new(),
            arrivals: Vec::new(),
            split: Vec::new(),
            fences: Vec::new(),
            acquired: Vec::new(),
            widest: Reach::Nobody,
            published_in_group: Vec::new(),
            is_ahead: false,
            published: None,
            items: plan.items,
        }
    }

    pub fn start_group(&mut self, turn: u64) {
        let shift = self.format.group_shift;
        self.group = (turn % (u64::MAX >> shift) + 1) << shift;
        (self.now, self.fenced, self.last_barrier) = (0, [0; 2], 0);
        self.sub_groups.clear();
        self.arrivals.clear();
        self.split.clear();
        self.fences.clear();
        self.acquired.clear();
        self.published_in_group.clear();
        (self.widest, self.is_ahead, self.published) = (Reach::Nobody, false, None);
    }

    /// The number of times that a record can hold.
    fn times(&self) -> u32 {
        1 << (self.format.group_shift - self.format.time_shift)
    }

    /// Once the clock has stopped, new records look older than they are, so races can be missed.
    fn tick(&mut self) -> u32 {
        self.now = (self.now + 1).min(self.times());
        self.now
    }

    pub fn group_barrier(&mut self, fences: Fences) {
        self.last_barrier = self.tick();
        advance(&mut self.fenced, fences, self.now);
        self.acquired.fill(self.widest);
    }

    pub fn arrive(&mut self, items: impl Iterator<Item = usize>) {
        let now = self.tick();
        self.arrivals.resize(self.items, 0);
        items.for_each(|item| self.arrivals[item] = now);
    }

    pub fn wait_for_arrivals(&mut self, fences: Fences) {
        self.split.resize(self.items, [0; 2]);
        for (times, &arrival) in self.split.iter_mut().zip(&self.arrivals) {
            advance(times, fences, arrival);
        }
        // No access from before the first arrival needs a work item's own time.
        let first = self.arrivals.drain(..).min().unwrap_or(0);
        self.last_barrier = self.last_barrier.max(first);
        advance(&mut self.fenced, fences, first);
        self.acquired.fill(self.widest);
    }

    /// `items` are whole sub-groups.
    pub fn sub_group_barrier(&mut self, items: impl Iterator<Item = usize>, fences: Fences) {
        let (now, size) = (self.tick(), self.sub_group_size);
        self.sub_groups.resize(self.items / size + 1, [0; 2]);
        for first in items.filter(|item| item % size == 0) {
            advance(&mut self.sub_groups[first / size], fences, now);
            if let Some(acquired) = self.acquired.get_mut(first..self.items.min(first + size)) {
                acquired.fill(acquired.iter().copied().fold(Reach::Nobody, Reach::max));
            }
        }
    }

    pub fn fence(&mut self, items: impl Iterator<Item = usize>) {
        let now = self.tick();
        self.fences.resize(self.items, 0);
        items.for_each(|item| self.fences[item] = now);
    }

    /// To be called for work items that have made an atomic read.
    pub fn acquire(&mut self, items: impl Iterator<Item = usize>, reach: Reach) {
        // An atomic on local memory may pass on what another work item of the group has acquired.
        self.widest = self.widest.max(reach);
        self.acquired.resize(self.items + 1, Reach::Nobody);
        items.for_each(|item| self.acquired[item] = self.widest);
    }

    /// To be called before work items make an atomic write, which then makes this visible to the
    /// threads that read it.
    pub fn publish(&mut self, items: impl Iterator<Item = usize>, reach: Reach) {
        let for_group = self.fenced[Shared::Global as usize];
        if for_group == 0 && self.fences.is_empty() && self.sub_groups.is_empty() {
            return;
        }
        if reach == Reach::Launch && self.published.is_none() {
            let published: Published = (0..=self.items).map(|_| AtomicU32::new(0)).collect();
            let turn = self.format.turn(self.group);
            self.publications.0.lock().insert(turn, published.clone());
            self.published = Some(published);
        }
        let to_launch = self.published.as_ref().filter(|_| reach == Reach::Launch);
        self.published_in_group.resize(self.items + 1, 0);
        let mut raise = |index: usize, time: u32| {
            let in_group = &mut self.published_in_group[index];
            *in_group = time.max(*in_group);
            if let Some(published) = to_launch {
                published[index].store(time.max(published[index].load(Relaxed)), Relaxed);
            }
        };
        raise(self.items, for_group);
        for (item, times) in self.split.iter().enumerate() {
            raise(item, times[Shared::Global as usize]);
        }
        let (mut last_sub_group, mut has_acquired) = (None, false);
        for item in items {
            has_acquired |= self.acquired.get(item) > Some(&Reach::Nobody);
            raise(item, self.fences.get(item).copied().unwrap_or(0));
            let (size, index) = (self.sub_group_size, item / self.sub_group_size);
            if let Some(&[local, global]) = self.sub_groups.get(index)
                && last_sub_group.replace(index) != Some(index)
            {
                let members = index * size..self.items.min((index + 1) * size);
                members.for_each(|member| raise(member, local.max(global)));
            }
        }
        match to_launch {
            None => self.is_ahead = true,
            // A work item passes on what it has acquired from the others in its group.
            Some(published) if has_acquired && self.is_ahead => {
                for (entry, &time) in published.iter().zip(&self.published_in_group) {
                    entry.store(time, Relaxed);
                }
                self.is_ahead = false;
            }
            Some(_) => {}
        }
    }

    #[inline]
    pub fn moment(&self, memory: Shared, site: u32) -> Moment<'_> {
        let Format {
            site_shift,
            time_shift,
            group_shift,
        } = self.format;
        let time = u64::from(self.now.min(self.times() - 1));
        Moment {
            order: self,
            memory,
            record: self.group | time << time_shift | u64::from(site) << site_shift,
            identity: u64::MAX << group_shift | ((1 << site_shift) - 1),
            group: self.group,
            fenced: u64::from(self.fenced[memory as usize]) << time_shift,
        }
    }

    fn is_own(&self, record: Record) -> bool {
        (record ^ self.group) >> self.format.group_shift == 0
    }

    /// Whether the group has passed a barrier since this access, with or without the right fence.
    pub fn is_before_a_barrier(&self, record: Record) -> bool {
        self.is_own(record) && self.format.time(record) < self.last_barrier
    }
}

impl Moment<'_> {
    /// Whether program order or a barrier puts `earlier` before `current`. So it does if there is
    /// no earlier access.
    #[inline(always)]
    pub fn follows(&self, earlier: Record, current: Record) -> bool {
        earlier.wrapping_sub(self.group) < self.fenced
            || earlier == 0
            || (earlier ^ current) & self.identity == 0
            || (!self.order.sub_groups.is_empty() && self.follows_in_sub_group(earlier, current))
            || (!self.order.split.is_empty() && self.follows_arrival(earlier))
    }

    #[cold]
    fn follows_arrival(&self, earlier: Record) -> bool {
        let Order { format, split, .. } = self.order;
        let is_before = |times: &[u32; 2]| format.time(earlier) < times[self.memory as usize];
        self.order.is_own(earlier) && split.get(format.item(earlier)).is_some_and(is_before)
    }

    fn follows_in_sub_group(&self, earlier: Record, current: Record) -> bool {
        let Order {
            format,
            sub_group_size,
            ref sub_groups,
            ..
        } = *self.order;
        let sub_group = |record| format.item(record) >> sub_group_size.trailing_zeros();
        self.order.is_own(earlier)
            && sub_group(earlier) == sub_group(current)
            && format.time(earlier) < sub_groups[sub_group(current)][self.memory as usize]
    }

    /// Whether atomics put `earlier` before `current`. An atomic access that follows a fence counts
    /// as published itself.
    #[cold]
    pub fn follows_by_atomics(&self, earlier: Record, is_atomic: bool, current: Record) -> bool {
        let Order {
            format,
            ref acquired,
            ref published_in_group,
            publications,
            items,
            ..
        } = *self.order;
        let entries = [format.item(earlier), items];
        let times = match (
            acquired.get(format.item(current)),
            self.order.is_own(earlier),
        ) {
            (Some(Reach::Group | Reach::Launch), true) => {
                entries.map(|index| published_in_group.get(index).copied().unwrap_or(0))
            }
            (Some(Reach::Launch), false) => {
                match publications.0.lock().get(&format.turn(earlier)) {
                    Some(published) => entries.map(|index| published[index].load(Relaxed)),
                    None => return false,
                }
            }
            _ => return false,
        };
        let time = times[0].max(times[1]);
        format.time(earlier) < time || (is_atomic && time > 0)
    }
}

fn advance([local, global]: &mut [u32; 2], fences: Fences, now: u32) {
    if fences.local {
        *local = now.max(*local);
    }
    if fences.global {
        *global = now.max(*global);
    }
}
