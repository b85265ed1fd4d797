//! The record that a worker leaves in shared memory when it crashes or exits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicU64};

/// Why a worker ended, as recorded by the worker itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitReason {
    /// The application asked it to stop.
    Stopped,
    /// A fatal signal, with its `si_code` and the faulting address if there is one.
    Signal {
        /// The signal.
        number: i32,
        /// Its `si_code`.
        code: i32,
        /// The address that faulted.
        address: Option<u64>,
    },
    /// A thread ran out of stack.
    StackOverflow,
    /// The driver or one of the user's functions called `exit` with this status.
    Exit(i32),
    /// Rust code panicked.
    Panic,
    /// The application asked for the backtrace of a thread that was stuck.
    BacktraceRequested,
}

/// Why and where a worker ended. One thread writes it, possibly in a signal handler. The
/// application can read it at any time, even if the worker died partway through writing it.
#[derive(Debug)]
#[repr(C)]
pub struct CrashRecord {
    /// Which [`ExitReason`] it is, or 0 if there is none. It is written after the next four fields.
    kind: AtomicU32,
    thread: AtomicU32,
    /// The signal, or the exit status.
    number: AtomicI32,
    code: AtomicI32,
    address: AtomicU64,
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
    /// Records why the worker ended, unless a reason has been recorded already.
    pub fn set_reason(&self, reason: ExitReason, thread: u32) {
        if self.kind.load(Relaxed) != 0 {
            return;
        }
        let (kind, number, code, address) = match reason {
            ExitReason::Stopped => (1, 0, 0, None),
            ExitReason::StackOverflow => (2, 0, 0, None),
            ExitReason::Exit(status) => (3, status, 0, None),
            ExitReason::Panic => (4, 0, 0, None),
            ExitReason::BacktraceRequested => (5, 0, 0, None),
            ExitReason::Signal {
                number,
                code,
                address,
            } => (6 + u32::from(address.is_some()), number, code, address),
        };
        self.thread.store(thread, Relaxed);
        self.number.store(number, Relaxed);
        self.code.store(code, Relaxed);
        self.address.store(address.unwrap_or(0), Relaxed);
        self.kind.store(kind, Release);
    }

    /// Why the worker ended, and on which thread.
    pub fn reason(&self) -> Option<(ExitReason, u32)> {
        let reason = match self.kind.load(Acquire) {
            1 => ExitReason::Stopped,
            2 => ExitReason::StackOverflow,
            3 => ExitReason::Exit(self.number.load(Relaxed)),
            4 => ExitReason::Panic,
            5 => ExitReason::BacktraceRequested,
            kind @ (6 | 7) => ExitReason::Signal {
                number: self.number.load(Relaxed),
                code: self.code.load(Relaxed),
                address: (kind == 7).then(|| self.address.load(Relaxed)),
            },
            _ => return None,
        };
        Some((reason, self.thread.load(Relaxed)))
    }

    /// Empties the record. Only the shim of `ze exec` calls this, when the watched program's own
    /// signal handler has dealt with a fault and the program keeps running.
    pub fn clear(&self) {
        let (message, maps) = (&self.message.len, &self.maps.len);
        for word in [&self.kind, &self.complete, &self.depth, message, maps] {
            word.store(0, Release);
        }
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

    /// A copy of the contents.
    pub fn to_vec(&self) -> Vec<u8> {
        let bytes = self.bytes.iter().take(self.len.load(Acquire) as usize);
        bytes.map(|byte| byte.load(Relaxed)).collect()
    }
}
