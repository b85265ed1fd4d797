//! Keeps the timestamp events of profiled work, and turns them into times on the host's clock.
//!
//! An event is read and reused only once its timeline has reached the work. That it is signalled
//! isn't enough, because Intel's driver may make the device wait for it before the next command.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::clock::ClockPair;
use super::commands::RecordedCommands;
use super::ffi::{Device, Event};
use super::pools::ResourcePools;
use crate::report::profile::{DeviceSpan, DeviceTimes, host_time};

/// The most spans that one timeline times at once. Each holds an event.
const MAX_UNFINISHED: usize = 1 << 16;

/// The most bytes of spans that wait to be collected. It keeps the reply within a worker's limit.
const MAX_UNCOLLECTED: usize = 32 << 20;

/// For how many nanoseconds one reading of the two clocks is used. Clocks that drift apart by
/// 100 parts in a million differ by 10 µs after that.
const CLOCK_PAIR_LIFE: u64 = 100_000_000;

/// The times that a backend's contexts have read and the core has not collected, and their size.
#[derive(Default)]
pub(super) struct FinishedWork(Mutex<(DeviceTimes, usize)>);

impl FinishedWork {
    pub(super) fn take(&self) -> DeviceTimes {
        mem::take(&mut *self.0.lock()).0
    }

    pub(super) fn count_untimed(&self) {
        self.0.lock().0.untimed += 1;
    }

    fn push(&self, span: DeviceSpan) {
        let (times, size) = &mut *self.0.lock();
        if *size + span.size() > MAX_UNCOLLECTED {
            times.untimed += 1;
        } else {
            *size += span.size();
            times.spans.push(span);
        }
    }
}

/// A timeline's part of a profile.
#[derive(Default)]
pub(super) struct TimelineProfile {
    pub(super) label: Option<String>,
    clocks: Option<ClockPair>,
    /// The work that the timeline is not known to have reached, oldest first.
    pending: VecDeque<TimedWork>,
    /// The number of steps in `pending`.
    unfinished: usize,
    /// When the last step that has been read ended.
    last_end: u64,
}

/// A piece of work whose commands signal timestamp events.
pub(super) struct TimedWork {
    pub(super) seq: u64,
    /// A reading of the clocks from shortly before the submission.
    pub(super) clocks: ClockPair,
    /// The work itself, or the steps of a replay.
    pub(super) steps: SmallVec<[TimedStep; 1]>,
    /// For a replay, its own span and the copy of the list that it runs.
    pub(super) replay: Option<(DeviceSpan, Box<RecordedCommands>)>,
}

pub(super) struct TimedStep {
    /// The span, without its start and end. It is `None` if the work has failed.
    pub(super) span: Option<DeviceSpan>,
    /// The event of the step's first command.
    pub(super) first: Arc<Event>,
    /// The event of its last command, which may be the same, unless none could be created.
    pub(super) last: Option<Arc<Event>>,
}

impl TimelineProfile {
    /// Returns a recent reading of the clocks, if `steps` more steps can be timed.
    pub(super) fn admit(&mut self, steps: usize, device: &Device) -> Option<ClockPair> {
        if (self.clocks).is_none_or(|it| host_time().abs_diff(it.host) > CLOCK_PAIR_LIFE) {
            self.clocks = device.read_clocks().ok();
        }
        (self.clocks).filter(|_| self.unfinished + steps <= MAX_UNFINISHED)
    }

    pub(super) fn push(&mut self, work: TimedWork) {
        self.unfinished += work.steps.len();
        self.pending.push_back(work);
    }

    /// The sequence number of the last work whose times have not been read.
    pub(super) fn last_pending(&self) -> Option<u64> {
        self.pending.back().map(|it| it.seq)
    }

    /// How many pieces of work have not been read.
    pub(super) fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Reads the times of the work up to `reached`, which has finished, and releases its events.
    pub(super) fn read(&mut self, reached: u64, pools: &mut ResourcePools, to: &FinishedWork) {
        while let Some(work) = self.pending.pop_front_if(|it| it.seq <= reached) {
            self.unfinished -= work.steps.len();
            let mut spans = SmallVec::<[_; 1]>::new();
            for TimedStep { span, first, last } in work.steps {
                match span.map(|span| self.complete(span, &first, last.as_ref()?, work.clocks)) {
                    Some(Some(span)) => spans.push(span),
                    Some(None) => to.count_untimed(),
                    None => {}
                }
                last.into_iter()
                    .chain([first])
                    .for_each(|it| pools.release(it));
            }
            if let (Some((replay, _)), Some(first), Some(last)) =
                (work.replay, spans.first(), spans.last())
            {
                let (start, end) = (first.start, last.end);
                to.push(DeviceSpan {
                    start,
                    end,
                    ..replay
                });
            }
            spans.into_iter().for_each(|it| to.push(it));
        }
    }

    /// Fills in a span's start and end, if the device has written them.
    fn complete(
        &mut self,
        mut span: DeviceSpan,
        first: &Arc<Event>,
        last: &Arc<Event>,
        clocks: ClockPair,
    ) -> Option<DeviceSpan> {
        // Asked for timestamps that were never written, Intel's driver waits for several seconds.
        let read = |event: &Event| {
            event
                .is_signalled()
                .ok()?
                .then(|| event.timestamps().ok()?)?
        };
        let (start, mut end) = read(first)?;
        if !Arc::ptr_eq(first, last) {
            (_, end) = read(last)?;
        }
        // A timeline runs in order, so the counter's wraps during a long backlog can be counted.
        // Two readings of the clocks may disagree slightly, which must not make spans overlap.
        let earliest = self.last_end.max(span.submitted);
        let start = clocks.host_time_of(start, earliest);
        span.start = start.max(self.last_end);
        span.end = clocks.host_time_of(end, start).max(span.start);
        self.last_end = span.end;
        Some(span)
    }
}
