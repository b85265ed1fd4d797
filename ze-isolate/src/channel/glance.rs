//! The answer to a short wait, which is one word: neither side takes a lock for it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// An answer is overwritten by one whose tag is a multiple of this later, and then counts as none.
const PLACES: u64 = 16;

/// The answers to [`Order::Glance`](super::Order::Glance), by tag.
#[derive(Debug)]
#[repr(C)]
pub struct Glances([Place; PLACES as usize]);

#[derive(Debug)]
#[repr(C, align(128))]
struct Place(AtomicU64);

impl Glances {
    #[inline]
    pub fn answer(&self, tag: u64, succeeded: bool) {
        let word = (tag + 1) << 1 | u64::from(succeeded);
        self.place(tag).store(word, Release);
    }

    /// Whether the wait has succeeded, once the worker has said.
    #[inline]
    pub fn get(&self, tag: u64) -> Option<bool> {
        let word = self.place(tag).load(Acquire);
        (word >> 1 == tag + 1).then_some(word & 1 != 0)
    }

    #[inline]
    fn place(&self, tag: u64) -> &AtomicU64 {
        &self.0[(tag % PLACES) as usize].0
    }
}
