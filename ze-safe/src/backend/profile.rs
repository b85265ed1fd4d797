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
use crate::report::Operation;
use crate::report::profile::{DeviceSpan, DeviceTimes, host_time};
use crate::types::Result;

/// The most spans that one timeline times at once. Each holds an event.
const MAX_UNFINISHED: usize = 1 << 16;

/// The most bytes of spans that wait to be collected. It keeps the reply within a worker's limit.
const MAX_UNCOLLECTED: usize = 32 << 20;

/// For how many nanoseconds one reading of the two clocks is used. Clocks that drift apart by
/// 100 parts in a million differ by 10 µs after that.
const CLOCK_PAIR_LIFE: u64 = 100_000_000;

/// The times that a backend's contexts have read and the core has not collected, and the bytes that
/// they take.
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
    /// Returns a recent reading of the clocks, or `None` if `steps` more steps can't be timed.
    pub(super) fn clocks_for_timing(&mut self, steps: usize, device: &Device) -> Option<ClockPair> {
        if (self.clocks).is_none_or(|it| host_time().abs_diff(it.host) > CLOCK_PAIR_LIFE) {
            self.clocks = device.discard_error(device.read_clocks(), Operation::Query);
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
    /// This fails only if the device is lost.
    pub(super) fn read(
        &mut self,
        reached: u64,
        pools: &mut ResourcePools,
        to: &FinishedWork,
    ) -> Result<()> {
        let mut outcome = Ok(());
        while let Some(work) = self.pending.pop_front_if(|it| it.seq <= reached) {
            self.unfinished -= work.steps.len();
            let mut spans = SmallVec::<[_; 1]>::new();
            for TimedStep { span, first, last } in work.steps {
                if let Some(span) = span {
                    let ticks = timestamps_of(&first, last.as_ref()).unwrap_or_else(|loss| {
                        outcome = Err(loss);
                        None
                    });
                    match ticks
                        .and_then(|it| self.on_host_clock(span, it, work.clocks, host_time()))
                    {
                        Some(span) => spans.push(span),
                        None => to.count_untimed(),
                    }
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
        outcome
    }

    /// Converts the timestamps of a span that has ended before `now`. Returns `None` if they give a
    /// later time, as they may if the device's timer has been reset since the clocks were read.
    fn on_host_clock(
        &mut self,
        mut span: DeviceSpan,
        (start, end): (u64, u64),
        clocks: ClockPair,
        now: u64,
    ) -> Option<DeviceSpan> {
        // A timeline runs in order, so the counter's wraps during a long backlog can be counted.
        // Two readings of the clocks may disagree slightly, which must not make spans overlap.
        let earliest = self.last_end.max(span.submitted);
        let start = clocks.host_time_of(start, earliest);
        span.start = start.max(self.last_end);
        span.end = clocks.host_time_of(end, start).max(span.start);
        // No span starts before the last one's end, so a wrong time would move all the later ones.
        if i128::from(span.end) > i128::from(now) + ClockPair::SLACK {
            return None;
        }
        self.last_end = span.end;
        Some(span)
    }
}

/// Returns the start of a step's first command and the end of its last, if the device has written
/// both.
fn timestamps_of(first: &Arc<Event>, last: Option<&Arc<Event>>) -> Result<Option<(u64, u64)>> {
    let Some(last) = last else { return Ok(None) };
    let of_first = first.written_timestamps()?;
    let of_last = match Arc::ptr_eq(first, last) {
        true => of_first,
        false => last.written_timestamps()?,
    };
    Ok((of_first.zip(of_last)).map(|((start, _), (_, end))| (start, end)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::clock::DeviceClock;

    #[test]
    fn uncollected_times_stop_at_32_mib_and_the_rest_count_as_untimed() {
        let (finished, span) = (
            FinishedWork::default(),
            DeviceSpan::of_kernel(&"k".repeat(4000), 1),
        );
        let fitting = (32 << 20) / span.size();
        (0..fitting + 7).for_each(|_| finished.push(span.clone()));
        let times = finished.take();
        assert_eq!((times.spans.len(), times.untimed), (fitting, 7));
        finished.push(span);
        let times = finished.take();
        assert_eq!((times.spans.len(), times.untimed), (1, 0));
    }

    #[test]
    fn an_impossible_timestamp_is_left_out_and_moves_no_later_span() {
        const SECOND: u64 = 1_000_000_000;
        for bits in [32, 64] {
            let (host, ticks, clock) = (
                500 * SECOND,
                90_000,
                DeviceClock::from_frequency(1000, bits),
            );
            let (clocks, mut profile) =
                (ClockPair { host, ticks, clock }, TimelineProfile::default());
            let mut span = DeviceSpan::of_kernel("k", 0);
            span.submitted = host;
            let mut place = |timestamps| {
                let span =
                    profile.on_host_clock(span.clone(), timestamps, clocks, host + 3 * SECOND);
                span.map(|it| (it.start, it.end))
            };
            assert_eq!(place((5, 6)), None);
            assert_eq!(
                place((91_000, 92_000)),
                Some((host + SECOND, host + 2 * SECOND))
            );
        }
    }
}
