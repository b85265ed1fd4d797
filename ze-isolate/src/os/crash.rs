//! Writes a dying worker's [`Epitaph`].
//!
//! All that runs in a signal handler here allocates nothing and takes no lock, but for the
//! unwinder's before glibc 2.35. The cause is written first, so it survives if the rest faults or
//! hangs.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::epitaph::{Ending, Epitaph};
use super::maps::{self, Region};
use super::{signals, this, unwind};

/// The seconds that writing an epitaph may take.
const DEADLINE: u32 = 3;
/// A fault this close to the stack pointer is in the stack's guard.
const GUARD_DISTANCE: u64 = 4096;

static SETTING: OnceLock<Setting> = OnceLock::new();
/// The first thread to die, or 0.
static DYING: AtomicU32 = AtomicU32::new(0);

struct Setting {
    epitaph: &'static Epitaph,
    core_dumps: bool,
    process: u32,
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Installs the handlers. It comes before the driver is loaded: Intel's has a SIGSEGV handler of
/// its own for shared memory, and passes other faults on to the one that it found.
pub fn install(epitaph: &'static Epitaph, core_dumps: bool) {
    SETTING.get_or_init(|| Setting {
        epitaph,
        core_dumps,
        process: std::process::id(),
    });
    // The unwinder sets itself up on first use, which is not safe in a handler.
    unwind::walk(&mut |_| false);
    take_signals();
    intercept_exit();
}

fn take_signals() {
    for signal in signals::FAULTS.into_iter().chain([probe_signal()]) {
        // SAFETY: see the top of this module.
        unsafe { signals::handle(signal, libc::SA_ONSTACK | libc::SA_NODEFER, on_signal) };
    }
}

/// Has `exit` end the process before it runs any of the handlers that were registered so far.
pub fn intercept_exit() {
    extern "C" fn handler(status: c_int, _: *mut c_void) {
        die(Ending::Exit(status), |epitaph| {
            unwind::walk(&mut |address| epitaph.push_frame(address));
        });
    }
    // SAFETY: the handler ignores its argument.
    unsafe { on_exit(handler, ptr::null_mut()) };
}

/// Has a thread of this process write down where it is, and end the process.
pub fn probe(thread: u32) {
    // SAFETY: the signal reaches only this process, which handles it.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, probe_signal()) };
}

fn probe_signal() -> c_int {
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

    let ending = if number == probe_signal() {
        Ending::Probed
    } else if number == libc::SIGSEGV && address.zip(stack).is_some_and(in_guard) {
        Ending::StackOverflow
    } else {
        Ending::Signal {
            number,
            code,
            address,
        }
    };
    die(ending, |epitaph| {
        // The walk starts in this handler, and what matters starts at the interrupted instruction.
        let mut awaited = instruction.inspect(|&it| _ = epitaph.push_frame(it));
        unwind::walk(&mut |address| match awaited {
            Some(_) => {
                awaited.take_if(|it| *it == address);
                true
            }
            None => epitaph.push_frame(address),
        });
    });
}

/// Ends the process for this reason, unless another came first. `describe` adds the backtrace.
pub fn die(ending: Ending, describe: impl FnOnce(&Epitaph)) -> ! {
    // A fork of the worker shares its epitaph, but ends as any other process does.
    let Some(setting) = SETTING.get().filter(|it| it.process == std::process::id()) else {
        match ending {
            Ending::Exit(status) => this::leave(status),
            Ending::Signal { number, .. } => die_of(number),
            _ => die_of(libc::SIGABRT),
        }
    };
    let (epitaph, thread) = (setting.epitaph, this::thread_id());
    match DYING.compare_exchange(0, thread, SeqCst, SeqCst) {
        Ok(_) => {
            epitaph.set_ending(ending, thread);
            // A driver's handler that led here has blocked its signal, and can't be entered twice.
            take_signals();
            signals::unblock_all();
            // SAFETY: `alarm` has no preconditions.
            unsafe { libc::alarm(DEADLINE) };
            describe(epitaph);
        }
        // The unwinder has faulted on a smashed stack. The frames so far still count.
        Err(first) if first == thread => {}
        Err(_) => loop {
            // SAFETY: `pause` has no preconditions.
            unsafe { libc::pause() };
        },
    }
    maps::for_each_line(|line| {
        let holds_frame = |it: Region<'_>| epitaph.frames().any(|at| it.addresses.contains(&at));
        if Region::parse(line).is_some_and(holds_frame) {
            epitaph.maps.push(line);
        }
    });
    epitaph.seal();
    if setting.core_dumps {
        die_of(match ending {
            Ending::Signal { number, .. } => number,
            _ => libc::SIGABRT,
        });
    }
    this::leave(1)
}

fn die_of(signal: c_int) -> ! {
    signals::unblock_all();
    // SAFETY: these install no handler.
    unsafe {
        libc::alarm(0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    this::leave(1)
}
