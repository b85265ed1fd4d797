//! A result that another thread delivers once.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::thread;

use parking_lot::Mutex;

use crate::seam::wake;
use crate::{Error, Result};

#[derive(Debug)]
struct Slot<T> {
    result: Option<Result<T>>,
    waker: Option<Waker>,
}

/// The future of a result. Dropping it drops the result when that comes.
#[derive(Debug)]
pub(crate) struct Answer<T>(Arc<Mutex<Slot<T>>>);

#[derive(Debug)]
pub(crate) struct Sender<T>(Arc<Mutex<Slot<T>>>);

pub(crate) fn oneshot<T>() -> (Sender<T>, Answer<T>) {
    let slot = Arc::new(Mutex::new(Slot {
        result: None,
        waker: None,
    }));
    (Sender(Arc::clone(&slot)), Answer(slot))
}

/// Does blocking work on a thread of its own, where it holds up no executor. That goes on if the
/// future is dropped. A panic, which may be in the user's code, belongs to the task that asked.
pub(crate) async fn on_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, answer) = oneshot();
    let run = move || sender.send(Ok(catch_unwind(AssertUnwindSafe(work))));
    let started = thread::Builder::new().name(name.into()).spawn(run);
    started.map_err(Error::no_thread)?;
    answer.await?.unwrap_or_else(|panic| resume_unwind(panic))
}

impl<T> Sender<T> {
    pub(crate) fn send(self, result: Result<T>) {
        let mut slot = self.0.lock();
        slot.result = Some(result);
        let waker = slot.waker.take();
        drop(slot);
        if let Some(waker) = waker {
            wake(waker);
        }
    }
}

impl<T> Answer<T> {
    /// Waits for the result, and leaves it there.
    pub(crate) async fn arrival(&self) {
        poll_fn(|task| self.0.lock().poll_arrival(task)).await;
    }

    /// Whether the result has come, and is an error that `test` picks.
    pub(crate) fn is_err_and(&self, test: impl Fn(&Error) -> bool) -> bool {
        matches!(&self.0.lock().result, Some(Err(error)) if test(error))
    }
}

impl<T> Future for Answer<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<T>> {
        let mut slot = self.0.lock();
        ready!(slot.poll_arrival(task));
        slot.result.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Slot<T> {
    fn poll_arrival(&mut self, task: &Context<'_>) -> Poll<()> {
        if self.result.is_some() {
            return Poll::Ready(());
        }
        self.waker = Some(task.waker().clone());
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::block_on;

    #[test]
    fn panic_on_the_thread_reaches_the_task() {
        let work = || -> Result<()> { resume_unwind(Box::new(7)) };
        let panic = catch_unwind(|| block_on(|_| on_thread("panics", work)));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&7));
    }
}
