//! The receiving end of a ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use super::{Cursor, Record, WORD};
use crate::channel::{Corrupt, Direction, SharedMemory};

/// Reads records in order: `peek` finds one, `copy` or `view` reads it, and `advance` releases it.
#[derive(Debug)]
pub struct Reader(Cursor);

/// The end of a message in the ring.
#[derive(Clone, Copy, Debug)]
pub struct Position(u64);

/// How far ahead of each message of a backlog its reader prefetches, in bytes.
const BACKLOG_PREFETCH: usize = 768;

#[inline(always)]
fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction, which reads nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}

impl Reader {
    pub fn new(shared: Arc<SharedMemory>, direction: Direction) -> Self {
        Self(Cursor::new(shared, direction))
    }

    /// Whether a record is waiting to be read.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.0.header(self.0.position).load(Relaxed) != 0
    }

    /// The header of the next record, or `None` if the ring is empty.
    #[inline]
    pub fn peek(&self) -> Result<Option<Record>, Corrupt> {
        match self.0.header(self.0.position).load(Acquire) {
            0 => Ok(None),
            word => match Record::from_word(word, self.0.position) {
                None => Err(Corrupt("the worker sent a message with an invalid header")),
                record => Ok(record),
            },
        }
    }

    /// Prefetches the cache lines after the next header, which hold the rest of a typical launch.
    /// They are in the writer's cache, and would otherwise cause one cache miss after another.
    #[inline]
    pub fn prefetch(&self) {
        for line in 1..=2 {
            prefetch(self.0.bytes().wrapping_add(line * 64));
        }
    }

    /// Appends the bytes of `record`, which `peek` has just returned, to `message`.
    #[inline]
    pub fn copy(&self, record: Record, message: &mut Vec<u8>) {
        message.reserve(record.len);
        // SAFETY: a record has at most `MAX_RECORD_LEN` bytes, which are mapped, and `reserve` has
        // made room for them. If the other process writes meanwhile, the copy is wrong but still
        // initialised.
        unsafe {
            let target = message.as_mut_ptr().add(message.len());
            target.copy_from_nonoverlapping(self.0.bytes(), record.len);
            message.set_len(message.len() + record.len);
        }
    }

    /// Borrows the bytes of `record`, which `peek` has just returned, without copying them.
    ///
    /// # Safety
    /// The writer must not change a record that it has published. Only the application is trusted
    /// to follow that rule, so only a worker may call this.
    #[inline]
    pub unsafe fn view(&self, record: Record) -> &[u8] {
        // SAFETY: the bytes are mapped, and the writer leaves them alone until `advance`, which
        // ends this borrow.
        unsafe { std::slice::from_raw_parts(self.0.bytes(), record.len) }
    }

    /// Whether at least `count` records are waiting.
    #[inline]
    pub fn has_records(&self, count: usize) -> bool {
        let next = |position, _| {
            let record = Record::from_word(self.0.header(position).load(Acquire), position)?;
            Some(position + Record::size(record.len))
        };
        (0..count).try_fold(self.0.position, next).is_some()
    }

    /// Borrows the messages that are waiting, each with the position after it. It stops before one
    /// that has several records or an invalid header, which `peek` then finds.
    ///
    /// # Safety
    /// As for [`view`](Self::view).
    #[inline]
    pub unsafe fn backlog(&self) -> impl Iterator<Item = (&[u8], Position)> {
        let (cursor, mut position) = (&self.0, self.0.position);
        std::iter::from_fn(move || {
            let header = cursor.header(position).load(Acquire);
            let Record { len, .. } = Record::from_word(header, position).filter(|it| it.last)?;
            let bytes = cursor.shared.at(cursor.direction, position + WORD as u64);
            position += Record::size(len);
            prefetch(bytes.wrapping_add(BACKLOG_PREFETCH));
            prefetch(bytes.wrapping_add(BACKLOG_PREFETCH + 64));
            prefetch(bytes.wrapping_add(BACKLOG_PREFETCH + 128));
            // SAFETY: the bytes are mapped, and the writer leaves them alone until the reader moves
            // past them, which ends this borrow.
            Some((
                unsafe { std::slice::from_raw_parts(bytes, len) },
                Position(position),
            ))
        })
    }

    /// Moves past messages from [`backlog`](Self::backlog), and lets the writer reuse their space.
    #[inline]
    pub fn advance_to(&mut self, Position(position): Position) {
        self.0.position = position;
        self.0.control().consumed.0.store(position, Release);
    }

    /// Moves past `record`, and lets the writer reuse its space.
    #[inline]
    pub fn advance(&mut self, record: Record) {
        self.advance_to(Position(self.0.after(record.len)));
    }

    /// If the writer is parked and there is now enough room for it, clears its flag and calls
    /// `wake` with that flag.
    ///
    /// This has no fence, so it may miss a writer that has only just parked. Call it again after
    /// [`prepare_park`](Self::prepare_park), whose fence makes it reliable.
    #[inline]
    pub fn wake_writer(&self, wake: impl FnOnce(&AtomicU32)) {
        let control = self.0.control();
        let parked = &control.writer_parked.0;
        let due =
            parked.load(Acquire) != 0 && self.0.position >= control.wake_position.load(Relaxed);
        if due && parked.swap(0, Release) != 0 {
            wake(parked);
        }
    }

    /// Asks the writer for a wake-up when it publishes the next record. Returns `false` if a record
    /// has already arrived, in which case the caller must not sleep.
    #[inline]
    pub fn prepare_park(&self) -> bool {
        self.parked_flag().store(1, Relaxed);
        fence(SeqCst);
        !self.is_ready()
    }

    /// Withdraws the request for a wake-up, which saves the writer a system call.
    #[inline]
    pub fn cancel_park(&self) {
        self.parked_flag().store(0, Relaxed);
    }

    /// The futex on which a parked reader sleeps.
    #[inline]
    pub fn parked_flag(&self) -> &AtomicU32 {
        &self.0.control().reader_parked.0
    }
}
