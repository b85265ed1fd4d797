//! Uploads and downloads: copies between the application's memory and a buffer.
//!
//! A transfer is split into chunks, and each chunk is [submitted](super::submit) as one piece of
//! work. An upload returns without waiting for the device, unless the stream has too many bytes in
//! flight, or there is no room for more work. A chunk takes one of two routes:
//!
//! - A large chunk goes through a [staging slot](super::staging), which the core fills or reads
//!   itself.
//! - A chunk of at most [`MAX_INLINE_BYTES`] bytes travels in its command or reply, and the backend
//!   copies it through staging memory of its own. Large transfers do this too when they get no
//!   slot.
//!
//! The driver never sees the user's memory, so a transfer's future can be dropped at any time. A
//! download is *abandoned* if its future is dropped while chunks that it has submitted are
//! unfinished. Those chunks still run and occupy staging memory, so a new download first waits for
//! them if its stream has too many.

#![allow(
    unsafe_code,
    reason = "a slot must not be used while the device uses it"
)]

use std::collections::VecDeque;
use std::sync::Arc;

use super::block::{Accessor, span_of};
use super::progress::Progress;
use super::session::unexpected_reply;
use super::staging::{SLOT_LEN, Slot};
use super::submit::Accesses;
use super::{CallState, LossReason, RawBytes, ReplyFuture, Session, SubmitKind};
use crate::backend::unless_process_is_exiting;
use crate::protocol::{Access, MAX_INLINE_BYTES, Mode, Op, Reply, Request, WaitMode, request};
use crate::types::{Id, Point, Result, Span};

/// A download submits no more chunks while this many of its bytes are in flight.
const MAX_DOWNLOAD_BYTES_IN_FLIGHT: u64 = 4 * SLOT_LEN;
/// A download awaits this many bytes at a time, because waking a thread costs as much as copying a
/// small chunk.
const DOWNLOAD_BYTES_PER_WAIT: u64 = SLOT_LEN;

/// A download first waits for the stream's abandoned downloads if they occupy this many bytes.
const MAX_ABANDONED_BYTES: u64 = 8 << 20;
/// An abandoned chunk counts as at least this many bytes, which also limits their number.
const MIN_ABANDONED_CHUNK: u64 = 16 << 10;

/// The submitted chunks of one download. If this is dropped before they have finished, they are
/// counted among the stream's abandoned downloads.
struct SubmittedChunks {
    progress: Arc<Progress>,
    /// About how much memory they occupy in the backend.
    bytes: u64,
    /// The sequence number of the last of them.
    last_seq: u64,
}

impl Drop for SubmittedChunks {
    fn drop(&mut self) {
        let synchronized = self.progress.synchronized();
        if self.last_seq > synchronized {
            let mut abandoned = self.progress.abandoned_downloads.lock();
            if abandoned.last <= synchronized {
                abandoned.bytes = 0;
            }
            abandoned.bytes += self.bytes.min(MAX_DOWNLOAD_BYTES_IN_FLIGHT);
            abandoned.last = abandoned.last.max(self.last_seq);
        }
    }
}

/// One chunk of an upload or a download.
struct Chunk {
    /// The chunk's offset from the start of its transfer.
    offset: usize,
    span: Span,
    slot: Option<Slot>,
}

/// Splits a span into chunks that need no slot. Each comes with its offset from the start of the span.
pub(super) fn chunks(span: Span) -> impl ExactSizeIterator<Item = (usize, Span)> {
    let end = span.range().end;
    (0..span.len as usize)
        .step_by(MAX_INLINE_BYTES)
        .map(move |offset| {
            let start = span.offset + offset as u64;
            let chunk = span_of(
                span.allocation,
                start..end.min(start + MAX_INLINE_BYTES as u64),
            );
            (offset, chunk)
        })
}

impl CallState<'_> {
    /// Overwrites `to` with `bytes`, which has the same length. Returns once every chunk has been
    /// submitted.
    pub(crate) async fn upload(&self, stream: Id, to: Span, bytes: &[u8]) -> Result<()> {
        if to.len > MAX_INLINE_BYTES as u64 {
            self.begin_overwrite(to)?;
        }
        let (mut done, len) = (0, to.len);
        // If captures are set to record uploaded bytes, they take them from the commands, so the
        // bytes can't go through a slot.
        let may_take_slots =
            !(self.session.capture.as_ref()).is_some_and(|it| it.records_uploaded_bytes());
        while done < len {
            let Chunk {
                offset,
                span: to,
                mut slot,
            } = self.next_chunk(to, &mut done, may_take_slots)?;
            let bytes = &bytes[offset..][..to.len as usize];
            let op = match &mut slot {
                None => Op::Upload { to, bytes },
                Some(slot) => {
                    // `bytes` may be a guard's slice of memory that the driver migrates. Reading it
                    // can then enter the driver's page fault handler, which must not happen while
                    // the process exits.
                    unless_process_is_exiting(|| {
                        // SAFETY: the slot has just been taken.
                        unsafe { slot.fill(bytes) };
                        Ok(())
                    })?;
                    // After every few MiB, `count_upload` posts an `Op::Mark`, so that the core can
                    // wait for the chunks so far. If this is the last chunk before such a mark, the
                    // copy signals an event itself, and the mark then uses that event instead of
                    // appending a barrier. An upload's last chunk signals one too, because the host
                    // often waits right after it.
                    let signals_event =
                        done == len || self.lock()?.timeline(stream).is_marker_due_after(to.len);
                    let from = slot.span(to.len);
                    Op::UploadFromSlot {
                        from,
                        to,
                        signals_event,
                    }
                }
            };
            self.submit(stream, SubmitKind::Upload(to.len), op).await?;
        }
        Ok(())
    }

    /// Returns the chunk that follows the first `done` bytes of `whole`, and adds its length to
    /// `done`.
    fn next_chunk(&self, whole: Span, done: &mut u64, may_take_slot: bool) -> Result<Chunk> {
        let (offset, left) = (*done, whole.len - *done);
        let slot = match may_take_slot && left > MAX_INLINE_BYTES as u64 {
            true => self.lock()?.take_slot(),
            false => None,
        };
        *done += left.min(slot.as_ref().map_or(MAX_INLINE_BYTES as u64, |_| SLOT_LEN));
        Ok(Chunk {
            offset: offset as usize,
            span: span_of(
                whole.allocation,
                whole.offset + offset..whole.offset + *done,
            ),
            slot,
        })
    }

    /// Marks a span as lost before it is overwritten in several chunks. Submitting a chunk removes
    /// the mark from that chunk's bytes. If the write is cancelled halfway, reading the rest is
    /// then an error, rather than a mix of old and new contents.
    pub(super) fn begin_overwrite(&self, span: Span) -> Result<()> {
        let mut locked = self.lock()?;
        let contents = &mut locked.block(span.allocation).contents;
        let mode = Mode::Overwrite;
        contents.check_guards(Access { span, mode }, Accessor::Work)?;
        // For an overwrite, this checks only that the span isn't beyond the end of a growable
        // buffer.
        contents.check_lost(Access { span, mode })?;
        contents
            .lost
            .insert(span.range(), LossReason::UnfinishedWrite);
        // A write to the whole buffer needs no zeroing, since each byte ends up written or lost.
        contents.needs_zeroing &= span.len < contents.len;
        Ok(())
    }

    /// Waits for the stream's abandoned downloads, if there are too many. A new download would run
    /// after them anyway, so waiting first adds only the time to submit it.
    async fn limit_abandoned_downloads(&self, timeline: Id, progress: &Progress) -> Result<()> {
        let (bytes, seq) = {
            let abandoned = progress.abandoned_downloads.lock();
            (abandoned.bytes, abandoned.last)
        };
        if bytes < MAX_ABANDONED_BYTES || seq <= progress.synchronized() {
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
        mut store: impl FnMut(usize, RawBytes<'_>) -> Result<()>,
    ) -> Result<()> {
        // Spinning for the reply to one chunk would only delay the request for the next.
        let is_large = from.len > MAX_INLINE_BYTES as u64;
        let wait_mode = if is_large {
            WaitMode::NO_SPIN
        } else {
            self.wait_mode
        };
        let progress = Arc::clone(&self.lock()?.timeline(stream).progress);
        let _profile_timer = self.profile_wait("download", stream);
        self.limit_abandoned_downloads(stream, &progress).await?;
        let mut submitted = SubmittedChunks {
            progress,
            bytes: 0,
            last_seq: 0,
        };
        let (mut requested, mut stored, mut pending) = (0, 0, VecDeque::new());
        // The chunks' vectors are reused, because a new one would cost page faults for each chunk.
        let mut spare_vectors: Vec<Vec<u8>> = Vec::new();
        while stored < from.len {
            while requested < from.len.min(stored + MAX_DOWNLOAD_BYTES_IN_FLIGHT) {
                let chunk = self.next_chunk(from, &mut requested, true)?;
                let copy = spare_vectors.pop().unwrap_or_default();
                let request =
                    self.request_chunk(stream, &chunk, for_guard, wait_mode, copy, &mut submitted);
                let reply = request.await?;
                pending.push_back((chunk, reply));
            }
            // Await the chunks of the next `DOWNLOAD_BYTES_PER_WAIT` bytes, the last one first, so
            // that the thread sleeps only once.
            let count = pending
                .partition_point(|(it, _)| (it.offset as u64) < stored + DOWNLOAD_BYTES_PER_WAIT);
            let mut replies = Vec::new();
            for (chunk, reply) in pending.drain(..count).rev() {
                let result = match is_large {
                    true => self.session.await_chunk(reply, self.wait_mode).await,
                    false => self.session.await_reply(reply, self.wait_mode).await,
                };
                replies.push((chunk, result));
            }
            for (chunk, result) in replies.into_iter().rev() {
                let copy = self.mark_reported_if_fatal(result)?;
                match &chunk.slot {
                    None => store(chunk.offset, copy.as_slice().into())?,
                    Some(slot) => {
                        // This check fails in a forked child process. The child must not read the
                        // slot, because it shares that memory with its parent, which may have
                        // reused it.
                        self.check()?;
                        // SAFETY: the reply says that the copy into the slot has finished.
                        let bytes = unsafe { slot.bytes(chunk.span.len as usize) };
                        // As in an upload, this copy can enter the driver's page fault handler.
                        unless_process_is_exiting(|| store(chunk.offset, bytes))?;
                    }
                }
                stored += chunk.span.len;
                spare_vectors.push(copy);
            }
        }
        Ok(())
    }

    /// Submits one chunk of a download, and adds it to `submitted`. `copy` is a vector to reuse,
    /// and the returned future gives it back. It then holds the downloaded bytes, or is empty if
    /// they are in the chunk's slot.
    async fn request_chunk(
        &self,
        stream: Id,
        chunk: &Chunk,
        for_guard: bool,
        wait_mode: WaitMode,
        mut copy: Vec<u8>,
        submitted: &mut SubmittedChunks,
    ) -> Result<ReplyFuture<Vec<u8>>> {
        let kind = match for_guard {
            true => SubmitKind::GuardDownload,
            false => SubmitKind::Plain,
        };
        let (from, internal) = (chunk.span, for_guard);
        let to = chunk.slot.as_ref().map(|it| it.span(from.len));
        let completion = Arc::clone(&submitted.progress.completion);
        let post = move |session: &Session, at: Point| {
            let download = request::Download {
                at,
                internal,
                from,
                to,
            };
            let on_reply = move |reply: Result<Reply<'_>>| match reply? {
                Reply::Bytes(bytes) if bytes.len() as u64 == download.reply_len() => {
                    completion.note_synchronized(at.seq);
                    bytes.clone_into(&mut copy);
                    Ok(copy)
                }
                _ => Err(unexpected_reply()),
            };
            let request = Request::Download(download);
            Ok((at, session.request_with(&request, wait_mode, on_reply)))
        };
        let access = |span, mode| Access { span, mode };
        let mut accesses = Accesses::from_slice(&[access(from, Mode::Read)]);
        accesses.extend(to.map(|to| access(to, Mode::Overwrite)));
        let (at, reply) = self.submit_with(stream, kind, &accesses, post).await?;
        submitted.bytes += from.len.max(MIN_ABANDONED_CHUNK);
        submitted.last_seq = at.seq;
        Ok(reply)
    }
}
