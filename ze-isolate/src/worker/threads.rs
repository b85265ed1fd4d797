//! Publishes what each of the worker's threads is doing, for the watchdog and for crash reports.

use std::cell::OnceCell;
use std::sync::OnceLock;

use ze_safe::__private::{Activity, ThreadStatus};

use crate::channel::Header;
use crate::os::current_process;
use crate::os::stacks::SignalStack;

/// The shared header, which holds every thread's status.
static HEADER: OnceLock<&'static Header> = OnceLock::new();

thread_local! {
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
            ThreadStatus::set_current(None);
            self.status.release();
        }
    }
}

/// Registers the main thread. It gets the first status entry, and never releases it.
pub fn install(header: &'static Header) {
    HEADER.get_or_init(|| header);
    ThreadStatus::set_current(claim());
    std::mem::forget(SignalStack::install());
}

/// Publishes the activity that this thread is starting.
#[inline]
pub fn publish_activity(activity: Activity) {
    ThreadStatus::current().inspect(|it| it.begin(activity));
}

/// This thread's current activity.
pub fn activity() -> Activity {
    let snapshot = ThreadStatus::current().and_then(ThreadStatus::snapshot);
    snapshot.unwrap_or_default().activity
}

/// Claims a free status entry for this thread, if there is one.
fn claim() -> Option<&'static ThreadStatus> {
    let thread = current_process::thread_id();
    HEADER.wait().threads.iter().find(|it| it.claim(thread))
}

/// Gives this thread a status entry and a signal stack, until it exits.
pub fn register() {
    if let Some(status) = claim() {
        ThreadStatus::set_current(Some(status));
        let _stack = SignalStack::install();
        REGISTRATION.with(|registration| drop(registration.set(Registration { status, _stack })));
    }
}
