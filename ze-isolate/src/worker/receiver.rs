//! The worker's main loop, which reads the application's messages.
//!
//! In the ring, a message is stored as one *record*, or as several if it is long.

#![allow(unsafe_code, reason = "decodes messages in place in the ring")]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrayvec::ArrayVec;
use ze_safe::__private::{
    Activity, Command, Launch, MAX_BATCH, MIN_BATCH, Op, Operation, Point, Step, Work,
};

use super::core_switcher::CoreSwitcher;
use super::threads;
use crate::channel::{
    ApplicationMessage, Direction, FlatLaunch, Reader, Replay, SharedMemory, SpinWait, Spinner,
    decode,
};
use crate::os::futex;
use crate::os::socket::Socket;

const OVERWRITTEN: &str = "something in the worker has overwritten the command ring";

/// After an upload or download of at least this many bytes, the worker sleeps instead of spinning
/// for the next message, unless `Builder::spin_time` is set above its default.
const LARGE_CHUNK: u64 = 2 << 20;

/// What the worker has to do next.
pub enum Received<'r, 'a> {
    Launch((Point, Launch<'a>)),
    Replay(Replay),
    SpinWait(SpinWait),
    /// Any other message. A launch that was held, or is timed or indirect
    /// or has a global offset, arrives here as an ordinary command.
    Message(ApplicationMessage<'r, 'a>),
    /// Consecutive commands that [can join a batch](Command::can_join_batch).
    Backlog(&'r [Command<'a>]),
}

impl<'a> Received<'_, 'a> {
    #[inline(always)]
    fn decode(bytes: &'a [u8]) -> Self {
        match FlatLaunch::decode(bytes) {
            Some(launch) => Self::Launch(launch),
            None => match decode(bytes).expect(OVERWRITTEN) {
                ApplicationMessage::Replay(replay) => Self::Replay(replay),
                ApplicationMessage::SpinWait(wait) => Self::SpinWait(wait),
                message => Self::Message(message),
            },
        }
    }

    /// Whether this is a large chunk of a transfer. Spinning after one is wasted: the next message
    /// usually comes only after the application's next `memcpy`, and the copy on the device takes
    /// longer than waking the worker.
    #[inline(always)]
    fn is_large_chunk(&self) -> bool {
        let Self::Message(message) = self else {
            return false;
        };
        let activity = match message {
            ApplicationMessage::Command(command) => command.activity(),
            ApplicationMessage::Request { request, .. } => request.activity(),
            _ => return false,
        };
        matches!(activity.operation, Operation::Upload | Operation::Download)
            && activity.bytes >= LARGE_CHUNK
    }

    #[inline(always)]
    fn can_join_batch(&self) -> bool {
        match self {
            Self::Launch(_) => true,
            Self::Message(ApplicationMessage::Command(command)) => command.can_join_batch(),
            _ => false,
        }
    }
}

/// Calls `handle` with each message in order. When the ring is empty, this spins briefly and then
/// parks.
///
/// If there is a backlog of commands that can be batched, `handle` gets up to [`MAX_BATCH`] of them
/// at once. This never waits for more messages in order to form a batch.
pub fn for_each(
    shared: Arc<SharedMemory>,
    socket: &Socket,
    mut handle: impl FnMut(Received<'_, '_>),
) -> ! {
    let mut reader = Reader::new(shared.clone(), Direction::ToWorker);
    let mut spinner = Spinner::new();
    let mut core_switcher = CoreSwitcher::default();
    let mut long_message = Vec::new();
    // This is set if the ring was empty a moment ago: the next message arrived while this thread
    // was spinning, and no other thread took its core meanwhile. A backlog can hardly have built up
    // so quickly, so the check for one, which costs a cache miss, is skipped.
    let mut next_is_probably_alone = false;
    loop {
        let Some(record) = reader.peek().expect(OVERWRITTEN) else {
            threads::publish_activity(Activity::default());
            let limit = Duration::from_nanos(shared.header().spin_nanoseconds.load(Relaxed));
            let arrival = spinner.for_at_most(limit, || reader.is_ready().then_some(()));
            next_is_probably_alone = arrival.is_some() && !spinner.is_contended();
            if arrival.is_some() {
                reader.prefetch();
                core_switcher.switch_core_if_contended(spinner.is_contended());
            } else {
                if reader.prepare_park() {
                    reader.wake_writer(|_| socket.notify());
                    futex::sleep_while_set(reader.parked_flag());
                }
                reader.cancel_park();
            }
            continue;
        };
        let is_probably_alone = std::mem::take(&mut next_is_probably_alone);
        // SAFETY: the application writes this ring, and it never changes a record that it has finished writing.
        let bytes = unsafe { reader.view(record) };
        if !record.last || !long_message.is_empty() {
            long_message.extend_from_slice(bytes);
            if record.last {
                handle(Received::decode(&std::mem::take(&mut long_message)));
            }
        } else if let Some(wait) = SpinWait::decode(bytes) {
            handle(Received::SpinWait(wait));
        } else if let Some(replay) = Replay::decode(bytes) {
            handle(Received::Replay(replay));
        } else if is_probably_alone && let Some(launch) = FlatLaunch::decode(bytes) {
            handle(Received::Launch(launch));
        } else {
            let received = Received::decode(bytes);
            if received.can_join_batch() && reader.has_records(MIN_BATCH) {
                drop(received);
                handle_backlog(&mut reader, &mut handle);
                reader.wake_writer(|_| socket.notify());
                continue;
            }
            if received.is_large_chunk() {
                spinner.skip_next_spin();
            }
            handle(received);
        }
        reader.advance(record);
        reader.wake_writer(|_| socket.notify());
    }
}

/// Handles the waiting commands up to the first that can't join a batch.
#[inline(never)]
fn handle_backlog(reader: &mut Reader, handle: &mut impl FnMut(Received<'_, '_>)) {
    let mut commands = ArrayVec::<Command<'_>, MAX_BATCH>::new();
    let (mut end, mut has_only_launches) = (None, true);
    // SAFETY: the application writes this ring, and it never changes a record that it has finished writing.
    for (bytes, after) in unsafe { reader.backlog() }.take(MAX_BATCH) {
        if let Some((at, launch)) = FlatLaunch::decode(bytes) {
            let (op, internal) = (Op::Step(Step::Launch(launch)), false);
            commands.push(Command::Work(Work { at, internal, op }));
        } else if let ApplicationMessage::Command(command) = decode(bytes).expect(OVERWRITTEN)
            && command.can_join_batch()
        {
            commands.push(command.into_owned());
            has_only_launches = false;
        } else {
            break;
        }
        end = Some(after);
    }
    let Some(end) = end else { return };
    handle(Received::Backlog(&commands));
    match has_only_launches {
        // They own nothing, and dropping them one by one would take 1% of a batch's time.
        true => std::mem::forget(commands),
        false => drop(commands),
    }
    reader.advance_to(end);
}
