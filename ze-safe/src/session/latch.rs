//! A flag that any number of futures can wait for.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::seam::wake;

/// Holds the wakers while it is closed, and `None` once it is open.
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

    pub(crate) fn is_open(&self) -> bool {
        self.0.lock().is_none()
    }

    pub(crate) async fn opened(&self) {
        poll_fn(|task| match &mut *self.0.lock() {
            None => Poll::Ready(()),
            Some(wakers) => {
                if !wakers.iter().any(|waker| waker.will_wake(task.waker())) {
                    wakers.push(task.waker().clone());
                }
                Poll::Pending
            }
        })
        .await;
    }
}
