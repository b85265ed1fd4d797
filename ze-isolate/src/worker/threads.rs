//! Publishes what each of the worker's threads is doing, for the watchdog and for crash reports.

use std::cell::{Cell, OnceCell};
use std::sync::OnceLock;

use ze_safe::__private::Activity;

use crate::channel::{Header, ThreadStatus};
use crate::os::current_process;
use crate::os::stacks::SignalStack;

/// The shared header, which holds every thread's status.
static HEADER: OnceLock<&'static Header> = OnceLock::new();

thread_local! {
    /// This thread's status. It has no destructor, so that accessing it takes a single load.
    static STATUS: Cell<Option<&'static ThreadStatus>> = const { Cell::new(None) };
    static REGISTRATION: OnceCell<Registration> = const { OnceCell::new() };
}

/// Releases a thread's status entry and signal stack when the thread exits.
struct Registration {
    status: &'static ThreadStatus,
    _stack: Option<SignalStack>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // If the thread is still in a driver call, the driver has called `exit`. That runs
        // thread-local destructors before our exit handler, and the crash report still needs this
        // entry.
        let running_call = self.status.snapshot().and_then(|it| it.function);
        if running_call.is_none() {
            STATUS.set(None);
            self.status.release();
        }
    }
}

/// Registers the main thread. It gets the first status entry, and never releases it.
pub fn install(header: &'static Header) {
    HEADER.get_or_init(|| header);
    STATUS.set(claim());
    std::mem::forget(SignalStack::install());
}

/// Publishes the activity that this thread is starting.
#[inline]
pub fn publish_activity(activity: Activity) {
    with_status(|status| status.begin(activity));
}

/// This thread's current activity.
pub fn activity() -> Activity {
    let snapshot = STATUS.get().and_then(ThreadStatus::snapshot);
    snapshot.unwrap_or_default().activity
}

/// Claims a free status entry for this thread, if there is one.
fn claim() -> Option<&'static ThreadStatus> {
    let thread = current_process::thread_id();
    HEADER.wait().threads.iter().find(|it| it.claim(thread))
}

/// This thread's status, if the thread is registered.
#[inline]
pub fn status() -> Option<&'static ThreadStatus> {
    STATUS.get()
}

/// Calls `update` with this thread's status, if the thread is registered.
#[inline]
pub fn with_status(update: impl FnOnce(&ThreadStatus)) {
    STATUS.get().map(update);
}

/// Gives this thread a status entry and a signal stack, until it exits.
pub fn register() {
    if let Some(status) = claim() {
        STATUS.set(Some(status));
        let _stack = SignalStack::install();
        REGISTRATION.with(|registration| drop(registration.set(Registration { status, _stack })));
    }
}
