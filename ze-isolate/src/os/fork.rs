//! Detects that this process is a forked child, without a system call or a `pthread_atfork`
//! handler. Where the kernel lacks `MADV_WIPEONFORK`, as gVisor does, it compares process ids.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::mm::{Advice, madvise};

use super::memory::Mapping;

/// A flag on a page that the kernel clears in a forked child.
#[derive(Debug)]
pub struct ForkDetector {
    page: Mapping,
    /// If this is false, the flag is never set. If it is true, process ids are not compared, since a
    /// child in a new PID namespace can have the same one.
    page_is_wiped: bool,
    process: u32,
}

impl ForkDetector {
    pub fn new() -> io::Result<Self> {
        let page = Mapping::private(1)?;
        // SAFETY: the page is new, and holds only the flag.
        let advised = unsafe { madvise(page.start().cast(), 1, Advice::LinuxWipeOnFork) };
        let process = std::process::id();
        let page_is_wiped = advised.is_ok();
        let detector = Self {
            page,
            page_is_wiped,
            process,
        };
        detector.flag().store(page_is_wiped, Relaxed);
        Ok(detector)
    }

    /// Whether this process is a fork of the one that made the detector.
    #[inline]
    pub fn has_forked(&self) -> bool {
        !self.flag().load(Relaxed) && self.is_another_process()
    }

    #[cold]
    fn is_another_process(&self) -> bool {
        self.page_is_wiped || std::process::id() != self.process
    }

    #[inline]
    fn flag(&self) -> &AtomicBool {
        // SAFETY: the byte lives as long as `self`, is 0 or 1, and is only reached through here.
        unsafe { AtomicBool::from_ptr(self.page.start().cast()) }
    }
}
