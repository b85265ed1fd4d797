//! Publishes what each of the worker's threads is doing, for the watchdog and for crash reports.

use std::cell::{Cell, OnceCell};
use std::sync::OnceLock;

use ze_safe::seam::Activity;

use crate::channel::{Header, Slot};
use crate::os::stacks::SignalStack;
use crate::os::this;

static HEADER: OnceLock<&'static Header> = OnceLock::new();

thread_local! {
    /// Has no destructor, so that reaching it is one load.
    static SLOT: Cell<Option<&'static Slot>> = const { Cell::new(None) };
    static TENANCY: OnceCell<Tenancy> = const { OnceCell::new() };
}

/// What a thread gives back when it ends.
struct Tenancy {
    slot: &'static Slot,
    _stack: Option<SignalStack>,
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        // A thread that is still in a call is inside `exit`, which runs its destructors before the
        // handler that reports it.
        if self.slot.snapshot().is_none_or(|it| it.function.is_none()) {
            SLOT.set(None);
            self.slot.release();
        }
    }
}

/// Gives this thread the first slot, for good.
pub fn install(header: &'static Header) {
    HEADER.get_or_init(|| header);
    SLOT.set(claim());
    std::mem::forget(SignalStack::install());
}

/// Says what this thread works on from now on.
#[inline]
pub fn begin(activity: Activity) {
    with_slot(|slot| slot.begin(activity));
}

/// What this thread works on.
pub fn activity() -> Activity {
    let snapshot = SLOT.get().and_then(Slot::snapshot);
    snapshot.unwrap_or_default().activity
}

fn claim() -> Option<&'static Slot> {
    let thread = this::thread_id();
    HEADER.wait().slots.iter().find(|slot| slot.claim(thread))
}

#[inline]
pub fn with_slot(update: impl FnOnce(&Slot)) {
    SLOT.get().map(update);
}

/// Gives this thread a slot and a signal stack, until it ends.
pub fn register() {
    if let Some(slot) = claim() {
        SLOT.set(Some(slot));
        let _stack = SignalStack::install();
        TENANCY.with(|tenancy| drop(tenancy.set(Tenancy { slot, _stack })));
    }
}
