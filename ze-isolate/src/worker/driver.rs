//! Hands orders to the native backend.

#![allow(unsafe_code, reason = "the seam is unsafe to call")]

use std::cell::{Cell, RefCell};

use ze_safe::raw::{RawCall, RawFn};
use ze_safe::seam::{
    self, Activity, Backend, Command, Launch, Native, NativeOptions, Op, Pace, Point, Request,
    Responder, Verb, Work,
};
use ze_safe::{DriverChoice, Error, Result};

use super::observer::{HEALTH, StatusObserver, report_failure};
use super::{sender, threads};
use crate::channel::REFUSED_FUNCTION;
use crate::os::{crash, stacks};

#[derive(Debug)]
pub struct Driver {
    native: Native,
    /// The requests since the last that created something.
    requests: Cell<u64>,
    /// The errors that glances had no room to say, by point and `inherit`. The request that follows
    /// a glance gets its error, since the driver may not refuse a second time.
    unreported_errors: RefCell<Vec<((Point, bool), Error)>>,
}

impl Driver {
    pub fn open(driver: DriverChoice) -> Result<Self> {
        let mut options = NativeOptions::new(driver);
        options.observer = Some(&StatusObserver);
        let native = Native::open(options, HEALTH.clone())?;
        // Again, to come before the exit handlers that the driver has just registered.
        crash::intercept_exit();
        stacks::install_for_driver();
        Ok(Self {
            native,
            requests: Cell::default(),
            unreported_errors: RefCell::default(),
        })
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
        let _ = unsafe { self.native.post(command) };
        report_failure();
    }

    #[inline(always)]
    pub fn launch(&self, (at, launch): (Point, Launch<'_>)) {
        threads::begin(Activity::launch(at, &launch));
        // SAFETY: as in `post`.
        let _ = unsafe { self.native.launch(at, &launch) };
        report_failure();
    }

    /// Whether a wait succeeds while this thread can afford to poll.
    #[inline]
    pub fn poll_wait(&self, point: Point, inherit: bool) -> bool {
        threads::begin(Activity::wait(point));
        // SAFETY: as in `post`.
        let outcome = unsafe { self.native.try_wait(point, inherit, Pace::Blocking(None)) };
        if self.should_scan_threads(Verb::Wait) {
            stacks::install_on_new_threads();
        }
        report_failure();
        let keep_error = |error| {
            self.unreported_errors
                .borrow_mut()
                .push(((point, inherit), error))
        };
        outcome.is_some_and(|it| it.map_err(keep_error).is_ok())
    }

    #[inline]
    pub fn request(&self, tag: u64, request: &Request<'_>, blocking: bool) {
        let activity = request.activity();
        threads::begin(activity);
        let scans_threads = self.should_scan_threads(activity.verb);
        if let Some(error) = self.take_unreported_error(request) {
            return sender::reply(tag, Err(error));
        }
        let pace = if blocking {
            Pace::Blocking(None)
        } else {
            Pace::Async
        };
        let responder: Responder = Box::new(move |result| {
            if scans_threads {
                stacks::install_on_new_threads();
            }
            report_failure();
            sender::reply(tag, result);
        });
        // SAFETY: as in `post`.
        unsafe { self.native.request(request, pace, responder) };
        report_failure();
    }

    #[inline]
    fn take_unreported_error(&self, request: &Request<'_>) -> Option<Error> {
        let &Request::Wait { point, inherit } = request else {
            return None;
        };
        let mut unreported_errors = self.unreported_errors.borrow_mut();
        let index = unreported_errors
            .iter()
            .position(|(wait, _)| *wait == (point, inherit))?;
        Some(unreported_errors.swap_remove(index).1)
    }

    /// A driver starts its threads as objects are created, or first used. So this counts a request,
    /// and says yes to a creation and ever more seldom after it.
    #[inline]
    fn should_scan_threads(&self, verb: Verb) -> bool {
        self.requests.update(|count| match verb {
            Verb::CreateContext | Verb::CreateTimeline | Verb::Load => 1,
            _ => count + 1,
        });
        self.requests.get().is_power_of_two()
    }
}

fn refuse(_: &RawCall<'_>) -> Result<(), String> {
    Err("the worker doesn't have this function".into())
}
