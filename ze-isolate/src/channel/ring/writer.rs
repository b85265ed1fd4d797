//! The sending end of a ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use postcard::ser_flavors::Flavor;
use serde::Serialize;

use super::{CAPACITY, Cursor, MAX_RECORD_LEN, Record, WORD};
use crate::channel::{Corrupt, Direction, SharedMemory};

/// Writes messages into a ring. It never blocks: the caller decides what to do when the ring is
/// full.
#[derive(Debug)]
pub struct Writer {
    cursor: Cursor,
    /// A cached copy of the reader's position. It is refreshed only when the ring appears to be
    /// full, and by [`reader_position_if_behind`](Self::reader_position_if_behind).
    consumed: u64,
}

impl Writer {
    pub fn new(shared: Arc<SharedMemory>, direction: Direction) -> Self {
        Self {
            cursor: Cursor::new(shared, direction),
            consumed: 0,
        }
    }

    /// Encodes a message directly into the ring. Returns `false`, having sent nothing, if the
    /// message needs more than one record or the ring has no room for it.
    #[inline]
    pub fn try_send(&mut self, message: &impl Serialize) -> Result<bool, Corrupt> {
        loop {
            if let Ok(len) = postcard::serialize_with_flavor(message, self.record_buffer()) {
                self.publish(Record { len, last: true });
                return Ok(true);
            }
            if self.room() == MAX_RECORD_LEN || !self.refresh_consumed()? {
                return Ok(false);
            }
        }
    }

    /// Sends as much of an encoded message as fits, and returns the number of bytes sent.
    ///
    /// If some bytes remain, [`parked_flag`](Self::parked_flag) is set, and the reader clears it
    /// once half of the ring is free. Waiting for that much room keeps the two ends from waking
    /// each other for every record.
    pub fn send_some(&mut self, message: &[u8]) -> Result<usize, Corrupt> {
        let mut sent = 0;
        while sent < message.len() {
            let len = MAX_RECORD_LEN.min(message.len() - sent);
            let bytes = &message[sent..][..len];
            if self.record_buffer().try_extend(bytes).is_ok() {
                sent += len;
                let last = sent == message.len();
                self.publish(Record { len, last });
            } else if !self.refresh_consumed()? && self.prepare_park()? {
                break;
            }
        }
        Ok(sent)
    }

    /// If the reader is parked, clears its flag and calls `wake` with that flag. Call this after
    /// sending.
    #[inline]
    pub fn wake_reader(&self, wake: impl FnOnce(&AtomicU32)) {
        fence(SeqCst);
        let parked = &self.cursor.control().reader_parked.0;
        if parked.load(Relaxed) != 0 && parked.swap(0, Release) != 0 {
            wake(parked);
        }
    }

    /// The futex on which a parked writer sleeps.
    pub fn parked_flag(&self) -> &AtomicU32 {
        &self.cursor.control().writer_parked.0
    }

    /// The position at which the next record will start.
    pub fn position(&self) -> u64 {
        self.cursor.position
    }

    /// The reader's position, or `None` if it has read everything.
    pub fn reader_position_if_behind(&mut self) -> Result<Option<u64>, Corrupt> {
        self.refresh_consumed()?;
        Ok((self.consumed < self.cursor.position).then_some(self.consumed))
    }

    /// The most bytes that the next record can have, allowing for its own header and the following
    /// one.
    #[inline]
    fn room(&self) -> usize {
        let used = (self.cursor.position - self.consumed) as usize;
        CAPACITY.saturating_sub(used + 2 * WORD).min(MAX_RECORD_LEN)
    }

    #[inline]
    fn record_buffer(&mut self) -> RecordBuffer<'_> {
        RecordBuffer {
            start: self.cursor.bytes(),
            len: 0,
            room: self.room(),
            _writer: self,
        }
    }

    /// Makes a record whose bytes have been written visible to the reader.
    #[inline]
    fn publish(&mut self, record: Record) {
        let (here, next) = (self.cursor.position, self.cursor.after(record.len));
        self.cursor.header(next).store(0, Relaxed);
        let word = record.to_word(here);
        self.cursor.header(here).store(word, Release);
        self.cursor.position = next;
    }

    /// Reloads and validates the reader's position. Returns whether it has changed.
    #[cold]
    fn refresh_consumed(&mut self) -> Result<bool, Corrupt> {
        let consumed = self.cursor.control().consumed.0.load(Acquire);
        let possible = self.consumed..=self.cursor.position;
        if !possible.contains(&consumed) || !consumed.is_multiple_of(WORD as u64) {
            return Err(Corrupt(
                "the worker's read position in the command ring is invalid",
            ));
        }
        Ok(std::mem::replace(&mut self.consumed, consumed) != consumed)
    }

    /// Asks the reader for a wake-up when half of the ring is free. The ring must be full. Returns
    /// `false` if half has become free in the meantime, in which case the caller must not sleep.
    fn prepare_park(&mut self) -> Result<bool, Corrupt> {
        let wake_position = self.cursor.position - CAPACITY as u64 / 2;
        let control = self.cursor.control();
        control.wake_position.store(wake_position, Relaxed);
        self.parked_flag().store(1, Release);
        fence(SeqCst);
        self.refresh_consumed()?;
        Ok(self.consumed < wake_position)
    }
}

/// The free space for the next record, into which postcard serializes. It uses a raw pointer,
/// because a `&mut [u8]` would be unsound for memory that another process can write.
struct RecordBuffer<'a> {
    start: *mut u8,
    len: usize,
    room: usize,
    _writer: &'a mut Writer,
}

impl Flavor for RecordBuffer<'_> {
    type Output = usize;

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        if bytes.len() > self.room - self.len {
            return Err(postcard::Error::SerializeBufferFull);
        }
        // SAFETY: `room` is at most `MAX_RECORD_LEN`, so the target is mapped while the writer is borrowed.
        // No reference in this process points into a ring that it writes.
        unsafe {
            let target = self.start.add(self.len);
            target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        self.len += bytes.len();
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    #[inline]
    fn finalize(self) -> postcard::Result<usize> {
        Ok(self.len)
    }
}
