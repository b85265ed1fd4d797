//! Receives the worker's messages, and delivers each reply to its request.
//!
//! Normally the worker wakes the supervisor thread, which reads the reply and wakes the caller. To
//! save those two wake-ups, a blocked caller first reads the ring itself for a short time.
//!
//! The worker sends a wake-up only after `Reader::prepare_park`. A spinning caller turns wake-ups
//! off with `cancel_park`, and back on when it stops.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use ze_safe::__private::{Descriptor, Reply, ReplyKind};

use super::{KillReason, Link};
use crate::channel::{
    ApplicationMessage, Corrupt, Direction, EncodedError, Reader, SharedMemory, Spinner,
    WorkerMessage, decode,
};
use crate::os::futex;
use crate::os::output::Relay;

/// The most bytes in a message with a native binary or the result of a function.
const MAX_LONG_MESSAGE: usize = u32::MAX as usize;
/// The most bytes in any other message. This bounds the memory that a corrupt worker can make the
/// application allocate.
const MAX_ORDINARY_MESSAGE: usize = 64 << 20;
/// The most capacity that the receive buffer keeps between messages.
const RETAINED_CAPACITY: usize = 1 << 20;
/// The fewest unread bytes in the command ring that count as a backlog. The messages that a wait
/// itself sends are smaller than this.
const MIN_BACKLOG: u64 = 256;
/// While at least this many bytes are unread, a waiting caller takes short sleeps instead of
/// spinning. Spinning would slow the worker down if the two are hardware threads of one core.
const LONG_BACKLOG: u64 = 128 << 10;
/// The longest that a caller reads the ring during a backlog. The supervisor thread is blocked
/// meanwhile, and a longer wait gains little from saving two wake-ups.
const MAX_READ_DURING_BACKLOG: Duration = Duration::from_millis(10);
/// The longest that a caller sleeps on the ring itself. It can't notice meanwhile that the worker
/// has died.
const MAX_SLEEP: Duration = Duration::from_millis(2);

/// The application's end of the ring that comes from the worker.
pub struct Inbox {
    reader: Reader,
    /// A private copy of the message that is arriving.
    buffer: Vec<u8>,
    spinner: Spinner,
}

impl Inbox {
    pub fn new(shared: Arc<SharedMemory>) -> Self {
        let reader = Reader::new(shared, Direction::ToApplication);
        reader.prepare_park();
        Self {
            reader,
            buffer: Vec::new(),
            spinner: Spinner::new(),
        }
    }
}

/// Returns the time at which a caller must stop reading the ring: `longest` from now, or `deadline`
/// if that is sooner.
fn end_of_read_by_caller(deadline: Option<Instant>, longest: Duration) -> Instant {
    let limit = Instant::now() + longest;
    deadline.map_or(limit, |it| it.min(limit))
}

impl Link {
    /// Delivers every message that has arrived.
    pub(in crate::supervisor) fn receive(&self) {
        self.receive_until_empty(&mut self.inbox.lock());
    }

    /// Forwards what the worker has printed so far, without blocking.
    pub(in crate::supervisor) fn relay_output(&self) {
        self.output.iter().for_each(Relay::pump);
    }

    /// Sends a request, and then spins briefly for its reply, unless another thread is reading the
    /// ring.
    pub(super) fn send_and_spin(&self, message: &ApplicationMessage<'_, '_>, tag: u64) {
        let Some(mut inbox) = self.inbox.try_lock() else {
            return self.send(message);
        };
        inbox.reader.cancel_park();
        self.send(message);
        let mut spinner = inbox.spinner;
        spinner.until(|| self.receive_record(&mut inbox).filter(|&it| it == tag));
        inbox.spinner = spinner;
        self.receive_until_empty(&mut inbox);
    }

    /// Reads replies until `has_reply` is true, for as long as the worker keeps advancing through
    /// the messages that have been sent so far. Once few of them are left, it spins instead of
    /// sleeping, so that no wake-up delays the reply.
    pub fn receive_during_backlog(
        &self,
        deadline: Option<Instant>,
        has_reply: &mut dyn FnMut() -> bool,
    ) {
        if has_reply() || self.check().is_err() {
            return;
        }
        let end = self.outbox.write_position();
        let has_backlog = self.unread_before(end) >= MIN_BACKLOG;
        let Some(mut inbox) = has_backlog.then(|| self.inbox.try_lock()).flatten() else {
            return;
        };
        let limit = end_of_read_by_caller(deadline, MAX_READ_DURING_BACKLOG);
        let progress = || self.header().threads[0].snapshot().map(|it| it.progress);
        inbox.reader.cancel_park();
        while let Some(left) = self.time_left_to_read(limit, has_reply) {
            let (unread, before) = (self.unread_before(end), progress());
            let should_stop = if unread >= LONG_BACKLOG {
                // Sleep for 1 ns per unread byte. For launches, the worker needs more than 2 ns per
                // byte, so this thread wakes before the worker has finished.
                let time = Duration::from_nanos(unread).min(MAX_SLEEP).min(left);
                self.sleep_and_receive(&mut inbox, time);
                inbox.reader.cancel_park();
                progress() == before
            } else {
                let mut spinner = inbox.spinner;
                let got_any_reply = spinner.until(|| self.receive_record(&mut inbox)).is_some();
                inbox.spinner = spinner;
                let is_stalled = !got_any_reply && progress() == before;
                // Once the worker has read all its messages, the reply waits only for the device,
                // which may take long.
                is_stalled || unread < MIN_BACKLOG || spinner.is_backing_off()
            };
            if should_stop {
                break;
            }
        }
        self.receive_until_empty(&mut inbox);
    }

    /// Reads replies until `has_reply` is true, and sleeps between them. The worker wakes this thread
    /// directly, which saves waking the supervisor thread.
    pub fn sleep_until_reply(
        &self,
        deadline: Option<Instant>,
        has_reply: &mut dyn FnMut() -> bool,
    ) {
        if has_reply() || self.check().is_err() {
            return;
        }
        let Some(mut inbox) = self.inbox.try_lock() else {
            return;
        };
        let limit = end_of_read_by_caller(deadline, MAX_SLEEP);
        while let Some(left) = self.time_left_to_read(limit, has_reply) {
            self.sleep_and_receive(&mut inbox, left);
        }
    }

    /// How much longer a caller may read the ring itself, or `None` if it has to stop.
    fn time_left_to_read(
        &self,
        limit: Instant,
        has_reply: &mut dyn FnMut() -> bool,
    ) -> Option<Duration> {
        if self.needs_supervisor() || has_reply() {
            return None;
        }
        limit.checked_duration_since(Instant::now())
    }

    /// Sleeps until a message arrives or `time` has passed, and delivers every message that has
    /// arrived.
    fn sleep_and_receive(&self, inbox: &mut Inbox, time: Duration) {
        let flag = &self.header().caller_is_sleeping;
        flag.store(1, SeqCst);
        if inbox.reader.prepare_park() {
            futex::sleep_for_at_most(flag, time);
        }
        // While the flag is set, the worker wakes this thread instead of the supervisor thread. So
        // this thread has to deliver whatever has arrived.
        flag.swap(0, SeqCst);
        self.receive_until_empty(inbox);
    }

    /// How many bytes the worker has yet to read before the position `end` of the command ring.
    fn unread_before(&self, end: u64) -> u64 {
        let position = self.outbox.reader_position_if_behind().ok().flatten();
        position.map_or(0, |it| end.saturating_sub(it))
    }

    /// Whether the supervisor thread has to kill the worker, or to send messages that overflowed the
    /// ring. It can do neither while another thread holds the inbox's lock.
    fn needs_supervisor(&self) -> bool {
        self.kill_reason.get().is_some() || self.outbox.poll_room(None).is_pending()
    }

    /// Delivers messages until the ring is empty, and asks the worker to notify the supervisor
    /// thread of the next one.
    fn receive_until_empty(&self, inbox: &mut Inbox) {
        let has_more = |reader: &Reader| reader.is_ready() || !reader.prepare_park();
        while self.kill_reason.get().is_none() && has_more(&inbox.reader) {
            self.receive_record(inbox);
        }
        inbox.reader.wake_writer(futex::wake);
    }

    /// Reads one record, if there is one. If that completes a reply, delivers it and returns its
    /// tag.
    #[inline]
    fn receive_record(&self, inbox: &mut Inbox) -> Option<u64> {
        let (reader, message) = (&mut inbox.reader, &mut inbox.buffer);
        let received = reader.peek().and_then(|record| {
            let Some(record) = record.filter(|_| self.kill_reason.get().is_none()) else {
                return Ok(None);
            };
            reader.copy(record, message);
            reader.advance(record);
            reader.wake_writer(futex::wake);
            if message.len() > MAX_ORDINARY_MESSAGE {
                self.check_length(message)?;
            }
            if !record.last {
                return Ok(None);
            }
            let replied_tag = self.deliver(decode(message)?);
            message.clear();
            message.shrink_to(RETAINED_CAPACITY);
            replied_tag
        });
        received.unwrap_or_else(|corrupt| {
            self.request_kill(KillReason::Corrupt(corrupt));
            None
        })
    }

    /// Rejects an unusually long message, unless a pending request can have such a long reply.
    #[cold]
    fn check_length(&self, message: &mut Vec<u8>) -> Result<(), Corrupt> {
        let is_long = |it| matches!(it, Some(ReplyKind::Compile | ReplyKind::Bytes(None)));
        let expected = self.pending.lock().values().any(|it| is_long(it.expected));
        if expected && message.len() <= MAX_LONG_MESSAGE {
            return Ok(());
        }
        *message = Vec::new();
        Err(Corrupt("the worker sent an oversized message"))
    }

    /// Handles a complete message. Returns its tag if it is a reply.
    #[inline]
    fn deliver(&self, message: WorkerMessage<'_>) -> Result<Option<u64>, Corrupt> {
        match message {
            WorkerMessage::Reply { tag, result } => {
                self.deliver_reply(tag, result).map(|()| Some(tag))
            }
            WorkerMessage::Failed {
                error,
                during,
                blamed,
            } => {
                blamed.into_iter().for_each(|it| self.health.blame(it));
                self.request_kill(KillReason::Failed(error.decode()?, during));
                Ok(None)
            }
        }
    }

    /// Validates a reply against its request, and passes it to that request's responder.
    #[inline]
    fn deliver_reply(
        &self,
        tag: u64,
        result: Result<Reply<'_>, EncodedError>,
    ) -> Result<(), Corrupt> {
        let mut result = match result {
            Ok(reply) => Ok(reply),
            Err(failure) => Err(failure.decode()?),
        };
        // Validate the reply before removing the request. If the reply is invalid, the request must
        // still be pending so that it receives the resulting error.
        let mut pending = self.pending.lock();
        let expected = pending.get(&tag).and_then(|it| it.expected);
        let expected = expected.ok_or(Corrupt("the worker replied to an unknown request"))?;
        if result.as_ref().is_ok_and(|reply| !expected.accepts(reply)) {
            return Err(Corrupt("it sent a reply that doesn't fit its request"));
        }
        let entry = pending.remove(&tag);
        drop(pending);
        if let Some(descriptor) = result.as_mut().ok().and_then(Reply::descriptor_mut) {
            *descriptor = Descriptor::new(self.descriptors.take(tag));
        }

        if self.may_print.load(Relaxed) {
            self.relay_output();
        }
        if let Some(entry) = entry {
            (entry.responder)(result);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use ze_safe::__private::SharedFile;

    use super::*;
    use crate::channel::Writer;
    use crate::os::socket::Socket;

    /// A link with a backlog, and the worker's ends of its rings.
    struct Fixture {
        link: Link,
        commands: Reader,
        replies: Writer,
    }

    /// Replies to another caller. Returns whether the worker would wake the supervisor thread.
    fn reply(link: &Link, replies: &mut Writer) -> bool {
        let tag = link.register(Some(ReplyKind::Bytes(Some(0))), Box::new(|_| ()));
        let (tag, result) = (tag.unwrap(), Ok(Reply::Bytes(&[])));
        assert!(
            replies
                .try_send(&WorkerMessage::Reply { tag, result })
                .unwrap()
        );
        let mut wakes = false;
        replies.wake_reader(|_| wakes = true);
        wakes
    }

    impl Fixture {
        fn new() -> Self {
            let (shared, _) = SharedMemory::create().unwrap();
            let (file, sockets) = (
                SharedFile::create().unwrap(),
                Socket::pair().unwrap().into(),
            );
            let pipes = [(); 2].map(|()| std::io::pipe().unwrap().0.into());
            let (may_print, health) = Default::default();
            let link =
                Link::new(0, shared.clone(), file, sockets, pipes, may_print, health).unwrap();
            (0..MIN_BACKLOG).for_each(|_| link.post(&ApplicationMessage::Stop).unwrap());
            Self {
                link,
                commands: Reader::new(shared.clone(), Direction::ToWorker),
                replies: Writer::new(shared, Direction::ToApplication),
            }
        }

        /// Spins for a reply that never comes, and returns the number of rounds. In each, `act` runs
        /// and another caller gets a reply.
        fn count_rounds(&mut self, act: impl Fn(&Link, &mut Reader)) -> u32 {
            let mut rounds = 0;
            self.link.receive_during_backlog(None, &mut || {
                if self.link.inbox.is_locked() {
                    rounds += 1;
                    act(&self.link, &mut self.commands);
                    assert!(!reply(&self.link, &mut self.replies));
                }
                false
            });
            rounds
        }
    }

    #[test]
    fn spinning_ends_with_the_backlog_and_leaves_later_replies_to_the_supervisor() {
        let mut fixture = Fixture::new();
        let rounds = fixture.count_rounds(|_, commands| {
            while let Some(record) = commands.peek().unwrap() {
                commands.advance(record);
            }
        });
        assert_eq!((rounds, fixture.link.oldest_pending()), (1, None));
        assert!(reply(&fixture.link, &mut fixture.replies));
        assert_eq!(fixture.count_rounds(|_, _| ()), 0);
    }

    #[test]
    fn a_caller_stops_reading_during_a_long_backlog_if_the_worker_makes_no_progress() {
        let mut fixture = Fixture::new();
        while fixture.link.outbox.write_position() < 2 * LONG_BACKLOG {
            fixture.link.post(&ApplicationMessage::Stop).unwrap();
        }
        let rounds = fixture.count_rounds(|_, _| ());
        assert_eq!((rounds, fixture.link.oldest_pending()), (1, None));
        assert!(reply(&fixture.link, &mut fixture.replies));
    }

    #[test]
    fn sleeping_caller_reads_a_reply_whose_wake_up_the_supervisor_did_not_get() {
        let Fixture {
            link, mut replies, ..
        } = Fixture::new();
        let flag = &link.header().caller_is_sleeping;
        thread::scope(|scope| {
            let worker = scope.spawn(|| {
                // As in a worker, the flag is taken after the reply has been written.
                while !(reply(&link, &mut replies) && flag.swap(0, SeqCst) == 1) {
                    link.receive();
                }
                futex::wake(flag);
            });
            while !worker.is_finished() {
                link.sleep_until_reply(None, &mut || false);
            }
        });
        assert_eq!((link.oldest_pending(), flag.load(SeqCst)), (None, 0));
        assert!(reply(&link, &mut replies));
    }

    #[test]
    fn spinning_ends_when_the_supervisor_has_to_flush_the_outbox_or_kill_the_worker() {
        let overflow = |link: &Link, _: &mut Reader| {
            while link.poll_room(None).is_ready() {
                link.post(&ApplicationMessage::Stop).unwrap();
            }
        };
        let kill = |link: &Link, _: &mut Reader| link.request_kill(KillReason::NotNeeded);
        for act in [overflow, kill] {
            let mut fixture = Fixture::new();
            assert_eq!([(); 2].map(|()| fixture.count_rounds(act)), [1, 0]);
        }
    }
}
