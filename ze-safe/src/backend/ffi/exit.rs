//! Keeps every thread out of the driver once the process has begun to exit.
//!
//! Intel's driver shuts down in exit handlers, while other threads are still running. Our handler
//! is registered after the driver's, so it runs before them. It makes all further driver calls
//! fail, and waits for those in progress.
//!
//! After a GPU reset, the driver's own handlers can wait for ever for an engine that is still
//! blocked on the lost work. So if a device was lost, or if work is unfinished and may yet be lost, a
//! watchdog thread limits their time, and then ends the process with `_exit`.
//!
//! The application's own exit handlers have no time limit. Those that it registered after the
//! driver was loaded run before ours. Those that it registered earlier run after the driver's, so
//! the watchdog is paused while they run, and resumes when the libraries' destructors start.

use std::ffi::{c_int, c_void};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{process, ptr, thread};

use parking_lot::Mutex;
use ze_sys::Function;

use crate::types::{Error, Result, push_weak};

/// How long the exit waits for calls in progress, and how long the driver's shutdown may take with
/// work unfinished.
const GRACE: Duration = Duration::from_secs(5);

/// How long the driver's shutdown may take once a device has been lost.
const GRACE_AFTER_LOSS: Duration = Duration::from_secs(2);

/// What an error says about a call that is refused during the exit.
pub(super) const EXITING_PROBLEM: &str = "the process is exiting, so the driver is shutting down";

static EXITING: AtomicBool = AtomicBool::new(false);
static HAS_LOST_A_DEVICE: AtomicBool = AtomicBool::new(false);
/// Whether the exit handlers that are running may be the driver's.
static DRIVER_IS_SHUTTING_DOWN: AtomicBool = AtomicBool::new(true);
/// The number of driver calls in progress, not counting those of a launch or a replay. There are two
/// counters, so that one can fall to zero while new calls use the other.
static CALLS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static USES_SECOND_COUNTER: AtomicBool = AtomicBool::new(false);
/// The locks under which the calls of a launch or a replay are made.
static LOCKS: Mutex<Vec<Weak<dyn DriverCallLock>>> = Mutex::new(Vec::new());
/// The id of the process that registered the handler. A forked child inherits the handler but not
/// the threads, so it must not wait for their calls.
static PROCESS: AtomicU32 = AtomicU32::new(0);

// SAFETY: glibc has this function, with this signature.
unsafe extern "C" {
    /// As `atexit`, but the handler gets the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// A lock that is held during every call that a launch makes.
pub(crate) trait DriverCallLock: Send + Sync {
    /// Waits for the lock until the deadline, and tells whether all work is known to have finished.
    fn is_idle(&self, deadline: Instant) -> bool;

    /// Waits until the thread that holds the lock, if any, has released it.
    fn wait_for_holder(&self);
}

/// Makes the exit handler wait for the calls that are made under `lock`.
pub(crate) fn register_call_lock(lock: &Arc<impl DriverCallLock + 'static>) {
    push_weak(&mut LOCKS.lock(), Arc::<_>::downgrade(lock) as Weak<_>);
}

/// Registers the handler, so that it runs before all the handlers that exist now.
pub(super) fn register_handler() {
    PROCESS.store(process::id(), Ordering::Relaxed);
    // SAFETY: `stop_calls` ignores the pointer, and doesn't unwind.
    unsafe { on_exit(stop_calls, ptr::null_mut()) };
}

/// Registers the handler that pauses the watchdog. It runs after those that the driver registers.
pub(super) fn before_loading_the_driver() {
    extern "C" fn pause(_: c_int, _: *mut c_void) {
        DRIVER_IS_SHUTTING_DOWN.store(false, Ordering::Relaxed);
    }
    // SAFETY: `pause` ignores the pointer, and doesn't unwind.
    unsafe { on_exit(pause, ptr::null_mut()) };
}

/// Resumes the watchdog. An executable's destructors run before those of the libraries it has loaded.
#[used]
// SAFETY: the section holds pointers to functions without arguments, as this is.
#[unsafe(link_section = ".fini_array")]
static RESUME_WATCHDOG: extern "C" fn() = {
    extern "C" fn resume() {
        DRIVER_IS_SHUTTING_DOWN.store(true, Ordering::Relaxed);
    }
    resume
};

pub(super) fn note_lost_device() {
    HAS_LOST_A_DEVICE.store(true, Ordering::Relaxed);
}

/// Makes a driver call, unless the process is exiting.
#[inline(always)]
pub(super) fn unless_exiting<T>(function: Function, call: impl FnOnce() -> T) -> Option<T> {
    // Counting a call costs two atomic operations. The calls of a launch or a replay skip that,
    // because they are always made under a `DriverCallLock`, which the exit handler waits for.
    let is_counted = match function {
        // A launch calls `fail_if_exiting` once for all its calls.
        Function::zeKernelSetArgumentValue | Function::zeCommandListAppendLaunchKernel => {
            return Some(call());
        }
        Function::zeCommandQueueExecuteCommandLists | Function::zeFenceReset => false,
        _ => true,
    };
    let counter =
        is_counted.then(|| &CALLS[usize::from(USES_SECOND_COUNTER.load(Ordering::Relaxed))]);
    if let Some(counter) = counter {
        counter.fetch_add(1, Ordering::SeqCst);
    }
    let outcome = (!is_exiting()).then(call);
    if let Some(counter) = counter {
        counter.fetch_sub(1, Ordering::Release);
    }
    outcome
}

/// Waits until every driver call that has already begun has returned. It doesn't keep new calls from
/// starting. The caller must hold no [`DriverCallLock`].
pub(super) fn wait_for_calls_in_progress() {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let locks: Vec<_> = LOCKS.lock().iter().filter_map(Weak::upgrade).collect();
    locks.into_iter().for_each(|it| it.wait_for_holder());
    for (index, counter) in CALLS.iter().enumerate() {
        USES_SECOND_COUNTER.store(index == 0, Ordering::Relaxed);
        while counter.load(Ordering::SeqCst) > 0 {
            thread::sleep(Duration::from_micros(100));
        }
    }
}

/// Runs code that can enter the driver through its page fault handler, unless the process is exiting.
pub(crate) fn unless_process_is_exiting<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    // The driver's page fault handler migrates memory with `zeCommandListAppendMemoryCopy`. So
    // `work` is counted as one such call in progress, which the exit handler waits for.
    unless_exiting(Function::zeCommandListAppendMemoryCopy, work)
        .unwrap_or_else(|| Err(exiting_error()))
}

/// Fails if the process is exiting. The result holds for as long as the caller keeps a [`DriverCallLock`].
#[inline(always)]
pub(crate) fn fail_if_exiting() -> Result<()> {
    match is_exiting() {
        true => Err(exiting_error()),
        false => Ok(()),
    }
}

#[cold]
fn exiting_error() -> Error {
    Error::invalid(
        EXITING_PROBLEM,
        "join the threads that use the GPU before exiting",
    )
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
    let busy = locks.iter().filter(|it| !it.is_idle(deadline)).count();
    while CALLS.iter().any(|it| it.load(Ordering::SeqCst) > 0) && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(100));
    }
    let limit = match HAS_LOST_A_DEVICE.load(Ordering::Relaxed) {
        true => GRACE_AFTER_LOSS,
        false if busy > 0 => GRACE,
        false => return,
    };
    let _ = thread::Builder::new().spawn(move || limit_shutdown(limit, status));
}

/// Ends the process once the driver's shutdown has taken `limit`.
fn limit_shutdown(mut limit: Duration, status: c_int) {
    const STEP: Duration = Duration::from_millis(50);
    while !limit.is_zero() {
        thread::sleep(STEP);
        if DRIVER_IS_SHUTTING_DOWN.load(Ordering::Relaxed) {
            limit = limit.saturating_sub(STEP);
        }
    }
    let warning = "warning: the GPU driver is still waiting for the device, so the process ends \
                   without its remaining exit handlers";
    let _ = writeln!(io::stderr(), "{warning}");
    // SAFETY: `fflush(NULL)` flushes all of C's streams, and `_exit` has no requirements.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(status)
    }
}
