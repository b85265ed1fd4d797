//! A flag that any number of futures can wait for.

use std::future::poll_fn;
use std::task::Poll;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::wake::StoredWaker;

/// A flag that starts closed and is opened once. It holds the wakers of the waiting futures while
/// it is closed, and `None` once it is open.
///
/// A waker is the user's code, so it is never cloned, woken or dropped under the lock.
#[derive(Debug)]
pub(crate) struct Latch(Mutex<Option<Wakers>>);

#[derive(Debug, Default)]
struct Wakers {
    by_key: FxHashMap<u64, StoredWaker>,
    last_key: u64,
}

impl Latch {
    pub(crate) fn closed() -> Self {
        Self(Mutex::new(Some(Wakers::default())))
    }

    pub(crate) fn open(&self) {
        let wakers = self.0.lock().take().unwrap_or_default();
        wakers.by_key.into_values().for_each(StoredWaker::wake);
    }

    /// Waits until the latch is open. If this future is dropped, the latch forgets its waker.
    pub(crate) async fn opened(&self) {
        let mut waiter = Waiter {
            latch: self,
            key: None,
        };
        poll_fn(|task| waiter.poll(StoredWaker::new(task.waker()))).await;
    }
}

/// One future's entry among a latch's wakers.
struct Waiter<'a> {
    latch: &'a Latch,
    key: Option<u64>,
}

impl Waiter<'_> {
    fn poll(&mut self, waker: StoredWaker) -> Poll<()> {
        let _replaced = match &mut *self.latch.0.lock() {
            None => return Poll::Ready(()),
            Some(Wakers { by_key, last_key }) => {
                *last_key += 1;
                by_key.insert(*self.key.get_or_insert(*last_key), waker)
            }
        };
        Poll::Pending
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let remove = |key| self.latch.0.lock().as_mut()?.by_key.remove(&key);
        drop(self.key.and_then(remove));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::{Context, Wake, Waker};

    use super::*;

    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    #[test]
    fn latch_keeps_one_waker_for_each_live_future() {
        let (latch, task) = (Latch::closed(), Arc::new(Task));
        let waker = Waker::from(Arc::clone(&task));
        let stored = || Arc::strong_count(&task) - 2;
        let mut futures = [Box::pin(latch.opened()), Box::pin(latch.opened())];
        for index in [0, 1, 0, 1] {
            let poll = futures[index]
                .as_mut()
                .poll(&mut Context::from_waker(&waker));
            assert!(poll.is_pending());
        }
        assert_eq!(stored(), 2);
        drop(futures);
        assert_eq!(stored(), 0);
    }
}
