//! How a native backend is set up, and who watches it.

use std::fmt;

use ze_sys::Function;

use crate::report::Activity;
use crate::types::DriverChoice;

/// How to open a [`LocalBackend`](super::LocalBackend) backend.
#[derive(Clone)]
pub struct LocalOptions {
    /// The driver to load.
    pub driver: DriverChoice,
    /// Who is told what the backend's threads do.
    pub observer: Option<&'static dyn Observer>,
}

impl LocalOptions {
    /// The options for a driver, with no observer.
    pub fn new(driver: DriverChoice) -> Self {
        Self {
            driver,
            observer: None,
        }
    }
}

impl fmt::Debug for LocalOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalOptions")
            .field("driver", &self.driver)
            .finish_non_exhaustive()
    }
}

/// Hears what each thread of the backend is doing, so that a crash or hang can be put down to it.
/// Every method is called on the thread concerned, and must be quick.
pub trait Observer: Sync {
    /// A driver call begins. Calls don't nest.
    fn enter(&self, function: Function);

    /// That call has returned.
    fn leave(&self);

    /// The backend has started this thread, which has done nothing yet.
    fn thread_started(&self);

    /// What this thread of the backend's works on now, or [`Verb::Idle`](crate::report::Operation::Idle).
    ///
    /// A wait is made of many short driver calls, so it is the activity that lasts, not the call.
    fn activity(&self, activity: Activity);

    /// The wait on this thread saw a timeline advance.
    fn progress(&self);
}
