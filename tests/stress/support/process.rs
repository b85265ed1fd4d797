//! Signals this process's children, and measures its resource usage.

use std::fmt;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use ze_safe::Runtime;
use ze_workspace::Process;

/// A child of this process. It is held by pidfd, so a signal can't reach another process that has
/// reused its id.
pub struct Child(OwnedFd);

impl Child {
    /// Returns `None` if the child no longer exists.
    pub fn open(id: u32) -> Option<Self> {
        let child = pidfd_open(Pid::from_raw(id as i32)?, PidfdFlags::empty()).ok()?;
        Process(id)
            .is_child_of(Process::this())
            .then_some(Self(child))
    }

    pub fn worker(runtime: &Runtime) -> Self {
        Self::open(runtime.worker_id().unwrap()).expect("the worker is alive")
    }

    /// Sends a signal, and returns whether the child still existed.
    pub fn signal(&self, signal: Signal) -> bool {
        pidfd_send_signal(&self.0, signal).is_ok()
    }
}

/// The ids of all children, zombies included.
pub fn children() -> Vec<u32> {
    Process::this().children().iter().map(|it| it.0).collect()
}

#[allow(unsafe_code, reason = "only the C library can measure its heap")]
fn heap_bytes() -> usize {
    // SAFETY: the call has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// The resources that this process holds at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResourceUsage {
    pub descriptors: usize,
    pub threads: usize,
    pub children: usize,
    pub resident_kib: usize,
    /// The allocated heap memory. Unlike resident memory, it excludes freed memory that the
    /// allocator keeps.
    pub heap_kib: usize,
}

impl ResourceUsage {
    pub fn now() -> Self {
        let this = Process::this();
        let number = |key| this.status(key)?.trim_end_matches(" kB").parse().ok();
        Self {
            descriptors: this.descriptors().len(),
            threads: number("Threads").unwrap(),
            children: this.children().len(),
            resident_kib: number("VmRSS").unwrap(),
            heap_kib: heap_bytes() >> 10,
        }
    }

    pub fn counts(self) -> [usize; 3] {
        [self.descriptors, self.threads, self.children]
    }
}

/// Displays the resource usage before and after a test.
pub struct UsageChange(pub ResourceUsage, pub ResourceUsage);

impl fmt::Display for UsageChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(from, to) = self;
        write!(
            f,
            "descriptors {} -> {}, ",
            from.descriptors, to.descriptors
        )?;
        write!(f, "threads {} -> {}, ", from.threads, to.threads)?;
        write!(f, "children {} -> {}, ", from.children, to.children)?;
        write!(f, "heap {} -> {} KiB, ", from.heap_kib, to.heap_kib)?;
        write!(
            f,
            "resident {} -> {} KiB",
            from.resident_kib, to.resident_kib
        )
    }
}
