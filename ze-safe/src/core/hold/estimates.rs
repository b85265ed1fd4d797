//! Estimates how long work takes on the device, from the durations of earlier work of its kind.
//!
//! An estimate rises at once but falls gradually, and a kernel that has not been measured is assumed
//! to be slow. So is an indirect launch every time, because its size is unknown.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::protocol::{Launch, LaunchExtras, Op, Request, Shape, Step, Work};
use crate::report::{Activity, Operation};
use crate::types::Id;

/// One measurement lowers an estimate by this factor at most.
const DECAY: u32 = 4;

/// The estimated time for each byte of a transfer that has not been measured yet: 250 MB/s.
const BYTE_TIME: Duration = Duration::from_nanos(4);

/// The `size` of work whose number of work items only the device knows.
const UNKNOWN_SIZE: u32 = u32::MAX;

/// The key of an estimate. Pieces of work with the same key are expected to take about the same
/// time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct WorkKind {
    operation: Operation,
    /// The kernel or the list.
    subject: Option<Id>,
    /// The binary logarithm of its work items or bytes.
    size: u32,
}

impl WorkKind {
    pub(super) fn of_work(work: &Work<'_>) -> Self {
        match &work.op {
            Op::Step(Step::LaunchWith(launch, extras))
            | Op::Timed {
                launch,
                extras: Some(extras),
                ..
            } => match **extras {
                LaunchExtras { counts: None, .. } => Self::of_launch(launch),
                _ => Self::of_launch(launch).of_unknown_size(),
            },
            Op::Step(Step::Launch(launch)) | Op::Timed { launch, .. } => Self::of_launch(launch),
            _ => Self::of_activity(work.activity()),
        }
    }

    /// The same work, whose measurements say nothing about its next duration.
    pub(super) fn of_unknown_size(self) -> Self {
        Self {
            size: UNKNOWN_SIZE,
            ..self
        }
    }

    #[inline]
    pub(super) fn of_launch(launch: &Launch<'_>) -> Self {
        let product = |[x, y, z]: [u32; 3]| (u64::from(x) * u64::from(y)).saturating_mul(z.into());
        let items = match launch.shape() {
            Shape::Global(size) => product(size),
            Shape::Groups { count, size } => product(count).saturating_mul(product(size)),
        };
        Self {
            operation: Operation::Launch,
            subject: Some(launch.kernel()),
            size: items.max(1).ilog2(),
        }
    }

    pub(super) fn of_request(request: &Request<'_>) -> Self {
        Self::of_activity(request.activity())
    }

    fn of_activity(activity: Activity) -> Self {
        Self {
            operation: activity.operation,
            subject: activity.subject,
            size: activity.bytes.max(1).ilog2(),
        }
    }
}

/// The estimated durations on one engine. They are grouped by kernel or list, so that they are quick
/// to remove when its id is reused.
#[derive(Default)]
pub(super) struct Estimates(FxHashMap<Option<Id>, FxHashMap<WorkKind, Duration>>);

impl Estimates {
    /// The expected duration, which is at most `longest`.
    #[inline]
    pub(super) fn get(&self, kind: WorkKind, longest: Duration) -> Duration {
        let known = self.0.get(&kind.subject).and_then(|it| it.get(&kind));
        let estimate = match (kind.operation, known) {
            (Operation::Order, _) => Duration::ZERO,
            (_, Some(measured)) => *measured,
            (Operation::Launch | Operation::Replay | Operation::Raw, None) => longest,
            (_, None) => BYTE_TIME * 2u32.saturating_pow(kind.size),
        };
        estimate.min(longest)
    }

    pub(super) fn update(&mut self, kind: WorkKind, measured: Duration, longest: Duration) {
        if kind.size == UNKNOWN_SIZE {
            return;
        }
        let estimate = measured.max(self.get(kind, longest) / DECAY);
        self.0
            .entry(kind.subject)
            .or_default()
            .insert(kind, estimate);
    }

    pub(super) fn forget(&mut self, subject: Id) {
        self.0.remove(&Some(subject));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_of_unknown_size_is_always_expected_to_be_slow() {
        let (mut estimates, longest) = (Estimates::default(), Duration::from_secs(1));
        let direct = WorkKind::of_activity(Activity::of(Operation::Launch));
        let kinds = [direct, direct.of_unknown_size()];
        for kind in kinds {
            estimates.update(kind, Duration::ZERO, longest);
        }
        let expected = [longest / DECAY, longest];
        assert_eq!(kinds.map(|it| estimates.get(it, longest)), expected);
    }
}
