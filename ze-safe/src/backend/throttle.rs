//! Under i915's time limit, keeps a timeline of a worker within [`MAX_IN_FLIGHT`] submissions.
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

/// How often a thread that is blocked here tells the watchdog that it is healthy. This doesn't hide a
/// hang of the device: the timeline's waiter thread (`context/waiter.rs`) then stops reporting
/// progress.
const HEARTBEAT: Duration = Duration::from_millis(5);

impl LocalBackend {
    /// Blocks until a timeline is far enough below its limit, and returns how many of the
    /// `wanted` submissions it may get now. A worker calls this before it posts any work.
    #[inline(always)]
    pub fn wait_for_in_flight_limit(&self, timeline: Id, wanted: usize) -> usize {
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
        // Wait only until `wanted` more submissions would fit, or half the limit if that is less. The
        // device then still has work queued while the host submits more.
        let least = wanted.min(MAX_IN_FLIGHT / 2);
        wanted = wanted.min(MAX_IN_FLIGHT);
        while let Some((in_flight, oldest)) =
            context.work_in_flight(timeline, MAX_IN_FLIGHT - wanted)
        {
            if in_flight + least <= MAX_IN_FLIGHT {
                return MAX_IN_FLIGHT - in_flight;
            }
            wanted = least;
            if !self.block_until(context, oldest) {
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
                reached => return reached == Ok(true),
            }
        }
    }
}
