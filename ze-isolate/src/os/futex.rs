//! Lets a thread sleep on a flag in shared memory until another process wakes it.

use std::sync::atomic::{AtomicU32, Ordering::Acquire};

use rustix::thread::futex::{self, Flags};

/// Sleeps until another process has cleared `flag` and called [`wake`].
pub fn sleep_while_set(flag: &AtomicU32) {
    while flag.load(Acquire) == 1 {
        let _ = futex::wait(flag, Flags::empty(), 1, None);
    }
}

/// Wakes the thread that sleeps on `flag`. The caller must have cleared the flag.
#[cold]
pub fn wake(flag: &AtomicU32) {
    let _ = futex::wake(flag, Flags::empty(), 1);
}
