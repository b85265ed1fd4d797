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
const OFFER: c_int = libc::SIGURG;

/// The stacks that have been offered, by thread id. Each stays mapped until its thread has ended.
static OFFERED: Mutex<BTreeMap<c_int, Mapping>> = Mutex::new(BTreeMap::new());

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
        unsafe { libc::sigaltstack(&describe(pages.start().cast()), ptr::null_mut()) };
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
            ..describe(ptr::null_mut())
        };
        // SAFETY: this only turns the second stack off.
        unsafe { libc::sigaltstack(&none, ptr::null_mut()) };
    }
}

fn describe(pages: *mut c_void) -> libc::stack_t {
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
pub fn adopt_driver() {
    // SAFETY: all zeros is a valid `sigaction`, and a handler doesn't mind which stack it is on.
    // `accept` only reads and writes what the kernel passes to it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGSEGV, ptr::null(), &mut action);
        action.sa_flags |= libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
        signals::handle(OFFER, libc::SA_RESTART, accept);
    }
    offer_to_new_threads();
}

/// Gives a second stack to each thread that has none, and frees those of threads that have ended.
pub fn offer_to_new_threads() {
    let mut offered = OFFERED.lock();
    let process = std::process::id().cast_signed();
    // The listing below may skip a thread while another ends, so it can't tell that one is gone.
    offered.retain(|&thread, _| {
        // SAFETY: signal 0 is never sent.
        let outcome = unsafe { libc::syscall(libc::SYS_tgkill, process, thread, 0) };
        outcome == 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
    });
    let entries = fs::read_dir("/proc/self/task").into_iter().flatten();
    for thread in entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
        if !offered.contains_key(&thread)
            && let Ok(pages) = Mapping::guarded(GUARD, SIZE)
        {
            let offer = Offer {
                head: [OFFER, 0, libc::SI_QUEUE, 0],
                sender: [process, 0],
                pages: pages.start().cast(),
                _rest: [0; 12],
            };
            offered.insert(thread, pages);
            // SAFETY: an `Offer` is a whole `siginfo_t`, and it goes to a thread of this process.
            unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, OFFER, &offer) };
        }
    }
}

/// A `siginfo_t` as `sigqueue` fills it in. glibc can't queue a signal for a thread's id.
#[repr(C)]
struct Offer {
    /// The signal, an error number, the code and padding.
    head: [c_int; 4],
    /// A process and a user.
    sender: [c_int; 2],
    pages: *mut c_void,
    _rest: [u64; 12],
}

const _: () = assert!(size_of::<Offer>() == size_of::<libc::siginfo_t>());

/// The kernel restores a thread's second stack from the context when a handler returns, so that is
/// where the new one has to go.
extern "C" fn accept(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both. A queued signal has a sender and a value.
    unsafe {
        let (info, stack) = (
            &*info,
            &raw mut (*context.cast::<libc::ucontext_t>()).uc_stack,
        );
        let is_ours = info.si_code == libc::SI_QUEUE && info.si_pid() == libc::getpid();
        if is_ours && (*stack).ss_size == 0 {
            *stack = describe(info.si_value().sival_ptr);
        }
    }
}
