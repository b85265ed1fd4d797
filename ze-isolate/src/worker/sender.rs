//! Sends messages to the application, from any of the worker's threads.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ze_safe::__private::Reply;
use ze_safe::Result;

use crate::channel::{Direction, EncodedError, SharedMemory, WorkerMessage, Writer, encode};
use crate::os::descriptors::DescriptorSocket;
use crate::os::futex;
use crate::os::socket::Socket;

const OVERWRITTEN: &str = "something in the worker has overwritten the reply ring";

/// The ring to the application, and the socket that wakes its supervisor thread.
static SENDER: OnceLock<(Mutex<Writer>, &'static Socket)> = OnceLock::new();

pub static DESCRIPTORS: OnceLock<DescriptorSocket> = OnceLock::new();

pub fn install(shared: Arc<SharedMemory>, socket: &'static Socket) {
    SENDER.get_or_init(|| (Writer::new(shared, Direction::ToApplication).into(), socket));
}

/// Sends the result of the request with this tag.
pub fn reply(tag: u64, mut result: Result<Reply<'_>>) {
    if let Some(descriptor) = result.as_mut().ok().and_then(Reply::descriptor_mut)
        && let Ok(file) = std::mem::take(descriptor).get()
    {
        DESCRIPTORS.wait().send(tag, file);
    }
    let result = result.map_err(|error| EncodedError::new(&error));
    send(&WorkerMessage::Reply { tag, result });
}

/// Sends a message. This blocks while the ring is full, which is brief because the supervisor
/// thread always reads it.
pub fn send(message: &impl serde::Serialize) {
    let (writer, socket) = SENDER.wait();
    let mut writer = writer.lock();
    if writer.try_send(message).expect(OVERWRITTEN) {
        return writer.wake_reader(|_| socket.notify());
    }
    let message = encode(message);
    let mut rest = &message[..];
    loop {
        rest = &rest[writer.send_some(rest).expect(OVERWRITTEN)..];
        writer.wake_reader(|_| socket.notify());
        if rest.is_empty() {
            break;
        }
        futex::sleep_while_set(writer.parked_flag());
    }
}
