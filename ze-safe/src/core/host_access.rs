//! Tracks the host's access to host and shared buffers: their guards' claims, and their mirrors.
//!
//! A guard first *claims* its range, after which conflicting work and guards are refused.
//!
//! With a worker, a guard normally points to a [`Mirror`], which is a copy in the application. A
//! range of the mirror is *stale* after anything else has written the buffer there, and a new guard
//! refreshes the stale ranges that it covers. For a buffer in shared pages, a refresh is a
//! `memcpy`, and a write guard copies its range back when it is dropped. For any other buffer, a
//! refresh is a download. A write guard's range is then *dirty* until the next submission that uses
//! it uploads it.

#![allow(unsafe_code, reason = "copies to and from mirrors")]

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::attempt::AttemptFailFlag;
use super::block::{Accessor, Contents, LossReason, span_of};
use super::claims::{Claims, OutdatedGuard};
use super::mirror::Mirror;
use super::{CallState, LockedContext, RawBytes, SharedWait};
use crate::protocol::{Access, Command, MAX_INLINE_BYTES, Memory, Mode, Op, SharedPages};
use crate::types::{BufferLabel, DeviceId, Error, Id, Point, RangeMap, Result, Span};

/// The claims on one block, and its mirror if it has one.
#[derive(Debug)]
pub(super) struct GuardState {
    claims: Claims,
    /// Whether the driver migrates the allocation as a whole. If so, the device can't use any part
    /// of it while a guard exists, unless both only read.
    migrates_as_a_whole: bool,
    mirror: Option<Arc<Mirror>>,
    /// The ranges in which the mirror is out of date. No guard that the user holds points into
    /// them.
    stale: RangeMap<()>,
    /// The ranges of the mirror that the host has written, and that have not been uploaded yet.
    dirty: RangeMap<()>,
}

/// A range that has just been claimed, and what its guard needs.
pub(super) struct NewClaim {
    pub(super) token: u64,
    /// The block's mirror, if the guard has to point to that.
    pub(super) mirror: Option<Arc<Mirror>>,
    pub(super) pages: Option<Arc<SharedPages>>,
    pub(super) migrates_as_a_whole: bool,
    /// The earlier work that may not have finished.
    pub(super) hazards: SmallVec<[Point; 4]>,
}

impl GuardState {
    /// Returns an error if an access conflicts with a claim.
    pub(super) fn check(
        &self,
        range: Range<u64>,
        mode: Mode,
        accessor: Accessor,
        label: &BufferLabel,
    ) -> Result<()> {
        let anywhere = self.migrates_as_a_whole && accessor == Accessor::Work;
        let searched = if anywhere { 0..u64::MAX } else { range.clone() };
        let Some((claimed, claim_mode)) = self.claims.conflict(searched, mode) else {
            return Ok(());
        };
        let operation = |mode| if mode == Mode::Read { "read" } else { "write" };
        let accessor = if accessor == Accessor::Guard {
            "a guard"
        } else {
            "work"
        };
        let mut problem = format!(
            "{accessor} would {} bytes {range:?} of {label} while a `{}` guard holds bytes {claimed:?}",
            operation(mode),
            operation(claim_mode)
        );
        if anywhere {
            problem +=
                "; this device migrates a shared buffer as a whole, so any guard on it counts";
        }
        Err(Error::Borrowed { problem })
    }

    pub(super) fn mark_mirror_stale(&mut self, range: Range<u64>) {
        if self.mirror.is_some() {
            self.stale.add(range);
        }
    }
}

impl Contents {
    /// Cuts the buffer's guards and its mirror off from it, at the start of a recovery. It also
    /// decides, for each write guard, whether the recovery may restore its range.
    pub(super) fn detach_guards(&mut self) {
        if let Some(state) = self.guard_state.take() {
            self.outdated_guards
                .extend(state.claims.into_outdated_guards());
        }
        (self.outdated_guards.values_mut()).for_each(OutdatedGuard::fail_running_attempt);
    }

    /// The first dirty part of `span`, limited to [`MAX_INLINE_BYTES`].
    pub(super) fn first_dirty(&self, span: Span) -> Option<Span> {
        let (range, ()) = self.guard_state.as_ref()?.dirty.first_in(span.range())?;
        let end = range.end.min(range.start + MAX_INLINE_BYTES as u64);
        Some(span_of(span.allocation, range.start..end))
    }
}

impl CallState<'_> {
    /// Brings the mirror of a claimed span up to date, by downloading.
    pub(super) async fn download_stale(&self, internal_stream: Id, span: Span) -> Result<()> {
        let stale = self.lock()?.guard_state(span.allocation).stale_parts(span);
        for range in stale {
            let part = span_of(span.allocation, range);
            let store = |at: usize, bytes: RawBytes<'_>| {
                self.lock()?
                    .guard_state(span.allocation)
                    .refresh(part.offset + at as u64, bytes);
                Ok(())
            };
            self.download(internal_stream, part, true, store).await?;
        }
        Ok(())
    }

    /// Brings the mirror of a claimed span up to date from its shared pages. The copy may be long, so
    /// it is made without the context's lock.
    ///
    /// # Safety
    /// `mirror` and `pages` are those of the span's block, whose earlier writers have finished.
    pub(super) unsafe fn copy_stale(
        &self,
        span: Span,
        mirror: &Mirror,
        pages: &SharedPages,
    ) -> Result<()> {
        let _refreshing = mirror.refreshing.lock();
        let mut locked = self.lock()?;
        let host = locked.guard_state(span.allocation);
        let stale = host.stale_parts(span);
        host.stale.remove(span.range());
        drop(locked);
        for part in stale {
            // SAFETY: the claim refuses writers of the pages. No guard covers a range of the mirror
            // that was stale, and a new one has to take `refreshing` before it can.
            unsafe {
                RawBytes::new(pages.pointer(&part)).copy_to(0, mirror.pointer(&part).as_mut())
            };
        }
        Ok(())
    }
}

impl GuardState {
    fn stale_parts(&self, span: Span) -> Vec<Range<u64>> {
        self.stale.parts(span.range()).map(|(it, ())| it).collect()
    }

    /// Copies downloaded bytes into the mirror at `offset`, but only where it is still stale.
    /// Another read guard may have refreshed a part already, and the user may be reading that part.
    fn refresh(&mut self, offset: u64, bytes: RawBytes<'_>) {
        let Some(mirror) = &self.mirror else { return };
        let range = offset..offset + bytes.len() as u64;
        for (part, ()) in self.stale.parts(range.clone()) {
            // SAFETY: the mirror is alive, and no guard covers a stale range. Apart from guards,
            // every other use of this mirror holds the context's lock, and `&mut self` proves that
            // this thread has it. `copy_stale` writes without that lock, but only to the mirror of
            // a block with shared pages, which is never refreshed here.
            let to = unsafe { mirror.pointer(&part).as_mut() };
            bytes.copy_to((part.start - offset) as usize, to);
        }
        self.stale.remove(range);
    }
}

impl LockedContext<'_> {
    fn guard_state(&mut self, block: Id) -> &mut GuardState {
        self.block(block)
            .contents
            .guard_state
            .as_mut()
            .expect("a block with a claim has a guard state")
    }

    /// Claims a span. With `may_use_pages`, the guard gets no mirror if the block has shared pages.
    pub(super) fn claim(
        &mut self,
        device: DeviceId,
        internal_stream: Id,
        access: Access,
        may_use_pages: bool,
    ) -> Result<NewClaim> {
        let Access { span, mode } = access;
        let in_process = self.session.is_in_process();
        let is_concurrent = self.context.properties(device).concurrent_shared_access;
        self.seq += 1;
        let token = self.seq;
        let block = self.block(span.allocation);
        let (contents, pages) = (&mut block.contents, block.pages.clone());
        contents.check_guards(access, Accessor::Guard)?;
        contents.check_lost(access)?;
        let migrates_as_a_whole = block.class.memory == Memory::Shared && !is_concurrent;
        let host = contents.guard_state.get_or_insert_with(|| {
            Box::new(GuardState {
                claims: Claims::default(),
                migrates_as_a_whole,
                mirror: None,
                stale: RangeMap::default(),
                dirty: RangeMap::default(),
            })
        });
        let needs_mirror = !(in_process || may_use_pages && pages.is_some());
        if needs_mirror && host.mirror.is_none() {
            host.mirror = Some(Arc::new(Mirror::new(contents.len as usize)?));
            // Until its first use a buffer is all zeros, and so is a new mirror.
            if !contents.needs_zeroing {
                host.stale.add(0..contents.len);
            }
        }
        host.claims.insert(token, span.range(), mode);
        let mirror = host.mirror.as_ref().filter(|_| needs_mirror).cloned();
        if let Some(pages) = &pages {
            self.zero_on_host_if_idle(span.allocation, pages);
        }
        if in_process || pages.is_some() {
            self.zero(internal_stream, span.allocation);
        }
        let mut hazards: SmallVec<_> = self.block(span.allocation).uses.hazards(mode).collect();
        hazards.retain(|it| !self.is_synchronized(*it));
        Ok(NewClaim {
            token,
            mirror,
            pages,
            migrates_as_a_whole,
            hazards,
        })
    }

    /// Zeroes a new buffer's shared pages, if no work is using them. A fill on the device would make
    /// the buffer's first guard wait behind unrelated kernels.
    fn zero_on_host_if_idle(&mut self, block: Id, pages: &SharedPages) {
        let is_idle = self.uses_of(block).all(|it| self.is_synchronized(it));
        let (session, contents) = (self.session, &mut self.block(block).contents);
        if is_idle && std::mem::take(&mut contents.needs_zeroing) {
            let bytes = pages.pointer(&(0..contents.len));
            // SAFETY: `pages` keeps the range mapped. The block's work has finished, and a buffer that
            // still needs zeroing has had no guard, so nothing refers to the bytes.
            unsafe { bytes.cast::<u8>().write_bytes(0, bytes.len()) };
            if let Some(capture) = &session.capture {
                capture.note_host_zeroing(span_of(block, 0..contents.len));
            }
            if pages.file().has_poison() {
                // If this fails fatally, the guard's next step returns the error.
                let _ = session.post(&Command::ClearPoison(span_of(block, 0..contents.len)));
            }
        }
    }

    /// Records that the host is going to write the span of a claim, during `attempt` if there is
    /// one.
    pub(super) fn note_host_write(
        &mut self,
        Access { span, mode }: Access,
        claim: &NewClaim,
        attempt: Option<Arc<AttemptFailFlag>>,
    ) {
        let contents = &mut self.block(span.allocation).contents;
        contents.saved.note_change(span.range());
        if mode == Mode::Overwrite && !contents.lost.is_empty() {
            contents.lost.remove(span.range());
        }
        let host = self.guard_state(span.allocation);
        host.claims.note_write_guard_created(claim.token, attempt);
        match (&claim.mirror, &claim.pages) {
            (None, _) => host.mark_mirror_stale(span.range()),
            // The guard copies its range to the pages when it is dropped.
            (Some(_), Some(_)) => {}
            (Some(_), None) => {
                host.stale.remove(span.range());
                host.dirty.add(span.range());
            }
        }
    }

    /// Marks a span as lost, because the host has written it through a guard from an earlier
    /// session. Scratch bytes with no saved contents are not marked, because their owner has
    /// accepted that a recovery loses their contents with no error.
    pub(super) fn note_lost_write(&mut self, span: Span) {
        let contents = &mut self.block(span.allocation).contents;
        for range in contents.saved.parts_not_zeroed(span.range()) {
            contents.lost.insert(range, LossReason::OutdatedGuard);
        }
    }

    pub(super) fn end_claim(&mut self, block: Id, token: u64) {
        let contents = &mut self.block(block).contents;
        contents.outdated_guards.remove(&token);
        // The guard state is missing if a recovery has already ended all claims.
        if let Some(state) = &mut contents.guard_state {
            state.claims.remove(token);
            // Work on a block that has no guard state skips the checks against guards.
            if state.claims.is_empty() && state.mirror.is_none() {
                contents.guard_state = None;
            }
        }
    }

    /// Uploads one dirty chunk, for work on `timeline` that has passed its check against the
    /// guards. If the stream has too many bytes in flight, it uploads nothing and returns a wait,
    /// which the caller awaits before it tries again.
    pub(super) fn upload_dirty(&mut self, timeline: Id, to: Span) -> Option<Arc<SharedWait>> {
        let stream = self.stream_for_internal_work(timeline, to.allocation);
        // Skip the limit on bytes in flight if either timeline may be waiting for a promise,
        // because waiting here could deadlock. The buffer's size still bounds what is held.
        if !self.is_behind_promise(timeline)
            && !self.is_behind_promise(stream)
            && let Some(reply) = self.count_upload(stream, to.len)
        {
            return Some(reply);
        }
        self.zero(stream, to.allocation);
        let host = self.guard_state(to.allocation);
        host.dirty.remove(to.range());
        let mirror = host.mirror.clone()?;
        // SAFETY: the work that uses this span passed its check while this lock was held, so no
        // write guard covers the span. `refresh`, the only other writer, needs the lock too.
        let bytes = unsafe { mirror.pointer(&to.range()).as_ref() };
        self.post_internal(stream, Op::Upload { to, bytes });
        None
    }
}
