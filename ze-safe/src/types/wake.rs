//! Wakes the user's tasks without running the user's code on the caller's thread.
//!
//! A waker is the user's code, and may poll its task inside `wake`. That task may then take any of
//! our locks, or block on a reply that only the waking thread could deliver. So the user's wakers
//! all run on the *wake thread*, which holds no lock and has no other job. A blocked thread's waker
//! is our own, and is called directly.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

/// How long the wake thread keeps running after its last waker.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// The user's tasks may run on the thread, so it gets as much stack as a main thread.
const STACK: usize = 8 << 20;

/// A waker that does nothing. `will_wake` always recognises this one, unlike a copy of it.
pub(crate) static NOOP_WAKER: &Waker = Waker::noop();

thread_local!(static THREAD_WAKER: Waker = new_thread_waker());

/// A waker that unparks the calling thread.
pub(crate) fn thread_waker() -> Waker {
    let cached = THREAD_WAKER.try_with(Waker::clone);
    cached.unwrap_or_else(|_| new_thread_waker())
}

fn new_thread_waker() -> Waker {
    Waker::from(Arc::new(Unpark(thread::current())))
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Whether this is [`NOOP_WAKER`] or the calling thread's [`thread_waker`].
#[inline]
fn is_ours(waker: &Waker) -> bool {
    waker.will_wake(NOOP_WAKER) || THREAD_WAKER.try_with(|it| it.will_wake(waker)) == Ok(true)
}

/// A copy of a waker that can be woken on any thread and under any lock. Creating and dropping one
/// runs the user's code, so neither may happen under a lock.
#[derive(Debug)]
pub struct StoredWaker {
    waker: Waker,
    is_ours: bool,
}

impl StoredWaker {
    /// Copies the waker with which the calling thread is polling a future.
    pub fn new(waker: &Waker) -> Self {
        Self {
            is_ours: is_ours(waker),
            waker: waker.clone(),
        }
    }

    /// The addresses that identify the waker, so that a map holds only one copy of it.
    pub fn key(&self) -> (usize, usize) {
        let vtable = std::ptr::from_ref(self.waker.vtable());
        (self.waker.data().addr(), vtable.addr())
    }

    /// Wakes the task or thread.
    pub fn wake(self) {
        match self.is_ours {
            true => self.waker.wake(),
            false => wake_on_wake_thread(self.waker),
        }
    }
}

/// Calls `poll` with a waker that stands in for `waker`, and that can be woken under any lock. This
/// is for polling another crate's future, which would call the user's waker directly.
#[inline]
pub(crate) fn with_safe_waker<T>(waker: &Waker, poll: impl FnOnce(&Waker) -> T) -> T {
    if is_ours(waker) {
        return poll(waker);
    }
    poll(&Arc::new(Forward(Some(waker.clone()).into())).into())
}

struct Forward(parking_lot::Mutex<Option<Waker>>);

impl Wake for Forward {
    fn wake(self: Arc<Self>) {
        let waker = self.0.lock().take();
        waker.into_iter().for_each(wake_on_wake_thread);
    }
}

/// The wakers that the wake thread has yet to call.
struct Queue {
    wakers: VecDeque<Waker>,
    /// The process in which the thread is running, if it is. A forked child has to start its own.
    running_in: Option<u32>,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    wakers: VecDeque::new(),
    running_in: None,
});
static QUEUED: Condvar = Condvar::new();

fn wake_on_wake_thread(waker: Waker) {
    let process = Some(std::process::id());
    let mut queue = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
    if queue.running_in != process {
        let builder = thread::Builder::new().name("ze-wake".into());
        if builder.stack_size(STACK).spawn(run_wake_thread).is_err() {
            // Few wakers poll their task, whereas a task that is never woken is sure to hang.
            drop(queue);
            return wake_here(waker);
        }
        queue.running_in = process;
    }
    queue.wakers.push_back(waker);
    drop(queue);
    QUEUED.notify_one();
}

fn run_wake_thread() {
    loop {
        let queue = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = QUEUED.wait_timeout_while(queue, IDLE_TIMEOUT, |it| it.wakers.is_empty());
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let Some(waker) = queue.wakers.pop_front() else {
            queue.running_in = None;
            return;
        };
        drop(queue);
        wake_here(waker);
    }
}

/// Calls a waker, whose panic must not end a thread that other waits depend on. The panic hook has
/// already reported the panic.
fn wake_here(waker: Waker) {
    let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
}
