//! The record that a worker leaves in shared memory when it crashes or exits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use serde::{Deserialize, Serialize};

/// Why a worker ended, as recorded by the worker itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitReason {
    /// The application asked it to stop.
    Stopped,
    /// A fatal signal, with its `si_code` and the faulting address if there is one.
    Signal {
        number: i32,
        code: i32,
        address: Option<u64>,
    },
    StackOverflow,
    /// The driver or one of the user's functions called `exit` with this status.
    Exit(i32),
    Panic,
    /// The application asked for the backtrace of a thread that was stuck.
    BacktraceRequested,
}

/// Why and where a worker ended. One thread writes it, possibly in a signal handler. The
/// application can read it at any time, even if the worker died partway through writing it.
#[derive(Debug)]
#[repr(C)]
pub struct CrashRecord {
    /// An encoded [`ExitReason`] and thread id.
    reason: AtomicBytes<64>,
    complete: AtomicU32,
    /// How many of `frames` are in use.
    depth: AtomicU32,
    frames: [AtomicU64; 64],
    /// A panic's message.
    pub message: AtomicBytes<4096>,
    /// The lines of `/proc/self/maps` for the code in the backtrace, which name its libraries.
    pub maps: AtomicBytes<16384>,
}

impl CrashRecord {
    pub fn set_reason(&self, reason: ExitReason, thread: u32) {
        if let Ok(bytes) = postcard::to_slice(&(reason, thread), &mut [0; 64]) {
            self.reason.push(bytes);
        }
    }

    /// Why the worker ended, and on which thread.
    pub fn reason(&self) -> Option<(ExitReason, u32)> {
        postcard::from_bytes(&self.reason.to_vec()).ok()
    }

    /// Marks the record as finished. The worker exits right after this.
    pub fn mark_complete(&self) {
        self.complete.store(1, Release);
    }

    /// Whether the record is finished, so that the worker can be treated as dead. The process
    /// itself may take a long time to exit, or never do so: it may be dumping core, or have a
    /// thread that is stuck in the operating system.
    pub fn is_complete(&self) -> bool {
        self.complete.load(Acquire) == 1 && self.reason().is_some()
    }

    /// Adds the next outer frame. Returns whether there was room.
    pub fn push_frame(&self, address: u64) -> bool {
        let depth = self.depth.load(Relaxed);
        let Some(frame) = self.frames.get(depth as usize) else {
            return false;
        };
        frame.store(address, Relaxed);
        self.depth.store(depth + 1, Release);
        true
    }

    /// The code addresses of the backtrace, innermost first.
    pub fn frames(&self) -> impl Iterator<Item = u64> {
        let frames = self.frames.iter().take(self.depth.load(Acquire) as usize);
        frames.map(|frame| frame.load(Relaxed))
    }
}

/// A byte buffer of capacity `N` that is safe to share between processes.
#[derive(Debug)]
#[repr(C)]
pub struct AtomicBytes<const N: usize> {
    len: AtomicU32,
    bytes: [AtomicU8; N],
}

impl<const N: usize> AtomicBytes<N> {
    /// Appends as much as fits.
    pub fn push(&self, more: &[u8]) {
        let len = (self.len.load(Relaxed) as usize).min(N);
        for (byte, &value) in self.bytes[len..].iter().zip(more) {
            byte.store(value, Relaxed);
        }
        self.len.store((len + more.len()).min(N) as u32, Release);
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let bytes = self.bytes.iter().take(self.len.load(Acquire) as usize);
        bytes.map(|byte| byte.load(Relaxed)).collect()
    }
}
