//! Reads the application's orders.

#![allow(unsafe_code, reason = "decodes orders where they lie in the ring")]

use std::sync::Arc;

use ze_safe::seam::Activity;

use super::elbow::Elbow;
use super::threads;
use crate::channel::{Direction, Order, Reader, Shared, Spinner, decode};
use crate::os::futex;
use crate::os::socket::Socket;

const OVERWRITTEN: &str = "something in the worker has overwritten the ring of commands";

/// Calls `obey` with each order as it comes.
pub fn for_each(shared: Arc<Shared>, socket: &Socket, mut obey: impl FnMut(Order<'_, '_>)) -> ! {
    let mut reader = Reader::new(shared, Direction::ToWorker);
    let mut spinner = Spinner::new();
    let mut elbow = Elbow::default();
    let mut long_message = Vec::new();
    let offer_room = |reader: &Reader| {
        if reader.rouse_writer().is_some() {
            socket.ring();
        }
    };
    loop {
        let Some(record) = reader.peek().expect(OVERWRITTEN) else {
            threads::begin(Activity::default());
            if spinner.until(|| reader.is_ready().then_some(())).is_some() {
                elbow.note(spinner.is_crowded());
            } else {
                if reader.doze() {
                    offer_room(&reader);
                    futex::sleep_while_set(reader.asleep());
                }
                reader.attend();
            }
            continue;
        };
        reader.prefetch();
        if record.last && long_message.is_empty() {
            // SAFETY: the application writes this ring.
            obey(decode(unsafe { reader.view(record) }).expect(OVERWRITTEN));
        } else {
            reader.copy(record, &mut long_message);
            if record.last {
                obey(decode(&std::mem::take(&mut long_message)).expect(OVERWRITTEN));
            }
        }
        reader.advance(record);
        offer_room(&reader);
    }
}
