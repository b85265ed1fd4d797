//! Writes a dying worker's [`CrashRecord`].
//!
//! All that runs in a signal handler here allocates nothing and takes no lock, but for the
//! unwinder's before glibc 2.35. The cause is written first, so it survives if the rest faults or
//! hangs.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::crash_record::{CrashRecord, ExitReason};
use super::maps::{self, MapsEntry};
use super::{current_process, signals, unwind};

/// The seconds that writing an epitaph may take.
const TIMEOUT_SECONDS: u32 = 3;
/// A fault this close to the stack pointer is in the stack's guard.
const GUARD_DISTANCE: u64 = 4096;

static CONFIG: OnceLock<Config> = OnceLock::new();
/// The first thread to die, or 0.
static CRASHING_THREAD: AtomicU32 = AtomicU32::new(0);

struct Config {
    crash_record: &'static CrashRecord,
    core_dumps: bool,
    process: u32,
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Installs the handlers. It comes before the driver is loaded: Intel's has a SIGSEGV handler of
/// its own for shared memory, and passes other faults on to the one that it found.
pub fn install(crash_record: &'static CrashRecord, core_dumps: bool) {
    CONFIG.get_or_init(|| Config {
        crash_record,
        core_dumps,
        process: std::process::id(),
    });
    // The unwinder sets itself up on first use, which is not safe in a handler.
    unwind::walk(&mut |_| false);
    install_signal_handlers();
    intercept_exit();
}

fn install_signal_handlers() {
    for signal in signals::FAULTS.into_iter().chain([backtrace_signal()]) {
        // SAFETY: see the top of this module.
        unsafe { signals::handle(signal, libc::SA_ONSTACK | libc::SA_NODEFER, on_signal) };
    }
}

/// Has `exit` end the process before it runs any of the handlers that were registered so far.
pub fn intercept_exit() {
    extern "C" fn handler(status: c_int, _: *mut c_void) {
        record_and_exit(ExitReason::Exit(status), |crash_record| {
            unwind::walk(&mut |address| crash_record.push_frame(address));
        });
    }
    // SAFETY: the handler ignores its argument.
    unsafe { on_exit(handler, ptr::null_mut()) };
}

/// Has a thread of this process write down where it is, and end the process.
pub fn capture_backtrace(thread: u32) {
    // SAFETY: the signal reaches only this process, which handles it.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, backtrace_signal()) };
}

fn backtrace_signal() -> c_int {
    libc::SIGRTMAX() - 2
}

extern "C" fn on_signal(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, and a handler that chains to this one passes them on or null.
    let (info, context) = unsafe { (info.as_ref(), context.cast::<libc::ucontext_t>().as_ref()) };
    let code = info.map_or(0, |info| info.si_code);
    let from_fault = info.filter(|_| code > 0 && code != libc::SI_KERNEL);
    // SAFETY: the kernel fills in the address of each fault that it gives a code of its own.
    let address = from_fault.map(|info| unsafe { info.si_addr() }.addr() as u64);
    let (instruction, stack) = context.and_then(unwind::registers).unzip();
    let in_guard = |(address, stack): (u64, u64)| address.abs_diff(stack) < GUARD_DISTANCE;

    let reason = if number == backtrace_signal() {
        ExitReason::BacktraceRequested
    } else if number == libc::SIGSEGV && address.zip(stack).is_some_and(in_guard) {
        ExitReason::StackOverflow
    } else {
        ExitReason::Signal {
            number,
            code,
            address,
        }
    };
    record_and_exit(reason, |crash_record| {
        // The walk starts in this handler, and what matters starts at the interrupted instruction.
        let mut skip_until = instruction.inspect(|&it| _ = crash_record.push_frame(it));
        unwind::walk(&mut |address| match skip_until {
            Some(_) => {
                skip_until.take_if(|it| *it == address);
                true
            }
            None => crash_record.push_frame(address),
        });
    });
}

/// Ends the process for this reason, unless another came first. `describe` adds the backtrace.
pub fn record_and_exit(reason: ExitReason, describe: impl FnOnce(&CrashRecord)) -> ! {
    // A fork of the worker shares its epitaph, but ends as any other process does.
    let Some(config) = CONFIG.get().filter(|it| it.process == std::process::id()) else {
        match reason {
            ExitReason::Exit(status) => current_process::exit_now(status),
            ExitReason::Signal { number, .. } => exit_with_signal(number),
            _ => exit_with_signal(libc::SIGABRT),
        }
    };
    let (crash_record, thread) = (config.crash_record, current_process::thread_id());
    match CRASHING_THREAD.compare_exchange(0, thread, SeqCst, SeqCst) {
        Ok(_) => {
            crash_record.set_reason(reason, thread);
            // A driver's handler that led here has blocked its signal, and can't be entered twice.
            install_signal_handlers();
            signals::unblock_all();
            // SAFETY: `alarm` has no preconditions.
            unsafe { libc::alarm(TIMEOUT_SECONDS) };
            describe(crash_record);
        }
        // The unwinder has faulted on a smashed stack. The frames so far still count.
        Err(first) if first == thread => {}
        Err(_) => loop {
            // SAFETY: `pause` has no preconditions.
            unsafe { libc::pause() };
        },
    }
    maps::for_each_line(|line| {
        let holds_frame =
            |it: MapsEntry<'_>| crash_record.frames().any(|at| it.addresses.contains(&at));
        if MapsEntry::parse(line).is_some_and(holds_frame) {
            crash_record.maps.push(line);
        }
    });
    crash_record.mark_complete();
    if config.core_dumps {
        exit_with_signal(match reason {
            ExitReason::Signal { number, .. } => number,
            _ => libc::SIGABRT,
        });
    }
    current_process::exit_now(1)
}

fn exit_with_signal(signal: c_int) -> ! {
    signals::unblock_all();
    // SAFETY: these install no handler.
    unsafe {
        libc::alarm(0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    current_process::exit_now(1)
}
