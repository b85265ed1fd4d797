//! Sends messages to the worker without ever blocking.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use ze_safe::__private::StoredWaker;

use crate::channel::{ApplicationMessage, Corrupt, Writer, encode};
use crate::os::futex;

/// The ring to the worker, and an overflow queue for the messages that didn't fit in it. Callers wait for
/// the overflow to empty before each operation, which bounds its size. The supervisor thread moves
/// it into the ring when the worker signals that half of the ring is free.
#[derive(Debug)]
pub struct Outbox {
    /// Lets callers check for an overflow without the lock. It is changed only under the lock.
    has_overflow: AtomicBool,
    state: Mutex<State>,
}

/// The part of an [`Outbox`] that its mutex protects.
#[derive(Debug)]
struct State {
    writer: Writer,
    overflow: VecDeque<Vec<u8>>,
    /// How many bytes of the overflow's first message are already in the ring.
    sent: usize,
    /// The tasks and threads to wake when the overflow is empty.
    waiting: HashMap<(usize, usize), StoredWaker>,
    closed: bool,
}

impl Outbox {
    pub fn new(writer: Writer) -> Self {
        Self {
            has_overflow: AtomicBool::new(false),
            state: Mutex::new(State {
                writer,
                overflow: VecDeque::new(),
                sent: 0,
                waiting: HashMap::new(),
                closed: false,
            }),
        }
    }

    /// Writes a message into the ring, or adds it to the overflow if it doesn't fit.
    #[inline]
    pub fn send(&self, message: &ApplicationMessage<'_, '_>) -> Result<(), Corrupt> {
        let state = &mut *self.state.lock();
        if state.overflow.is_empty() && state.writer.try_send(message)? {
            state.writer.wake_reader(futex::wake);
            return Ok(());
        }
        self.push_overflow(state, message)
    }

    #[cold]
    fn push_overflow(
        &self,
        state: &mut State,
        message: &ApplicationMessage,
    ) -> Result<(), Corrupt> {
        if !state.closed {
            state.overflow.push_back(encode(message));
            if !self.has_overflow.load(Relaxed) {
                state.drain()?;
                self.has_overflow.store(!state.overflow.is_empty(), Relaxed);
            }
        }
        Ok(())
    }

    /// Ready when there is no overflow. Otherwise `waker` is woken once the overflow is empty.
    #[inline]
    pub fn poll_room(&self, waker: Option<&Waker>) -> Poll<()> {
        if self.has_overflow.load(Relaxed) {
            return self.wait_for_room(waker);
        }
        Poll::Ready(())
    }

    #[cold]
    fn wait_for_room(&self, waker: Option<&Waker>) -> Poll<()> {
        // A waker is the user's code, so it is cloned and dropped outside the lock.
        let waker = waker.map(StoredWaker::new);
        let mut state = self.state.lock();
        if state.overflow.is_empty() {
            return Poll::Ready(());
        }
        let _replaced = waker.map(|it| state.waiting.insert(it.key(), it));
        drop(state);
        Poll::Pending
    }

    /// Moves as much of the overflow into the ring as fits.
    pub fn flush(&self) -> Result<(), Corrupt> {
        self.shrink_overflow(State::drain)
    }

    /// Discards the overflow, and any message that would be added to it later.
    pub fn close(&self) {
        self.shrink_overflow(|state| {
            state.closed = true;
            state.overflow = VecDeque::new();
        });
    }

    /// The position in the ring after the last message that has been written.
    pub fn write_position(&self) -> u64 {
        self.state.lock().writer.position()
    }

    /// The worker's position in the ring, or `None` if it has read every message.
    pub fn reader_position_if_behind(&self) -> Result<Option<u64>, Corrupt> {
        self.state.lock().writer.reader_position_if_behind()
    }

    /// Runs `shorten` under the lock, and wakes the waiting callers if that empties the overflow.
    fn shrink_overflow<T>(&self, shorten: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = shorten(&mut state);
        if state.overflow.is_empty() {
            self.has_overflow.store(false, Relaxed);
            let waiting = mem::take(&mut state.waiting);
            drop(state);
            waiting.into_values().for_each(StoredWaker::wake);
        }
        outcome
    }
}

impl State {
    /// Moves messages from the overflow into the ring until the ring is full.
    fn drain(&mut self) -> Result<(), Corrupt> {
        while let Some(message) = self.overflow.front() {
            self.sent += self.writer.send_some(&message[self.sent..])?;
            self.writer.wake_reader(futex::wake);
            if self.sent < message.len() {
                break;
            }
            self.overflow.pop_front();
            self.sent = 0;
        }
        Ok(())
    }
}
