//! Completes waits and downloads on the caller's thread if they finish quickly, and otherwise
//! passes them to the waiter thread.

use std::hint::cold_path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::MappedMutexGuard;

use super::waiter::CHECK_EVERY;
use super::{LocalContext, LocalContextState};
use crate::backend::timeline::{MarkerKind, PendingWait, ReplyPayload};
use crate::protocol::{Responder, WaitMode, request};
use crate::report::Activity;
use crate::types::{Id, Point, Result};

/// How long a blocking wait spins before it is passed to the waiter. Waking the waiter and then the
/// caller would take about as long.
const SPIN: Duration = Duration::from_micros(50);

/// The longest download that a caller spins for. A longer one is usually one chunk of many, and its
/// caller should go on to start the next.
const SMALL_DOWNLOAD: u64 = 64 << 10;

/// How much the caller's thread polls before it passes a wait to the waiter thread.
#[derive(Clone, Copy, PartialEq)]
enum PollStrategy {
    Skip,
    PollOnce,
    Spin,
}

impl From<WaitMode> for PollStrategy {
    fn from(wait_mode: WaitMode) -> Self {
        match wait_mode {
            WaitMode::Blocking(_) => Self::Spin,
            WaitMode::Async => Self::PollOnce,
        }
    }
}

/// A wait that is still being handled on the caller's thread.
struct WaitAttempt {
    point: Point,
    /// The weakest kind of marker that ends the wait.
    needs: MarkerKind,
    strategy: PollStrategy,
    activity: Activity,
}

impl WaitAttempt {
    /// An attempt to wait until the point has been reached.
    #[inline(always)]
    fn new(point: Point, strategy: PollStrategy, activity: Activity) -> Self {
        Self {
            point,
            needs: MarkerKind::HostOnly,
            strategy,
            activity,
        }
    }
}

impl LocalContext {
    #[inline]
    pub(crate) fn wait(
        self: &Arc<Self>,
        &request::Wait {
            point,
            fails_if_timeline_failed,
        }: &request::Wait,
        wait_mode: WaitMode,
        responder: Responder,
    ) {
        self.reply_when_reached(responder, |state| {
            let timeline = state.timelines.find(point.timeline)?;
            let status = match fails_if_timeline_failed {
                true => timeline.failures.check_at(point.seq),
                false => Ok(()),
            };
            let attempt = WaitAttempt::new(point, wait_mode.into(), Activity::wait(point));
            Ok((attempt, ReplyPayload::Status(status)))
        });
    }

    /// Replies once the device has run the work up to `point`. See [`request::WaitForProgress`].
    pub(crate) fn wait_for_progress(
        self: &Arc<Self>,
        point: Point,
        wait_mode: WaitMode,
        responder: Responder,
    ) {
        let attempt = WaitAttempt {
            needs: MarkerKind::Progress,
            ..WaitAttempt::new(point, wait_mode.into(), Activity::wait(point))
        };
        self.reply_when_reached(responder, |_| Ok((attempt, ReplyPayload::Progress)));
    }

    /// Returns the outcome of a wait, or `None` if the point hasn't been reached after the polling
    /// that `wait_mode` allows.
    #[inline]
    pub(crate) fn try_wait(
        &self,
        point: Point,
        fails_if_timeline_failed: bool,
        wait_mode: WaitMode,
    ) -> Option<Result<()>> {
        let attempt = WaitAttempt::new(point, wait_mode.into(), Activity::wait(point));
        match self.poll_briefly(self.lock().ok()?, &attempt) {
            Ok((_, false)) => None,
            Ok((_, true)) if !fails_if_timeline_failed => Some(self.health.check()),
            Ok((mut state, true)) => {
                let timeline = state.timelines.find(point.timeline).ok()?;
                let status = self.health.check();
                Some(status.and_then(|()| timeline.failures.check_at(point.seq)))
            }
            Err(error) => Some(Err(error)),
        }
    }

    pub(crate) fn download(
        self: &Arc<Self>,
        download: &request::Download,
        wait_mode: WaitMode,
        activity: Activity,
        responder: Responder,
    ) {
        self.reply_when_reached(responder, |state| {
            self.start_monitor_thread_if_needed(state)?;
            let payload = state.start_download(download, activity)?;
            let timeline = state.timelines.find(download.at.timeline)?;
            let strategy = match download.from.len {
                // This reply must not be sent before those that are pending with the waiter.
                _ if !timeline.waits.is_drained() => PollStrategy::Skip,
                0..=SMALL_DOWNLOAD => wait_mode.into(),
                _ => PollStrategy::PollOnce,
            };
            Ok((WaitAttempt::new(download.at, strategy, activity), payload))
        });
    }

    /// Returns whether a point has been reached, or the failure that was in effect on the timeline
    /// at that point.
    pub(crate) fn poll(&self, point: Point, activity: Activity) -> Result<bool> {
        let mut state = self.lock()?;
        let reached = state.has_reached(point).and_then(|reached| {
            // Without a marker, the point would not be seen as reached until all later work had
            // finished too.
            if !reached {
                let state = &mut *state;
                let timeline = state.timelines.find(point.timeline)?;
                timeline.ensure_waitable_marker_after(point.seq, &mut state.pools)?;
                // The driver checks for a GPU reset only during a long wait, or when it is asked
                // for the status.
                if state.status_checked.elapsed() >= CHECK_EVERY {
                    state.status_checked = Instant::now();
                    state.raw.check_status(&timeline.device)?;
                }
            }
            Ok(reached)
        });
        let reached =
            reached.map_err(|error| state.annotate_and_detect_device_loss(error, activity))?;
        let timeline = state.timelines.find(point.timeline)?;
        timeline.failures.check_at(point.seq).map(|()| reached)
    }

    /// See [`LocalBackend::last_reached`](crate::backend::LocalBackend::last_reached).
    pub(crate) fn last_reached(&self, timeline: Id) -> Option<Point> {
        let mut state = self.lock().ok()?;
        state.check_not_cancelled().ok()?;
        let seq = state.timelines.get(timeline)?.reached();
        Some(Point { timeline, seq })
    }

    /// If a timeline is under i915's time limit and has more unfinished submissions than the given
    /// number, returns how many it has, and the point to wait for. That is the point of its next
    /// marker, or of its last work if no marker is pending.
    pub(crate) fn work_in_flight(&self, id: Id, threshold: usize) -> Option<(usize, Point)> {
        let state = &mut *self.lock().ok()?;
        let timeline = state.timelines.get(id)?;
        if timeline.device.time_limit.is_none() || timeline.in_flight() <= threshold {
            return None;
        }
        let polled = timeline.poll(&mut state.pools);
        let (count, point) = (timeline.in_flight(), timeline.next_point_to_wait_for());
        state.ignore_unless_device_lost(polled, Activity::wait(point));
        (count > threshold).then_some((count, point))
    }

    /// Calls `start` to get a point and a payload, and replies when that point is reached. The
    /// reply is sent from this thread if that is soon, and otherwise from the waiter.
    #[inline]
    fn reply_when_reached(
        self: &Arc<Self>,
        responder: Responder,
        start: impl FnOnce(&mut LocalContextState) -> Result<(WaitAttempt, ReplyPayload)>,
    ) {
        let started = self.lock().and_then(|mut state| {
            let (attempt, payload) = start(&mut state)?;
            let (state, reached) = self.poll_briefly(state, &attempt)?;
            Ok((state, attempt, payload, reached))
        });
        let (mut state, attempt, payload, reached) = match started {
            Ok(started) => started,
            Err(error) => return responder(Err(error)),
        };
        let waited = if reached {
            self.health.check()
        } else {
            match self.prepare_waiter(&mut state, attempt.point, attempt.needs) {
                Ok((waits, seq)) => {
                    return waits.insert(PendingWait {
                        seq,
                        payload,
                        responder,
                    });
                }
                Err(error) => Err(state.annotate_and_detect_device_loss(error, attempt.activity)),
            }
        };
        drop(state);
        // SAFETY: `waited` is `Ok` only if the attempt has reached the point.
        if let Some(block) = unsafe { payload.deliver(waited, responder) }
            && let Ok(mut state) = self.lock()
        {
            state.pools.staging.release(block);
        }
    }

    /// Polls as the attempt's strategy allows, and releases the lock between polls. Returns the
    /// lock, and whether the point has been reached.
    #[inline(always)]
    fn poll_briefly<'a>(
        &'a self,
        mut state: MappedMutexGuard<'a, LocalContextState>,
        attempt: &WaitAttempt,
    ) -> Result<(MappedMutexGuard<'a, LocalContextState>, bool)> {
        if attempt.strategy == PollStrategy::Skip {
            return Ok((state, false));
        }
        let mut first_miss = None;
        loop {
            let reached = match attempt.needs {
                MarkerKind::Progress => state.has_executed(attempt.point),
                MarkerKind::HostOnly | MarkerKind::Full => state.has_reached(attempt.point),
            };
            if reached
                .map_err(|error| state.annotate_and_detect_device_loss(error, attempt.activity))?
            {
                return Ok((state, true));
            }
            cold_path();
            if attempt.strategy == PollStrategy::PollOnce
                || first_miss.get_or_insert_with(Instant::now).elapsed() > SPIN
            {
                return Ok((state, false));
            }
            drop(state);
            // The CPU device runs work on threads, which may need this core.
            thread::yield_now();
            state = self.lock()?;
        }
    }
}

impl LocalContextState {
    /// Returns whether the device has run the work up to a point.
    fn has_executed(&mut self, point: Point) -> Result<bool> {
        self.timelines
            .flush_waits(point.timeline, &mut self.pools)?;
        let timeline = self.timelines.find(point.timeline)?;
        timeline.poll_markers(&mut self.pools)?;
        let seq = timeline.clamp_to_submitted(point.seq);
        let has_executed = timeline.position(MarkerKind::Progress) >= seq;
        self.check_not_cancelled().map(|()| has_executed)
    }

    /// Returns whether a point has been reached. If so, this also destroys the pending objects that
    /// no work needs any more.
    #[inline(always)]
    fn has_reached(&mut self, point: Point) -> Result<bool> {
        self.timelines
            .flush_waits(point.timeline, &mut self.pools)?;
        let timeline = self.timelines.find(point.timeline)?;
        let reached = timeline.has_reached(point.seq, &mut self.pools)?;
        if reached {
            self.check_not_cancelled()?;
            self.destroy_unused();
        }
        Ok(reached)
    }
}
