//! Moving bytes between the application and a buffer, a chunk at a time.
//!
//! The backend stages every chunk, so the driver never sees the user's memory, and a future that is
//! dropped leaves nothing behind that points into it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Call, Kind, Loss};
use crate::Result;
use crate::seam::{Access, CHUNK, Id, Mode, Op, Pace, Point, Reply, Request, Span};
use crate::session::Session;

/// The chunks of one download that are under way at once.
const WINDOW: usize = 16;
/// They are asked for and waited for this many at a time, since waking a thread costs as much as
/// copying a chunk.
const BATCH: usize = WINDOW / 2;

/// The parts of a span that move one at a time, each with its distance from the span's start.
pub(super) fn chunks(span: Span) -> impl ExactSizeIterator<Item = (usize, Span)> {
    (0..span.len as usize).step_by(CHUNK).map(move |at| {
        let len = (span.len - at as u64).min(CHUNK as u64);
        (
            at,
            Span {
                offset: span.offset + at as u64,
                len,
                ..span
            },
        )
    })
}

impl Call<'_> {
    /// Overwrites `to` with as many bytes.
    pub(crate) async fn upload(&self, stream: Id, to: Span, bytes: &[u8]) -> Result<()> {
        if to.len > CHUNK as u64 {
            self.begin_overwrite(to)?;
        }
        for (at, to) in chunks(to) {
            let bytes = &bytes[at..][..to.len as usize];
            self.submit(stream, Kind::Staged(to.len), Op::Upload { to, bytes })
                .await?;
        }
        Ok(())
    }

    /// Comes before a write in several steps. Until each step is submitted its part counts as
    /// lost, so a write that is given up halfway can't pass for the old contents or the new.
    pub(super) fn begin_overwrite(&self, span: Span) -> Result<()> {
        let mut locked = self.lock()?;
        let contents = &mut locked.block(span.memory).contents;
        contents.check(
            Access {
                span,
                mode: Mode::Overwrite,
            },
            "work",
        )?;
        contents.lost.insert(span.range(), Loss::Interrupted);
        // Whatever part is not written is lost, and so never seen.
        contents.needs_zeroing &= span.len < contents.len;
        Ok(())
    }

    /// Gives `store` each chunk of `from` with its distance from the start, in order. A guard's own
    /// download is `for_guard`, and passes that guard's claim.
    pub(crate) async fn download(
        &self,
        stream: Id,
        from: Span,
        for_guard: bool,
        mut store: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        // Spinning for the reply to one chunk would only delay the request for the next.
        let pace = if from.len > CHUNK as u64 {
            Pace::Async
        } else {
            self.pace
        };
        let completed = Arc::clone(&self.lock()?.timeline(stream).progress.completed);
        let (mut chunks, mut pending) = (chunks(from), VecDeque::new());
        // Used again, or the allocator would fault their pages in afresh for each chunk.
        let mut spares: Vec<Vec<u8>> = Vec::new();
        loop {
            while pending.len() < WINDOW
                && let Some((distance, from)) = chunks.next()
            {
                let completed = Arc::clone(&completed);
                let mut copy = spares.pop().unwrap_or_default();
                let request = move |session: &Session, at: Point| {
                    let take = move |reply: Reply<'_>| match reply {
                        Reply::Bytes(bytes) if bytes.len() as u64 == from.len => {
                            completed.fetch_max(at.seq, Ordering::AcqRel);
                            bytes.clone_into(&mut copy);
                            Some(copy)
                        }
                        _ => None,
                    };
                    Ok(session.request(
                        &Request::Download {
                            at,
                            housekeeping: for_guard,
                            from,
                        },
                        pace,
                        take,
                    ))
                };
                let kind = if for_guard { Kind::Fetch } else { Kind::Plain };
                let accesses = [Access {
                    span: from,
                    mode: Mode::Read,
                }];
                pending.push_back((
                    distance,
                    self.submit_with(stream, kind, &accesses, request).await?,
                ));
            }
            let Some((_, last)) = pending.iter().take(BATCH).next_back() else {
                return Ok(());
            };
            last.arrival().await;
            for (distance, answer) in pending.drain(..BATCH.min(pending.len())) {
                let bytes = self.tell(answer.await)?;
                store(distance, &bytes)?;
                spares.push(bytes);
            }
        }
    }
}
