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
    fate: Arc<AttemptFate>,
}

/// Records which happened first: the attempt succeeded, or a recovery found one of its write guards
/// still alive.
///
/// If the recovery comes first, it restores the guard's range, and the attempt has to be repeated.
/// If the attempt has succeeded first, its caller holds the guard, and the range is lost as usual.
#[derive(Debug, Default)]
pub(super) struct AttemptFate {
    is_interrupted: OnceLock<bool>,
}

impl AttemptFate {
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
        let fate = Arc::default();
        Self {
            runtime,
            session,
            fate,
        }
    }

    /// Ends the attempt with the result of its closure. A success becomes the session's error if a
    /// recovery has interrupted the attempt.
    pub(crate) fn finish<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_ok() && *self.fate.is_interrupted.get_or_init(|| false) {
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

/// The fate of the attempt that this thread is running on a runtime.
pub(super) fn fate_of_attempt(runtime: RuntimeKey) -> Option<Arc<AttemptFate>> {
    with_attempt(runtime, |attempt| Arc::clone(&attempt.fate))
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
