//! Passes the application's commands and requests to the local backend.

#![allow(unsafe_code, reason = "the `Backend` trait is unsafe to call")]

use std::cell::{Cell, RefCell};
use std::hint::cold_path;
use std::sync::Arc;
use std::time::Duration;

use ze_safe::__private::{
    Activity, Backend, Command, Id, Launch, LocalBackend, LocalOptions, Operation, Point, Request,
    Responder, SharedFile, WaitMode,
};
use ze_safe::{DriverChoice, Error, Result};

use super::observer::{HEALTH, StatusObserver, report_fatal_error_if_any};
use super::{sender, threads};
use crate::channel::QueueProgress;
use crate::os::{constructors, crash, stacks};

/// From time to time, the worker scans its threads to give each new one a signal stack. A scan is
/// slow if there are many, so a worker with N threads lets at least `N / SCAN_INTERVAL_DIVISOR`
/// requests pass between two scans.
const SCAN_INTERVAL_DIVISOR: usize = 32;

/// A queue's progress is published once in this many replays. Each update costs a cache miss if the
/// application is polling that shared memory.
const REPLAYS_PER_REPORT: u32 = 8;

/// The worker's local backend. Each method also publishes the thread's activity for the watchdog,
/// and reports a fatal error to the application.
#[derive(Debug)]
pub struct WorkerBackend {
    backend: LocalBackend,
    /// The number of replays so far on each queue, indexed by [`QueueProgress::index_of`]. Several
    /// queues may have the same index.
    replays: [Cell<u32>; QueueProgress::ENTRIES],
    /// The number of requests since the last one that created a context, stream or queue, or loaded
    /// a module, counting that request as 1. Such a request may make the driver start a thread.
    requests_since_creation: Cell<u64>,
    /// The number of requests since the last scan for new threads.
    requests_since_scan: Cell<usize>,
    /// Errors from [`spin_wait`](Self::spin_wait), whose one-word result can't carry them, keyed by
    /// the wait's arguments. Each is returned to the `Request::Wait` that follows, because the
    /// driver might not report the error a second time.
    unreported_errors: RefCell<Vec<((Point, bool), Error)>>,
}

impl WorkerBackend {
    pub fn open(
        driver: DriverChoice,
        wait_timeout: Option<Duration>,
        host_memory: &Arc<SharedFile>,
    ) -> Result<Self> {
        let mut options = LocalOptions::new(driver);
        options.observer = Some(&StatusObserver);
        options.wait_timeout = wait_timeout;
        options.shared_file = Some(Arc::clone(host_memory));
        let backend = LocalBackend::open(options, HEALTH.clone())?;
        // Register the exit handler again, so that it runs before those that the driver has just
        // registered.
        crash::intercept_exit();
        // Let the driver's signal handler and threads survive a stack overflow long enough to
        // report it.
        stacks::install_for_driver();
        Ok(Self {
            backend,
            replays: Default::default(),
            requests_since_creation: Cell::default(),
            requests_since_scan: Cell::default(),
            unreported_errors: RefCell::default(),
        })
    }

    #[inline(always)]
    pub fn post(&self, command: &Command<'_>) {
        if let Command::Work(work) = command {
            self.backend
                .wait_if_too_many_commands_are_unfinished(work.at.timeline);
        }
        let activity = command.activity();
        threads::publish_activity(activity);
        if activity.operation == Operation::Raw {
            // The worker starts from an early ELF constructor of the application's executable
            // (`entry.rs`), so the later constructors have not run. The user's function may need
            // them.
            constructors::run_skipped();
        }
        // If work fails, the backend records the error on its timeline, and the next wait returns
        // it. Any other error is dropped, unless it is fatal.
        // SAFETY: the caller of the application's `Backend::post` has met the same requirements,
        // and this thread forwards its commands in order. Kernels need not be trusted here, because
        // they can't reach the application's memory.
        let _ = unsafe { self.backend.post(command) };
        report_fatal_error_if_any();
    }

    #[inline(always)]
    pub fn launch(&self, (at, launch): (Point, Launch<'_>)) {
        self.backend
            .wait_if_too_many_commands_are_unfinished(at.timeline);
        threads::publish_activity(Activity::launch(at, launch.kernel()));
        // SAFETY: as in `post`.
        let _ = unsafe { self.backend.launch(at, &launch) };
        report_fatal_error_if_any();
    }

    /// Runs a recorded list. After every few replays, this returns how far the queue has got.
    #[inline(always)]
    pub fn replay(&self, at: Point, list: Id) -> Option<Point> {
        self.backend
            .wait_if_too_many_commands_are_unfinished(at.timeline);
        threads::publish_activity(Activity::replay(at, list));
        // SAFETY: as in `post`.
        let _ = unsafe { self.backend.replay(at, list) };
        report_fatal_error_if_any();
        let replays = &self.replays[QueueProgress::index_of(at.timeline)];
        replays.update(|count| count.wrapping_add(1));
        let is_due = replays.get().is_multiple_of(REPLAYS_PER_REPORT);
        is_due.then(|| self.backend.last_reached(at.timeline))?
    }

    /// Posts a backlog of commands. The backend publishes the activity of each.
    pub fn post_all(&self, commands: &[Command<'_>]) {
        // SAFETY: as in `post`.
        unsafe { self.backend.post_all(commands) };
        report_fatal_error_if_any();
    }

    /// Polls briefly for `point`. Returns `true` if the wait succeeded, and `false` if it failed or
    /// is not finished yet.
    #[inline]
    pub fn spin_wait(&self, point: Point, fails_if_timeline_failed: bool) -> bool {
        threads::publish_activity(Activity::wait(point));
        // SAFETY: as in `post`.
        let outcome = unsafe {
            self.backend
                .try_wait(point, fails_if_timeline_failed, WaitMode::Blocking(None))
        };
        if self.should_scan_threads(Operation::Wait) {
            cold_path();
            stacks::install_on_new_threads();
        }
        report_fatal_error_if_any();
        let Some(Err(error)) = outcome else {
            return outcome.is_some();
        };
        cold_path();
        let mut errors = self.unreported_errors.borrow_mut();
        errors.push(((point, fails_if_timeline_failed), error));
        false
    }

    /// Starts a request. Its reply may be sent later, from one of the backend's threads.
    #[inline]
    pub fn request(&self, tag: u64, request: &Request<'_>, blocking: bool) {
        if let Request::Download(download) = request {
            self.backend
                .wait_if_too_many_commands_are_unfinished(download.at.timeline);
        }
        if let Request::CreateTimeline(created) = request {
            // Ids are reused, so discard any uncollected errors of the previous timeline with this id.
            let mut errors = self.unreported_errors.borrow_mut();
            errors.retain(|((point, _), _)| point.timeline != created.id);
        }
        let activity = request.activity();
        threads::publish_activity(activity);
        let scans_threads = self.should_scan_threads(activity.operation);
        if let Some(error) = self.take_unreported_error(request) {
            return sender::reply(tag, Err(error));
        }
        let wait_mode = match blocking {
            true => WaitMode::Blocking(None),
            false => WaitMode::Async,
        };
        let responder: Responder = Box::new(move |result| {
            if scans_threads {
                stacks::install_on_new_threads();
            }
            report_fatal_error_if_any();
            sender::reply(tag, result);
        });
        // SAFETY: as in `post`.
        unsafe { self.backend.request(request, wait_mode, responder) };
        report_fatal_error_if_any();
    }

    /// If `request` is a wait for which `spin_wait` has kept an error, removes and returns that
    /// error.
    #[inline]
    fn take_unreported_error(&self, request: &Request<'_>) -> Option<Error> {
        let Request::Wait(wait) = request else {
            return None;
        };
        let mut errors = self.unreported_errors.borrow_mut();
        let key = (wait.point, wait.fails_if_timeline_failed);
        let index = errors.iter().position(|it| it.0 == key)?;
        Some(errors.swap_remove(index).1)
    }

    /// Counts a request, and returns whether to scan for new threads that need a signal stack. A
    /// driver starts threads when an object is created or first used, so a scan is due at a creation
    /// and then at exponentially growing intervals. A scan visits every thread, so with many threads it
    /// is skipped if the last one was recent.
    #[inline]
    fn should_scan_threads(&self, operation: Operation) -> bool {
        self.requests_since_creation
            .update(|count| match operation {
                Operation::CreateContext | Operation::CreateTimeline | Operation::Load => 1,
                _ => count + 1,
            });
        self.requests_since_scan.update(|count| count + 1);
        let is_due = self.requests_since_creation.get().is_power_of_two()
            && stacks::thread_count() <= self.requests_since_scan.get() * SCAN_INTERVAL_DIVISOR;
        if is_due {
            self.requests_since_scan.set(0);
        }
        is_due
    }
}
