//! The host's waits and downloads on a timeline that have not been replied to yet.

#![allow(
    unsafe_code,
    reason = "a download can be read only once it has finished"
)]

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::Thread;

use super::MarkerKind;
use crate::backend::ffi::{StagingBlock, StagingSlice};
use crate::protocol::{Reply, Responder};
use crate::types::Result;

/// A request that gets its reply when its timeline reaches `seq`.
pub(crate) struct PendingWait {
    pub(crate) seq: u64,
    pub(crate) payload: ReplyPayload,
    pub(crate) responder: Responder,
}

impl PendingWait {
    fn is_due(&self, reached: u64, executed: u64) -> bool {
        match self.payload.needs() {
            MarkerKind::Progress => self.seq <= executed,
            MarkerKind::HostOnly | MarkerKind::Full => self.seq <= reached,
        }
    }
}

/// The contents of the reply that is sent once a wait's point has been reached.
pub(crate) enum ReplyPayload {
    /// Success, or the failure that was in effect on the timeline at that point.
    Status(Result<()>),
    /// Nothing. This is sent as soon as the work has run, even if its writes aren't visible yet.
    Progress,
    /// The bytes of a download.
    Bytes(StagingSlice),
    /// The reply to a download into a staging slot. It carries no bytes, because the core reads
    /// them from the slot. The number is the download's length, for crash reports.
    Copied(u64),
}

impl ReplyPayload {
    /// The weakest kind of marker that allows this reply.
    pub(crate) fn needs(&self) -> MarkerKind {
        match self {
            Self::Progress => MarkerKind::Progress,
            Self::Status(_) | Self::Bytes(_) | Self::Copied(_) => MarkerKind::HostOnly,
        }
    }

    /// Sends the reply, or the error in `waited` if the wait itself failed. Returns the staging
    /// block of a download, for the caller to release.
    ///
    /// # Safety
    /// If `waited` is `Ok`, the wait's point has been reached. For a `Progress` reply, it is enough
    /// that the work up to that point has run.
    #[inline]
    pub(crate) unsafe fn deliver(
        self,
        waited: Result<()>,
        responder: Responder,
    ) -> Option<Arc<StagingBlock>> {
        match self {
            Self::Status(status) => {
                responder(waited.and(status).map(|()| Reply::Wait(())));
                None
            }
            Self::Progress => {
                responder(waited.map(|()| Reply::WaitForProgress(())));
                None
            }
            Self::Copied(_) => {
                responder(waited.map(|()| Reply::Bytes(&[])));
                None
            }
            Self::Bytes(slice) => {
                // SAFETY: the download is the work at the wait's point, which has been reached.
                responder(waited.map(|()| Reply::Bytes(unsafe { slice.bytes() })));
                Some(slice.into_block())
            }
        }
    }
}

/// A timeline's pending waits, and the waiter thread that replies to them.
#[derive(Default)]
pub(crate) struct WaitQueue {
    /// Sorted by sequence number, and then by arrival.
    pub(crate) pending: VecDeque<PendingWait>,
    pub(crate) waiter: Option<Thread>,
    /// Whether the waiter has removed waits from `pending` and is still sending their replies.
    pub(crate) delivering: bool,
}

impl WaitQueue {
    pub(crate) fn insert(&mut self, wait: PendingWait) {
        let index = self.pending.partition_point(|it| it.seq <= wait.seq);
        self.pending.insert(index, wait);
    }

    /// Whether every pending wait is only for progress.
    pub(crate) fn needs_only_progress(&self) -> bool {
        let mut waits = self.pending.iter();
        waits.all(|it| it.payload.needs() == MarkerKind::Progress)
    }

    /// Whether [`take_due`](Self::take_due) would return any waits.
    pub(crate) fn any_due(&self, reached: u64, executed: u64) -> bool {
        let mut candidates = self.pending.iter().take_while(|it| it.seq <= executed);
        candidates.any(|it| it.is_due(reached, executed))
    }

    /// Removes the waits that can get their replies, given that the work up to `reached` has
    /// finished with its writes visible, and that the work up to `executed` has run. A wait for
    /// progress may overtake other waits, because pacing measures the time of its reply.
    pub(crate) fn take_due(&mut self, reached: u64, executed: u64) -> Vec<PendingWait> {
        let candidates = self.pending.partition_point(|it| it.seq <= executed);
        let (due, rest): (Vec<_>, Vec<_>) =
            (self.pending.drain(..candidates)).partition(|it| it.is_due(reached, executed));
        (rest.into_iter().rev()).for_each(|it| self.pending.push_front(it));
        due
    }

    /// Whether every reply has been sent.
    pub(crate) fn is_drained(&self) -> bool {
        self.pending.is_empty() && !self.delivering
    }
}

impl Drop for WaitQueue {
    fn drop(&mut self) {
        // Wake the waiter, so that it sees that its timeline is gone and exits.
        self.waiter.iter().for_each(Thread::unpark);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_for_progress_overtakes_a_wait_that_needs_a_flush() {
        let mut queue = WaitQueue::default();
        for seq in 1..=6 {
            let payload = match seq % 2 {
                0 => ReplyPayload::Progress,
                _ => ReplyPayload::Status(Ok(())),
            };
            let responder: Responder = Box::new(|_| ());
            queue.insert(PendingWait {
                seq,
                payload,
                responder,
            });
        }
        let mut take = |reached, executed| {
            let is_any_due = queue.any_due(reached, executed);
            let due = Vec::from_iter(queue.take_due(reached, executed).iter().map(|it| it.seq));
            assert_eq!(is_any_due, !due.is_empty());
            due
        };
        assert_eq!(take(0, 1), [0; 0]);
        assert_eq!(take(0, 5), [2, 4]);
        assert_eq!(take(5, 5), [1, 3, 5]);
        assert!(queue.needs_only_progress());
    }
}
