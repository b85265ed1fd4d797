//! Blocks the calling thread on a future.
//!
//! Each operation that can wait, other than a recovery, is written once, as a future. Its blocking form
//! calls [`block_on`].
//! Its time-out form calls [`block_on_timeout`], which drops the future when the time is up.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use crate::protocol::WaitMode;
use crate::types::{Error, NOOP_WAKER, Result, thread_waker};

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
    match future.as_mut().poll(&mut Context::from_waker(NOOP_WAKER)) {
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
