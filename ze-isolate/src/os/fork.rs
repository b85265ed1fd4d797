//! Detects that this process is a forked child, without a system call or a `pthread_atfork`
//! handler.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::mm::{Advice, madvise};

use super::memory::Mapping;

/// A flag on a page that the kernel clears in a forked child.
#[derive(Debug)]
pub struct ForkDetector(Mapping);

impl ForkDetector {
    pub fn new() -> io::Result<Self> {
        let page = Mapping::private(1)?;
        // SAFETY: the page is new, and holds only the flag.
        unsafe { madvise(page.start().cast(), 1, Advice::LinuxWipeOnFork)? };
        let detector = Self(page);
        detector.flag().store(true, Relaxed);
        Ok(detector)
    }

    /// Whether this process is a fork of the one that made the detector.
    #[inline]
    pub fn has_forked(&self) -> bool {
        !self.flag().load(Relaxed)
    }

    #[inline]
    fn flag(&self) -> &AtomicBool {
        // SAFETY: the byte lives as long as `self`, is 0 or 1, and is only reached through here.
        unsafe { AtomicBool::from_ptr(self.0.start().cast()) }
    }
}
