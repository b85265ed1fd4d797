//! A one-shot channel that delivers a result, usually a request's reply, from another thread.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread;

use futures_channel::oneshot;

use crate::types::{Error, Result, with_safe_waker};

/// The future of a result. If it is dropped, the result is dropped when it arrives.
#[derive(Debug)]
pub(crate) struct ReplyFuture<T>(oneshot::Receiver<Result<T>>);

/// Delivers the result.
#[derive(Debug)]
pub(crate) struct ReplySender<T>(oneshot::Sender<Result<T>>);

pub(crate) fn oneshot<T>() -> (ReplySender<T>, ReplyFuture<T>) {
    let (sender, receiver) = oneshot::channel();
    (ReplySender(sender), ReplyFuture(receiver))
}

/// Runs blocking work on a new thread, so that it doesn't block an async executor. The work
/// continues if the future is dropped. If the work panics, which the user's code may do, the panic
/// resumes in the awaiting task.
pub(crate) async fn on_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, reply) = oneshot();
    let run = move || sender.send(Ok(catch_unwind(AssertUnwindSafe(work))));
    let started = thread::Builder::new().name(name.into()).spawn(run);
    started.map_err(Error::no_thread)?;
    reply.await?.unwrap_or_else(|panic| resume_unwind(panic))
}

impl<T> ReplySender<T> {
    /// Whether the future has been dropped.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.0.is_canceled()
    }

    pub(crate) fn send(self, result: Result<T>) {
        let _ = self.0.send(result);
    }
}

impl<T> Future for ReplyFuture<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<T>> {
        let received = with_safe_waker(task.waker(), |waker| {
            Pin::new(&mut self.0).poll(&mut Context::from_waker(waker))
        });
        received.map(|it| it.unwrap_or_else(|_| Err(Error::bug("a request got no reply"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::block_on;

    #[test]
    fn panic_on_the_thread_reaches_the_task() {
        let work = || -> Result<()> { resume_unwind(Box::new(7)) };
        let panic = catch_unwind(|| block_on(|_| on_thread("panics", work)));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&7));
    }
}
