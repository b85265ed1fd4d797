//! Blocks the calling thread on a future.
//!
//! Each operation that can wait is written once, as a future. Its blocking form calls [`block_on`].
//! Its time-out form calls [`block_on_timeout`], which drops the future when the time is up.

use std::cell::OnceCell;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::protocol::WaitMode;
use crate::types::{Error, Result};

/// Runs the future that `start` returns until it completes.
#[inline]
pub(crate) fn block_on<T, F: Future<Output = Result<T>>>(
    start: impl FnOnce(WaitMode) -> F,
) -> Result<T> {
    run(None, start)
}

/// Like [`block_on`], but returns [`Error::Timeout`] after `timeout`.
pub(crate) fn block_on_timeout<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    start: impl FnOnce(WaitMode) -> F,
) -> Result<T> {
    run(Instant::now().checked_add(timeout), start)
}

#[inline]
fn run<T, F: Future<Output = Result<T>>>(
    deadline: Option<Instant>,
    start: impl FnOnce(WaitMode) -> F,
) -> Result<T> {
    let mut future = pin!(start(WaitMode::Blocking(deadline)));
    // Most operations never wait, and need no waker.
    match future
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
    {
        Poll::Ready(result) => result,
        Poll::Pending => park(deadline, future),
    }
}

#[cold]
fn park<T>(
    deadline: Option<Instant>,
    mut future: Pin<&mut dyn Future<Output = Result<T>>>,
) -> Result<T> {
    let waker = thread_waker();
    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return result;
        }
        match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            None => thread::park(),
            Some(Duration::ZERO) => return Err(Error::Timeout),
            Some(left) => thread::park_timeout(left),
        }
    }
}

/// A waker that unparks the calling thread. Each call on a thread returns the same waker, so that a
/// list of wakers can tell that it has this one already.
pub(super) fn thread_waker() -> Waker {
    let new = || Waker::from(Arc::new(Unpark(thread::current())));
    thread_local!(static WAKER: OnceCell<Waker> = const { OnceCell::new() });
    let cached = WAKER.try_with(|waker| waker.get_or_init(new).clone());
    cached.unwrap_or_else(|_| new())
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
