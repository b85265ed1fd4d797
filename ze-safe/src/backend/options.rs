//! The settings of a local backend, and the trait through which a worker observes its threads.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use ze_sys::Function;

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
    /// How long the observer lets a wait go without [progress](Observer::progress).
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

/// Is notified of what each thread of the backend is doing, so that a crash or hang can be
/// attributed to a driver call and an operation. Every method is called on the thread concerned,
/// and must return quickly.
pub trait Observer: Debug + Sync {
    /// Called before each driver call. Driver calls don't nest.
    /// The result is a word that the backend sets to zero when the call returns.
    fn enter(&self, function: Function) -> Option<&'static AtomicU32>;

    /// Called first on each thread that the backend starts.
    fn thread_started(&self);

    /// Called when a thread starts a new activity in the backend. That is one of the backend's own
    /// threads, or a caller's thread that is in `post_all` or `wait_for_in_flight_limit`. The
    /// operation is [`Idle`](crate::report::Operation::Idle) when the thread has nothing to do.
    ///
    /// A wait consists of many short driver calls, so a hang shows up as a long activity and not as
    /// a long call.
    fn activity(&self, activity: Activity);

    /// Called when a thread that is waiting sees a timeline advance, or knows that the work which
    /// it waits for may still be within its time-out.
    fn progress(&self);
}
