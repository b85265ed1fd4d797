//! The settings of a local backend, and the trait through which a worker observes its threads.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use crate::protocol::SharedFile;
use crate::report::Activity;
use crate::types::DriverChoice;

/// The settings with which a [`LocalBackend`](super::LocalBackend) is opened.
#[derive(Clone, Debug)]
pub struct LocalOptions {
    /// The driver to load.
    pub driver: DriverChoice,
    /// Receives notifications of what the backend's threads are doing.
    pub observer: Option<&'static dyn Observer>,
    /// How long the worker's watchdog lets a wait go without progress.
    pub wait_timeout: Option<Duration>,
    /// The file in which to allocate host memory, so that the application can map it.
    pub shared_file: Option<Arc<SharedFile>>,
}

impl LocalOptions {
    /// The options for a driver, with no observer.
    pub fn new(driver: DriverChoice) -> Self {
        Self {
            driver,
            observer: None,
            wait_timeout: None,
            shared_file: None,
        }
    }
}

/// Lets a worker follow the backend's threads, so that a crash or hang can be attributed to a
/// driver call and an operation. A backend that has an observer also records its driver calls and
/// progress in each thread's [`ThreadStatus`](crate::report::ThreadStatus). Every method is called
/// on the thread concerned, and must return quickly.
pub trait Observer: Debug + Sync {
    /// Called first on each thread that the backend starts.
    fn thread_started(&self);

    /// Called when a thread starts a new activity in the backend. That is one of the backend's own
    /// threads, or a caller's thread that is in `post_all` or `throttle_for_i915`. The
    /// operation is [`Idle`](crate::report::Operation::Idle) when the thread has nothing to do.
    ///
    /// A wait consists of many short driver calls, so a hang shows up as a long activity and not as
    /// a long call.
    fn activity(&self, activity: Activity);

    /// Called before each driver call in this crate's tests. The result is dropped after the call.
    #[cfg(test)]
    fn count_call(&self, function: ze_sys::Function) -> Arc<()>;
}
