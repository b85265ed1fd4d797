//! A single-producer, single-consumer ring buffer that carries messages between two processes.
//!
//! A message is one record, or several if it is long. A record is a header word followed by its
//! bytes, padded to a whole word. The writer zeroes the word after each record, and the reader
//! polls that word until the next header appears there. The two ends therefore need no shared write
//! index, and a message costs the reader one cache miss.
//!
//! Either end can park, which means to sleep until the other end wakes it. To park, an end sets its
//! flag, and then checks the ring once more. The other end first updates the ring, and then checks
//! that flag. Both have a fence between their two steps, so no wake-up is lost.

#![allow(unsafe_code, reason = "copies to and from shared memory")]

mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use reader::Reader;
pub use writer::Writer;
use ze_safe::__private::MAX_INLINE_BYTES;

use super::shared::{CAPACITY, Direction, RingControl, SharedMemory};

/// The most bytes in a record. That is enough for a message that carries the most inline data of an
/// upload or download, [`MAX_INLINE_BYTES`], together with its other fields.
const MAX_RECORD_LEN: usize = MAX_INLINE_BYTES + 4096;
const WORD: usize = size_of::<u64>();

/// The position of a reader or writer, kept in its own process's private memory. It counts bytes
/// since the ring was created, never wraps, and is a multiple of the word size.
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

    /// The header word at `position`.
    #[inline]
    fn header(&self, position: u64) -> &AtomicU64 {
        // SAFETY: positions are whole words, so this one is aligned, and mapped while `self` lives.
        unsafe { AtomicU64::from_ptr(self.shared.at(self.direction, position).cast()) }
    }

    /// The address of the current record's bytes. At least `MAX_RECORD_LEN` bytes from there are
    /// mapped.
    #[inline]
    fn bytes(&self) -> *mut u8 {
        self.shared.at(self.direction, self.position + WORD as u64)
    }

    /// The position of the next record, if the current one has `len` bytes.
    #[inline]
    fn after(&self, len: usize) -> u64 {
        self.position + Record::size(len)
    }
}

/// A record's header.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    len: usize,
    /// Whether this is the last record of its message.
    pub last: bool,
}

impl Record {
    /// The space that a record of `len` bytes takes, with its header and padding.
    #[inline]
    fn size(len: usize) -> u64 {
        (WORD + len.next_multiple_of(WORD)) as u64
    }

    /// Packs the header into a word that is never zero. The upper half repeats the record's
    /// position, so that corrupt data is unlikely to be a valid header.
    #[inline]
    fn to_word(self, position: u64) -> u64 {
        position << 32 | (self.len as u64) << 2 | u64::from(self.last) << 1 | 1
    }

    /// Unpacks a header, or returns `None` if `word` is not a valid header for this position.
    #[inline]
    fn from_word(word: u64, position: u64) -> Option<Self> {
        let record = Self {
            len: (word as u32 >> 2) as usize,
            last: word & 2 != 0,
        };
        (record.len <= MAX_RECORD_LEN && record.to_word(position) == word).then_some(record)
    }
}
