//! A flag that any number of futures can wait for.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// A flag that starts closed and is opened once. It holds the wakers of the waiting futures while
/// it is closed, and `None` once it is open.
#[derive(Debug)]
pub(crate) struct Latch(Mutex<Option<Vec<Waker>>>);

impl Latch {
    pub(crate) fn closed() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    pub(crate) fn open(&self) {
        let wakers = self.0.lock().take();
        wakers.into_iter().flatten().for_each(wake);
    }

    /// Returns `Ready` if the latch is open. Otherwise `waker` is woken when it opens.
    pub(crate) fn poll_open(&self, waker: &Waker) -> Poll<()> {
        let Some(wakers) = &mut *self.0.lock() else {
            return Poll::Ready(());
        };
        if !wakers.iter().any(|it| it.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        Poll::Pending
    }

    pub(crate) async fn opened(&self) {
        poll_fn(|task| self.poll_open(task.waker())).await;
    }
}

/// Wakes a task, and catches any panic. A waker runs the user's code, whose panic must not end a
/// thread that other waits depend on. The panic hook has already reported the panic.
pub fn wake(waker: Waker) {
    let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
}
