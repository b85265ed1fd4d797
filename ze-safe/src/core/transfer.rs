//! Uploads and downloads: copies between the application's memory and a buffer.
//!
//! A transfer is split into chunks of at most [`CHUNK`] bytes, and each chunk is
//! [submitted](super::submit) as one piece of work. An upload chunk is a command that carries its
//! bytes, so an upload returns without waiting for the device, unless the stream's staging memory
//! is full. A download chunk is a request whose reply carries the bytes.
//!
//! The backend copies every chunk through its own staging memory. The driver therefore never sees
//! the user's memory, and a transfer's future can be dropped at any time. The chunks that a dropped
//! download has already submitted still run, so a stream limits how many of those it has.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::block::{Accessor, span_of};
use super::progress::Progress;
use super::session::unexpected_reply;
use super::{CallState, LossReason, Session, SubmitKind};
use crate::protocol::{Access, CHUNK, Mode, Op, Reply, Request, WaitMode, request};
use crate::types::{Id, Point, Result, Span};

/// The most chunks of one download that are in flight at once.
const MAX_PENDING_CHUNKS: usize = 16;
/// A download requests and awaits this many chunks at a time, because waking a thread costs as much
/// as copying a chunk.
const BATCH: usize = MAX_PENDING_CHUNKS / 2;

/// A download first waits for the stream's abandoned downloads if they occupy this many bytes.
const MAX_ABANDONED: u64 = 8 << 20;
/// An abandoned chunk counts as at least this many bytes, which also limits their number.
const MIN_ABANDONED_CHUNK: u64 = 16 << 10;

/// The submitted chunks of one download. If this is dropped before they have finished, they are
/// counted among the stream's abandoned downloads.
struct SubmittedChunks {
    progress: Arc<Progress>,
    bytes: u64,
    last: u64,
}

impl Drop for SubmittedChunks {
    fn drop(&mut self) {
        let completed = self.progress.completed();
        if self.last > completed {
            let mut abandoned = self.progress.abandoned_downloads.lock();
            if abandoned.last <= completed {
                abandoned.bytes = 0;
            }
            abandoned.bytes += self.bytes.min((MAX_PENDING_CHUNKS * CHUNK) as u64);
            abandoned.last = abandoned.last.max(self.last);
        }
    }
}

/// Splits a span into chunks. Each comes with its offset from the start of the span.
pub(super) fn chunks(span: Span) -> impl ExactSizeIterator<Item = (usize, Span)> {
    let end = span.range().end;
    (0..span.len as usize).step_by(CHUNK).map(move |offset| {
        let start = span.offset + offset as u64;
        let chunk = span_of(span.memory, start..end.min(start + CHUNK as u64));
        (offset, chunk)
    })
}

impl CallState<'_> {
    /// Overwrites `to` with `bytes`, which has the same length. Returns once every chunk has been
    /// submitted.
    pub(crate) async fn upload(&self, stream: Id, to: Span, bytes: &[u8]) -> Result<()> {
        if to.len > CHUNK as u64 {
            self.begin_overwrite(to)?;
        }
        for (offset, to) in chunks(to) {
            let bytes = &bytes[offset..][..to.len as usize];
            self.submit(stream, SubmitKind::Staged(to.len), Op::Upload { to, bytes })
                .await?;
        }
        Ok(())
    }

    /// Marks a span as lost before it is overwritten in several chunks. Submitting a chunk removes
    /// the mark from that chunk's bytes. If the write is cancelled halfway, reading the rest is
    /// then an error, rather than a mix of old and new contents.
    pub(super) fn begin_overwrite(&self, span: Span) -> Result<()> {
        let mut locked = self.lock()?;
        let contents = &mut locked.block(span.memory).contents;
        let mode = Mode::Overwrite;
        contents.check_guards(Access { span, mode }, Accessor::Work)?;
        contents.lost.insert(span.range(), LossReason::Interrupted);
        // A write to the whole buffer needs no zeroing, since each byte ends up written or lost.
        contents.needs_zeroing &= span.len < contents.len;
        Ok(())
    }

    /// Waits for the stream's abandoned downloads, if there are too many. They come before any new
    /// download on the stream, so this delays its result only by the time that it takes to submit it.
    async fn limit_abandoned_downloads(&self, timeline: Id, progress: &Progress) -> Result<()> {
        let (bytes, seq) = {
            let abandoned = progress.abandoned_downloads.lock();
            (abandoned.bytes, abandoned.last)
        };
        if bytes < MAX_ABANDONED || seq <= progress.completed() {
            return Ok(());
        }
        self.session.wait_for_room().await;
        self.check()?;
        self.wait_ignoring_failure(timeline, Point { timeline, seq })
            .await
    }

    /// Downloads `from`, and calls `store` with each chunk's offset and bytes, in order.
    ///
    /// Set `for_guard` if a guard is downloading the range that it has claimed. The download is
    /// then internal work, and does not conflict with that claim.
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
        let kind = match for_guard {
            true => SubmitKind::GuardDownload,
            false => SubmitKind::Plain,
        };
        let progress = Arc::clone(&self.lock()?.timeline(stream).progress);
        self.limit_abandoned_downloads(stream, &progress).await?;
        let mut submitted = SubmittedChunks {
            progress,
            bytes: 0,
            last: 0,
        };
        let (mut chunks, mut pending) = (chunks(from), VecDeque::new());
        // The chunks' vectors are reused, because a new one would cost page faults for each chunk.
        let mut spare_vectors: Vec<Vec<u8>> = Vec::new();
        loop {
            while pending.len() < MAX_PENDING_CHUNKS
                && let Some((offset, from)) = chunks.next()
            {
                let completed = Arc::clone(&submitted.progress.completed);
                let mut copy = spare_vectors.pop().unwrap_or_default();
                let post = move |session: &Session, at: Point| {
                    let internal = for_guard;
                    let request = Request::Download(request::Download { at, internal, from });
                    let on_reply = move |reply: Result<Reply<'_>>| match reply? {
                        Reply::Bytes(bytes) if bytes.len() as u64 == from.len => {
                            completed.fetch_max(at.seq, Ordering::AcqRel);
                            bytes.clone_into(&mut copy);
                            Ok(copy)
                        }
                        _ => Err(unexpected_reply()),
                    };
                    Ok((at, session.request_with(&request, wait_mode, on_reply)))
                };
                let (span, mode) = (from, Mode::Read);
                let accesses = [Access { span, mode }];
                let (at, reply) = self.submit_with(stream, kind, &accesses, post).await?;
                submitted.bytes += from.len.max(MIN_ABANDONED_CHUNK);
                submitted.last = at.seq;
                pending.push_back((offset, reply));
            }
            // The batch's last chunk is waited for first, so that the thread sleeps only once.
            let mut batch = Vec::new();
            for (offset, reply) in pending.drain(..BATCH.min(pending.len())).rev() {
                batch.push((offset, reply.await));
            }
            if batch.is_empty() {
                return Ok(());
            }
            for (offset, result) in batch.into_iter().rev() {
                let bytes = self.note_reported(result)?;
                store(offset, &bytes)?;
                spare_vectors.push(bytes);
            }
        }
    }
}
