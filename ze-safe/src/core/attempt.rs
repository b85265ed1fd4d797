//! Keeps each attempt of `Runtime::retry` within one session.
//!
//! Another thread may recover the runtime in the middle of an attempt. If the attempt carried on in
//! the new session, it would combine its earlier results with buffers that have reverted to their
//! checkpoints. So a thread that is running an attempt keeps getting the session in which the
//! attempt began. After a recovery that session has failed, and the attempt's next call fails too.

use std::cell::{Cell, RefCell};
use std::hint::cold_path;
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use super::Session;
use crate::types::Result;

/// One run of the closure that was given to `Runtime::retry`.
#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    runtime: RuntimeKey,
    pub(crate) session: Arc<Session>,
    interrupt_flag: Arc<AttemptInterruptFlag>,
}

/// Decides whether an attempt has to be run again because a recovery found one of its write guards
/// alive.
///
/// A recovery normally leaves the range of a live write guard lost. If a running attempt holds the
/// guard, the recovery restores the range instead, and makes the attempt run again. An attempt that has
/// already succeeded, and has returned the guard to its caller, can't be run again. This records
/// whether the recovery or the success came first.
#[derive(Debug, Default)]
pub(super) struct AttemptInterruptFlag {
    is_interrupted: OnceLock<bool>,
}

impl AttemptInterruptFlag {
    /// Makes the attempt fail. Returns `false` if it has succeeded already.
    pub(super) fn try_interrupt(&self) -> bool {
        *self.is_interrupted.get_or_init(|| true)
    }
}

/// Identifies a runtime by the address of its shared state.
pub(super) type RuntimeKey = usize;

thread_local! {
    /// The attempts that this thread is running, at most one for each runtime. The list is freed
    /// whenever it becomes empty. It has no destructor, so it can be used while the thread exits.
    static RUNNING: RefCell<ManuallyDrop<Vec<Attempt>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    /// Whether `RUNNING` has an entry. Every launch asks this.
    static IS_ANY_RUNNING: Cell<bool> = const { Cell::new(false) };
}

impl Attempt {
    pub(super) fn new(runtime: RuntimeKey, session: Arc<Session>) -> Self {
        let interrupt_flag = Arc::default();
        Self {
            runtime,
            session,
            interrupt_flag,
        }
    }

    /// Ends the attempt with the result of its closure. A success becomes the session's error if a
    /// recovery found one of the attempt's write guards alive, so that `retry` treats the attempt
    /// as failed.
    pub(crate) fn finish<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_ok() && *self.interrupt_flag.is_interrupted.get_or_init(|| false) {
            self.session.health.check()?;
        }
        result
    }

    /// Runs `work` on this thread as a part of the attempt.
    pub(crate) fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Leave;

        impl Drop for Leave {
            fn drop(&mut self) {
                RUNNING.with_borrow_mut(|running| {
                    running.pop();
                    running.shrink_to_fit();
                    IS_ANY_RUNNING.set(!running.is_empty());
                });
            }
        }

        RUNNING.with_borrow_mut(|running| running.push(self.clone()));
        IS_ANY_RUNNING.set(true);
        let _leave = Leave;
        work()
    }
}

/// The session of the attempt that this thread is running on a runtime.
#[inline]
pub(super) fn session_of_attempt(runtime: RuntimeKey) -> Option<Arc<Session>> {
    with_attempt(runtime, |attempt| Arc::clone(&attempt.session))
}

/// The flag with which a recovery can interrupt the attempt that this thread is running on a
/// runtime. A write guard's claim stores it.
pub(super) fn interrupt_flag_of_attempt(runtime: RuntimeKey) -> Option<Arc<AttemptInterruptFlag>> {
    with_attempt(runtime, |attempt| Arc::clone(&attempt.interrupt_flag))
}

/// Whether this thread is running an attempt on a runtime.
#[inline(always)]
pub(super) fn is_in_retry(runtime: RuntimeKey) -> bool {
    with_attempt(runtime, |_| ()).is_some()
}

/// Calls `read` with the session of the attempt that this thread is running on a runtime.
#[inline(always)]
pub(super) fn with_attempt_session<T>(
    runtime: RuntimeKey,
    read: impl FnOnce(&Arc<Session>) -> T,
) -> Option<T> {
    with_attempt(runtime, |attempt| read(&attempt.session))
}

#[inline(always)]
fn with_attempt<T>(runtime: RuntimeKey, read: impl FnOnce(&Attempt) -> T) -> Option<T> {
    if !IS_ANY_RUNNING.get() {
        return None;
    }
    cold_path();
    RUNNING.with_borrow(|running| running.iter().find(|it| it.runtime == runtime).map(read))
}
