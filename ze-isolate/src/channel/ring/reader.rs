//! The end that receives.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use super::{Cursor, Record};
use crate::channel::{Corrupt, Direction, SharedMemory};

#[derive(Debug)]
pub struct Reader(Cursor);

impl Reader {
    pub fn new(shared: Arc<SharedMemory>, direction: Direction) -> Self {
        Self(Cursor::new(shared, direction))
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.0.header(self.0.position).load(Relaxed) != 0
    }

    /// The next record, if it has come.
    #[inline]
    pub fn peek(&self) -> Result<Option<Record>, Corrupt> {
        match self.0.header(self.0.position).load(Acquire) {
            0 => Ok(None),
            word => match Record::from_word(word, self.0.position) {
                None => Err(Corrupt("it sent a message with an impossible header")),
                record => Ok(record),
            },
        }
    }

    /// Starts to fetch the lines after the next header: a launch, and the one after it. They are in
    /// the writer's cache, and would otherwise come over one at a time, as each is needed.
    #[inline]
    pub fn prefetch(&self) {
        #[cfg(target_arch = "x86_64")]
        for line in 1..=5 {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            let address = self.0.bytes().wrapping_add(line * 64);
            // SAFETY: every x86-64 processor has this instruction, which reads nothing.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
        }
    }

    /// Appends the bytes of the record that was peeked to `message`.
    #[inline]
    pub fn copy(&self, record: Record, message: &mut Vec<u8>) {
        message.reserve(record.len);
        // SAFETY: a record has at most `MAX_RECORD_LEN` bytes, which are mapped, and `reserve` has made room
        // for them. If the other process writes meanwhile, the copy is wrong but still initialised.
        unsafe {
            let target = message.as_mut_ptr().add(message.len());
            target.copy_from_nonoverlapping(self.0.bytes(), record.len);
            message.set_len(message.len() + record.len);
        }
    }

    /// The bytes of the record that was peeked, where they are.
    ///
    /// # Safety
    /// The writer keeps to the protocol, which only the application is trusted to do.
    #[inline]
    pub unsafe fn view(&self, record: Record) -> &[u8] {
        // SAFETY: the bytes are mapped, and the writer leaves them alone until `advance`, which
        // ends this borrow.
        unsafe { std::slice::from_raw_parts(self.0.bytes(), record.len) }
    }

    /// Gives the record that was peeked back to the writer.
    #[inline]
    pub fn advance(&mut self, record: Record) {
        self.0.position = self.0.after(record.len);
        self.0.control().consumed.0.store(self.0.position, Release);
    }

    /// If the writer has to be woken for the room that was made, lowers its flag and returns it.
    ///
    /// This takes no fence, so it may miss a flag that was just raised. After [`prepare_park`](Self::prepare_park)
    /// it doesn't.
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

    /// Asks to be woken for the next record. Returns `false` if it has come already.
    #[inline]
    pub fn prepare_park(&self) -> bool {
        self.parked_flag().store(1, Relaxed);
        fence(SeqCst);
        !self.is_ready()
    }

    /// Tells the writer that it need not wake anybody.
    #[inline]
    pub fn cancel_park(&self) {
        self.parked_flag().store(0, Relaxed);
    }

    #[inline]
    pub fn parked_flag(&self) -> &AtomicU32 {
        &self.0.control().reader_parked.0
    }
}
