//! The worker's crash handlers, which fill in its [`CrashRecord`].
//!
//! The code that runs in a signal handler here doesn't allocate or take a lock, except that the
//! unwinder takes a lock before glibc 2.35. The reason for the crash is written first, so that it
//! is recorded even if capturing the backtrace faults or hangs.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::crash_record::{CrashRecord, ExitReason};
use super::fault::{self, Fault};
use super::{current_process, signals, unwind};

/// How long writing the crash record may take before SIGALRM ends the process.
const TIMEOUT_SECONDS: u32 = 3;

static CONFIG: OnceLock<Config> = OnceLock::new();
/// The id of the first thread that crashed, or 0. Only that thread writes the crash record.
static CRASHING_THREAD: AtomicU32 = AtomicU32::new(0);

/// What the handlers need to know. It is set once, by [`install`].
struct Config {
    crash_record: &'static CrashRecord,
    core_dumps: bool,
    /// The worker's process id, which distinguishes it from a child that it has forked.
    process: u32,
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Installs the crash handlers. Call this before loading the driver: Intel's driver installs its
/// own SIGSEGV handler to migrate shared memory, and forwards other faults to the previous handler.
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
    for signal in fault::SIGNALS.into_iter().chain([backtrace_signal()]) {
        // SAFETY: the handler doesn't allocate, and takes no lock other than an old unwinder's. See
        // this module's documentation.
        unsafe { signals::handle(signal, libc::SA_ONSTACK | libc::SA_NODEFER, on_signal) };
    }
}

/// Installs a handler, so that any later call of `exit` records a crash and ends the process at
/// once. Exit handlers run in reverse order, so none of those registered before this one will run.
pub fn intercept_exit() {
    extern "C" fn handler(status: c_int, _: *mut c_void) {
        record_and_exit(ExitReason::Exit(status), |crash_record| {
            unwind::walk(&mut |address| crash_record.push_frame(address));
        });
    }
    // SAFETY: the handler ignores its argument.
    unsafe { on_exit(handler, ptr::null_mut()) };
}

/// Signals a thread of this process to record its backtrace and then end the process.
pub fn capture_backtrace(thread: u32) {
    // SAFETY: the signal reaches only this process, which handles it.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, backtrace_signal()) };
}

/// The real-time signal that [`capture_backtrace`] sends.
fn backtrace_signal() -> c_int {
    libc::SIGRTMAX() - 2
}

extern "C" fn on_signal(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, and a handler that chains to this one passes them on or null.
    let fault = unsafe { Fault::new(number, info, context) };
    let reason = match number == backtrace_signal() {
        true => ExitReason::BacktraceRequested,
        false => fault.reason,
    };
    record_and_exit(reason, |crash_record| fault.record_backtrace(crash_record));
}

/// Writes the crash record and ends the process. `describe` adds the backtrace and any message. If
/// another thread has already crashed, its record is kept and this thread only waits.
pub fn record_and_exit(reason: ExitReason, describe: impl FnOnce(&CrashRecord)) -> ! {
    // A child that the worker has forked shares the crash record, and must not write to it.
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
            // The unwinder may fault too. Make sure that such a fault reaches our handler, and not
            // the driver's, which is not re-entrant. The signal may also be blocked, so unblock it.
            install_signal_handlers();
            signals::unblock_all();
            // SAFETY: `alarm` has no preconditions.
            unsafe { libc::alarm(TIMEOUT_SECONDS) };
            describe(crash_record);
        }
        // The unwinder itself has faulted on a corrupt stack. Keep the frames recorded so far.
        Err(first) if first == thread => {}
        Err(_) => loop {
            // SAFETY: `pause` has no preconditions.
            unsafe { libc::pause() };
        },
    }
    fault::record_maps(crash_record);
    crash_record.mark_complete();
    if config.core_dumps {
        exit_with_signal(match reason {
            ExitReason::Signal { number, .. } => number,
            _ => libc::SIGABRT,
        });
    }
    current_process::exit_now(1)
}

/// Ends the process with the default action of `signal`, which dumps core if that is enabled.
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
