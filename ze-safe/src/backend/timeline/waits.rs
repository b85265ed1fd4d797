//! The replies that a timeline owes.

#![allow(
    unsafe_code,
    reason = "a download can be read only once it has finished"
)]

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::Thread;

use crate::backend::ffi::{StagingBlock, StagingSlice};
use crate::protocol::{Reply, Responder};
use crate::types::Result;

/// A request that is answered when its timeline reaches `seq`.
pub(crate) struct Wait {
    pub(crate) seq: u64,
    pub(crate) payload: Payload,
    pub(crate) responder: Responder,
}

/// What a wait replies once its point is reached.
pub(crate) enum Payload {
    /// Nothing, or the timeline's failure there.
    Status(Result<()>),
    /// The bytes of a download.
    Bytes(StagingSlice),
}

impl Payload {
    /// Replies, unless the wait itself has failed. Returns the staging that is now free.
    ///
    /// # Safety
    /// If `waited` is `Ok`, the device has reached the wait's point.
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
            Self::Bytes(piece) => {
                // SAFETY: the download is the work at the wait's point, which has been reached.
                responder(waited.map(|()| Reply::Bytes(unsafe { piece.bytes() })));
                Some(piece.into_block())
            }
        }
    }
}

/// A timeline's open waits, and the thread that serves them.
#[derive(Default)]
pub(crate) struct Waits {
    /// By their points, and then by age.
    pub(crate) open: VecDeque<Wait>,
    pub(crate) waiter: Option<Thread>,
    /// Whether the waiter has taken waits out, and is answering them.
    pub(crate) delivering: bool,
}

impl Waits {
    pub(crate) fn insert(&mut self, wait: Wait) {
        let place = self.open.partition_point(|it| it.seq <= wait.seq);
        self.open.insert(place, wait);
    }

    /// Whether every reply has been given.
    pub(crate) fn is_over(&self) -> bool {
        self.open.is_empty() && !self.delivering
    }
}

impl Drop for Waits {
    fn drop(&mut self) {
        // It finds its timeline gone, and ends.
        self.waiter.iter().for_each(Thread::unpark);
    }
}
