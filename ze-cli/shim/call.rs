//! Records the start and the end of each call. Every launch pays for this, so the usual path only
//! writes to its own thread's entry and to the ring of commands.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::bindings::*;
use crate::record::{Kind, Status, Thread, number_of, pack};
use crate::{hooks, process};

/// A process's status, and a thread's entry in it.
type Entry = (&'static Status, &'static Thread);

thread_local! {
    static ENTRY: Cell<Option<Entry>> = const { Cell::new(None) };
    static RELEASE: Release = const { Release };
}

/// Frees the thread's entry when the thread ends.
struct Release;

impl Drop for Release {
    fn drop(&mut self) {
        // This also runs if the driver calls `exit`, and that call has to stay on record.
        if let Some((_, thread)) = ENTRY.get().filter(|it| it.1.function.load(Relaxed) == 0) {
            forget_entry();
            thread.polling.store(0, Relaxed);
            thread.id.store(0, Relaxed);
        }
    }
}

/// Makes this thread claim a new entry at its next call.
pub fn forget_entry() {
    ENTRY.set(None);
}

#[cold]
fn claim_entry() -> Entry {
    let (status, id) = (process::status(), process::thread_id());
    let claim = |it: &&Thread| it.id.compare_exchange(0, id, Relaxed, Relaxed).is_ok();
    // The calls of any further threads are not watched.
    let thread = status.threads.iter().find(claim);
    let entry = (status, thread.unwrap_or(&process::UNWATCHED.threads[0]));
    ENTRY.set(Some(entry));
    let _ = RELEASE.try_with(|_| ());
    entry
}

/// Records the module that this thread's call is about.
pub fn note_module(id: u32) {
    if let Some((_, thread)) = ENTRY.get() {
        thread.module.store(id, Relaxed);
    }
}

/// A call that is in progress on this thread.
pub struct Call {
    status: &'static Status,
    thread: &'static Thread,
    function: Function,
    /// The call that this one is inside, as when the driver runs a callback of the program's.
    outer: u32,
}

impl Call {
    #[inline(always)]
    pub fn enter(function: Function) -> Self {
        let (status, thread) = ENTRY.get().unwrap_or_else(claim_entry);
        let outer = thread.function.load(Relaxed);
        thread.function.store(number_of(function), Relaxed);
        thread.module.store(0, Relaxed);
        Self {
            status,
            thread,
            function,
            outer,
        }
    }

    /// Adds the call to the last commands. Those that follow the loss of a device are left out, so
    /// that they don't displace its cause.
    #[inline(always)]
    pub fn note_command(&self, kernel: Option<u32>) {
        let Status {
            lost,
            command_count,
            commands,
            ..
        } = self.status;
        if !lost.is_set() {
            let index = command_count.fetch_add(1, Relaxed) as usize % commands.len();
            commands[index].store(pack(self.function, kernel.unwrap_or(0)), Relaxed);
        }
    }

    #[inline(always)]
    pub fn leave(self, kind: Kind, code: ze_result_t) {
        if code != ZE_RESULT_SUCCESS {
            note_result((self.status, self.thread), self.function, kind, code);
        } else if kind != Kind::Query {
            increment(&self.thread.progress);
            self.thread.polling.store(0, Relaxed);
        } else {
            increment(&self.thread.polls);
        }
    }
}

impl Drop for Call {
    #[inline(always)]
    fn drop(&mut self) {
        self.thread.function.store(self.outer, Relaxed);
    }
}

/// Records a result other than success.
#[cold]
#[inline(never)]
fn note_result((status, thread): Entry, function: Function, kind: Kind, code: ze_result_t) {
    increment(&thread.polls);
    if code == ZE_RESULT_NOT_READY {
        return thread.polling.store(number_of(function), Relaxed);
    }
    let is_lost = matches!(
        code,
        ZE_RESULT_ERROR_DEVICE_LOST | ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET
    );
    // Programs try optional functions to see whether the driver has them.
    let is_probe =
        kind == Kind::Query || kind == Kind::Other && code == ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    let is_error = code.name().is_none_or(|name| name.contains("_ERROR_"));
    if !is_lost && (is_probe || !is_error) {
        return;
    }
    let (module, count) = (
        thread.module.load(Relaxed),
        status.command_count.load(Relaxed),
    );
    let (first, last) = (&status.first_error, &status.last_error);
    if !first.is_set() {
        first.set(function, code.0, module, count);
    }
    if !last.is_set() || last.command_count.load(Relaxed) != count {
        last.set(function, code.0, module, count);
    }
    if is_lost && !status.lost.is_set() {
        hooks::describe_lost_device();
        status.lost.set(function, code.0, module, count);
    }
}

/// Increments a counter that only this thread writes.
#[inline(always)]
fn increment(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed).wrapping_add(1), Relaxed);
}

/// The return type of a C function.
pub trait Output {
    /// What a call returns if the driver lacks the function.
    const UNSUPPORTED: Self;

    fn code(&self) -> ze_result_t {
        ZE_RESULT_SUCCESS
    }
}

impl Output for ze_result_t {
    const UNSUPPORTED: Self = ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;

    fn code(&self) -> ze_result_t {
        *self
    }
}

impl<T> Output for *mut T {
    const UNSUPPORTED: Self = ptr::null_mut();
}
