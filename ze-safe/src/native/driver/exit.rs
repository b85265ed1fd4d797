//! Keeps every thread out of the driver once the process has begun to exit.
//!
//! Intel's driver tears itself down in exit handlers, while other threads still run. Our handler is
//! registered after the driver's, so it runs before them. It refuses all further calls, and waits for
//! those in progress.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{process, thread};

use parking_lot::Mutex;
use ze_sys::Function;

/// How long the exit waits for calls in progress. One that takes longer has probably hung.
const GRACE: Duration = Duration::from_secs(5);

static EXITING: AtomicBool = AtomicBool::new(false);
/// The counted calls in progress.
static CALLS: AtomicUsize = AtomicUsize::new(0);
/// The locks under which the other calls are made.
static LOCKS: Mutex<Vec<Weak<dyn CallLock>>> = Mutex::new(Vec::new());
/// The process that registered the handler. A forked child has none of its threads.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// A lock that is held during every call that a launch makes.
pub(in crate::native) trait CallLock: Send + Sync {
    /// Returns once the lock has been free for a moment, or at the deadline.
    fn wait_until_free(&self, deadline: Instant);
}

/// Has the exit wait for the calls that are made under `lock`.
pub(in crate::native) fn watch_lock(lock: &Arc<impl CallLock + 'static>) {
    let mut locks = LOCKS.lock();
    locks.retain(|it| it.strong_count() > 0);
    locks.push(Arc::<_>::downgrade(lock) as Weak<_>);
}

/// Registers the handler, so that it runs before all the handlers that exist now.
pub(super) fn register_handler() {
    PROCESS.store(process::id(), Ordering::Relaxed);
    // SAFETY: `stop_calls` takes no arguments, and doesn't unwind.
    unsafe { libc::atexit(stop_calls) };
}

/// Makes a call of the driver, unless the process is exiting.
#[inline(always)]
pub(super) fn unless_exiting<T>(function: Function, call: impl FnOnce() -> T) -> Option<T> {
    // Counting costs two atomic operations. The calls of a launch are spared that, since they are
    // always made under a `CallLock`.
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

extern "C" fn stop_calls() {
    if EXITING.swap(true, Ordering::SeqCst) || PROCESS.load(Ordering::Relaxed) != process::id() {
        return;
    }
    let deadline = Instant::now() + GRACE;
    let locks: Vec<_> = LOCKS.lock().iter().filter_map(Weak::upgrade).collect();
    locks.iter().for_each(|it| it.wait_until_free(deadline));
    while CALLS.load(Ordering::SeqCst) > 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(100));
    }
}
