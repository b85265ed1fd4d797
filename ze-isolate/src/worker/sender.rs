//! Sends messages to the application, from any of the worker's threads.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ze_safe::__private::Reply;
use ze_safe::Result;

use crate::channel::{Direction, EncodedError, SharedMemory, WorkerMessage, Writer, encode};
use crate::os::descriptors::DescriptorSocket;
use crate::os::futex;
use crate::os::socket::Socket;

const OVERWRITTEN: &str = "something in the worker has overwritten the reply ring";

/// The ring to the application, and the means to wake the thread that reads it.
struct Sender {
    writer: Mutex<Writer>,
    shared: Arc<SharedMemory>,
    socket: &'static Socket,
}

impl Sender {
    /// Wakes the caller that is sleeping until the next reply, or else the supervisor thread.
    #[cold]
    fn wake_application(&self) {
        let flag = &self.shared.header().caller_is_sleeping;
        match flag.swap(0, SeqCst) {
            0 => self.socket.notify(),
            _ => futex::wake(flag),
        }
    }
}

static SENDER: OnceLock<Sender> = OnceLock::new();

pub static DESCRIPTORS: OnceLock<DescriptorSocket> = OnceLock::new();

pub fn install(shared: Arc<SharedMemory>, socket: &'static Socket) {
    SENDER.get_or_init(|| Sender {
        writer: Writer::new(Arc::clone(&shared), Direction::ToApplication).into(),
        shared,
        socket,
    });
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
    let sender = SENDER.wait();
    let mut writer = sender.writer.lock();
    if writer.try_send(message).expect(OVERWRITTEN) {
        return writer.wake_reader(|_| sender.wake_application());
    }
    let message = encode(message);
    let mut rest = &message[..];
    loop {
        rest = &rest[writer.send_some(rest).expect(OVERWRITTEN)..];
        writer.wake_reader(|_| sender.wake_application());
        if rest.is_empty() {
            break;
        }
        futex::sleep_while_set(writer.parked_flag());
    }
}
