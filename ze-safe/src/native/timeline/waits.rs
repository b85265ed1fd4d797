//! The replies that a timeline owes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::Thread;

use crate::Result;
use crate::native::driver::{Block, Piece};
use crate::seam::{Reply, Responder};

/// A request that is answered when its timeline reaches `seq`.
pub(in crate::native) struct Wait {
    pub(in crate::native) seq: u64,
    pub(in crate::native) payload: Payload,
    pub(in crate::native) responder: Responder,
}

/// What a wait replies once its point is reached.
pub(in crate::native) enum Payload {
    /// Nothing, or the timeline's failure there.
    Status(Result<()>),
    /// The bytes of a download.
    Bytes(Piece),
}

impl Payload {
    /// Replies, unless the wait itself has failed. Returns the staging that is now free.
    #[inline]
    pub(in crate::native) fn deliver(
        self,
        waited: Result<()>,
        responder: Responder,
    ) -> Option<Arc<Block>> {
        match self {
            Self::Status(status) => {
                responder(waited.and(status).map(|()| Reply::Done));
                None
            }
            Self::Bytes(piece) => {
                responder(waited.map(|()| Reply::Bytes(piece.bytes())));
                Some(piece.into_block())
            }
        }
    }
}

/// A timeline's open waits, and the thread that serves them.
#[derive(Default)]
pub(in crate::native) struct Waits {
    /// By their points, and then by age.
    pub(in crate::native) open: VecDeque<Wait>,
    pub(in crate::native) waiter: Option<Thread>,
    /// Whether the waiter has taken waits out, and is answering them.
    pub(in crate::native) delivering: bool,
}

impl Waits {
    pub(in crate::native) fn insert(&mut self, wait: Wait) {
        let place = self.open.partition_point(|it| it.seq <= wait.seq);
        self.open.insert(place, wait);
    }

    /// Whether every reply has been given.
    pub(in crate::native) fn is_over(&self) -> bool {
        self.open.is_empty() && !self.delivering
    }
}

impl Drop for Waits {
    fn drop(&mut self) {
        // It finds its timeline gone, and ends.
        self.waiter.iter().for_each(Thread::unpark);
    }
}
