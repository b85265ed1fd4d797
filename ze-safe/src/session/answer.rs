//! A result that another thread delivers once.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{io, thread};

use parking_lot::Mutex;

use crate::Result;
use crate::seam::wake;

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

/// Does blocking work on a thread of its own, where it holds up no executor.
pub(crate) fn on_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> io::Result<Answer<T>> {
    let (sender, answer) = oneshot();
    let thread = thread::Builder::new().name(name.into());
    thread.spawn(move || sender.send(work()))?;
    Ok(answer)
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
    /// Whether the result is still to come.
    pub(crate) fn is_pending(&self) -> bool {
        self.0.lock().result.is_none()
    }
}

impl<T> Future for Answer<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<T>> {
        let mut slot = self.0.lock();
        match slot.result.take() {
            Some(result) => Poll::Ready(result),
            None => {
                slot.waker = Some(task.waker().clone());
                Poll::Pending
            }
        }
    }
}
