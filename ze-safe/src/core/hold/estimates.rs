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
const UNKNOWN_SIZE: u64 = u64::MAX;

/// The most estimates that are stored for one kernel, and the most for all the work that isn't a
/// launch. Only replays can reach this limit, because each list, and each update of one, can add a
/// key. All the estimates of that group are then discarded, and measured again.
const MAX_PER_SUBJECT: usize = 1 << 16;

/// The key of an estimate. Pieces of work with the same key are expected to take about the same
/// time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct WorkKind {
    operation: Operation,
    /// The kernel.
    pub(super) subject: Option<Id>,
    /// The binary logarithm of its work items or bytes. For a replay, a hash that describes its list.
    size: u64,
}

impl WorkKind {
    /// The key of any work other than a replay.
    pub(super) fn of_work(work: &Work<'_>) -> Self {
        match &work.op {
            Op::Step(step) => Self::of_step(step),
            Op::Timed { launch, extras, .. } => Self::of_launch_with(launch, extras.as_deref()),
            _ => Self::of_activity(work.activity()),
        }
    }

    pub(super) fn of_step(step: &Step<'_>) -> Self {
        match step {
            Step::Launch(launch) => Self::of_launch(launch),
            Step::LaunchWithExtras(launch, extras) => Self::of_launch_with(launch, Some(extras)),
            step => Self::of_activity(step.activity()),
        }
    }

    fn of_launch_with(launch: &Launch<'_>, extras: Option<&LaunchExtras>) -> Self {
        match extras.and_then(|it| it.counts) {
            Some(_) => Self::of_launch(launch).of_unknown_size(),
            None => Self::of_launch(launch),
        }
    }

    /// The key of a replay, from the [hash of its list](super::list_kinds). A list with an indirect
    /// launch has no hash.
    pub(super) fn of_replay(hash: Option<u64>) -> Self {
        Self {
            operation: Operation::Replay,
            subject: None,
            size: hash.unwrap_or(UNKNOWN_SIZE),
        }
    }

    pub(super) fn has_unknown_size(self) -> bool {
        self.size == UNKNOWN_SIZE
    }

    /// Returns this key with its size marked as unknown. No measurement is stored for such a key,
    /// because the next run may have any size.
    fn of_unknown_size(self) -> Self {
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
            size: items.max(1).ilog2().into(),
        }
    }

    pub(super) fn of_request(request: &Request<'_>) -> Self {
        Self::of_activity(request.activity())
    }

    fn of_activity(activity: Activity) -> Self {
        Self {
            operation: activity.operation,
            subject: activity.subject,
            size: activity.bytes.max(1).ilog2().into(),
        }
    }
}

/// The estimated durations on one engine. They are grouped by kernel, so that they are quick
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
            (_, None) => BYTE_TIME * 2u32.saturating_pow(kind.size as u32),
        };
        estimate.min(longest)
    }

    pub(super) fn update(&mut self, kind: WorkKind, measured: Duration, longest: Duration) {
        if kind.has_unknown_size() {
            return;
        }
        let estimate = measured.max(self.get(kind, longest) / DECAY);
        let estimates = self.0.entry(kind.subject).or_default();
        if estimates.len() == MAX_PER_SUBJECT {
            estimates.clear();
        }
        estimates.insert(kind, estimate);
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
