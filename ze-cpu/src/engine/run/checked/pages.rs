//! The table in which all the threads of a launch keep the history of global memory.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use parking_lot::Mutex;

use super::history::{Kind, PAGE, Page, prefetch_record};
use crate::engine::memory::prefetch;

/// The most pages that a table keeps. Beyond that the oldest are forgotten, which bounds the memory
/// that the check takes.
pub const MAX_PAGES: usize = (64 << 20) / PAGE;

/// A hash table of pages, by their numbers.
pub struct Pages {
    buckets: Box<[Aligned]>,
    /// For each bucket, the [hint](Page::hint) of its latest read and of its latest write. Reading
    /// them takes no lock.
    hints: Box<[[AtomicUsize; 2]]>,
}

/// A bucket and its lock fill one cache line.
#[derive(Default)]
#[repr(align(64))]
struct Aligned(Mutex<Bucket>);

/// Pages with their numbers. Most buckets have only one, which is therefore stored in place.
#[derive(Default)]
struct Bucket {
    /// Nothing is at address zero, so that number means that the bucket is empty.
    newest: (u64, Page),
    /// The oldest comes first.
    #[allow(clippy::box_collection, reason = "it keeps a bucket small")]
    older: Option<Box<VecDeque<(u64, Page)>>>,
}

impl Pages {
    /// A table that is fastest with up to `expected` pages.
    pub fn new(expected: usize) -> Self {
        let buckets = 0..expected.min(MAX_PAGES / 4).next_power_of_two();
        Self {
            buckets: buckets.clone().map(|_| Aligned::default()).collect(),
            hints: buckets.map(|_| Default::default()).collect(),
        }
    }

    #[inline(always)]
    fn index(&self, number: u64) -> usize {
        number as usize & (self.buckets.len() - 1)
    }

    #[inline(always)]
    fn hint(&self, number: u64, kind: Kind) -> &AtomicUsize {
        let is_write = matches!(kind, Kind::Write | Kind::AtomicWrite);
        &self.hints[self.index(number)][usize::from(is_write)]
    }

    /// Starts loading the lock and the record that an access to this address will probably need.
    #[inline(always)]
    pub fn prefetch(&self, address: u64, kind: Kind) {
        let number = address / PAGE as u64;
        prefetch(ptr::from_ref(&self.buckets[self.index(number)]).addr());
        let hint = self.hint(number, kind).load(Relaxed);
        prefetch_record(hint, address as usize % PAGE);
    }

    /// Calls `record` with a page, under its lock, for accesses of this kind.
    #[inline(always)]
    pub fn with<T>(&self, number: u64, kind: Kind, record: impl FnOnce(&mut Page) -> T) -> T {
        let mut bucket = self.buckets[self.index(number)].0.lock();
        let page = match bucket.newest.0 == number {
            true => &mut bucket.newest.1,
            false => bucket.find(number, MAX_PAGES >> self.buckets.len().ilog2()),
        };
        let result = record(page);
        // A needless store would take the cache line away from the other threads.
        let (stored, hint) = (self.hint(number, kind), page.hint(kind));
        if stored.load(Relaxed) != hint {
            stored.store(hint, Relaxed);
        }
        result
    }
}

impl Bucket {
    /// Finds a page that is not the newest, or adds it.
    fn find(&mut self, number: u64, capacity: usize) -> &mut Page {
        if self.newest.0 == 0 {
            self.newest.0 = number;
            return &mut self.newest.1;
        }
        let older = self.older.get_or_insert_default();
        if let Some(index) = older.iter().rposition(|&(key, _)| key == number) {
            return &mut older[index].1;
        }
        let oldest = (older.len() + 1 == capacity).then(|| older.pop_front());
        let mut page = oldest.flatten().map(|it| it.1).unwrap_or_default();
        page.clear();
        older.push_back(mem::replace(&mut self.newest, (number, page)));
        &mut self.newest.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_bucket_forgets_its_oldest_page_and_no_other() {
        let mut bucket = Bucket::default();
        for number in 1..=6 {
            bucket.find(number, 4);
        }
        bucket.find(3, 4);
        let older = bucket.older.iter().flat_map(|it| it.iter());
        assert!(older.chain([&bucket.newest]).map(|it| it.0).eq(3..=6));
        assert_eq!(size_of::<Aligned>(), 64);
    }
}
