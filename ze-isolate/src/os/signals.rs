//! Signal masks and handlers.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::ptr;

use super::fault;

/// Blocks every signal on this thread except those in [`fault::SIGNALS`], so that it never receives
/// one that is meant for the application's threads. A worker started from this thread inherits the
/// mask, which protects it from Ctrl-C until it has called [`reset`].
pub fn block_all_but_faults() {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before the others use it.
    unsafe {
        libc::sigfillset(set.as_mut_ptr());
        for signal in fault::SIGNALS {
            libc::sigdelset(set.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut());
    }
}

/// Lets this thread take any signal, even the one that it is handling.
pub fn unblock_all() {
    let mut none = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before its use.
    unsafe {
        libc::sigemptyset(none.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
    }
}

/// Installs a handler for `signal`, with these `sigaction` flags.
///
/// # Safety
/// `handler` must be async-signal-safe.
pub unsafe fn handle(
    signal: c_int,
    flags: c_int,
    handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void),
) {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that SA_SIGINFO calls
    // for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | flags;
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

/// Resets the signal mask and dispositions that a worker inherits. It also ignores SIGPIPE, and the
/// terminal's SIGINT, SIGQUIT and SIGHUP. The application may handle a terminal's signal and keep
/// running, and then it still needs its worker.
pub fn reset() {
    let ignored = [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGPIPE];
    // SAFETY: no handler is installed.
    unsafe {
        for signal in [libc::SIGCHLD, libc::SIGALRM] {
            libc::signal(signal, libc::SIG_DFL);
        }
        for signal in ignored {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
    unblock_all();
}
