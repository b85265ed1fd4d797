//! Times a context's work on the device, while a profile is being recorded.
//!
//! All work then takes the general path of submission, and signals timestamp events. A replay runs a
//! new copy of its list, whose steps do the same. Timing never makes work fail: work that can't be
//! timed runs as usual, and is counted.

use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{LocalContext, LocalContextState};
use crate::backend::ffi::{CommandList, Device, Event};
use crate::backend::objects::ObjectTable;
use crate::backend::pools::EventCache;
use crate::backend::profile::{FinishedWork, TimedStep, TimedWork, TimelineProfile};
use crate::backend::timeline::{LocalTimeline, StreamAppender};
use crate::protocol::{Op, Work};
use crate::report::profile::{DeviceSpan, host_time};
use crate::report::{Activity, Operation};
use crate::types::{Error, Id, Point, Result};

/// A context's part of a profile.
#[derive(Default)]
pub(super) struct ContextProfile {
    /// Whether new work is timed.
    pub(super) is_on: bool,
    timelines: FxHashMap<Id, TimelineProfile>,
    finished: Arc<FinishedWork>,
}

impl LocalContext {
    /// Starts or stops timing new work, whose times then go to `finished`.
    pub(crate) fn set_profiling(&self, is_on: bool, finished: &Arc<FinishedWork>) {
        if let Ok(mut state) = self.lock() {
            (state.profile.is_on, state.profile.finished) = (is_on, Arc::clone(finished));
            state.update_fast_path();
        }
    }

    pub(crate) fn label_timeline(&self, id: Id, label: &str) -> Result<()> {
        let mut state = self.lock()?;
        state.timelines.find(id)?;
        // Perfetto reports a track with an empty name as an error.
        let label = (!label.is_empty()).then(|| label.into());
        state.profile.timelines.entry(id).or_default().label = label;
        Ok(())
    }

    /// Polls the timelines, and reads the times of the work that has finished. Returns how many
    /// pieces of work have not. With `skips_if_busy`, this does nothing if the context is locked.
    pub(crate) fn read_times(&self, skips_if_busy: bool) -> usize {
        let mut guard = match skips_if_busy {
            true => self.state.try_lock(),
            false => Some(self.state.lock()),
        };
        let Some(Some(state)) = guard.as_deref_mut() else {
            return 0;
        };
        let last_point = |(&timeline, it): (_, &TimelineProfile)| {
            it.last_pending().map(|seq| Point { timeline, seq })
        };
        for point in Vec::from_iter(state.profile.timelines.iter().filter_map(last_point)) {
            if !self.health.has_failed() {
                let polled = state.timelines.has_reached(point, &mut state.pools);
                state.ignore_unless_device_lost(polled.map(drop), Activity::wait(point));
            }
            state.read_times_of(point.timeline);
        }
        let timelines = state.profile.timelines.values();
        timelines.map(TimelineProfile::pending).sum()
    }
}

impl LocalContextState {
    /// Like [`perform`](Self::perform), but also times the work.
    ///
    /// # Safety
    /// As for `perform`.
    #[cold]
    pub(super) unsafe fn perform_profiled(&mut self, work: &Work<'_>) -> Result<()> {
        let (at, activity) = (work.at, work.activity());
        // SAFETY: this function has the same requirements.
        let perform = |state: &mut Self| unsafe { state.perform(work) };
        match &work.op {
            _ if !is_timed(activity) => perform(self),
            Op::Replay(list) => {
                let Some(timed) = self.record_timed_copy(at, *list) else {
                    return perform(self).inspect(|()| self.profile.finished.count_untimed());
                };
                // SAFETY: the caller guarantees that the list is for this queue's engine.
                unsafe { self.replay_timed(at, *list, timed) }
            }
            Op::Step(step) if activity.operation == Operation::Launch => {
                self.time(at, activity, step.global_size(), |state, event| {
                    let Some(event) = event else {
                        return perform(state);
                    };
                    let mut appender = StreamAppender {
                        timeline: state.timelines.find(at.timeline)?,
                        pools: &mut state.pools,
                        seq: at.seq,
                    };
                    state.objects.append_timed(&mut appender, step, event)?;
                    appender.timeline.count_long_work(1);
                    Ok(())
                })
            }
            Op::Timed { timer, .. } => self.time(at, activity, None, |state, event| {
                perform(state)?;
                // The launch has signalled the event of its own timer instead.
                if let (Some(event), Ok(Ok((own, _)))) = (event, state.objects.timer(*timer)) {
                    state.pools.release(mem::replace(event, Arc::clone(own)));
                }
                Ok(())
            }),
            _ => self.time(at, activity, None, |state, _| perform(state)),
        }
    }

    /// Times the work that `append` gives to a stream. A launch has to signal the event that is
    /// passed, if there is one. The list itself does that for a copy, a fill or a raw call.
    #[cold]
    pub(super) fn time<T>(
        &mut self,
        at: Point,
        activity: Activity,
        global_size: Option<[u64; 3]>,
        append: impl FnOnce(&mut Self, Option<&mut Arc<Event>>) -> Result<T>,
    ) -> Result<T> {
        self.read_times_of(at.timeline);
        let timeline = self.timelines.find(at.timeline)?;
        let profile = self.profile.timelines.entry(at.timeline).or_default();
        let device = &self.raw.device;
        let clocks = profile.clocks_for_timing(1, &timeline.device);
        let event =
            clocks.and_then(|_| device.discard_error(self.pools.timers.take(), Operation::Query));
        let Some((clocks, mut first)) = clocks.zip(event) else {
            return append(self, None).inspect(|_| self.profile.finished.count_untimed());
        };
        let span = describe(&self.objects, timeline, profile, activity, global_size);
        timeline.stream_list()?.time_next_command(&first);
        let outcome = append(self, Some(&mut first));
        let list = self.timelines.find(at.timeline)?.stream_list()?;
        let mut step = end_step(list, span, first, &mut self.pools.timers, &self.raw.device);
        // The driver may still run some commands of work that has failed, so its events are kept.
        step.span.take_if(|_| outcome.is_err());
        let profile = self.profile.timelines.entry(at.timeline).or_default();
        profile.push(TimedWork {
            seq: at.seq,
            clocks,
            steps: smallvec![step],
            replay: None,
        });
        outcome
    }

    /// Records a copy of a list whose steps signal timestamp events, if that is possible.
    fn record_timed_copy(&mut self, at: Point, list: Id) -> Option<TimedWork> {
        self.read_times_of(at.timeline);
        let (objects, events) = (&self.objects, &mut self.pools.queue_timers);
        let (recording, queue) = (objects.list(list).ok()?, self.timelines.get(at.timeline)?);
        let profile = self.profile.timelines.entry(at.timeline).or_default();
        let clocks = profile.clocks_for_timing(recording.step_count(), &queue.device)?;
        let mut steps = SmallVec::<[TimedStep; 1]>::new();
        let copy = recording.record_copy_with(|copy, step| {
            if !is_timed(step.activity()) {
                return objects.append(copy, step);
            }
            let first = events.take()?;
            copy.list.time_next_command(&first);
            objects.append_timed(copy, step, &first)?;
            let span = describe(objects, queue, profile, step.activity(), step.global_size());
            steps.push(end_step(&mut copy.list, span, first, events, &queue.device));
            Ok(())
        });
        let replay = describe(
            objects,
            queue,
            profile,
            Activity::of(Operation::Replay),
            None,
        );
        for span in steps.iter_mut().filter_map(|it| it.span.as_mut()) {
            span.submitted = replay.submitted;
        }
        Some(TimedWork {
            seq: at.seq,
            clocks,
            steps,
            replay: Some((replay, queue.device.discard_error(copy, Operation::Replay)?)),
        })
    }

    /// Submits the copy of `list` that [`record_timed_copy`](Self::record_timed_copy) has made.
    ///
    /// # Safety
    /// The list is for the queue's engine.
    unsafe fn replay_timed(&mut self, at: Point, list: Id, timed: TimedWork) -> Result<()> {
        let queue = self.timelines.find(at.timeline)?;
        // As for any replay, a poll that the driver refuses fails it only if the device is lost.
        if let Err(error @ Error::DeviceLost(_)) = queue.poll(&mut self.pools) {
            return Err(error);
        }
        if let Some((_, copy)) = &timed.replay {
            queue.count_long_work(self.objects.list(list)?.long_steps);
            // SAFETY: the copy is closed and has never run, and the caller guarantees its engine.
            // The profile keeps it and its events until the queue has reached this work.
            unsafe { queue.replay(at.seq, &copy.list, &mut self.pools) }?;
        }
        let profile = self.profile.timelines.entry(at.timeline).or_default();
        profile.push(timed);
        Ok(())
    }

    /// Reads the times of the work that a timeline is known to have finished.
    fn read_times_of(&mut self, id: Id) {
        if let (Some(timeline), Some(profile)) =
            (self.timelines.get(id), self.profile.timelines.get_mut(&id))
        {
            let reached = match timeline.clamp_to_submitted(u64::MAX) <= timeline.reached() {
                // Later work has failed before its submission.
                true => u64::MAX,
                false => timeline.reached(),
            };
            let activity = Activity::wait(Point {
                timeline: id,
                seq: reached,
            });
            let read = profile.read(reached, &mut self.pools, &self.profile.finished);
            self.ignore_unless_device_lost(read, activity);
        }
    }

    /// Reads the last times of a timeline that has been destroyed, or with `None`, of a context whose
    /// work has all finished.
    pub(super) fn read_last_times(&mut self, timeline: Option<Id>) {
        let profiles = &mut self.profile.timelines;
        let ended = match timeline {
            Some(id) => Vec::from_iter(profiles.remove(&id)),
            None => mem::take(profiles).into_values().collect(),
        };
        for mut profile in ended {
            let read = profile.read(u64::MAX, &mut self.pools, &self.profile.finished);
            self.ignore_unless_device_lost(read, Activity::of(Operation::Destroy));
        }
    }
}

/// Whether the work keeps the device busy. Barriers, waits and hints don't appear in a profile.
fn is_timed(activity: Activity) -> bool {
    !matches!(activity.operation, Operation::Order | Operation::Hint)
}

/// The span of work that is about to be submitted, without its start and end.
fn describe(
    objects: &ObjectTable,
    timeline: &LocalTimeline,
    profile: &TimelineProfile,
    activity: Activity,
    global_size: Option<[u64; 3]>,
) -> DeviceSpan {
    let kernel = activity.subject.and_then(|id| objects.kernel(id).ok());
    DeviceSpan {
        operation: activity.operation,
        kernel: kernel.map(|it| it.borrow().name.clone()),
        global_size,
        bytes: activity.bytes,
        device: timeline.device_id,
        timeline: timeline.id,
        is_on_queue: timeline.is_queue(),
        label: profile.label.clone(),
        submitted: host_time(),
        start: 0,
        end: 0,
    }
}

/// Ends the timing of a step whose first command signals `first`. If it had more commands, this
/// appends a barrier whose event gives its end.
fn end_step(
    list: &mut CommandList,
    span: DeviceSpan,
    first: Arc<Event>,
    events: &mut EventCache,
    device: &Device,
) -> TimedStep {
    let last = match list.end_timing() {
        false => Some(Arc::clone(&first)),
        true => {
            let event = device.discard_error(events.take(), Operation::Query);
            // If the barrier is refused, its event is never signalled, and the step counts as untimed.
            event.inspect(|event| {
                device.discard_error(list.barrier(Some(event)), Operation::Order);
            })
        }
    };
    TimedStep {
        span: Some(span),
        first,
        last,
    }
}
