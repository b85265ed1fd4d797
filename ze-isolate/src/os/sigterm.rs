//! Lets a worker outlive a SIGTERM if its application does.
//!
//! A service manager sends SIGTERM to every process of a service. An application that handles the
//! signal still needs its worker to finish its requests. It may install its handler at any time, so
//! the worker only reports the signal, and the supervisor thread decides what happens.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, mem, ptr, thread};

use libc::SIGTERM;

use super::signals;
use super::socket::Socket;

/// The flag that the worker's handler sets, and the socket that then wakes the supervisor thread.
static REPORT_TO: OnceLock<(&AtomicU32, &Socket)> = OnceLock::new();

/// Makes this worker report a SIGTERM from another process, and keep running.
pub fn report_to(flag: &'static AtomicU32, socket: &'static Socket) {
    REPORT_TO.get_or_init(|| (flag, socket));
    // SAFETY: the handler uses only atomics and async-signal-safe system calls.
    unsafe { signals::handle(SIGTERM, libc::SA_RESTART, on_sigterm) };
}

extern "C" fn on_sigterm(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, and `errno` belongs to this thread.
    unsafe {
        let errno = *libc::__errno_location();
        match REPORT_TO.get() {
            Some((flag, socket)) if (*info).si_pid() != libc::getpid() => {
                flag.store(1, SeqCst);
                socket.notify();
            }
            // Code in the worker that raises the signal doesn't expect to continue.
            _ => {
                libc::signal(SIGTERM, libc::SIG_DFL);
                libc::raise(SIGTERM);
            }
        }
        *libc::__errno_location() = errno;
    }
}

/// Whether this process handles or ignores SIGTERM.
pub fn is_handled() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and a null action only reads the current one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(SIGTERM, ptr::null(), &mut action);
        action.sa_sigaction != libc::SIG_DFL
    }
}

/// Whether the calling thread blocks SIGTERM, as for `sigwait` or a signalfd.
pub fn is_blocked_on_this_thread() -> bool {
    // SAFETY: all zeros is a valid set, and a null set only reads the current mask.
    unsafe {
        let mut mask: libc::sigset_t = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
        libc::sigismember(&mask, SIGTERM) == 1
    }
}

/// Whether the main thread blocks SIGTERM.
///
/// glibc briefly blocks every signal while it starts a thread or a process. Only then is its
/// internal signal 32 blocked too, so this waits for that to pass, for about 250 ms at most.
pub fn is_blocked_on_main_thread() -> bool {
    const GLIBC_INTERNAL: c_int = 32;
    let blocks = |mask: u128, signal: c_int| mask & 1 << (signal - 1) != 0;
    let mut mask = mask_of_main_thread();
    for _ in 0..250 {
        if !blocks(mask, GLIBC_INTERNAL) {
            break;
        }
        thread::sleep(Duration::from_millis(1));
        mask = mask_of_main_thread();
    }
    blocks(mask, SIGTERM)
}

/// The signals that the main thread blocks. The lowest bit stands for signal 1.
fn mask_of_main_thread() -> u128 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|it| it.strip_prefix("SigBlk:"));
    let mask = mask.and_then(|it| u128::from_str_radix(it.trim(), 16).ok());
    mask.unwrap_or(0)
}
