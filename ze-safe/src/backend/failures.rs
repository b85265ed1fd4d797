//! Records the errors of failed work, so that later work and waits return them too.
//!
//! An error is recorded in two places: on its timeline, from the failed work until the error is
//! cleared, and on the bytes that the work should have written, until they are overwritten.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::protocol::{Access, Mode, SharedFile};
use crate::types::{Error, Id, RangeMap, Result, Span};

/// How many cleared failures a timeline remembers. The documentation of `Stream::clear_error` states
/// this limit.
const MAX_CLEARED: usize = 4096;

/// The failures of one timeline, past and present.
#[derive(Default)]
pub(super) struct FailureHistory {
    /// The sequence number and the error of the failure that has not been cleared yet.
    current: Option<(u64, Error)>,
    /// The failures that have been cleared, in order, each with the range of sequence numbers
    /// during which it was in effect.
    cleared: VecDeque<(Range<u64>, Error)>,
    /// The sequence numbers from the first failure that has been removed from `cleared` to the last.
    forgotten: Range<u64>,
}

impl FailureHistory {
    /// Whether there is a failure that has not been cleared.
    #[inline]
    pub(super) fn has_failure(&self) -> bool {
        self.current.is_some()
    }

    /// Returns the current failure, if there is one.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        match &self.current {
            None => Ok(()),
            Some((_, error)) => Err(error.clone()),
        }
    }

    /// Returns the failure that was in effect at sequence number `seq`, if there was one.
    #[inline]
    pub(super) fn check_at(&self, seq: u64) -> Result<()> {
        if self.current.as_ref().is_some_and(|(from, _)| *from <= seq) {
            return self.check();
        }
        if self.forgotten.contains(&seq) {
            return Err(forgotten_outcome());
        }
        let index = self.cleared.partition_point(|(range, _)| range.end <= seq);
        match self.cleared.get(index) {
            Some((range, error)) if range.contains(&seq) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Records a failure, unless an earlier one has not been cleared yet.
    pub(super) fn fail(&mut self, seq: u64, error: &Error) {
        self.current.get_or_insert_with(|| (seq, error.clone()));
    }

    pub(super) fn clear(&mut self, seq: u64) {
        if let Some((from, error)) = self.current.take() {
            if self.cleared.len() == MAX_CLEARED
                && let Some((oldest, _)) = self.cleared.pop_front()
            {
                if self.forgotten.is_empty() {
                    self.forgotten.start = oldest.start;
                }
                self.forgotten.end = oldest.end;
            }
            self.cleared.push_back((from..seq, error));
        }
    }
}

#[cold]
fn forgotten_outcome() -> Error {
    Error::invalid(
        format!(
            "the work before this event or fence may have failed: its stream or queue has since had \
             {MAX_CLEARED} or more failures cleared, and remembers no more than that"
        ),
        "wait for an event or fence sooner",
    )
}

/// The bytes that failed work should have written.
#[derive(Default)]
pub(super) struct PoisonedRanges {
    ranges: FxHashMap<Id, RangeMap<Error>>,
    /// Where the application learns that it has to ask about poison before it reads host memory.
    shared_file: Option<Arc<SharedFile>>,
}

impl PoisonedRanges {
    pub(super) fn new(shared_file: Option<Arc<SharedFile>>) -> Self {
        let ranges = FxHashMap::default();
        Self {
            ranges,
            shared_file,
        }
    }

    /// Whether no bytes are poisoned, in which case new work need not check its spans.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Returns the error of the first poisoned byte in a span, if there is one.
    pub(super) fn check(&self, span: Span) -> Result<()> {
        let ranges = self.ranges.get(&span.allocation);
        match ranges.and_then(|ranges| ranges.first_in(span.range())) {
            Some((_, error)) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// Fails if an access would read poisoned bytes.
    pub(super) fn check_access(&self, Access { span, mode }: Access) -> Result<()> {
        match mode {
            Mode::Read | Mode::Update => self.check(span),
            Mode::Overwrite => Ok(()),
        }
    }

    /// Records the outcome of an access. A failed write poisons its bytes, and a successful
    /// overwrite makes them valid again.
    pub(super) fn record(&mut self, Access { span, mode }: Access, outcome: &Result<()>) {
        match (outcome, mode) {
            (Err(error), Mode::Update | Mode::Overwrite) if span.len > 0 => {
                let ranges = self.ranges.entry(span.allocation).or_default();
                ranges.insert(span.range(), error.clone());
                self.shared_file.iter().for_each(|it| it.note_poison());
            }
            (Ok(()), Mode::Overwrite)
                if let Some(ranges) = self.ranges.get_mut(&span.allocation) =>
            {
                ranges.remove(span.range());
                if ranges.is_empty() {
                    self.forget(span.allocation);
                }
            }
            _ => {}
        }
    }

    /// Makes the bytes of a span valid again.
    pub(super) fn clear(&mut self, span: Span) {
        let mode = Mode::Overwrite;
        self.record(Access { span, mode }, &Ok(()));
    }

    /// Removes all the errors that are recorded on an allocation.
    pub(super) fn forget(&mut self, allocation: Id) {
        self.ranges.remove(&allocation);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(offset: u64, len: u64, mode: Mode) -> Access {
        let memory = Id(1);
        let span = Span {
            allocation: memory,
            offset,
            len,
        };
        Access { span, mode }
    }

    #[test]
    fn earlier_points_keep_their_failure_after_a_clear() {
        let mut history = FailureHistory::default();
        history.fail(3, &Error::Timeout);
        history.fail(4, &Error::Untrusted);
        history.clear(6);
        history.fail(8, &Error::Unsignalled);
        let failed: Vec<_> = (0..10).filter(|&n| history.check_at(n).is_err()).collect();
        assert_eq!(failed, [3, 4, 5, 8, 9]);
        assert!(matches!(history.check_at(5), Err(Error::Timeout)));
        assert!(matches!(history.check(), Err(Error::Unsignalled)));
    }

    #[test]
    fn history_is_bounded_and_never_reports_a_forgotten_failure_as_success() {
        let (mut history, count) = (FailureHistory::default(), 2 * MAX_CLEARED as u64);
        for round in 1..=count {
            history.fail(2 * round, &Error::Timeout);
            history.clear(2 * round + 1);
        }
        assert_eq!(history.cleared.len(), MAX_CLEARED);
        assert!((1..=count).all(|round| history.check_at(2 * round).is_err()));
        assert!(matches!(history.check_at(2), Err(Error::Invalid { .. })));
        assert!(matches!(history.check_at(count + 2), Err(Error::Timeout)));
        for succeeded in [1, count + 1, 2 * count + 1] {
            assert!(history.check_at(succeeded).is_ok());
        }
    }

    #[test]
    fn memory_stays_poisoned_until_every_poisoned_byte_is_overwritten() {
        let mut poisoned = PoisonedRanges::default();
        poisoned.record(access(0, 8, Mode::Read), &Err(Error::Timeout));
        assert!(poisoned.is_empty());
        poisoned.record(access(8, 8, Mode::Update), &Err(Error::Timeout));
        poisoned.record(access(0, 12, Mode::Overwrite), &Ok(()));
        assert!(poisoned.check_access(access(0, 12, Mode::Read)).is_ok());
        assert!(poisoned.check_access(access(0, 13, Mode::Update)).is_err());
        poisoned.record(access(12, 4, Mode::Overwrite), &Ok(()));
        assert!(poisoned.is_empty());
    }
}
