//! Sends notices to the application, from any thread.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ze_safe::Result;
use ze_safe::seam::Reply;

use crate::channel::{Direction, Failure, Notice, Shared, Writer, encode};
use crate::os::futex;
use crate::os::socket::Socket;

const OVERWRITTEN: &str = "something in the worker has overwritten the ring of replies";

static WAY_OUT: OnceLock<(Mutex<Writer>, &'static Socket)> = OnceLock::new();

pub fn install(shared: Arc<Shared>, socket: &'static Socket) {
    WAY_OUT.get_or_init(|| (Writer::new(shared, Direction::ToApplication).into(), socket));
}

pub fn answer(tag: u64, result: Result<Reply<'_>>) {
    let result = result.map_err(|error| Failure::new(&error));
    send(&Notice::Answer { tag, result });
}

/// This sleeps while the ring is full, which isn't long: the application always reads it.
pub fn send(notice: &impl serde::Serialize) {
    let (writer, socket) = WAY_OUT.wait();
    let mut writer = writer.lock();
    let rouse = |writer: &Writer| {
        if writer.rouse_reader().is_some() {
            socket.ring();
        }
    };
    if writer.try_send(notice).expect(OVERWRITTEN) {
        return rouse(&writer);
    }
    let message = encode(notice);
    let mut rest = &message[..];
    loop {
        rest = &rest[writer.send_some(rest).expect(OVERWRITTEN)..];
        rouse(&writer);
        if rest.is_empty() {
            break;
        }
        futex::sleep_while_set(writer.asleep());
    }
}
