//! Keeps every thread out of the driver once the process has begun to exit.
//!
//! Intel's driver shuts down in exit handlers, while other threads are still running. Our handler
//! is registered after the driver's, so it runs before them. It makes all further driver calls
//! fail, and waits for those in progress.
//!
//! After a GPU reset, the driver's own handlers can wait for ever for an engine that is still
//! blocked on the lost work. In that case the process is ended with `_exit` after a short delay.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{process, ptr, thread};

use parking_lot::Mutex;
use ze_sys::Function;

/// How long the exit waits for calls in progress. One that takes longer has probably hung.
const GRACE: Duration = Duration::from_secs(5);

/// How long the remaining exit handlers get once a device has been lost.
const GRACE_AFTER_LOSS: Duration = Duration::from_secs(2);

static EXITING: AtomicBool = AtomicBool::new(false);
static HAS_LOST_A_DEVICE: AtomicBool = AtomicBool::new(false);
/// The number of driver calls in progress, not counting those of a launch or a replay.
static CALLS: AtomicUsize = AtomicUsize::new(0);
/// The locks under which the calls of a launch or a replay are made.
static LOCKS: Mutex<Vec<Weak<dyn CallLock>>> = Mutex::new(Vec::new());
/// The id of the process that registered the handler. A forked child inherits the handler but not
/// the threads, so it must not wait for their calls.
static PROCESS: AtomicU32 = AtomicU32::new(0);

// SAFETY: glibc has this function, with this signature.
unsafe extern "C" {
    /// As `atexit`, but the handler gets the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// A lock that is held during every call that a launch makes.
pub(crate) trait CallLock: Send + Sync {
    /// Returns once the lock could be acquired, or at the deadline.
    fn wait_until_free(&self, deadline: Instant);
}

/// Makes the exit handler wait for the calls that are made under `lock`.
pub(crate) fn watch_lock(lock: &Arc<impl CallLock + 'static>) {
    let mut locks = LOCKS.lock();
    locks.retain(|it| it.strong_count() > 0);
    locks.push(Arc::<_>::downgrade(lock) as Weak<_>);
}

/// Registers the handler, so that it runs before all the handlers that exist now.
pub(super) fn register_handler() {
    PROCESS.store(process::id(), Ordering::Relaxed);
    // SAFETY: `stop_calls` ignores the pointer, and doesn't unwind.
    unsafe { on_exit(stop_calls, ptr::null_mut()) };
}

pub(super) fn note_lost_device() {
    HAS_LOST_A_DEVICE.store(true, Ordering::Relaxed);
}

/// Makes a driver call, unless the process is exiting.
#[inline(always)]
pub(super) fn unless_exiting<T>(function: Function, call: impl FnOnce() -> T) -> Option<T> {
    // Counting a call costs two atomic operations. The calls of a launch or a replay skip that,
    // because they are always made under a `CallLock`, which the exit handler waits for.
    let is_counted = !matches!(
        function,
        Function::zeKernelSetArgumentValue
            | Function::zeCommandListAppendLaunchKernel
            | Function::zeCommandQueueExecuteCommandLists
            | Function::zeFenceReset
    );
    if is_counted {
        CALLS.fetch_add(1, Ordering::SeqCst);
    }
    let outcome = (!is_exiting()).then(call);
    if is_counted {
        CALLS.fetch_sub(1, Ordering::Release);
    }
    outcome
}

#[inline(always)]
pub(super) fn is_exiting() -> bool {
    EXITING.load(Ordering::SeqCst)
}

extern "C" fn stop_calls(status: c_int, _: *mut c_void) {
    if EXITING.swap(true, Ordering::SeqCst) || PROCESS.load(Ordering::Relaxed) != process::id() {
        return;
    }
    let deadline = Instant::now() + GRACE;
    let locks: Vec<_> = LOCKS.lock().iter().filter_map(Weak::upgrade).collect();
    locks.iter().for_each(|it| it.wait_until_free(deadline));
    while CALLS.load(Ordering::SeqCst) > 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(100));
    }
    if HAS_LOST_A_DEVICE.load(Ordering::Relaxed) {
        let _ = thread::Builder::new().spawn(move || {
            thread::sleep(GRACE_AFTER_LOSS);
            // SAFETY: `fflush(NULL)` flushes all of C's streams, and `_exit` has no requirements.
            unsafe {
                libc::fflush(ptr::null_mut());
                libc::_exit(status)
            }
        });
    }
}
