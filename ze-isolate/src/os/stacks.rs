//! Alternate signal stacks, on which the crash handler can run after a thread's own stack has
//! overflowed.
//!
//! A thread can only install one for itself, and the threads that the driver starts never do. The
//! worker therefore scans for new threads, and sends each a signal whose handler installs one.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::{fs, mem, ptr};

use parking_lot::Mutex;

use super::memory::Mapping;
use super::signals;

/// The size of a signal stack. It is large because Intel's SIGSEGV handler calls deep into the
/// driver to migrate shared memory. Pages that are never touched cost nothing.
const SIZE: usize = 1 << 20;
/// The size of the guard area below a signal stack. It is a multiple of every page size.
const GUARD: usize = 64 << 10;
/// The signal that installs a stack. Nothing else in a worker uses it, and debuggers don't stop for
/// it.
const INSTALL_SIGNAL: c_int = libc::SIGURG;

/// The stacks that were sent to threads, by thread id. Each stays mapped until its thread has
/// exited.
static STACKS: Mutex<BTreeMap<c_int, Mapping>> = Mutex::new(BTreeMap::new());

/// The signal stack of a thread that this crate or `ze-safe` started. It is removed on drop.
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
        // SAFETY: this only disables the signal stack.
        unsafe { libc::sigaltstack(&none, ptr::null_mut()) };
    }
}

/// Describes, for `sigaltstack`, the stack in a guarded mapping that starts at `pages`.
fn to_stack_t(pages: *mut c_void) -> libc::stack_t {
    libc::stack_t {
        ss_sp: pages.wrapping_byte_add(GUARD),
        ss_flags: 0,
        ss_size: SIZE,
    }
}

/// Sets up signal stacks for a driver that has just been loaded, and for its threads.
///
/// Intel's driver installs a SIGSEGV handler in front of ours, which runs on the thread's own
/// stack. After an overflow there is no room there for either handler, so this adds `SA_ONSTACK` to
/// it. Only the flags are changed. The handler can't be replaced with a wrapper, because the driver
/// checks that its own function is still installed.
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

/// How many threads [`install_on_new_threads`] has found, which is what its cost depends on.
pub fn thread_count() -> usize {
    STACKS.lock().len()
}

/// Gives a signal stack to each thread that has none, and frees the stacks of threads that have
/// exited.
pub fn install_on_new_threads() {
    let mut stacks = STACKS.lock();
    let process = std::process::id().cast_signed();
    // A listing of `/proc/self/task` may skip a live thread while another exits, so ask about each
    // thread individually before freeing its stack.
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
            let queue_signal = libc::SYS_rt_tgsigqueueinfo;
            // SAFETY: `info` is a whole `siginfo_t`, and it goes to a thread of this process.
            unsafe { libc::syscall(queue_signal, process, thread, INSTALL_SIGNAL, &info) };
        }
    }
}

/// A `siginfo_t` as `sigqueue` fills it in, whose value is the new stack. It is built by hand
/// because glibc has no function that queues a signal for a thread id.
#[repr(C)]
struct StackSignalInfo {
    /// The signal, an error number, the code and padding.
    head: [c_int; 4],
    /// The sender's process id and user id.
    sender: [c_int; 2],
    pages: *mut c_void,
    _rest: [u64; 12],
}

const _: () = assert!(size_of::<StackSignalInfo>() == size_of::<libc::siginfo_t>());

/// Installs the stack that came with the signal, unless the thread has one. Linux restores a
/// thread's signal stack from the context when a handler returns, so the handler has to change the
/// context rather than call `sigaltstack`.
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
