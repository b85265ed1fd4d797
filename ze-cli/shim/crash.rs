//! Records a crash, and then lets it take its course.
//!
//! The handlers are installed before the driver starts. Intel's driver then puts its own SIGSEGV
//! handler in front, to migrate shared memory, and passes on the faults that it doesn't want. A
//! handler that the program had before, as the JVM does, gets each signal after this one.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{mem, ptr, thread};

use crate::process::{self, lock};
use crate::record::{BACKTRACE_SIGNAL, Status};
use crate::shared::crash_record::ExitReason;
use crate::shared::fault::{self, Fault, SIGNALS};
use crate::shared::maps::{self, MapsEntry};
use crate::shared::unwind;

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// How many milliseconds a thread that has crashed waits for another to finish the record.
const MAX_WAIT: u32 = 3000;

static CONFIG: OnceLock<Config> = OnceLock::new();
/// The id of the thread that owns the crash record, or 0.
static RECORDING_THREAD: AtomicU32 = AtomicU32::new(0);
/// Set for a handler of the program's that was to run only once, when it has.
static SPENT: [AtomicBool; SIGNALS.len()] = [const { AtomicBool::new(false) }; _];

struct Config {
    /// The action that each of the [`SIGNALS`] had before.
    previous: [libc::sigaction; SIGNALS.len()],
    driver_code: Range<u64>,
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Installs the handlers. `in_driver` is the address of one of the driver's functions.
pub fn install(in_driver: usize) {
    let mut driver_code = 0..0;
    maps::for_each_line(|line| {
        let addresses = MapsEntry::parse(line).map(|it| it.addresses);
        if let Some(addresses) = addresses.filter(|it| it.contains(&(in_driver as u64))) {
            driver_code = addresses;
        }
    });
    // The unwinder sets itself up on first use, which is not safe in a handler.
    unwind::walk(&mut |_| false);
    let previous = SIGNALS.map(action_of);
    CONFIG.get_or_init(|| Config {
        previous,
        driver_code,
    });
    for (signal, previous) in SIGNALS.into_iter().zip(previous) {
        intercept(signal, previous);
    }
    // SAFETY: the handler ignores its argument, and this library is never unloaded.
    unsafe { on_exit(on_exit_call, ptr::null_mut()) };
}

/// Puts [`on_signal`] in front of an action, with the mask and the flags that that action needs.
fn intercept(signal: c_int, mut action: libc::sigaction) {
    match action.sa_sigaction {
        libc::SIG_IGN => return,
        libc::SIG_DFL => action.sa_flags |= libc::SA_ONSTACK,
        _ => {}
    }
    action.sa_flags = action.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO;
    action.sa_sigaction = on_signal as Handler as usize;
    // SAFETY: the handler has the type that SA_SIGINFO calls for, and neither allocates nor locks.
    unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and this changes no action.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

fn restore_default(signal: c_int) {
    // SAFETY: all zeros is the default action.
    unsafe { libc::sigaction(signal, &mem::zeroed(), ptr::null_mut()) };
}

/// Gives signals their default action back while any thread builds a module.
///
/// Intel's compiler catches its own crashes and returns a failed build, which a program may
/// survive. Some releases do so only for the signals that have no handler.
pub struct LeftToCompiler(());

/// How many builds are running, and the signals whose handler was removed for them.
static BUILDS: Mutex<(usize, Vec<c_int>)> = Mutex::new((0, Vec::new()));

impl LeftToCompiler {
    pub fn new() -> Self {
        let (count, removed) = &mut *lock(&BUILDS);
        *count += 1;
        let previous = CONFIG.get().into_iter().flat_map(|it| &it.previous);
        for (signal, previous) in SIGNALS.into_iter().zip(previous) {
            let is_ours = action_of(signal).sa_sigaction == on_signal as Handler as usize;
            if is_ours && previous.sa_sigaction == libc::SIG_DFL && signal != BACKTRACE_SIGNAL {
                restore_default(signal);
                removed.push(signal);
            }
        }
        Self(())
    }
}

impl Drop for LeftToCompiler {
    fn drop(&mut self) {
        let (count, removed) = &mut *lock(&BUILDS);
        *count -= 1;
        if *count == 0 {
            let actions = removed.drain(..).map(|signal| (signal, action_of(signal)));
            for (signal, action) in actions.filter(|it| it.1.sa_sigaction == libc::SIG_DFL) {
                intercept(signal, action);
            }
        }
    }
}

extern "C" fn on_signal(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let index = SIGNALS.iter().position(|&it| it == number);
    let Some((config, index)) = CONFIG.get().zip(index) else {
        return;
    };
    // SAFETY: the kernel passes both, and a handler that chains to this one passes them on or null.
    // A signal that a process has sent has that process's id.
    let (fault, is_from_outside) = unsafe {
        let sender = info
            .as_ref()
            .filter(|it| it.si_code <= 0)
            .map(|it| it.si_pid());
        let is_from_outside = sender.is_some_and(|it| it.cast_unsigned() != std::process::id());
        (Fault::new(number, info, context), is_from_outside)
    };
    let status = process::existing_status();
    if let Some(status) = status.filter(|it| it.wants_backtrace.load(Relaxed) != 0)
        && number == BACKTRACE_SIGNAL
    {
        let reason = ExitReason::BacktraceRequested;
        record(status, Fault { reason, ..fault });
        return;
    }
    let status = status.filter(|_| !is_from_outside);

    let previous = &config.previous[index];
    let runs_once = previous.sa_flags & libc::SA_RESETHAND != 0;
    if previous.sa_sigaction == libc::SIG_DFL || runs_once && SPENT[index].swap(true, Relaxed) {
        status.inspect(|status| _ = record(status, fault));
        restore_default(number);
        // SAFETY: `raise` has no preconditions. The signal ends the process, at the latest when
        // this handler returns.
        unsafe { libc::raise(number) };
        return;
    }

    // The program's handler may never return, so a fault of the driver's is recorded first. Any
    // other is left alone, because a JVM takes thousands.
    let is_in_driver = fault
        .instruction
        .is_some_and(|it| config.driver_code.contains(&it));
    let recorded =
        status.filter(|status| (is_in_driver || is_calling(status)) && record(status, fault));
    // SAFETY: the flag says which of the two types the program's handler has.
    unsafe {
        if previous.sa_flags & libc::SA_SIGINFO != 0 {
            mem::transmute::<usize, Handler>(previous.sa_sigaction)(number, info, context);
        } else {
            mem::transmute::<usize, extern "C" fn(c_int)>(previous.sa_sigaction)(number);
        }
    }
    // A handler that gives up, as Python's and Rust's do, restores the default action. After
    // SIGABRT, `abort` does that itself.
    if let Some(status) = recorded
        && number != libc::SIGABRT
        && action_of(number).sa_sigaction != libc::SIG_DFL
    {
        status.crash.clear();
        RECORDING_THREAD.store(0, SeqCst);
    }
}

/// Records whether the process succeeded, and a call to `exit` that the driver makes.
extern "C" fn on_exit_call(code: c_int, _: *mut c_void) {
    let Some(status) = process::existing_status() else {
        return;
    };
    if is_calling(status) {
        let (reason, instruction) = (ExitReason::Exit(code), None);
        record(
            status,
            Fault {
                reason,
                instruction,
            },
        );
    } else {
        status.succeeded.store(u32::from(code & 0xff == 0), Relaxed);
    }
}

/// Whether this thread is in a driver call. It avoids thread-local storage, which may allocate.
fn is_calling(status: &Status) -> bool {
    let (id, mut threads) = (process::thread_id(), status.threads.iter());
    threads.any(|it| it.id.load(Relaxed) == id && it.function.load(Relaxed) != 0)
}

/// Writes the crash record. Returns `false` if an earlier fault has it.
fn record(status: &Status, fault: Fault) -> bool {
    let (crash, id) = (&status.crash, process::thread_id());
    if let Err(owner) = RECORDING_THREAD.compare_exchange(0, id, SeqCst, SeqCst) {
        let is_writing = || RECORDING_THREAD.load(SeqCst) != 0 && !crash.is_complete();
        for _ in (0..MAX_WAIT).take_while(|_| owner != id && is_writing()) {
            thread::sleep(Duration::from_millis(1));
        }
        return false;
    }
    // SAFETY: each thread has its own `errno`, which the interrupted code may be about to read.
    let errno = unsafe { *libc::__errno_location() };
    crash.set_reason(fault.reason, id);
    fault.record_backtrace(crash);
    fault::record_maps(crash);
    crash.mark_complete();
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
    true
}
