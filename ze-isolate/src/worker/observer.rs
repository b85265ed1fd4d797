//! Publishes the local backend's activity and its fatal error to the application.

use std::sync::{Arc, LazyLock, Once};

use ze_safe::__private::{Activity, Health, Observer};
use ze_safe::Error;

use super::{sender, threads};
use crate::channel::{EncodedError, WorkerMessage};

/// Holds the local backend's fatal error, once it has one.
pub static HEALTH: LazyLock<Arc<Health>> = LazyLock::new(Arc::default);

/// Registers the local backend's threads, and publishes the activities that they report.
#[derive(Debug)]
pub struct StatusObserver;

impl Observer for StatusObserver {
    fn thread_started(&self) {
        threads::register();
    }

    fn activity(&self, activity: Activity) {
        report_fatal_error_if_any();
        threads::publish_activity(activity);
    }
}

/// Sends the backend's fatal error to the application, if there is one and it has not been sent.
/// Call this before each reply, so that the application learns of the failure first.
#[inline(always)]
pub fn report_fatal_error_if_any() {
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

/// Builds the message for a fatal error. It includes this thread's activity, so that the
/// application can add the names of the kernel and the stream. The error may come from another
/// thread, so the activity is included only if it matches the one in the error's report.
#[cold]
fn failure_message(error: &Error) -> WorkerMessage<'static> {
    let named = error.report().and_then(|report| report.during.clone());
    let during = Some(threads::activity()).filter(|it| Some(it.describe(None)) == named);
    WorkerMessage::Failed {
        error: EncodedError::new(error),
        during: during.unwrap_or_default(),
        blamed: HEALTH.blamed(),
    }
}
