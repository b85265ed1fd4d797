//! Describes a fatal signal in a [`CrashRecord`]. A signal handler can call all of this.

use std::ffi::{c_int, c_void};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

use super::crash_record::{CrashRecord, ExitReason};
use super::maps::{self, MapsEntry};
use super::unwind;

/// The signals that a thread's own faults and aborts raise.
pub const SIGNALS: [c_int; 7] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS];

/// A fault within this many bytes of the stack pointer is treated as a stack overflow.
const GUARD_DISTANCE: u64 = 4096;

/// A signal that this thread is handling.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub reason: ExitReason,
    /// The address of the instruction that the signal interrupted.
    pub instruction: Option<u64>,
}

impl Fault {
    /// Reads the arguments of a signal handler.
    ///
    /// # Safety
    /// `info` and `context` are each null, or what the kernel passed to the running handler.
    pub unsafe fn new(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) -> Self {
        // SAFETY: this is the caller's promise.
        let (info, context) =
            unsafe { (info.as_ref(), context.cast::<libc::ucontext_t>().as_ref()) };
        let code = info.map_or(0, |info| info.si_code);
        let from_fault = info.filter(|_| code > 0 && code != libc::SI_KERNEL);
        // SAFETY: a positive `si_code` other than `SI_KERNEL` names a specific fault, such as
        // `SEGV_MAPERR`, and the kernel sets `si_addr` for those.
        let address = from_fault.map(|info| unsafe { info.si_addr() }.addr() as u64);
        let (instruction, stack) = context.and_then(unwind::registers).unzip();
        let in_guard = |(address, stack): (u64, u64)| address.abs_diff(stack) < GUARD_DISTANCE;
        let reason = if number == SIGSEGV && address.zip(stack).is_some_and(in_guard) {
            ExitReason::StackOverflow
        } else {
            ExitReason::Signal {
                number,
                code,
                address,
            }
        };
        Self {
            reason,
            instruction,
        }
    }

    /// Records the stack of the code that the signal interrupted.
    pub fn record_backtrace(&self, crash_record: &CrashRecord) {
        // The unwinder starts in the handler, so skip its frames until it reaches the interrupted
        // instruction. That instruction is recorded first, in case the stack can't be unwound.
        let mut skip_until = self
            .instruction
            .inspect(|&it| _ = crash_record.push_frame(it));
        unwind::walk(&mut |address| {
            let is_skipped = skip_until.is_some();
            skip_until.take_if(|it| *it == address);
            is_skipped || crash_record.push_frame(address)
        });
    }
}

/// Records the mappings that hold the code of the record's frames.
pub fn record_maps(crash_record: &CrashRecord) {
    maps::for_each_line(|line| {
        let holds_frame =
            |it: MapsEntry<'_>| crash_record.frames().any(|at| it.addresses.contains(&at));
        if MapsEntry::parse(line).is_some_and(holds_frame) {
            crash_record.maps.push(line);
        }
    });
}
