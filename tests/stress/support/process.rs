//! This process's children, and what it holds.

use std::os::fd::OwnedFd;
use std::{fmt, fs};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use ze_safe::Runtime;

/// A child of this process. A signal can't reach another process that has taken over its id.
pub struct Child(OwnedFd);

impl Child {
    /// `None` if it is gone.
    pub fn open(id: u32) -> Option<Self> {
        let child = pidfd_open(Pid::from_raw(id as i32)?, PidfdFlags::empty()).ok()?;
        let parent = status(&id.to_string(), "PPid")?;
        (parent == std::process::id() as usize).then_some(Self(child))
    }

    pub fn worker(runtime: &Runtime) -> Self {
        Self::open(runtime.worker_id().unwrap()).expect("the worker is alive")
    }

    /// Whether it was still there.
    pub fn signal(&self, signal: Signal) -> bool {
        pidfd_send_signal(&self.0, signal).is_ok()
    }
}

/// The ids of all children, zombies included.
pub fn children() -> Vec<u32> {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    let lists: String = lists.collect();
    lists
        .split_whitespace()
        .map(|id| id.parse().unwrap())
        .collect()
}

fn status(process: &str, field: &str) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    line.split_whitespace().nth(1)?.parse().ok()
}

#[allow(unsafe_code, reason = "only the C library knows")]
fn heap_bytes() -> usize {
    // SAFETY: the call has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    pub descriptors: usize,
    pub threads: usize,
    pub children: usize,
    pub resident_kib: usize,
    /// What is allocated. Unlike resident memory, this leaves out what the allocator keeps.
    pub heap_kib: usize,
}

impl Footprint {
    pub fn now() -> Self {
        Self {
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
            threads: status("self", "Threads").unwrap(),
            children: children().len(),
            resident_kib: status("self", "VmRSS").unwrap(),
            heap_kib: heap_bytes() >> 10,
        }
    }

    pub fn counts(self) -> [usize; 3] {
        [self.descriptors, self.threads, self.children]
    }
}

/// A footprint before and after.
pub struct Change(pub Footprint, pub Footprint);

impl fmt::Display for Change {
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
