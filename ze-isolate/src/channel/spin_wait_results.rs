//! The fast path for short waits. The worker stores the result in one word of shared memory, and
//! the waiting thread spins on that word, so neither side takes a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The size of the table. Tags share entries, so a result may be overwritten before it is read. The
/// waiting thread then sees no result, and falls back to an ordinary request.
const ENTRIES: u64 = 16;

/// The results of [`ApplicationMessage::SpinWait`](super::ApplicationMessage::SpinWait), indexed by tag.
#[derive(Debug)]
#[repr(C)]
pub struct SpinWaitResults([Entry; ENTRIES as usize]);

/// One result, on cache lines of its own. Bit 0 says whether the wait succeeded, and the other bits
/// hold the tag plus one, so that zero means no result.
#[derive(Debug)]
#[repr(C, align(128))]
struct Entry(AtomicU64);

impl SpinWaitResults {
    #[inline]
    pub fn set(&self, tag: u64, succeeded: bool) {
        let word = (tag + 1) << 1 | u64::from(succeeded);
        self.entry(tag).store(word, Release);
    }

    /// Whether the wait with this tag succeeded, or `None` if the worker has not stored its result
    /// yet.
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
