//! Publishes what each of the worker's threads is doing, for the watchdog and for crash reports.

use std::cell::{Cell, OnceCell};
use std::sync::OnceLock;

use ze_safe::seam::Activity;

use crate::channel::{Header, ThreadStatus};
use crate::os::current_process;
use crate::os::stacks::SignalStack;

static HEADER: OnceLock<&'static Header> = OnceLock::new();

thread_local! {
    /// Has no destructor, so that reaching it is one load.
    static STATUS: Cell<Option<&'static ThreadStatus>> = const { Cell::new(None) };
    static REGISTRATION: OnceCell<Registration> = const { OnceCell::new() };
}

/// What a thread gives back when it ends.
struct Registration {
    status: &'static ThreadStatus,
    _stack: Option<SignalStack>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // A thread that is still in a call is inside `exit`, which runs its destructors before the
        // handler that reports it.
        if self
            .status
            .snapshot()
            .is_none_or(|it| it.function.is_none())
        {
            STATUS.set(None);
            self.status.release();
        }
    }
}

/// Gives this thread the first slot, for good.
pub fn install(header: &'static Header) {
    HEADER.get_or_init(|| header);
    STATUS.set(claim());
    std::mem::forget(SignalStack::install());
}

/// Says what this thread works on from now on.
#[inline]
pub fn begin(activity: Activity) {
    with_status(|status| status.begin(activity));
}

/// What this thread works on.
pub fn activity() -> Activity {
    let snapshot = STATUS.get().and_then(ThreadStatus::snapshot);
    snapshot.unwrap_or_default().activity
}

fn claim() -> Option<&'static ThreadStatus> {
    let thread = current_process::thread_id();
    HEADER
        .wait()
        .threads
        .iter()
        .find(|status| status.claim(thread))
}

#[inline]
pub fn with_status(update: impl FnOnce(&ThreadStatus)) {
    STATUS.get().map(update);
}

/// Gives this thread a slot and a signal stack, until it ends.
pub fn register() {
    if let Some(status) = claim() {
        STATUS.set(Some(status));
        let _stack = SignalStack::install();
        REGISTRATION.with(|registration| drop(registration.set(Registration { status, _stack })));
    }
}
