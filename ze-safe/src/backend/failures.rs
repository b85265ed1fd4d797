//! Where the failures of work stick: to stretches of a timeline, and to bytes of memory.

use rustc_hash::FxHashMap;

use crate::protocol::{Access, Mode};
use crate::types::{Error, Id, RangeMap, Result, Span};

/// The failures of one timeline, past and present.
#[derive(Default)]
pub(super) struct History {
    /// The number of the work that failed, and its error, until it is cleared.
    current: Option<(u64, Error)>,
    /// Earlier failures, with the numbers that they covered, in order.
    cleared: Vec<(std::ops::Range<u64>, Error)>,
}

impl History {
    #[inline]
    pub(super) fn stands(&self) -> bool {
        self.current.is_some()
    }

    /// The failure that new work meets.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        match &self.current {
            None => Ok(()),
            Some((_, error)) => Err(error.clone()),
        }
    }

    /// The failure that the timeline had once it had reached `seq`.
    #[inline]
    pub(super) fn check_at(&self, seq: u64) -> Result<()> {
        if self.current.as_ref().is_some_and(|(from, _)| *from <= seq) {
            return self.check();
        }
        let index = self.cleared.partition_point(|(range, _)| range.end <= seq);
        match self.cleared.get(index) {
            Some((range, error)) if range.contains(&seq) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Notes a failure, unless an earlier one still stands.
    pub(super) fn fail(&mut self, seq: u64, error: &Error) {
        self.current.get_or_insert_with(|| (seq, error.clone()));
    }

    pub(super) fn clear(&mut self, seq: u64) {
        if let Some((from, error)) = self.current.take() {
            self.cleared.push((from..seq, error));
        }
    }
}

/// The bytes that failed work should have written.
#[derive(Default)]
pub(super) struct PoisonedRanges(FxHashMap<Id, RangeMap<Error>>);

impl PoisonedRanges {
    /// While this holds, work need not look at its spans.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first failure in a span.
    pub(super) fn check(&self, span: Span) -> Result<()> {
        let ranges = self.0.get(&span.memory);
        match ranges.and_then(|ranges| ranges.first_in(span.range())) {
            Some((_, error)) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// The failure that an access would read.
    pub(super) fn check_access(&self, Access { span, mode }: Access) -> Result<()> {
        match mode {
            Mode::Read | Mode::Update => self.check(span),
            Mode::Overwrite => Ok(()),
        }
    }

    /// Notes what became of the work that makes an access.
    pub(super) fn record(&mut self, Access { span, mode }: Access, outcome: &Result<()>) {
        match (outcome, mode) {
            (Err(error), Mode::Update | Mode::Overwrite) if span.len > 0 => {
                let ranges = self.0.entry(span.memory).or_default();
                ranges.insert(span.range(), error.clone());
            }
            (Ok(()), Mode::Overwrite) if let Some(ranges) = self.0.get_mut(&span.memory) => {
                ranges.remove(span.range());
                if ranges.is_empty() {
                    self.forget(span.memory);
                }
            }
            _ => {}
        }
    }

    pub(super) fn forget(&mut self, memory: Id) {
        self.0.remove(&memory);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(offset: u64, len: u64, mode: Mode) -> Access {
        let memory = Id(1);
        let span = Span {
            memory,
            offset,
            len,
        };
        Access { span, mode }
    }

    #[test]
    fn earlier_points_keep_their_failure_after_a_clear() {
        let mut history = History::default();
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
    fn only_overwriting_every_spoiled_byte_heals_memory() {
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
