//! Hands orders to the native backend.

#![allow(unsafe_code, reason = "the seam is unsafe to call")]

use std::sync::{Arc, LazyLock, Once};

use ze_safe::raw::{RawCall, RawFn};
use ze_safe::seam::{
    self, Backend, Command, Health, Native, NativeOptions, Op, Pace, Request, Responder, Work,
};
use ze_safe::{DriverChoice, Error, Result};

use super::notices;
use super::threads::{self, Publisher};
use crate::channel::{Failure, Notice, REFUSED_FUNCTION};
use crate::os::crash;

static HEALTH: LazyLock<Arc<Health>> = LazyLock::new(Arc::default);

#[derive(Debug)]
pub struct Driver(Native);

impl Driver {
    pub fn open(driver: DriverChoice) -> Result<Self> {
        let mut options = NativeOptions::new(driver);
        options.observer = Some(&Publisher);
        let native = Native::open(options, HEALTH.clone())?;
        // Again, to come before the exit handlers that the driver has just registered.
        crash::intercept_exit();
        Ok(Self(native))
    }

    #[inline(always)]
    pub fn post(&self, command: &mut Command<'_>) {
        if let Command::Work(Work { op, .. }) = command
            && let Op::Raw { function, .. } = op
            && *function == REFUSED_FUNCTION
        {
            *function = (refuse as RawFn as usize).wrapping_sub(seam::anchor()) as i64;
        }
        threads::begin(command.activity());
        // An error sticks to the work's timeline, where a wait finds it.
        // SAFETY: the application's `post` took the same promises from its caller, and this thread
        // passes on its commands one at a time. A kernel needs no trust in a worker.
        let _ = unsafe { self.0.post(command) };
        report_failure();
    }

    #[inline]
    pub fn request(&self, tag: u64, request: &Request<'_>, urgent: bool) {
        threads::begin(request.activity());
        let pace = if urgent {
            Pace::Blocking(None)
        } else {
            Pace::Async
        };
        let responder: Responder = Box::new(move |result| {
            report_failure();
            notices::answer(tag, result);
        });
        // SAFETY: as in `post`.
        unsafe { self.0.request(request, pace, responder) };
        report_failure();
    }
}

fn refuse(_: &RawCall<'_>) -> Result<(), String> {
    Err("the worker doesn't have this function".into())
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
