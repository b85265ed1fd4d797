//! Starts the backend's own threads, and reports what they do to the observer.

use std::thread::{self, Thread};

use super::Observer;
use crate::report::{Activity, ThreadStatus};
use crate::types::{Error, Result};

/// The stack size of each thread. The driver's compiler recurses deeply, and expects a stack as
/// large as a main thread's.
const STACK_SIZE: usize = 16 << 20;

/// The observer, if there is one. Its methods start threads, and tell it what the calling thread is doing.
#[derive(Clone, Copy)]
pub(super) struct ObserverHandle(pub(super) Option<&'static dyn Observer>);

impl ObserverHandle {
    /// Starts a detached thread.
    pub(super) fn spawn(self, name: &str, run: impl FnOnce() + Send + 'static) -> Result<Thread> {
        let builder = thread::Builder::new().name(name.to_owned());
        let started = builder.stack_size(STACK_SIZE).spawn(move || {
            if let Some(observer) = self.0 {
                observer.thread_started();
            }
            run();
            self.report_activity(Activity::default());
        });
        Ok(started.map_err(Error::no_thread)?.thread().clone())
    }

    pub(super) fn report_activity(self, activity: Activity) {
        if let Some(observer) = self.0 {
            observer.activity(activity);
        }
    }

    /// Tells the watchdog that this thread has not hung: a timeline that it waits for has advanced,
    /// or the work may still be within its time-out.
    pub(super) fn report_progress(self) {
        self.status().map(ThreadStatus::record_progress);
    }

    /// The calling thread's status, if the backend is a worker's and the thread is registered
    /// there.
    #[inline(always)]
    pub(super) fn status(self) -> Option<&'static ThreadStatus> {
        self.0.and_then(|_| ThreadStatus::current())
    }
}
