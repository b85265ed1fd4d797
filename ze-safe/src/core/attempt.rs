//! Keeps each attempt of `Runtime::retry` within one session.
//!
//! Another thread may recover the runtime in the middle of an attempt. If the attempt carried on in
//! the new session, it would combine its earlier results with buffers that have reverted to their
//! checkpoints. So a thread that is running an attempt keeps getting the session in which the
//! attempt began. After a recovery that session has failed, and the attempt's next call fails too.

use std::cell::{Cell, RefCell};
use std::hint::cold_path;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::Session;
use crate::types::Result;

/// One run of the closure that was given to `Runtime::retry`.
#[derive(Debug)]
pub(crate) struct Attempt(AttemptState);

/// What a thread needs to know about the attempt that it is running.
#[derive(Clone, Debug)]
struct AttemptState {
    runtime: RuntimeKey,
    session: Arc<Session>,
    fail_flag: Arc<AttemptFailFlag>,
}

/// Lets a recovery make a running attempt fail. A recovery does so if it finds that a write guard
/// which the attempt took is still alive.
#[derive(Debug, Default)]
pub(super) struct AttemptFailFlag {
    /// This is empty while the attempt runs. A recovery sets `true`, and the end of the attempt
    /// sets `false`. The first of the two wins.
    is_forced_to_fail: OnceLock<bool>,
    /// Set when the [`Attempt`] is dropped.
    is_dropped: AtomicBool,
}

impl AttemptFailFlag {
    /// Makes the attempt fail. Returns `false` if it is too late for that.
    pub(super) fn try_force_failure(&self) -> bool {
        // A guard can keep this flag long after its attempt, and the flag is set only once. So a
        // later recovery must not take an earlier one's `true` for its own.
        self.is_running() && *self.is_forced_to_fail.get_or_init(|| true)
    }

    /// Whether the attempt's closure may still be running.
    pub(super) fn is_running(&self) -> bool {
        !self.is_dropped.load(Ordering::Acquire)
    }

    /// Marks the attempt as ended, and returns whether a recovery has forced it to fail before
    /// that.
    fn end(&self) -> bool {
        *self.is_forced_to_fail.get_or_init(|| false)
    }
}

/// Identifies a runtime by the address of its shared state.
pub(super) type RuntimeKey = usize;

thread_local! {
    /// The attempts that this thread is running, at most one for each runtime. The list is freed
    /// whenever it becomes empty. It has no destructor, so it can be used while the thread exits.
    static RUNNING: RefCell<ManuallyDrop<Vec<AttemptState>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    /// Whether `RUNNING` has an entry. Every launch asks this.
    static IS_ANY_RUNNING: Cell<bool> = const { Cell::new(false) };
}

impl Attempt {
    pub(super) fn new(runtime: RuntimeKey, session: Arc<Session>) -> Self {
        let fail_flag = Arc::default();
        Self(AttemptState {
            runtime,
            session,
            fail_flag,
        })
    }

    /// The session in which the attempt began.
    pub(crate) fn session(&self) -> &Session {
        &self.0.session
    }

    /// Ends the attempt with the result of its closure. If a recovery has found one of the
    /// attempt's write guards alive, this returns the session's error even if the closure
    /// succeeded.
    pub(crate) fn finish<T>(&self, result: Result<T>) -> Result<T> {
        if self.0.fail_flag.end() && result.is_ok() {
            self.session().health.check()?;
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

        RUNNING.with_borrow_mut(|running| running.push(self.0.clone()));
        IS_ANY_RUNNING.set(true);
        let _leave = Leave;
        work()
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        // `finish` is not called if the closure panics, or if its future is dropped.
        let flag = &self.0.fail_flag;
        flag.end();
        flag.is_dropped.store(true, Ordering::Release);
    }
}

/// The session of the attempt that this thread is running on a runtime.
#[inline]
pub(super) fn session_of_attempt(runtime: RuntimeKey) -> Option<Arc<Session>> {
    with_attempt(runtime, |attempt| Arc::clone(&attempt.session))
}

/// The flag with which a recovery can force a failure of the attempt that this thread is running on
/// a runtime. A write guard's claim stores it.
pub(super) fn fail_flag_of_attempt(runtime: RuntimeKey) -> Option<Arc<AttemptFailFlag>> {
    with_attempt(runtime, |attempt| Arc::clone(&attempt.fail_flag))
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
fn with_attempt<T>(runtime: RuntimeKey, read: impl FnOnce(&AttemptState) -> T) -> Option<T> {
    if !IS_ANY_RUNNING.get() {
        return None;
    }
    cold_path();
    RUNNING.with_borrow(|running| running.iter().find(|it| it.runtime == runtime).map(read))
}
