//! Passes the native backend's activity and failure on to the application.

use std::sync::{Arc, LazyLock, Once};

use ze_safe::Error;
use ze_safe::seam::{Activity, Health, Observer};
use ze_sys::Function;

use super::notices;
use super::threads::{self, with_slot};
use crate::channel::{Failure, Notice, Slot};

pub static HEALTH: LazyLock<Arc<Health>> = LazyLock::new(Arc::default);

/// Hears from the native backend.
#[derive(Debug)]
pub struct Publisher;

impl Observer for Publisher {
    fn enter(&self, function: Function) {
        with_slot(|slot| slot.enter(function));
    }

    fn leave(&self) {
        with_slot(Slot::leave);
    }

    fn thread_started(&self) {
        threads::register();
    }

    fn activity(&self, activity: Activity) {
        report_failure();
        threads::begin(activity);
    }

    fn progress(&self) {
        with_slot(Slot::advance);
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
        REPORTED.call_once(|| notices::send(&failed(&error)));
    }
}

/// The application can describe an activity better, with its kernel and stream. But this thread's
/// is the right one only if it is the one that the report names.
#[cold]
fn failed(error: &Error) -> Notice<'static> {
    let named = error.report().and_then(|report| report.during.clone());
    let during = Some(threads::activity()).filter(|it| Some(it.describe(None)) == named);
    Notice::Failed {
        error: Failure::new(error),
        during: during.unwrap_or_default(),
    }
}
