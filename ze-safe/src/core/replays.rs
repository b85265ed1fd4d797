//! Limits the unfinished replays of one recorded list.
//!
//! The backend needs a copy of the list for each of them, so their number bounds its memory. They
//! are counted in *groups*. A new group starts only once the group before the last has finished. At
//! most two groups are thus unfinished, and the core has to ask the backend only once for each.

use crate::protocol::replays_per_group;
use crate::types::{Id, Point};

/// The recent replays of one list.
#[derive(Debug)]
pub(crate) struct RecentReplays {
    pub(super) last: Option<Point>,
    /// The last replay of the previous group.
    previous_group: Option<Point>,
    /// The number of replays in the current group, and the most that it can have.
    count: usize,
    group: usize,
    /// Whether the list's kernels may call `printf`. Intel's driver empties their buffer when it sees
    /// one replay finish, and would lose what the next was printing, so such replays don't overlap.
    prints: bool,
}

impl RecentReplays {
    pub(crate) fn new(steps: usize, prints: bool) -> Self {
        Self {
            last: None,
            previous_group: None,
            prints,
            count: 0,
            group: replays_per_group(steps),
        }
    }

    /// The state for a list that is derived from this one, and whose replays count as later ones of
    /// the same list.
    pub(super) fn continued(&self, steps: usize, prints: bool) -> Self {
        let new = Self::new(steps, prints);
        Self {
            last: self.last,
            previous_group: self.previous_group,
            count: self.count.min(new.group),
            ..new
        }
    }

    /// The replay that has to finish before the list is submitted to `queue`. Replays overlap only
    /// on one queue, so that they finish in order, and only if `may_be_blocked` is false for the last.
    #[inline(always)]
    pub(super) fn replay_to_wait_for(
        &self,
        queue: Id,
        may_be_blocked: impl FnOnce(Point) -> bool,
    ) -> Option<Point> {
        let last = self.last?;
        if self.prints || last.timeline != queue || may_be_blocked(last) {
            return Some(last);
        }
        self.previous_group.filter(|_| self.count == self.group)
    }

    #[inline]
    pub(super) fn note(&mut self, at: Point) {
        if self.count == self.group {
            (self.previous_group, self.count) = (self.last, 0);
        }
        self.last = Some(at);
        self.count += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_groups_at_most_are_unfinished_and_longer_lists_have_smaller_groups() {
        for (steps, limit) in [(0, 32), (100, 32), (1000, 4), (100_000, 2)] {
            let (mut replays, timeline) = (RecentReplays::new(steps, false), Id(1));
            let (mut finished, mut most) = (0, 0);
            for seq in 1..200 {
                let awaited = replays.replay_to_wait_for(timeline, |_| false);
                finished = awaited.map_or(finished, |it| it.seq);
                replays.note(Point { timeline, seq });
                most = most.max(seq - finished);
            }
            assert_eq!(most, limit, "{steps} steps");
            assert_eq!(replays.replay_to_wait_for(Id(2), |_| false), replays.last);
        }
    }
}
