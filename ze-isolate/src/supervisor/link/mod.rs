//! How the application's threads talk to a worker.
//!
//! The inbox's lock comes first, and responders run under it. Every other lock is a leaf.

mod inbox;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Poll, Waker};
use std::{fmt, io};

use inbox::Inbox;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use ze_safe::seam::{Activity, Health, Pace, Point, Reply, Responder, make};
use ze_safe::{Error, Result};

use super::Expected;
use super::outbox::Outbox;
use crate::channel::{Corrupt, Direction, HostMessage, SharedMemory, Spinner, Writer};
use crate::os::fork::ForkDetector;
use crate::os::output::Relay;
use crate::os::socket::Socket;

/// Why a worker that still lives has to go.
#[derive(Clone, Debug)]
pub enum KillReason {
    Corrupt(Corrupt),
    /// Its backend has failed, during this activity.
    Failed(Error, Activity),
    /// Nobody needs it any more.
    NotNeeded,
}

struct PendingRequest {
    expected: Expected,
    responder: Responder,
}

pub struct Link {
    id: u32,
    health: Arc<Health>,
    shared: Arc<SharedMemory>,
    fork: ForkDetector,
    pub(super) outbox: Outbox,
    inbox: Mutex<Inbox>,
    next_tag: AtomicU64,
    pending: Mutex<BTreeMap<u64, PendingRequest>>,
    pub(super) output: [Relay; 2],
    /// Whether a reply has to wait for the output that came before it.
    may_print: Arc<AtomicBool>,
    pub(super) socket: Socket,
    pub(super) kill_reason: OnceLock<KillReason>,
    /// Wakes the supervisor's thread when there is a verdict.
    pub(super) kill_event: OwnedFd,
}

impl Link {
    pub(super) fn new(
        id: u32,
        shared: &Arc<SharedMemory>,
        socket: Socket,
        pipes: [OwnedFd; 2],
        may_print: Arc<AtomicBool>,
        health: Arc<Health>,
    ) -> io::Result<Self> {
        Ok(Self {
            id,
            health,
            shared: shared.clone(),
            fork: ForkDetector::new()?,
            outbox: Outbox::new(Writer::new(shared.clone(), Direction::ToWorker)),
            inbox: Mutex::new(Inbox::new(shared.clone())),
            next_tag: AtomicU64::new(0),
            pending: Mutex::default(),
            output: Relay::pair(pipes)?,
            may_print,
            socket,
            kill_reason: OnceLock::new(),
            kill_event: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    /// The worker's process id.
    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn has_forked(&self) -> bool {
        self.fork.has_forked()
    }

    /// The first error, if there has been one. This comes before any lock, since in a forked child
    /// a lock may belong to a thread that no longer exists.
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

    #[inline]
    pub fn poll_room(&self, waker: Option<&Waker>) -> Poll<()> {
        if self.fork.has_forked() {
            self.fail_after_fork();
            return Poll::Ready(());
        }
        self.outbox.poll_room(waker)
    }

    /// Sends an order that has no answer.
    #[inline]
    pub fn post(&self, message: &HostMessage<'_, '_>) -> Result<()> {
        self.check()?;
        self.send(message);
        Ok(())
    }

    /// Sends the order that `message` makes of a tag, whose answer goes to `responder`.
    #[inline]
    pub fn request<'r, 'a: 'r>(
        &self,
        message: impl FnOnce(u64) -> HostMessage<'r, 'a>,
        expected: Expected,
        pace: Pace,
        responder: Responder,
    ) {
        if let Some(tag) = self.register(expected, responder) {
            match pace {
                Pace::Blocking(_) => self.send_and_spin(&message(tag), tag),
                Pace::Async => self.send(&message(tag)),
            }
        }
    }

    /// Whether a wait is seen to succeed while this thread can afford to spin.
    #[inline]
    pub fn spin_wait(&self, point: Point, inherit: bool) -> bool {
        thread_local!(static SPINNER: Cell<Spinner> = const { Cell::new(Spinner::new()) });
        let tag = self.next_tag.fetch_add(1, Relaxed);
        let message = HostMessage::PollWait {
            tag,
            point,
            inherit,
        };
        if self.post(&message).is_err() {
            return false;
        }
        let (poll_results, mut spinner) = (&self.shared.header().poll_results, SPINNER.get());
        let succeeded = spinner.until(|| poll_results.get(tag)) == Some(true);
        SPINNER.set(spinner);
        if succeeded && self.may_print.load(Relaxed) {
            self.relay_output();
        }
        succeeded
    }

    /// Asks, sleeps until the answer comes, and returns what `convert` makes of it.
    pub fn request_and_wait<'r, 'a: 'r, T: Send + 'static>(
        &self,
        message: impl FnOnce(u64) -> HostMessage<'r, 'a>,
        expected: Expected,
        convert: fn(Reply<'_>) -> T,
    ) -> Result<T> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let responder: Responder = Box::new(move |result| drop(sender.send(result.map(convert))));
        self.request(message, expected, Pace::Blocking(None), responder);
        receiver.recv().expect("every responder is answered")
    }

    /// Keeps a responder until its answer comes or the worker fails, and returns its tag. If the
    /// worker has failed already, the responder is told now.
    pub fn register(&self, expected: Expected, responder: Responder) -> Option<u64> {
        // The second check, under the lock, comes either before `fail` takes all that is pending, or
        // after it has told the health.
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

    /// Answers a request that another worker has served.
    pub fn complete(&self, tag: u64, result: Result<Reply<'_>>) {
        let pending = self.pending.lock().remove(&tag);
        if let Some(pending) = pending {
            (pending.responder)(result);
        }
    }

    /// The oldest request that the worker has still to answer.
    pub(super) fn oldest_pending(&self) -> Option<u64> {
        let pending = self.pending.lock();
        let mut sent_to_worker = pending
            .iter()
            .filter(|(_, it)| it.expected != Expected::Elsewhere);
        sent_to_worker.next().map(|(&tag, _)| tag)
    }

    /// Tells the health, and then everyone who waits. Returns the first error.
    pub(super) fn fail(&self, error: Error, during: Activity) -> Error {
        let first = self.health.fail(error, during);
        let pending = std::mem::take(&mut *self.pending.lock());
        for pending in pending.into_values() {
            (pending.responder)(Err(first.clone()));
        }
        self.outbox.close();
        first
    }

    /// Has the supervisor's thread end the worker. The first verdict stands.
    #[cold]
    pub fn request_kill(&self, kill_reason: KillReason) {
        self.kill_reason.get_or_init(|| kill_reason);
        let _ = rustix::io::write(&self.kill_event, &1u64.to_ne_bytes());
    }

    #[inline]
    fn send(&self, message: &HostMessage<'_, '_>) {
        if let Err(corrupt) = self.outbox.send(message) {
            self.request_kill(KillReason::Corrupt(corrupt));
        }
    }
}

/// What a forked child gets from its parent's worker.
pub fn forked_error() -> Error {
    make::worker(
        "the worker belongs to the process that this one was forked from",
        "start a new one after the fork",
    )
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut link = f.debug_struct("Link");
        link.field("id", &self.id).finish_non_exhaustive()
    }
}

/// Owns a worker. Dropping it tells the worker to finish its orders and end, and doesn't wait.
#[derive(Debug)]
pub struct WorkerHandle(pub(super) Arc<Link>);

impl WorkerHandle {
    pub fn link(&self) -> Arc<Link> {
        self.0.clone()
    }
}

impl Deref for WorkerHandle {
    type Target = Link;

    #[inline]
    fn deref(&self) -> &Link {
        &self.0
    }
}

impl Drop for WorkerHandle {
    fn drop(&mut self) {
        let _ = self.post(&HostMessage::Stop);
    }
}
