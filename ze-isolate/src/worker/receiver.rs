//! The worker's main loop, which reads the application's messages.

#![allow(unsafe_code, reason = "decodes messages in place in the ring")]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ze_safe::__private::Activity;

use super::threads;
use crate::channel::{Direction, HostMessage, Reader, SharedMemory, Spinner, decode};
use crate::os::futex;
use crate::os::socket::Socket;

const OVERWRITTEN: &str = "something in the worker has overwritten the command ring";

/// Calls `handle` with each message in order. When the ring is empty, this spins briefly and then
/// parks.
pub fn for_each(
    shared: Arc<SharedMemory>,
    socket: &Socket,
    mut handle: impl FnMut(HostMessage<'_, '_>),
) -> ! {
    let mut reader = Reader::new(shared.clone(), Direction::ToWorker);
    let mut spinner = Spinner::new();
    let mut long_message = Vec::new();
    loop {
        let Some(record) = reader.peek().expect(OVERWRITTEN) else {
            threads::begin(Activity::default());
            let limit = Duration::from_nanos(shared.header().spin_nanoseconds.load(Relaxed));
            if (spinner.for_at_most(limit, || reader.is_ready().then_some(()))).is_none() {
                if reader.prepare_park() {
                    reader.wake_writer(|_| socket.notify());
                    futex::sleep_while_set(reader.parked_flag());
                }
                reader.cancel_park();
            }
            continue;
        };
        reader.prefetch();
        if record.last && long_message.is_empty() {
            // SAFETY: the application writes this ring, and it never changes a published record.
            handle(decode(unsafe { reader.view(record) }).expect(OVERWRITTEN));
        } else {
            reader.copy(record, &mut long_message);
            if record.last {
                handle(decode(&std::mem::take(&mut long_message)).expect(OVERWRITTEN));
            }
        }
        reader.advance(record);
        reader.wake_writer(|_| socket.notify());
    }
}
