//! Signal masks, names and stacks.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

use super::memory::Mapping;

/// The signals that a thread brings on itself.
pub const FAULTS: [c_int; 7] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS];

/// Keeps this thread from taking signals that are meant for the application's threads. A worker
/// that it starts inherits the mask, which shields it from Ctrl-C until it can ignore that.
pub fn block_all_but_faults() {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before the others use it.
    unsafe {
        libc::sigfillset(set.as_mut_ptr());
        for signal in FAULTS {
            libc::sigdelset(set.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut());
    }
}

/// Sheds the mask and the dispositions that a worker inherits, and ignores what a terminal sends
/// to end a job: whether the job ends is up to the application.
pub fn reset() {
    let ignored = [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGPIPE];
    let mut none = MaybeUninit::uninit();
    // SAFETY: no handler is installed, and `sigemptyset` initialises the set before its use.
    unsafe {
        for signal in [libc::SIGCHLD, libc::SIGALRM, libc::SIGTERM] {
            libc::signal(signal, libc::SIG_DFL);
        }
        for signal in ignored {
            libc::signal(signal, libc::SIG_IGN);
        }
        libc::sigemptyset(none.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
    }
}

/// Such as `SIGBUS`.
pub fn name(signal: c_int) -> String {
    macro_rules! names {
        ($($name:ident)*) => {
            match signal {
                $(libc::$name => stringify!($name).to_owned(),)*
                _ => format!("signal {signal}"),
            }
        };
    }
    names!(
        SIGABRT SIGALRM SIGBUS SIGFPE SIGHUP SIGILL SIGINT SIGIO SIGKILL SIGPIPE SIGPROF SIGPWR
        SIGQUIT SIGSEGV SIGSYS SIGTERM SIGTRAP SIGUSR1 SIGUSR2 SIGVTALRM SIGXCPU SIGXFSZ
    )
}

/// A stack on which this thread's handlers can run when its own has overflowed.
#[derive(Debug)]
pub struct SignalStack {
    _pages: Mapping,
    /// It must be dropped on its own thread.
    _not_send: std::marker::PhantomData<*const ()>,
}

impl SignalStack {
    const SIZE: usize = 128 << 10;

    pub fn install() -> Option<Self> {
        let pages = Mapping::private(Self::SIZE).ok()?;
        let stack = libc::stack_t {
            ss_sp: pages.start().cast(),
            ss_flags: 0,
            ss_size: Self::SIZE,
        };
        // SAFETY: the pages stay mapped until `drop` has withdrawn them.
        unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
        Some(Self {
            _pages: pages,
            _not_send: std::marker::PhantomData,
        })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let none = libc::stack_t {
            ss_sp: ptr::null_mut(),
            ss_flags: libc::SS_DISABLE,
            ss_size: Self::SIZE,
        };
        // SAFETY: this only turns the alternate stack off.
        unsafe { libc::sigaltstack(&none, ptr::null_mut()) };
    }
}
