//! Moving bytes between the application and a buffer, a chunk at a time.
//!
//! The backend stages every chunk, so the driver never sees the user's memory, and a future that is
//! dropped leaves nothing behind that points into it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::block::Accessor;
use super::session::unexpected_reply;
use super::{CallState, Loss, SubmitKind};
use crate::core::Session;
use crate::protocol::{Access, CHUNK, Mode, Op, Reply, Request, WaitMode, request};
use crate::types::{Id, Point, Result, Span};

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

impl CallState<'_> {
    /// Overwrites `to` with as many bytes.
    pub(crate) async fn upload(&self, stream: Id, to: Span, bytes: &[u8]) -> Result<()> {
        if to.len > CHUNK as u64 {
            self.begin_overwrite(to)?;
        }
        for (at, to) in chunks(to) {
            let bytes = &bytes[at..][..to.len as usize];
            self.submit(stream, SubmitKind::Staged(to.len), Op::Upload { to, bytes })
                .await?;
        }
        Ok(())
    }

    /// Comes before a write in several steps. Until each step is submitted its part counts as
    /// lost, so a write that is given up halfway can't pass for the old contents or the new.
    pub(super) fn begin_overwrite(&self, span: Span) -> Result<()> {
        let mut locked = self.lock()?;
        let contents = &mut locked.block(span.memory).contents;
        let mode = Mode::Overwrite;
        contents.check(Access { span, mode }, Accessor::Work)?;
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
        let wait_mode = if from.len > CHUNK as u64 {
            WaitMode::Async
        } else {
            self.wait_mode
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
                    let internal = for_guard;
                    let request = Request::Download(request::Download { at, internal, from });
                    Ok(
                        session.request_with(&request, wait_mode, move |reply| match reply? {
                            Reply::Bytes(bytes) if bytes.len() as u64 == from.len => {
                                completed.fetch_max(at.seq, Ordering::AcqRel);
                                bytes.clone_into(&mut copy);
                                Ok(copy)
                            }
                            _ => Err(unexpected_reply()),
                        }),
                    )
                };
                let kind = if for_guard {
                    SubmitKind::Fetch
                } else {
                    SubmitKind::Plain
                };
                let accesses = [Access {
                    span: from,
                    mode: Mode::Read,
                }];
                pending.push_back((
                    distance,
                    self.submit_with(stream, kind, &accesses, request).await?,
                ));
            }
            // The batch's last chunk is waited for first, so that the thread sleeps only once.
            let mut batch = Vec::new();
            for (distance, answer) in pending.drain(..BATCH.min(pending.len())).rev() {
                batch.push((distance, answer.await));
            }
            if batch.is_empty() {
                return Ok(());
            }
            for (distance, result) in batch.into_iter().rev() {
                let bytes = self.note_reported(result)?;
                store(distance, &bytes)?;
                spares.push(bytes);
            }
        }
    }
}
