//! How far a timeline has come, and whether its user knows that a recovery cut it short.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::core::{ReplyFuture, Session};
use crate::protocol::{WaitMode, request};
use crate::types::{Error, Id, Point, Result};

/// What can be read without the context's lock.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// The number of the last work posted in this session, or zero.
    submitted: AtomicU64,
    /// All work up to this number is known to have finished.
    pub(super) completed: Arc<AtomicU64>,
    /// The thread that submitted last.
    submitter: AtomicUsize,
    /// Whether a future has used the timeline. Tasks share threads, so the thread then says nothing
    /// about who knows of a recovery.
    pub(super) used_by_tasks: AtomicBool,
    /// The last session that ended with work in flight here, and the last whose end the user has
    /// heard of.
    interrupted: AtomicU64,
    told: AtomicU64,
    interruption: Mutex<Option<Error>>,
}

impl Progress {
    #[inline]
    pub(super) fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn submit(&self, seq: u64) {
        self.submitted.store(seq, Ordering::Release);
        self.submitter.store(this_thread(), Ordering::Relaxed);
    }

    /// Notes that a point has been reached.
    #[inline]
    pub(super) fn reach(&self, point: Point) {
        self.completed.fetch_max(point.seq, Ordering::AcqRel);
    }

    #[inline]
    pub(super) fn last(&self, timeline: Id) -> Option<Point> {
        let seq = self.submitted.load(Ordering::Acquire);
        (seq > 0).then_some(Point { timeline, seq })
    }

    pub(super) fn request_wait(
        &self,
        session: &Session,
        point: Point,
        inherit_failure: bool,
    ) -> ReplyFuture<()> {
        let completed = Arc::clone(&self.completed);
        let wait = request::Wait {
            point,
            inherit_failure,
        }
        .into();
        session.request_with(&wait, WaitMode::Async, move |reply| {
            reply?;
            completed.fetch_max(point.seq, Ordering::AcqRel);
            Ok(())
        })
    }

    /// Notes whether an error that goes to the user gives the news of a session's end.
    #[cold]
    pub(super) fn note_told(&self, error: &Error, generation: u64) {
        if error.report().is_some() {
            self.told(generation);
        }
    }

    fn told(&self, generation: u64) {
        self.told.fetch_max(generation, Ordering::AcqRel);
    }

    /// Whether the user has yet to hear that a recovery dropped work here.
    #[inline]
    pub(super) fn has_unreported_loss(&self) -> bool {
        self.interrupted.load(Ordering::Acquire) > self.told.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn report_interruption(&self) -> Result<()> {
        if !self.has_unreported_loss() {
            return Ok(());
        }
        self.told(self.interrupted.load(Ordering::Acquire));
        self.interruption.lock().clone().map_or(Ok(()), Err)
    }

    /// Ends the timeline's life in a session that `error` ended. The thread that asked for the
    /// recovery knows of that; any other has to hear that its work was dropped.
    pub(super) fn interrupt(&self, generation: u64, error: &Error) {
        let submitted = self.submitted.swap(0, Ordering::AcqRel);
        let knows = self.submitter.load(Ordering::Relaxed) == this_thread()
            && !self.used_by_tasks.load(Ordering::Relaxed);
        if submitted > self.completed() && !knows {
            *self.interruption.lock() = Some(error.clone());
            self.interrupted.store(generation, Ordering::Release);
        }
    }
}

/// A number that no other thread has, or has had. An address would pass to a later thread.
#[inline]
fn this_thread() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|&number| number)
}
