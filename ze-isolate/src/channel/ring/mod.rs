//! A ring of messages from one process to the other.
//!
//! A message is one record, or several if it is long. A record is a header word and its bytes,
//! padded to a whole word. The reader polls the word where the next header will go, which the writer
//! cleared along with the record before, so a message costs one cache miss and no shared index.
//!
//! Either end can sleep. It raises a flag, and then looks once more; the other end does its work,
//! and then looks at the flag. With a fence in between on both sides, no wake-up is lost.

#![allow(unsafe_code, reason = "copies to and from shared memory")]

mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use reader::Reader;
pub use writer::Writer;
use ze_safe::seam::CHUNK;

use super::shared::{CAPACITY, Direction, RingControl, SharedMemory};

/// The most bytes in a record: a chunk of a transfer, and what describes it.
const MAX_RECORD_LEN: usize = CHUNK + 4096;
const WORD: usize = size_of::<u64>();

/// One end's private position in a ring. It only grows, by whole words.
#[derive(Debug)]
struct Cursor {
    shared: Arc<SharedMemory>,
    direction: Direction,
    position: u64,
}

impl Cursor {
    fn new(shared: Arc<SharedMemory>, direction: Direction) -> Self {
        Self {
            shared,
            direction,
            position: 0,
        }
    }

    #[inline]
    fn control(&self) -> &RingControl {
        self.shared.control(self.direction)
    }

    #[inline]
    fn header(&self, position: u64) -> &AtomicU64 {
        // SAFETY: positions are whole words, so this one is aligned, and mapped while `self` lives.
        unsafe { AtomicU64::from_ptr(self.shared.at(self.direction, position).cast()) }
    }

    /// The bytes of the record here. At least `MAX_RECORD_LEN` of them are mapped.
    #[inline]
    fn bytes(&self) -> *mut u8 {
        self.shared.at(self.direction, self.position + WORD as u64)
    }

    /// The position after a record of `len` bytes here.
    #[inline]
    fn after(&self, len: usize) -> u64 {
        self.position + (WORD + len.next_multiple_of(WORD)) as u64
    }
}

/// A record's header.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    len: usize,
    /// Whether it ends its message.
    pub last: bool,
}

impl Record {
    /// The upper half repeats the position, so that stray bytes seldom pass for a header.
    #[inline]
    fn to_word(self, position: u64) -> u64 {
        position << 32 | (self.len as u64) << 2 | u64::from(self.last) << 1 | 1
    }

    #[inline]
    fn from_word(word: u64, position: u64) -> Option<Self> {
        let record = Self {
            len: (word as u32 >> 2) as usize,
            last: word & 2 != 0,
        };
        (record.len <= MAX_RECORD_LEN && record.to_word(position) == word).then_some(record)
    }
}
