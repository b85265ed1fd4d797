//! Second stacks, on which a thread's handlers can run when its own has overflowed.
//!
//! Only a thread itself can install one, and those that the driver starts never do. So the worker
//! looks for new threads, and sends each a signal whose handler does it for them.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::{fs, mem, ptr};

use parking_lot::Mutex;

use super::memory::Mapping;
use super::signals;

/// Intel's handler migrates shared memory, which takes it deep into the driver. Pages that are never
/// touched cost nothing.
const SIZE: usize = 1 << 20;
/// A multiple of every page size.
const GUARD: usize = 64 << 10;
/// Nothing else in a worker uses this signal, and debuggers let it pass.
const INSTALL_SIGNAL: c_int = libc::SIGURG;

/// The stacks that have been offered, by thread id. Each stays mapped until its thread has ended.
static STACKS: Mutex<BTreeMap<c_int, Mapping>> = Mutex::new(BTreeMap::new());

/// The second stack of a thread of ours.
#[derive(Debug)]
pub struct SignalStack {
    _pages: Mapping,
    /// It must be dropped on its own thread.
    _not_send: PhantomData<*const ()>,
}

impl SignalStack {
    pub fn install() -> Option<Self> {
        let pages = Mapping::guarded(GUARD, SIZE).ok()?;
        // SAFETY: the pages stay mapped until `drop` has withdrawn them.
        unsafe { libc::sigaltstack(&to_stack_t(pages.start().cast()), ptr::null_mut()) };
        Some(Self {
            _pages: pages,
            _not_send: PhantomData,
        })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let none = libc::stack_t {
            ss_flags: libc::SS_DISABLE,
            ..to_stack_t(ptr::null_mut())
        };
        // SAFETY: this only turns the second stack off.
        unsafe { libc::sigaltstack(&none, ptr::null_mut()) };
    }
}

fn to_stack_t(pages: *mut c_void) -> libc::stack_t {
    libc::stack_t {
        ss_sp: pages.wrapping_byte_add(GUARD),
        ss_flags: 0,
        ss_size: SIZE,
    }
}

/// Prepares for a driver that has just been loaded.
///
/// Intel's puts a SIGSEGV handler in front of ours, and has it run on the thread's own stack, where
/// an overflow leaves no room for either. This moves it to the second stack. The function stays the
/// same, since the driver checks that.
pub fn install_for_driver() {
    // SAFETY: all zeros is a valid `sigaction`, and a handler doesn't mind which stack it is on.
    // `on_install_signal` only reads and writes what the kernel passes to it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGSEGV, ptr::null(), &mut action);
        action.sa_flags |= libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
        signals::handle(INSTALL_SIGNAL, libc::SA_RESTART, on_install_signal);
    }
    install_on_new_threads();
}

/// Gives a second stack to each thread that has none, and frees those of threads that have ended.
pub fn install_on_new_threads() {
    let mut stacks = STACKS.lock();
    let process = std::process::id().cast_signed();
    // The listing below may skip a thread while another ends, so it can't tell that one is gone.
    stacks.retain(|&thread, _| {
        // SAFETY: signal 0 is never sent.
        let outcome = unsafe { libc::syscall(libc::SYS_tgkill, process, thread, 0) };
        outcome == 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
    });
    let entries = fs::read_dir("/proc/self/task").into_iter().flatten();
    for thread in entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
        if !stacks.contains_key(&thread)
            && let Ok(pages) = Mapping::guarded(GUARD, SIZE)
        {
            let info = StackSignalInfo {
                head: [INSTALL_SIGNAL, 0, libc::SI_QUEUE, 0],
                sender: [process, 0],
                pages: pages.start().cast(),
                _rest: [0; 12],
            };
            stacks.insert(thread, pages);
            // SAFETY: an `StackSignalInfo` is a whole `siginfo_t`, and it goes to a thread of this process.
            unsafe {
                libc::syscall(
                    libc::SYS_rt_tgsigqueueinfo,
                    process,
                    thread,
                    INSTALL_SIGNAL,
                    &info,
                )
            };
        }
    }
}

/// A `siginfo_t` as `sigqueue` fills it in. glibc can't queue a signal for a thread's id.
#[repr(C)]
struct StackSignalInfo {
    /// The signal, an error number, the code and padding.
    head: [c_int; 4],
    /// A process and a user.
    sender: [c_int; 2],
    pages: *mut c_void,
    _rest: [u64; 12],
}

const _: () = assert!(size_of::<StackSignalInfo>() == size_of::<libc::siginfo_t>());

/// The kernel restores a thread's second stack from the context when a handler returns, so that is
/// where the new one has to go.
extern "C" fn on_install_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both. A queued signal has a sender and a value.
    unsafe {
        let (info, stack) = (
            &*info,
            &raw mut (*context.cast::<libc::ucontext_t>()).uc_stack,
        );
        let is_ours = info.si_code == libc::SI_QUEUE && info.si_pid() == libc::getpid();
        if is_ours && (*stack).ss_size == 0 {
            *stack = to_stack_t(info.si_value().sival_ptr);
        }
    }
}
