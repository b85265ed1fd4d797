//! Tracks how much of a timeline's work has finished, and whether a recovery discarded any.
//!
//! A recovery discards all unfinished work, and the user of a timeline must find out.
//! The documentation of `Runtime::recover` says when a timeline's next call returns an error for
//! that work.

use std::cell::Cell;
use std::hint::cold_path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::shared_wait::PendingWaits;
use super::{Session, SharedWait};
use crate::report::Completion;
use crate::types::{Error, Id, Point, Result};

/// The part of a timeline's state that can be read without the context's lock.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// The sequence number of the last work posted in this session, or zero if there is none.
    submitted: AtomicU64,
    pub(super) completion: Arc<Completion>,
    /// The thread that submitted last.
    submitter: AtomicUsize,
    /// Whether the timeline has been used through the async API. Tasks share threads, so
    /// `submitter` then doesn't identify the timeline's user.
    pub(super) used_by_tasks: AtomicBool,
    /// The generation of the last session that ended with unfinished work on this timeline.
    discarded_generation: AtomicU64,
    /// The generation of the last session whose fatal error this timeline has returned.
    reported: AtomicU64,
    /// The error that ended the `discarded_generation` session.
    cause_of_discard: Mutex<Option<Error>>,
    waits: PendingWaits,
    pub(super) abandoned_downloads: Mutex<AbandonedDownloads>,
}

/// The error that caused a recovery, and whether the user asked for that recovery.
pub(super) struct RecoveryCause {
    pub(super) error: Error,
    /// Whether the user's code on this thread asked for the recovery, and so knows that work is lost.
    pub(super) user_called_recover: bool,
}

/// The downloads on a timeline whose futures were dropped, and that may not have finished yet.
#[derive(Debug, Default)]
pub(super) struct AbandonedDownloads {
    /// About how much memory they occupy in the backend.
    pub(super) bytes: u64,
    /// The sequence number of the last of them.
    pub(super) last: u64,
}

impl Progress {
    /// The highest sequence number that the host has waited for. See [`Completion::synchronized`].
    #[inline]
    pub(super) fn synchronized(&self) -> u64 {
        self.completion.synchronized()
    }

    #[inline]
    pub(super) fn note_submitted(&self, seq: u64) {
        self.submitted.store(seq, Ordering::Release);
        self.submitter.store(this_thread(), Ordering::Relaxed);
    }

    /// Notes that the host's wait for `point` has succeeded, so that the core can skip later waits
    /// for it.
    #[inline]
    pub(super) fn note_synchronized(&self, point: Point) {
        self.completion.note_synchronized(point.seq);
    }

    /// The point of the last work posted in this session.
    #[inline]
    pub(super) fn last(&self, timeline: Id) -> Option<Point> {
        let seq = self.submitted.load(Ordering::Acquire);
        (seq > 0).then_some(Point { timeline, seq })
    }

    /// Returns the request that is already pending for this wait, if there is one.
    pub(super) fn pending_wait(
        &self,
        session: &Session,
        point: Point,
        fails_if_timeline_failed: bool,
    ) -> Option<Arc<SharedWait>> {
        self.waits.find(session, point, fails_if_timeline_failed)
    }

    /// Starts a wait request. Its reply updates `completion`, even if nothing awaits it any more.
    pub(super) fn send_new_wait(
        &self,
        session: &Session,
        point: Point,
        fails_if_timeline_failed: bool,
    ) -> Arc<SharedWait> {
        let completion = Arc::clone(&self.completion);
        self.waits
            .request(session, point, fails_if_timeline_failed, completion)
    }

    /// Shares or starts a wait that ignores a failure of the work.
    pub(super) fn start_wait(&self, session: &Session, point: Point) -> Arc<SharedWait> {
        let pending = self.pending_wait(session, point, false);
        pending.unwrap_or_else(|| self.send_new_wait(session, point, false))
    }

    /// Records that the timeline has returned the error that ended session `generation`.
    pub(super) fn mark_reported(&self, generation: u64) {
        self.reported.fetch_max(generation, Ordering::AcqRel);
    }

    /// Whether a recovery discarded work on this timeline, and no call has reported that yet.
    #[inline]
    pub(super) fn has_unreported_discarded_work(&self) -> bool {
        self.discarded_generation.load(Ordering::Acquire) > self.reported.load(Ordering::Acquire)
    }

    /// If a recovery has discarded work on this timeline, returns the old session's error. It does
    /// so only once.
    #[inline]
    pub(super) fn report_discarded_work(&self) -> Result<()> {
        if !self.has_unreported_discarded_work() {
            return Ok(());
        }
        self.mark_reported(self.discarded_generation.load(Ordering::Acquire));
        self.cause_of_discard.lock().clone().map_or(Ok(()), Err)
    }

    /// Resets the timeline during a recovery. If work up to `last_seq_to_report` was unfinished,
    /// and the user doesn't already know that, the timeline's next call returns the error.
    pub(super) fn end_session(
        &self,
        generation: u64,
        last_seq_to_report: u64,
        failure: &RecoveryCause,
    ) {
        self.submitted.store(0, Ordering::Release);
        let user_knows = failure.user_called_recover
            && self.submitter.load(Ordering::Relaxed) == this_thread()
            && !self.used_by_tasks.load(Ordering::Relaxed);
        // Work that is known to have finished was not discarded, even if the host never waited for
        // it.
        if last_seq_to_report > self.completion.finished() && !user_knows {
            *self.cause_of_discard.lock() = Some(failure.error.clone());
            self.discarded_generation
                .store(generation, Ordering::Release);
        }
    }
}

/// A number that identifies this thread. Unlike the address of a thread-local variable, it is never
/// reused by a later thread.
#[inline]
fn this_thread() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        cold_path();
        NUMBER.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    NUMBER.get()
}
