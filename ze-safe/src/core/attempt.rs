//! Keeps each attempt of `Runtime::retry` within one session.
//!
//! Another thread may recover the runtime in the middle of an attempt. If the attempt carried on in
//! the new session, it would combine its earlier results with buffers that have reverted to their
//! checkpoints. So a thread that is running an attempt keeps getting the session in which the
//! attempt began. After a recovery that session has failed, and the attempt's next call fails too.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use super::Session;

/// One run of the closure that was given to `Runtime::retry`.
#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    runtime: RuntimeKey,
    pub(crate) session: Arc<Session>,
}

/// Identifies a runtime by the address of its shared state.
pub(super) type RuntimeKey = usize;

thread_local! {
    /// The attempts that this thread is running, outermost first. The list is freed whenever it
    /// becomes empty. It has no destructor, so it can be used while the thread is exiting.
    static RUNNING: RefCell<ManuallyDrop<Vec<Attempt>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

impl Attempt {
    pub(super) fn new(runtime: RuntimeKey, session: Arc<Session>) -> Self {
        Self { runtime, session }
    }

    /// Runs `work` on this thread as a part of the attempt.
    pub(crate) fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Leave;

        impl Drop for Leave {
            fn drop(&mut self) {
                RUNNING.with_borrow_mut(|running| {
                    running.pop();
                    running.shrink_to_fit();
                });
            }
        }

        RUNNING.with_borrow_mut(|running| running.push(self.clone()));
        let _leave = Leave;
        work()
    }
}

/// The session of the innermost attempt that this thread is running on a runtime.
#[inline]
pub(super) fn session_of_attempt(runtime: RuntimeKey) -> Option<Arc<Session>> {
    with_innermost(runtime, |attempt| Arc::clone(&attempt.session))
}

/// Whether this thread is running an attempt on a runtime.
pub(super) fn is_in_attempt(runtime: RuntimeKey) -> bool {
    with_innermost(runtime, |_| ()).is_some()
}

/// Whether this thread is running an attempt that began in a session other than `current`.
#[inline(always)]
pub(super) fn is_in_outdated_attempt(runtime: RuntimeKey, current: &Session) -> bool {
    with_innermost(runtime, |attempt| !ptr::eq(&*attempt.session, current)).unwrap_or(false)
}

#[inline(always)]
fn with_innermost<T>(runtime: RuntimeKey, read: impl FnOnce(&Attempt) -> T) -> Option<T> {
    RUNNING.with_borrow(|running| running.iter().rfind(|it| it.runtime == runtime).map(read))
}
