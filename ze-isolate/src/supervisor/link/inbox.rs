//! Takes the worker's notices.
//!
//! A thread that waits for an answer reads the ring itself for a moment, which saves two wake-ups.
//! At all other times the worker rings for the supervisor's thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ze_safe::seam::Reply;

use super::{Expected, Link, Verdict};
use crate::channel::{Corrupt, Direction, Failure, Notice, Order, Reader, Shared, Spinner, decode};
use crate::os::futex;
use crate::os::output::Relay;

/// The most bytes in a message with a native binary or the result of a function.
const LONGEST_MESSAGE: usize = u32::MAX as usize;
/// The most bytes in any other message. A corrupt worker can't have more than this kept for it.
const LONGEST_REPLY: usize = 64 << 20;
/// The most bytes that are kept for the next message.
const SPARE: usize = 1 << 20;

pub struct Inbox {
    reader: Reader,
    /// A private copy of the message that is arriving.
    message: Vec<u8>,
    spinner: Spinner,
}

impl Inbox {
    pub fn new(shared: Arc<Shared>) -> Self {
        let reader = Reader::new(shared, Direction::ToApplication);
        reader.doze();
        Self {
            reader,
            message: Vec::new(),
            spinner: Spinner::new(),
        }
    }
}

impl Link {
    /// Delivers all that has arrived.
    pub(in crate::supervisor) fn receive(&self) {
        self.receive_and_doze(&mut self.inbox.lock());
    }

    pub(in crate::supervisor) fn relay_output(&self) {
        self.output.iter().for_each(Relay::pump);
    }

    /// Sends an order, and spins for its answer unless another thread is reading the ring.
    pub(super) fn send_and_listen(&self, order: &Order<'_, '_>, tag: u64) {
        let Some(mut guard) = self.inbox.try_lock() else {
            return self.send(order);
        };
        let Inbox {
            reader,
            message,
            spinner,
        } = &mut *guard;
        reader.attend();
        self.send(order);
        spinner.until(|| self.receive_record(reader, message).filter(|&it| it == tag));
        self.receive_and_doze(&mut guard);
    }

    fn receive_and_doze(&self, inbox: &mut Inbox) {
        let (reader, message) = (&mut inbox.reader, &mut inbox.message);
        while self.verdict.get().is_none() && (reader.is_ready() || !reader.doze()) {
            self.receive_record(reader, message);
        }
        reader.rouse_writer().map(futex::wake);
    }

    /// Takes one record. Returns the tag that it answered, if any.
    #[inline]
    fn receive_record(&self, reader: &mut Reader, message: &mut Vec<u8>) -> Option<u64> {
        let received = reader.peek().and_then(|record| {
            let Some(record) = record.filter(|_| self.verdict.get().is_none()) else {
                return Ok(None);
            };
            reader.copy(record, message);
            reader.advance(record);
            reader.rouse_writer().map(futex::wake);
            if message.len() > LONGEST_REPLY {
                self.check_length(message)?;
            }
            if !record.last {
                return Ok(None);
            }
            let answered = self.deliver(decode(message)?);
            message.clear();
            message.shrink_to(SPARE);
            answered
        });
        received.unwrap_or_else(|corrupt| {
            self.condemn(Verdict::Corrupt(corrupt));
            None
        })
    }

    #[cold]
    fn check_length(&self, message: &mut Vec<u8>) -> Result<(), Corrupt> {
        let is_long = |it| matches!(it, Expected::Binary | Expected::Bytes(None));
        let expected = self.pending.lock().values().any(|it| is_long(it.expected));
        if expected && message.len() <= LONGEST_MESSAGE {
            return Ok(());
        }
        *message = Vec::new();
        Err(Corrupt("it sent a message longer than any answer can be"))
    }

    #[inline]
    fn deliver(&self, notice: Notice<'_>) -> Result<Option<u64>, Corrupt> {
        match notice {
            Notice::Answer { tag, result } => self.answer(tag, result).map(|()| Some(tag)),
            Notice::Failed { error, during } => {
                self.condemn(Verdict::Failed(error.open()?, during));
                Ok(None)
            }
        }
    }

    #[inline]
    fn answer(&self, tag: u64, result: Result<Reply<'_>, Failure>) -> Result<(), Corrupt> {
        let result = match result {
            Ok(reply) => Ok(reply),
            Err(failure) => Err(failure.open()?),
        };
        // A request stays pending until its answer has passed, or it would never get one.
        let mut pending = self.pending.lock();
        let expected = pending.get(&tag).map(|it| it.expected);
        let expected = expected.filter(|&it| it != Expected::Elsewhere);
        let expected = expected.ok_or(Corrupt("it answered a request that was never made"))?;
        result.iter().try_for_each(|reply| expected.check(reply))?;
        let entry = pending.remove(&tag);
        drop(pending);

        if self.prints.load(Relaxed) {
            self.relay_output();
        }
        if let Some(entry) = entry {
            (entry.responder)(result);
        }
        Ok(())
    }
}
