//! Passes the native backend's activity and failure on to the application.

use std::sync::{Arc, LazyLock, Once};

use ze_safe::Error;
use ze_safe::seam::{Activity, Health, Observer};
use ze_sys::Function;

use super::sender;
use super::threads::{self, with_status};
use crate::channel::{EncodedError, ThreadStatus, WorkerMessage};

pub static HEALTH: LazyLock<Arc<Health>> = LazyLock::new(Arc::default);

/// Hears from the native backend.
#[derive(Debug)]
pub struct StatusObserver;

impl Observer for StatusObserver {
    fn enter(&self, function: Function) {
        with_status(|status| status.enter(function));
    }

    fn leave(&self) {
        with_status(ThreadStatus::leave);
    }

    fn thread_started(&self) {
        threads::register();
    }

    fn activity(&self, activity: Activity) {
        report_failure();
        threads::begin(activity);
    }

    fn progress(&self) {
        with_status(ThreadStatus::record_progress);
    }
}

/// Tells the application if the backend has failed, which it hears before any answer that says so.
#[inline(always)]
pub fn report_failure() {
    if HEALTH.has_failed() {
        report_once();
    }
}

#[cold]
fn report_once() {
    static REPORTED: Once = Once::new();
    if let Err(error) = HEALTH.check() {
        REPORTED.call_once(|| sender::send(&failure_message(&error)));
    }
}

/// The application can describe an activity better, with its kernel and stream. But this thread's
/// is the right one only if it is the one that the report names.
#[cold]
fn failure_message(error: &Error) -> WorkerMessage<'static> {
    let named = error.report().and_then(|report| report.during.clone());
    let during = Some(threads::activity()).filter(|it| Some(it.describe(None)) == named);
    WorkerMessage::Failed {
        error: EncodedError::new(error),
        during: during.unwrap_or_default(),
    }
}
