//! Answers waits and downloads on the caller's thread, if that is quick.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::MappedMutexGuard;

use super::waiter::CHECK_EVERY;
use super::{Context, State};
use crate::backend::timeline::{Payload, Wait};
use crate::protocol::{Responder, WaitMode, request};
use crate::report::Activity;
use crate::types::{Point, Result};

/// How long a caller that would sleep anyway polls. Waking two threads takes about as long.
const SPIN: Duration = Duration::from_micros(50);

/// A longer download is one chunk of many, and its caller should go on to start the next.
const SMALL_DOWNLOAD: u64 = 64 << 10;

/// How hard a caller tries before it leaves a wait to the waiter.
#[derive(Clone, Copy, PartialEq)]
enum Effort {
    None,
    Poll,
    Spin,
}

impl From<WaitMode> for Effort {
    fn from(wait_mode: WaitMode) -> Self {
        match wait_mode {
            WaitMode::Blocking(_) => Self::Spin,
            WaitMode::Async => Self::Poll,
        }
    }
}

/// A wait that the caller's thread still has.
struct Attempt {
    point: Point,
    effort: Effort,
    activity: Activity,
}

impl Context {
    #[inline]
    pub(crate) fn wait(
        self: &Arc<Self>,
        &request::Wait {
            point,
            inherit_failure,
        }: &request::Wait,
        wait_mode: WaitMode,
        responder: Responder,
    ) {
        self.answer(responder, |state| {
            let timeline = state.timelines.find(point.timeline)?;
            let status = match inherit_failure {
                true => timeline.failures.check_at(point.seq),
                false => Ok(()),
            };
            let attempt = Attempt {
                point,
                effort: wait_mode.into(),
                activity: Activity::wait(point),
            };
            Ok((attempt, Payload::Status(status)))
        });
    }

    /// The outcome of a wait, unless its point is still ahead when the caller has tried enough.
    #[inline]
    pub(crate) fn try_wait(
        &self,
        point: Point,
        inherit_failure: bool,
        wait_mode: WaitMode,
    ) -> Option<Result<()>> {
        let attempt = Attempt {
            point,
            effort: wait_mode.into(),
            activity: Activity::wait(point),
        };
        match self.attempt(self.lock().ok()?, &attempt) {
            Ok((_, false)) => None,
            Ok((_, true)) if !inherit_failure => Some(self.health.check()),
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
        self.answer(responder, |state| {
            self.start_monitor(state)?;
            let piece = state.copy_out(download, activity)?;
            let timeline = state.timelines.find(download.at.timeline)?;
            let effort = match download.from.len {
                // Its reply must not overtake those that the waiter has.
                _ if !timeline.waits.is_over() => Effort::None,
                0..=SMALL_DOWNLOAD => wait_mode.into(),
                _ => Effort::Poll,
            };
            let attempt = Attempt {
                point: download.at,
                effort,
                activity,
            };
            Ok((attempt, Payload::Bytes(piece)))
        });
    }

    /// Whether a point is reached, or the timeline's failure there.
    pub(crate) fn poll(&self, point: Point, activity: Activity) -> Result<bool> {
        let mut state = self.lock()?;
        let reached = state.has_reached(point).and_then(|reached| {
            // Without a marker, later work could keep the answer at "no" for a long time.
            if !reached {
                let state = &mut *state;
                let timeline = state.timelines.find(point.timeline)?;
                timeline.cover(point.seq, &mut state.pools)?;
                // The driver looks for a GPU reset only in a long wait, or when it is asked.
                if state.status_checked.elapsed() >= CHECK_EVERY {
                    state.status_checked = Instant::now();
                    state.raw.check_status(&timeline.device)?;
                }
            }
            Ok(reached)
        });
        let reached = reached.map_err(|error| state.explain(error, activity))?;
        let timeline = state.timelines.find(point.timeline)?;
        timeline.failures.check_at(point.seq).map(|()| reached)
    }

    /// Replies when the point that `start` gives is reached: from here, or through the waiter.
    #[inline]
    fn answer(
        self: &Arc<Self>,
        responder: Responder,
        start: impl FnOnce(&mut State) -> Result<(Attempt, Payload)>,
    ) {
        let started = self.lock().and_then(|mut state| {
            let (attempt, payload) = start(&mut state)?;
            let (state, reached) = self.attempt(state, &attempt)?;
            Ok((state, attempt, payload, reached))
        });
        let (mut state, attempt, payload, reached) = match started {
            Ok(started) => started,
            Err(error) => return responder(Err(error)),
        };
        let waited = if reached {
            self.health.check()
        } else {
            match self.prepare_waiter(&mut state, attempt.point) {
                Ok((waits, seq)) => {
                    return waits.insert(Wait {
                        seq,
                        payload,
                        responder,
                    });
                }
                Err(error) => Err(state.explain(error, attempt.activity)),
            }
        };
        drop(state);
        // SAFETY: `waited` is `Ok` only if the attempt has reached the point.
        if let Some(block) = unsafe { payload.deliver(waited, responder) }
            && let Ok(mut state) = self.lock()
        {
            state.pools.staging.give_back(block);
        }
    }

    /// Polls as often as the attempt allows, and lets others have the lock in between.
    #[inline(always)]
    fn attempt<'a>(
        &'a self,
        mut state: MappedMutexGuard<'a, State>,
        attempt: &Attempt,
    ) -> Result<(MappedMutexGuard<'a, State>, bool)> {
        if attempt.effort == Effort::None {
            return Ok((state, false));
        }
        let mut first_miss = None;
        loop {
            let reached = state.has_reached(attempt.point);
            if reached.map_err(|error| state.explain(error, attempt.activity))? {
                return Ok((state, true));
            }
            if attempt.effort == Effort::Poll
                || first_miss.get_or_insert_with(Instant::now).elapsed() > SPIN
            {
                return Ok((state, false));
            }
            drop(state);
            // The device may be a thread that needs this core.
            thread::yield_now();
            state = self.lock()?;
        }
    }
}

impl State {
    /// Whether a point is reached. If so, what only it kept alive has been destroyed.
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
