//! Under i915's time limit, makes a worker wait while a timeline has [`MAX_IN_FLIGHT`] unfinished
//! pieces of work.
//!
//! The core paces work by its expected duration. It sends a worker more than `MAX_IN_FLIGHT`
//! unfinished commands only if it expects them to be short. The excess waits in the ring, where it
//! costs nothing and can be batched. That wait doesn't count towards i915's time limit, which
//! starts only when a command is submitted to the driver.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::LocalBackend;
use super::context::LocalContext;
use super::threads::ObserverHandle;
use crate::protocol::{MAX_IN_FLIGHT, WaitMode};
use crate::report::Activity;
use crate::types::{Id, Point};

/// How often a thread that is blocked here tells the watchdog that it is healthy. A hung device is
/// still detected, because the watchdog also watches the thread that polls it
/// (`context/waiter.rs`).
const HEARTBEAT: Duration = Duration::from_millis(5);

impl LocalBackend {
    /// Under i915's time limit, blocks while the timeline has `MAX_IN_FLIGHT` unfinished pieces of
    /// work. A worker calls this before it posts any work.
    #[inline(always)]
    pub fn wait_if_too_many_commands_are_unfinished(&self, timeline: Id) {
        self.throttle_for_i915(timeline, 1);
    }

    /// Blocks until more work fits within the timeline's limit, and returns how many of the
    /// `wanted` pieces fit.
    #[inline(always)]
    pub(super) fn throttle_for_i915(&self, timeline: Id, wanted: usize) -> usize {
        match self.has_time_limit {
            true => self.throttle(timeline, wanted),
            false => wanted,
        }
    }

    #[inline(never)]
    fn throttle(&self, timeline: Id, mut wanted: usize) -> usize {
        let Ok(context) = self.context_of(timeline) else {
            return wanted;
        };
        // Never wait for more than half the limit to be free, so that the device still has work
        // while the host submits more.
        let least_to_submit = wanted.min(MAX_IN_FLIGHT / 2);
        wanted = wanted.min(MAX_IN_FLIGHT);
        while let Some((in_flight, next_point)) =
            context.work_in_flight(timeline, MAX_IN_FLIGHT - wanted)
        {
            if in_flight + least_to_submit <= MAX_IN_FLIGHT {
                return MAX_IN_FLIGHT - in_flight;
            }
            wanted = least_to_submit;
            if !self.block_until(context, next_point) {
                break;
            }
        }
        wanted
    }

    /// Blocks until the device has run the work up to the point. Returns `false` if the wait fails.
    /// The caller then posts its new work anyway, which is safe because the backend detects work
    /// that i915 has cancelled.
    fn block_until(&self, context: &Arc<LocalContext>, point: Point) -> bool {
        let observer = ObserverHandle(self.options.observer);
        observer.report_activity(Activity::wait(point));
        let (sender, receiver) = mpsc::channel();
        context.wait_for_progress(
            point,
            WaitMode::Blocking(None),
            Box::new(move |reply| {
                let _ = sender.send(reply.is_ok());
            }),
        );
        loop {
            match receiver.recv_timeout(HEARTBEAT) {
                Err(RecvTimeoutError::Timeout) => observer.report_progress(),
                received => return received == Ok(true),
            }
        }
    }
}
