//! The connection through which the application's threads send messages to a worker.
//!
//! Lock order: only the inbox's lock may be held while another lock is taken, or while a responder
//! (the callback that receives a reply) runs.

mod inbox;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{fmt, io};

use inbox::Inbox;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use ze_safe::__private::{
    Activity, Health, Point, Reply, ReplyKind, Responder, SharedFile, WaitMode, make,
};
use ze_safe::{Error, Result};

use super::outbox::Outbox;
use crate::channel::{
    ApplicationMessage, Corrupt, Direction, Header, SharedMemory, SpinWait, Spinner, Writer,
};
use crate::os::descriptors::DescriptorSocket;
use crate::os::fork::ForkDetector;
use crate::os::output::Relay;
use crate::os::socket::Socket;

/// Why the supervisor thread should kill a worker that is still running.
#[derive(Clone, Debug)]
pub enum KillReason {
    /// It sent invalid data.
    Corrupt(Corrupt),
    /// Its backend has failed, during this activity.
    Failed(Error, Activity),
    /// It is no longer needed. This doesn't count as a failure.
    NotNeeded,
}

/// A request that is waiting for its reply.
struct PendingRequest {
    /// The kind of reply that this worker must send, or `None` if the build worker handles the request.
    expected: Option<ReplyKind>,
    responder: Responder,
}

/// The connection to one worker process. The application's threads share it with the supervisor
/// thread.
pub struct Link {
    /// The worker's process id.
    pub id: u32,
    /// Holds the first fatal error, which every later call returns.
    health: Arc<Health>,
    shared: Arc<SharedMemory>,
    /// The file in which the worker allocates host memory.
    pub host_memory: Arc<SharedFile>,
    /// Detects that this process is a forked child of the one that started the worker.
    pub fork: ForkDetector,
    /// Whether it is a spare that has not been used yet. The failure of such a spare is not counted
    /// in `WorkerSpawner::failures`.
    pub is_spare: AtomicBool,
    pub(super) outbox: Outbox,
    inbox: Mutex<Inbox>,
    next_tag: AtomicU64,
    /// The requests that are waiting for replies, by tag.
    pending: Mutex<BTreeMap<u64, PendingRequest>>,
    /// The relays for the worker's standard output and standard error.
    pub(super) output: [Relay; 2],
    /// Whether to forward the worker's output before delivering each reply.
    may_print: Arc<AtomicBool>,
    pub(super) socket: Socket,
    pub descriptors: DescriptorSocket,
    pub(super) kill_reason: OnceLock<KillReason>,
    /// An eventfd that wakes the supervisor thread when `kill_reason` is set.
    pub(super) kill_event: OwnedFd,
}

impl Link {
    pub(super) fn new(
        id: u32,
        shared: Arc<SharedMemory>,
        host_memory: Arc<SharedFile>,
        [socket, descriptors]: [Socket; 2],
        pipes: [OwnedFd; 2],
        may_print: Arc<AtomicBool>,
        health: Arc<Health>,
    ) -> io::Result<Self> {
        Ok(Self {
            id,
            health,
            host_memory,
            is_spare: AtomicBool::new(false),
            fork: ForkDetector::new()?,
            outbox: Outbox::new(Writer::new(shared.clone(), Direction::ToWorker)),
            inbox: Mutex::new(Inbox::new(shared.clone())),
            next_tag: AtomicU64::new(0),
            pending: Mutex::default(),
            output: Relay::pair(pipes)?,
            may_print,
            shared,
            socket,
            descriptors: DescriptorSocket::new(descriptors.0),
            kill_reason: OnceLock::new(),
            kill_event: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    /// The state that the worker publishes in shared memory.
    #[inline]
    pub(super) fn header(&self) -> &Header {
        self.shared.header()
    }

    /// Sets how long the worker spins for its next message before it sleeps.
    pub fn set_spin_time(&self, time: Duration) {
        let nanoseconds = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        self.header().spin_nanoseconds.store(nanoseconds, Relaxed);
    }

    /// Returns the worker's first fatal error, if there has been one. Call this before taking any
    /// lock, because in a forked child a lock may be held by a thread that no longer exists.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.fork.has_forked() {
            self.fail_after_fork();
        }
        self.health.check()
    }

    #[cold]
    fn fail_after_fork(&self) {
        self.health.fail(forked_error(), Activity::default());
    }

    /// Ready when every earlier message has fitted into the ring, or when the worker has failed.
    #[inline]
    pub fn poll_room(&self, waker: Option<&Waker>) -> Poll<()> {
        if self.fork.has_forked() {
            self.fail_after_fork();
            return Poll::Ready(());
        }
        self.outbox.poll_room(waker)
    }

    /// Sends a message that has no reply.
    #[inline]
    pub fn post(&self, message: &ApplicationMessage<'_, '_>) -> Result<()> {
        self.check()?;
        self.send(message);
        Ok(())
    }

    /// Sends a request, whose reply will go to `responder`. `message` builds the request from its
    /// tag.
    #[inline]
    pub fn request<'r, 'a: 'r>(
        &self,
        message: impl FnOnce(u64) -> ApplicationMessage<'r, 'a>,
        expected: ReplyKind,
        wait_mode: WaitMode,
        responder: Responder,
    ) {
        if let Some(tag) = self.register(Some(expected), responder) {
            match wait_mode {
                WaitMode::Blocking(_) => self.send_and_spin(&message(tag), tag),
                WaitMode::Async => self.send(&message(tag)),
            }
        }
    }

    /// The fast path of a blocking wait: asks the worker to poll `point`, and spins briefly for the
    /// result. Returns `true` if the wait succeeded. Otherwise the caller must send a
    /// `Request::Wait`.
    #[inline]
    pub fn spin_wait(&self, point: Point, fails_if_timeline_failed: bool) -> bool {
        thread_local!(static SPINNER: Cell<Spinner> = const { Cell::new(Spinner::new()) });
        let tag = self.next_tag.fetch_add(1, Relaxed);
        let message = ApplicationMessage::SpinWait(SpinWait {
            tag,
            point,
            fails_if_timeline_failed,
        });
        if self.post(&message).is_err() {
            return false;
        }
        let (header, mut spinner) = (self.header(), SPINNER.get());
        // `queue_progress` shows that a queue has reached a point, but not whether its work there
        // failed. So it can end only a wait that ignores failures.
        let is_reached = || !fails_if_timeline_failed && header.queue_progress.has_reached(point);
        let result =
            || (header.spin_wait_results.get(tag)).or_else(|| is_reached().then_some(true));
        let succeeded = spinner.until(result) == Some(true);
        SPINNER.set(spinner);
        if succeeded && self.may_print.load(Relaxed) {
            self.relay_output();
        }
        succeeded
    }

    /// Sends a request, blocks until its reply arrives, and converts the reply to an owned value.
    pub fn request_and_wait<'r, 'a: 'r, T: Send + 'static>(
        &self,
        message: impl FnOnce(u64) -> ApplicationMessage<'r, 'a>,
        expected: ReplyKind,
        convert: fn(Reply<'_>) -> T,
    ) -> Result<T> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let responder: Responder = Box::new(move |result| drop(sender.send(result.map(convert))));
        self.request(message, expected, WaitMode::Blocking(None), responder);
        receiver.recv().expect("every responder is called")
    }

    /// Stores a responder until its reply arrives or the worker fails, and returns the request's
    /// tag. If the worker has already failed, calls the responder with that error and returns
    /// `None`.
    pub fn register(&self, expected: Option<ReplyKind>, responder: Responder) -> Option<u64> {
        // Check the health again under the lock. `fail` records its error before it takes the
        // pending requests, so either this check sees the error or `fail` sees this request.
        let checked = self.check().map(|()| self.pending.lock());
        match checked.and_then(|pending| self.health.check().map(|()| pending)) {
            Ok(mut pending) => {
                let tag = self.next_tag.fetch_add(1, Relaxed);
                let entry = PendingRequest {
                    expected,
                    responder,
                };
                pending.insert(tag, entry);
                Some(tag)
            }
            Err(error) => {
                responder(Err(error));
                None
            }
        }
    }

    /// Completes a registered request that the build worker has handled.
    pub fn complete(&self, tag: u64, result: Result<Reply<'_>>) {
        let pending = self.pending.lock().remove(&tag);
        if let Some(pending) = pending {
            (pending.responder)(result);
        }
    }

    /// The tag of the oldest request that this worker has not yet replied to.
    pub(super) fn oldest_pending(&self) -> Option<u64> {
        let pending = self.pending.lock();
        let mut sent_to_worker = pending.iter().filter(|(_, it)| it.expected.is_some());
        sent_to_worker.next().map(|(&tag, _)| tag)
    }

    /// Records a fatal error, and fails every pending request with it. If an earlier error was
    /// already recorded, that one is used instead. Returns the error that was used.
    pub(super) fn fail(&self, error: Error, during: Activity) -> Error {
        let first = self.health.fail(error, during);
        let pending = std::mem::take(&mut *self.pending.lock());
        for pending in pending.into_values() {
            (pending.responder)(Err(first.clone()));
        }
        self.outbox.close();
        first
    }

    /// Asks the supervisor thread to kill the worker. Only the first reason is kept.
    #[cold]
    pub fn request_kill(&self, kill_reason: KillReason) {
        self.kill_reason.get_or_init(|| kill_reason);
        let _ = rustix::io::write(&self.kill_event, &1u64.to_ne_bytes());
    }

    #[inline]
    fn send(&self, message: &ApplicationMessage<'_, '_>) {
        if let Err(corrupt) = self.outbox.send(message) {
            self.request_kill(KillReason::Corrupt(corrupt));
        }
    }
}

/// The error for using a worker from a forked child of the process that started it.
pub fn forked_error() -> Error {
    make::worker_error(
        "the worker belongs to the process that this one was forked from",
        "start a new runtime or worker in the child process",
    )
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut link = f.debug_struct("Link");
        link.field("id", &self.id).finish_non_exhaustive()
    }
}

/// Owns a worker. Dropping it asks the worker to handle its remaining messages and exit, without
/// waiting for that.
#[derive(Debug)]
pub struct WorkerHandle(pub Arc<Link>);

impl Deref for WorkerHandle {
    type Target = Link;

    #[inline]
    fn deref(&self) -> &Link {
        &self.0
    }
}

impl Drop for WorkerHandle {
    fn drop(&mut self) {
        let _ = self.post(&ApplicationMessage::Stop);
    }
}
