//! Gives the host access to a buffer's memory, for a guard or for `read_host` and `write_host`.
//!
//! Both [claim](super::host_access) their range, wait for earlier work on the block, and then get
//! one of these:
//!
//! | the driver runs | the buffer is | a guard gets | `read_host` and `write_host` use |
//! |---|---|---|---|
//! | in this process | anywhere | the driver's memory | the same |
//! | in a worker | in shared pages | the mirror, or the pages after `lend_pages` | the pages |
//! | in a worker | elsewhere | the mirror | the same |
//!
//! In process, a read guard gets a copy if the driver migrates the buffer as a whole. See
//! [`bring_to_host`].

#![allow(unsafe_code, reason = "guards make references from raw pointers")]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::attempt::{AttemptFailFlag, fail_flag_of_attempt};
use super::mirror::Mirror;
use super::raw_bytes::copy_into;
use super::session::unexpected_reply;
use super::{CallState, ContextShared, DroppedResource, RawBytes, Session};
use crate::backend::unless_process_is_exiting;
use crate::protocol::{Access, Command, Mode, SharedPages, lock_migration, request};
use crate::types::{DeviceId, Id, Point, Result, Span};

/// The memory behind a guard: a claimed range that the device has finished with.
#[derive(Debug)]
pub(crate) struct HostView<'a> {
    claim: ActiveClaim<'a>,
    access: Access,
    /// The attempt of `Runtime::retry` in which the guard was taken, if any.
    attempt: Option<Arc<AttemptFailFlag>>,
    bytes: NonNull<[u8]>,
    /// `bytes` points into the mirror, the pages or the session's own memory. These three fields
    /// keep it valid through a recovery. A failed session frees no mapped memory while it is alive.
    mirror: Option<Arc<Mirror>>,
    pages: Option<Arc<SharedPages>>,
    session: Arc<Session>,
}

// SAFETY: `bytes` is used like a `&[u8]` or a `&mut [u8]`, and the other fields are `Send` and
// `Sync`.
unsafe impl Send for HostView<'_> {}
// SAFETY: as above.
unsafe impl Sync for HostView<'_> {}

impl HostView<'_> {
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is initialised. The buffer that the guard borrows and `self` keep it
        // alive. Earlier writers have finished, and the claim refuses later ones. If a worker can
        // reach the memory, the caller of `host_view` trusts the worker not to write it.
        unsafe { self.bytes.as_ref() }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.access.mode != Mode::Read);
        if self.session.health.has_failed() {
            self.note_write_in_failed_session();
        }
        // SAFETY: as in `bytes`. A write guard has also waited for earlier readers, and its claim
        // refuses later ones.
        unsafe { self.bytes.as_mut() }
    }

    /// After a recovery, `bytes` still points to the old session's memory, so a write there never
    /// reaches the buffer. This marks the range as lost, so that a later read gives an error
    /// instead of values that the user didn't write.
    ///
    /// That isn't needed before a recovery has begun, since the recovery will deal with the range.
    /// Nor is it needed while the guard's attempt of `retry` runs, since that attempt will fail.
    #[cold]
    fn note_write_in_failed_session(&self) {
        let newest_generation = self.claim.context.runtime.session_count.load(Relaxed);
        let is_in_attempt = self.attempt.as_ref().is_some_and(|it| it.is_running());
        if newest_generation > self.session.generation && !is_in_attempt {
            self.claim.context.mark_as_lost(self.access.span);
        }
    }
}

impl Drop for HostView<'_> {
    /// Copies a write guard's mirror back to the shared pages, before its claim ends.
    fn drop(&mut self) {
        // Record the host's write in the capture, unless an upload command will carry these bytes
        // later.
        if let Some(capture) = &self.session.capture
            && self.access.mode != Mode::Read
            && (self.mirror.is_none() || self.pages.is_some())
        {
            let _ = self.session.check().and_then(|()| {
                unless_process_is_exiting(|| {
                    // SAFETY: `self` keeps the bytes alive, and its claim refuses all other uses.
                    capture.note_host_write(self.access.span, unsafe { RawBytes::new(self.bytes) });
                    Ok(())
                })
            });
        }
        if let (Some(_), Some(pages)) = (&self.mirror, &self.pages)
            && self.access.mode != Mode::Read
            // This also keeps a forked child from changing its parent's buffer.
            && self.session.check().is_ok()
        {
            // SAFETY: all earlier work has finished, and the claim refuses other uses of the range.
            unsafe { copy_into(pages.pointer(&self.access.span.range()), self.bytes()) };
        }
    }
}

/// Ends a claim when it is dropped. If it is leaked, the claim lasts as long as the buffer.
#[derive(Debug)]
struct ActiveClaim<'a> {
    context: &'a ContextShared,
    block: Id,
    token: u64,
}

impl Drop for ActiveClaim<'_> {
    fn drop(&mut self) {
        self.context.discard(DroppedResource::Guard {
            block: self.block,
            token: self.token,
        });
    }
}

impl<'a> CallState<'a> {
    /// Copies a span of host or shared memory into `to`, which has the same length.
    pub(crate) async fn read_host(
        &self,
        device: DeviceId,
        span: Span,
        to: &mut [u8],
    ) -> Result<()> {
        let mode = Mode::Read;
        // SAFETY: no reference is made from the view.
        let view = unsafe { self.host_view(device, Access { span, mode }, true) }.await?;
        // SAFETY: the view keeps its bytes alive, and its claim refuses writers.
        unsafe { RawBytes::new(view.bytes) }.copy_to(0, to);
        Ok(())
    }

    /// Overwrites a span of host or shared memory with `from`, which has the same length.
    pub(crate) async fn write_host(&self, device: DeviceId, span: Span, from: &[u8]) -> Result<()> {
        let mode = Mode::Overwrite;
        // SAFETY: no reference is made from the view.
        let view = unsafe { self.host_view(device, Access { span, mode }, true) }.await?;
        // SAFETY: the view keeps its bytes alive, and its claim refuses all other uses.
        unsafe { copy_into(view.bytes, from) };
        Ok(())
    }

    /// Claims a span of host or shared memory, and waits until the host can use it. With
    /// [`Mode::Overwrite`], the caller must write every byte before it awaits anything or drops the
    /// view.
    ///
    /// # Safety
    /// With `may_use_pages`, the view may point to pages that a worker can write. Its bytes may
    /// then be borrowed only if the worker is trusted to leave a claimed range alone.
    pub(crate) async unsafe fn host_view(
        &self,
        device: DeviceId,
        access: Access,
        may_use_pages: bool,
    ) -> Result<HostView<'a>> {
        let Access { span, mode } = access;
        let internal_stream = self.internal_stream(device).await?;
        self.session.wait_for_room().await;
        let claim = self
            .lock()?
            .claim(device, internal_stream, access, may_use_pages)?;
        let active_claim = ActiveClaim {
            context: self.context,
            block: span.allocation,
            token: claim.token,
        };
        self.wait_for_hazards(&claim.hazards).await?;

        let may_be_poisoned = match &claim.pages {
            Some(pages) => pages.file().has_poison(),
            // With a mirror and no pages, a download reports poison and an upload clears it.
            None => claim.mirror.is_none(),
        };
        if may_be_poisoned && mode == Mode::Overwrite {
            self.session.post(&Command::ClearPoison(span))?;
        } else if may_be_poisoned && claim.pages.is_some() {
            // On the other routes, `map` or the download checks this.
            let check = request::CheckPoison { span };
            self.session.request(check, self.wait_mode).await?;
        }
        match (&claim.mirror, &claim.pages) {
            // SAFETY: both are the block's, and its earlier writers have finished.
            (Some(mirror), Some(pages)) => unsafe { self.copy_stale(span, mirror, pages) }?,
            (Some(_), None) if mode != Mode::Overwrite => {
                self.download_stale(internal_stream, span).await?;
            }
            _ => {}
        }

        let mut locked = self.lock()?;
        let mut bytes = match (&claim.mirror, &claim.pages) {
            (Some(mirror), _) => mirror.pointer(&span.range()),
            (None, Some(pages)) => pages.pointer(&span.range()),
            (None, None) => {
                let start = self.session.map(span)?.ok_or_else(unexpected_reply)?;
                NonNull::slice_from_raw_parts(start, span.len as usize)
            }
        };
        let attempt = fail_flag_of_attempt(self.context.runtime.key());
        if mode != Mode::Read {
            locked.note_host_write(access, &claim, attempt.clone());
        }
        drop(locked);
        let mut mirror = claim.mirror;
        if claim.migrates_as_a_whole && mirror.is_none() {
            // SAFETY: `bytes` is mapped and not empty. Earlier writers have finished, and the claim
            // refuses later ones.
            mirror = unless_process_is_exiting(|| unsafe { bring_to_host(bytes, mode) })?;
            bytes = (mirror.as_ref()).map_or(bytes, |it| it.pointer(&(0..span.len)));
        }
        Ok(HostView {
            claim: active_claim,
            attempt,
            access,
            bytes,
            mirror,
            pages: claim.pages,
            session: Arc::clone(&self.session),
        })
    }

    /// Waits for the earlier work on a block. If that is one point, as after a launch, this takes the
    /// fast path of a wait.
    async fn wait_for_hazards(&self, hazards: &[Point]) -> Result<()> {
        if hazards.is_empty() {
            return Ok(());
        }
        let _profile_timer = self.profile("wait", || "the work that uses a buffer".into());
        let waits: SmallVec<[_; 4]> = {
            let mut locked = self.lock()?;
            if let &[point] = hazards
                && !locked.is_synchronized(point)
                && let Some(timeline) = locked.timeline(point.timeline).handle.upgrade()
            {
                drop(locked);
                let wait = self.spin_or_start_wait(&timeline.progress, point)?;
                wait.into_iter().collect()
            } else {
                hazards
                    .iter()
                    .filter_map(|&it| locked.start_wait(it))
                    .collect()
            }
        };
        for wait in waits {
            let outcome = wait.outcome();
            self.session.await_reply(outcome, self.wait_mode).await?;
        }
        Ok(())
    }
}

/// Migrates shared memory to the host, so that its slice can be passed even to a system call.
/// Returns a copy if the guard has to point to that instead.
///
/// While such memory is on the device, the driver protects the host's pages. A page fault in user
/// code migrates them back, but a system call just fails with `EFAULT`. For a write guard, reading
/// one byte is enough. A read guard gets a copy, because the device may read the buffer at the same
/// time, which would migrate the pages away again.
///
/// # Safety
/// `bytes` must be valid for reads and not empty, and nothing may write to it during the call.
unsafe fn bring_to_host(bytes: NonNull<[u8]>, mode: Mode) -> Result<Option<Arc<Mirror>>> {
    let _migration = lock_migration();
    if mode != Mode::Read {
        // SAFETY: the caller guarantees that the first byte can be read.
        unsafe { bytes.cast::<u8>().read_volatile() };
        return Ok(None);
    }
    let copy = Mirror::new(bytes.len())?;
    let mut to = copy.pointer(&(0..bytes.len() as u64));
    // SAFETY: the mirror is new, so this is the only reference to it. The caller guarantees that
    // `bytes` can be read.
    unsafe { to.as_mut().copy_from_slice(bytes.as_ref()) };
    Ok(Some(Arc::new(copy)))
}
