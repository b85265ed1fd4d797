//! The backend's own threads.

use std::thread::{self, Thread};

use super::Observer;
use crate::report::Activity;
use crate::types::{Error, Result};

/// Compilers recurse deeply, and are written for a main thread's stack.
const STACK: usize = 16 << 20;

/// Starts threads, and tells the observer what they do.
#[derive(Clone, Copy)]
pub(super) struct Threads(pub(super) Option<&'static dyn Observer>);

impl Threads {
    /// Starts a thread that nobody joins.
    pub(super) fn spawn(self, name: &str, run: impl FnOnce() + Send + 'static) -> Result<Thread> {
        let builder = thread::Builder::new().name(name.to_owned());
        let started = builder.stack_size(STACK).spawn(move || {
            if let Some(observer) = self.0 {
                observer.thread_started();
            }
            run();
            self.activity(Activity::default());
        });
        Ok(started.map_err(Error::no_thread)?.thread().clone())
    }

    pub(super) fn activity(self, activity: Activity) {
        if let Some(observer) = self.0 {
            observer.activity(activity);
        }
    }

    pub(super) fn progress(self) {
        if let Some(observer) = self.0 {
            observer.progress();
        }
    }
}
