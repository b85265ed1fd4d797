//! Tracks how much of a timeline's work is known to have finished.
//!
//! The host learns this directly when a wait for the timeline succeeds. It also learns it indirectly:
//! if another timeline has waited for this one on the device, and has got past that wait.

use std::collections::VecDeque;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// The most unfinished waits for one other timeline that are remembered. The oldest is forgotten
/// first, since a later one covers it.
const MAX_WAITS: usize = 64;

/// What is known about the end of one timeline's work.
#[derive(Debug, Default)]
pub(crate) struct Completion {
    synchronized: AtomicU64,
    finished: AtomicU64,
    /// Whether `waits` is non-empty, so that most waits of the host need not lock it.
    has_waits: AtomicBool,
    waits: Mutex<Vec<WaitsFor>>,
}

/// A timeline's unfinished waits for one other timeline.
#[derive(Debug)]
struct WaitsFor {
    other: Weak<Completion>,
    /// The sequence number of each wait and of the work that it waits for, oldest first.
    seqs: VecDeque<(u64, u64)>,
}

impl Completion {
    /// The last sequence number that the host has waited for successfully. A recovery raises it
    /// past all the old session's work. The core may skip a wait only for work up to this number,
    /// and not for later work that is merely [`finished`](Self::finished). The driver prints a
    /// kernel's output and releases its resources only when the host waits.
    #[inline]
    pub(crate) fn synchronized(&self) -> u64 {
        self.synchronized.load(SeqCst)
    }

    /// The last sequence number that is known to have finished, from a wait of the host,
    /// `Event::is_done`, or another timeline's wait. A crash report doesn't list the work up to it
    /// as interrupted.
    pub(crate) fn finished(&self) -> u64 {
        self.finished.load(SeqCst).max(self.synchronized())
    }

    /// Notes that a wait of the host for `seq` has succeeded.
    #[inline]
    pub(crate) fn note_synchronized(&self, seq: u64) {
        self.synchronized.fetch_max(seq, SeqCst);
        if self.has_waits.load(SeqCst) {
            self.propagate();
        }
    }

    /// Notes that the work up to `seq` has finished, although the host has not waited for it.
    pub(crate) fn note_finished(&self, seq: u64) {
        self.finished.fetch_max(seq, SeqCst);
        self.propagate();
    }

    /// Notes that the work at `seq` waits on the device for the work at `other_seq` of `other`.
    pub(crate) fn note_wait(&self, seq: u64, other: &Arc<Self>, other_seq: u64) {
        let mut waits = self.waits.lock();
        let is_for_other = |it: &WaitsFor| ptr::eq(it.other.as_ptr(), &**other);
        let index = waits.iter().position(is_for_other).unwrap_or_else(|| {
            let (other, seqs) = (Arc::downgrade(other), VecDeque::new());
            waits.push(WaitsFor { other, seqs });
            waits.len() - 1
        });
        let seqs = &mut waits[index].seqs;
        // Don't store this wait if the timeline already waits for the same or later work of `other`.
        if seqs.back().is_none_or(|&(_, last)| last < other_seq) {
            if seqs.len() == MAX_WAITS {
                seqs.pop_front();
            }
            seqs.push_back((seq, other_seq));
        }
        self.has_waits.store(true, SeqCst);
        drop(waits);
        // Another thread may have seen the wait finish already.
        self.propagate();
    }

    /// Marks all the work that the finished waits were for as finished, and so on through the waits
    /// of those timelines.
    #[inline(never)]
    fn propagate(&self) {
        let mut advanced = Vec::new();
        self.take_finished_waits(&mut advanced);
        while let Some(timeline) = advanced.pop() {
            timeline.take_finished_waits(&mut advanced);
        }
    }

    /// Removes the waits that have finished, and adds the timelines that they were for to `advanced`.
    fn take_finished_waits(&self, advanced: &mut Vec<Arc<Self>>) {
        let (mut waits, finished) = (self.waits.lock(), self.finished());
        waits.retain_mut(|WaitsFor { other, seqs }| {
            let count = seqs.partition_point(|&(seq, _)| seq <= finished);
            if let Some((_, other_seq)) = seqs.drain(..count).next_back()
                && let Some(other) = other.upgrade()
            {
                other.finished.fetch_max(other_seq, SeqCst);
                advanced.push(other);
            }
            !seqs.is_empty() && other.strong_count() > 0
        });
        self.has_waits.store(!waits.is_empty(), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_work_that_a_finished_wait_was_for_counts_as_finished() {
        let [first, second, third] = [(); 3].map(|()| Arc::<Completion>::default());
        second.note_wait(2, &first, 1);
        third.note_wait(4, &second, 3);
        second.note_wait(6, &first, 5);
        first.note_wait(8, &third, 7);
        third.note_synchronized(3);
        assert_eq!([first.finished(), second.finished()], [0, 0]);
        third.note_synchronized(7);
        assert_eq!([first.finished(), second.finished()], [1, 3]);
        assert_eq!([first.synchronized(), second.synchronized()], [0, 0]);
    }

    #[test]
    fn many_waits_for_one_timeline_are_bounded_and_displace_no_others() {
        let [waiter, rare, frequent] = [(); 3].map(|()| Arc::<Completion>::default());
        waiter.note_wait(2, &rare, 1);
        (2..1000).for_each(|it| waiter.note_wait(2 * it, &frequent, 2 * it - 1));
        assert_eq!(waiter.waits.lock()[1].seqs.len(), MAX_WAITS);
        waiter.note_synchronized(2000);
        assert_eq!([rare.finished(), frequent.finished()], [1, 1997]);
        assert!(waiter.waits.lock().is_empty());
    }
}
