//! Lets a thread sleep on a flag in shared memory until another process wakes it.

use std::sync::atomic::{AtomicU32, Ordering::Acquire};
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

/// Sleeps until another process has cleared `flag` and called [`wake`].
pub fn sleep_while_set(flag: &AtomicU32) {
    while flag.load(Acquire) == 1 {
        let _ = futex::wait(flag, Flags::empty(), 1, None);
    }
}

/// Like [`sleep_while_set`], but may return early, and does so after `timeout`.
pub fn sleep_for_at_most(flag: &AtomicU32, timeout: Duration) {
    let timeout = Timespec::try_from(timeout).unwrap_or_default();
    let _ = futex::wait(flag, Flags::empty(), 1, Some(&timeout));
}

/// Wakes the thread that sleeps on `flag`. The caller must have cleared the flag.
#[cold]
pub fn wake(flag: &AtomicU32) {
    let _ = futex::wake(flag, Flags::empty(), 1);
}
