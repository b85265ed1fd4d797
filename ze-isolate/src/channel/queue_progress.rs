//! How far the worker's queues have got. The worker publishes this during a burst of replays.
//!
//! The application limits the unfinished replays of a list, so it often waits for an early one. A
//! message that asks about it is read only after all the later replays, and the worker would then be idle
//! until the application had sent more. This table answers sooner.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use ze_safe::__private::{Id, Point};

/// An entry has a queue's id in this many low bits, and a sequence number in the rest.
const ID_BITS: u32 = 20;

/// The last point that each queue is known to have reached.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub struct QueueProgress([AtomicU64; Self::ENTRIES]);

impl QueueProgress {
    /// The size of the table. Queues share entries, so a point may be missing although it has been reached.
    pub const ENTRIES: usize = 16;

    /// The index of a queue's entry.
    #[inline]
    pub fn index_of(timeline: Id) -> usize {
        timeline.0 as usize % Self::ENTRIES
    }

    /// Publishes that `point` has been reached, unless its numbers are too large for an entry.
    pub fn set(&self, Point { timeline, seq }: Point) {
        if timeline.0 >> ID_BITS == 0 && seq.leading_zeros() >= ID_BITS {
            let word = seq << ID_BITS | u64::from(timeline.0);
            self.entry(timeline).store(word, Release);
        }
    }

    /// Forgets a queue. The worker calls this before its id can name a new timeline.
    pub fn clear(&self, timeline: Id) {
        self.entry(timeline).store(0, Release);
    }

    /// Whether `point` is known to have been reached.
    #[inline]
    pub fn has_reached(&self, Point { timeline, seq }: Point) -> bool {
        let word = self.entry(timeline).load(Acquire);
        word != 0 && word % (1 << ID_BITS) == u64::from(timeline.0) && word >> ID_BITS >= seq
    }

    #[inline]
    fn entry(&self, timeline: Id) -> &AtomicU64 {
        &self.0[Self::index_of(timeline)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_points_up_to_a_published_one_of_the_same_queue_count_as_reached() {
        let progress = QueueProgress::default();
        let point = |id, seq| Point {
            timeline: Id(id),
            seq,
        };
        progress.set(point(3, 10));
        progress.set(point(3 + (1 << ID_BITS), 20));
        progress.set(point(3, (1 << (64 - ID_BITS)) + 5));
        assert!(progress.has_reached(point(3, 9)) && progress.has_reached(point(3, 10)));
        let others = [
            point(3, 11),
            point(0, 0),
            point(3 + QueueProgress::ENTRIES as u32, 1),
        ];
        assert!(!others.into_iter().any(|it| progress.has_reached(it)));
        progress.clear(Id(3));
        assert!(!progress.has_reached(point(3, 1)));
    }
}
