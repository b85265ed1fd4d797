//! The answer to a short wait, which is one word: neither side takes a lock for it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// An answer is overwritten by one whose tag is a multiple of this later, and then counts as none.
const ENTRIES: u64 = 16;

/// The answers to [`HostMessage::PollWait`](super::HostMessage::PollWait), by tag.
#[derive(Debug)]
#[repr(C)]
pub struct PollResults([Entry; ENTRIES as usize]);

#[derive(Debug)]
#[repr(C, align(128))]
struct Entry(AtomicU64);

impl PollResults {
    #[inline]
    pub fn set(&self, tag: u64, succeeded: bool) {
        let word = (tag + 1) << 1 | u64::from(succeeded);
        self.entry(tag).store(word, Release);
    }

    /// Whether the wait has succeeded, once the worker has said.
    #[inline]
    pub fn get(&self, tag: u64) -> Option<bool> {
        let word = self.entry(tag).load(Acquire);
        (word >> 1 == tag + 1).then_some(word & 1 != 0)
    }

    #[inline]
    fn entry(&self, tag: u64) -> &AtomicU64 {
        &self.0[(tag % ENTRIES) as usize].0
    }
}
