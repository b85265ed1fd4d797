//! Guards: access from the host to host and shared buffers.
//!
//! A guard first *claims* its range, after which conflicting work and guards are refused. It then
//! waits for earlier work on the block.
//!
//! If the driver runs in this process, the guard normally points to the driver's memory. With a
//! worker, it points to a [`Mirror`], which is a copy in the application. A range of the mirror is
//! *stale* after the device has written it, and *dirty* after the host has. A new guard downloads
//! the stale ranges that it covers, and a submission uploads the dirty ranges that it uses.

#![allow(unsafe_code, reason = "guards make references from raw pointers")]

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::attempt::fate_of_attempt;
use super::block::{Accessor, Contents, span_of};
use super::claims::Claims;
use super::mirror::Mirror;
use super::{CallState, ContextShared, DroppedResource, LockedContext, Session, SharedWait};
use crate::backend::while_driver_is_loaded;
use crate::protocol::{Access, CHUNK, Memory, Mode, Op, lock_migration};
use crate::types::{BufferLabel, DeviceId, Error, Id, RangeMap, Result, Span};

/// The claims on one block, and its mirror if it has one.
#[derive(Debug)]
pub(super) struct HostState {
    claims: Claims,
    /// Whether the driver migrates the allocation as a whole. If so, the device can't use any part
    /// of it while a guard exists, unless both only read.
    migrates_as_a_whole: bool,
    mirror: Option<Arc<Mirror>>,
    /// The ranges in which the mirror is out of date. A guard is returned to the user only after
    /// its range has been refreshed, so no such guard covers any of these.
    stale: RangeMap<()>,
    /// The ranges of the mirror that the host has written, and that have not been uploaded yet.
    dirty: RangeMap<()>,
}

/// The memory behind a guard: a claimed range that the device has finished with.
#[derive(Debug)]
pub(crate) struct HostView<'a> {
    _claim: ClaimGuard<'a>,
    bytes: NonNull<[u8]>,
    writable: bool,
    /// Keeps `bytes` valid through a recovery. A failed session frees no mapped memory while it is
    /// alive.
    _owner: (Arc<Session>, Option<Arc<Mirror>>),
}

// SAFETY: `bytes` is used like a `&[u8]` or a `&mut [u8]`, and the other fields are `Send` and
// `Sync`.
unsafe impl Send for HostView<'_> {}
// SAFETY: as above.
unsafe impl Sync for HostView<'_> {}

impl HostView<'_> {
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is initialised. The buffer that the guard borrows and `_owner` keep it
        // alive. Earlier writers have finished, and the claim refuses later ones.
        unsafe { self.bytes.as_ref() }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.writable);
        // SAFETY: as in `bytes`. A write guard has also waited for earlier readers, and its claim
        // refuses later ones.
        unsafe { self.bytes.as_mut() }
    }
}

/// Ends a claim when it is dropped. If it is leaked, the claim lasts as long as the buffer.
#[derive(Debug)]
struct ClaimGuard<'a> {
    shared: &'a ContextShared,
    block: Id,
    token: u64,
}

impl Drop for ClaimGuard<'_> {
    fn drop(&mut self) {
        self.shared.discard(DroppedResource::Guard {
            block: self.block,
            token: self.token,
        });
    }
}

impl HostState {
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
        let problem = format!(
            "{accessor} would {} bytes {range:?} of {label} while a `{}` guard holds bytes {claimed:?}",
            operation(mode),
            operation(claim_mode)
        );
        Err(Error::Borrowed { problem })
    }

    pub(super) fn note_device_write(&mut self, range: Range<u64>) {
        if self.mirror.is_some() {
            self.stale.add(range);
        }
    }

    /// The tokens and ranges of the claims whose guards may still write.
    pub(super) fn writable(&self) -> impl Iterator<Item = (u64, Range<u64>)> {
        self.claims.writable()
    }
}

impl Contents {
    /// The first dirty part of `span`, limited to one chunk.
    pub(super) fn first_dirty(&self, span: Span) -> Option<Span> {
        let (range, ()) = self.host.as_ref()?.dirty.first_in(span.range())?;
        let end = range.end.min(range.start + CHUNK as u64);
        Some(span_of(span.memory, range.start..end))
    }
}

impl<'a> CallState<'a> {
    /// Claims a span of host or shared memory for reading or updating, and waits until the host can
    /// use it.
    pub(crate) async fn host_view(&self, device: DeviceId, access: Access) -> Result<HostView<'a>> {
        let Access { span, mode } = access;
        let internal_stream = self.internal_stream(device).await?;
        self.session.wait_for_room().await;
        let (token, mut mirror, earlier) = self.lock()?.claim(device, internal_stream, access)?;
        let claim = ClaimGuard {
            shared: self.shared,
            block: span.memory,
            token,
        };
        for reply in earlier {
            reply.outcome().await?;
        }
        if mirror.is_some() {
            self.download_stale(internal_stream, span).await?;
        }
        let mut locked = self.lock()?;
        let is_migrated = locked.host(span.memory).migrates_as_a_whole;
        let mut bytes = match (&mirror, self.session.map(span)?) {
            (Some(mirror), _) => mirror.pointer(&span.range()),
            (None, Some(start)) => NonNull::slice_from_raw_parts(start, span.len as usize),
            (None, None) => return Err(super::session::unexpected_reply()),
        };
        if mode != Mode::Read {
            let contents = &mut locked.block(span.memory).contents;
            contents.saved.note_change(span.range());
            let host = locked.host(span.memory);
            host.claims
                .note_written(token, fate_of_attempt(self.shared.runtime.key()));
            if mirror.is_some() {
                host.dirty.add(span.range());
            }
        }
        drop(locked);
        if is_migrated && mirror.is_none() {
            // SAFETY: `bytes` is mapped and not empty. Earlier writers have finished, and the claim
            // refuses later ones.
            mirror = while_driver_is_loaded(|| unsafe { bring_to_host(bytes, mode) })?;
            bytes = mirror
                .as_ref()
                .map_or(bytes, |it| it.pointer(&(0..span.len)));
        }
        let owner = (Arc::clone(&self.session), mirror);
        Ok(HostView {
            _claim: claim,
            bytes,
            writable: mode != Mode::Read,
            _owner: owner,
        })
    }

    /// Brings the mirror of a claimed span up to date.
    async fn download_stale(&self, internal_stream: Id, span: Span) -> Result<()> {
        let stale: Vec<_> = self
            .lock()?
            .host(span.memory)
            .stale
            .parts(span.range())
            .map(|(it, ())| it)
            .collect();
        for range in stale {
            let part = span_of(span.memory, range);
            let store = |at: usize, bytes: &[u8]| {
                self.lock()?
                    .host(span.memory)
                    .refresh(part.offset + at as u64, bytes);
                Ok(())
            };
            self.download(internal_stream, part, true, store).await?;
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

impl HostState {
    /// Copies downloaded bytes into the mirror at `offset`, but only where it is still stale.
    /// Another read guard may have refreshed a part already, and the user may be reading that part.
    fn refresh(&mut self, offset: u64, bytes: &[u8]) {
        let Some(mirror) = &self.mirror else { return };
        let range = offset..offset + bytes.len() as u64;
        for (part, ()) in self.stale.parts(range.clone()) {
            let source = &bytes[(part.start - offset) as usize..(part.end - offset) as usize];
            // SAFETY: the mirror is alive, and no guard covers a stale range. Every other use of
            // the mirror holds the context's lock, and `&mut self` proves that this thread has it.
            unsafe { mirror.pointer(&part).as_mut() }.copy_from_slice(source);
        }
        self.stale.remove(range);
    }
}

impl LockedContext<'_> {
    fn host(&mut self, block: Id) -> &mut HostState {
        self.block(block)
            .contents
            .host
            .as_mut()
            .expect("a block with a claim has host state")
    }

    /// Claims a span. Returns the claim's token, the block's mirror if it has one, and the waits
    /// for earlier work that the caller has to await.
    #[allow(clippy::type_complexity, reason = "the tuple has only one caller")]
    fn claim(
        &mut self,
        device: DeviceId,
        internal_stream: Id,
        access: Access,
    ) -> Result<(u64, Option<Arc<Mirror>>, Vec<Arc<SharedWait>>)> {
        let Access { span, mode } = access;
        let in_process = self.session.is_in_process();
        let is_concurrent = self.shared.properties(device).concurrent_shared_access;
        self.seq += 1;
        let token = self.seq;
        let block = self.block(span.memory);
        let contents = &mut block.contents;
        contents.check_guards(access, Accessor::Guard)?;
        contents.check_lost(access)?;
        if contents.host.is_none() {
            let mirror = (!in_process)
                .then(|| Mirror::new(contents.len as usize))
                .transpose()?;
            let mut stale = RangeMap::default();
            // Until its first use a buffer is all zeros, and so is a new mirror.
            if mirror.is_some() && !contents.needs_zeroing {
                stale.add(0..contents.len);
            }
            contents.host = Some(Box::new(HostState {
                claims: Claims::default(),
                migrates_as_a_whole: block.class.memory == Memory::Shared && !is_concurrent,
                mirror: mirror.map(Arc::new),
                stale,
                dirty: RangeMap::default(),
            }));
        }
        if in_process {
            self.zero(internal_stream, span.memory);
        }
        let host = self.host(span.memory);
        host.claims.insert(token, span.range(), mode);
        let mirror = host.mirror.clone();
        let hazards: Vec<_> = self.block(span.memory).uses.hazards(mode).collect();
        let waits = hazards
            .into_iter()
            .filter_map(|point| self.start_wait(point));
        Ok((token, mirror, waits.collect()))
    }

    pub(super) fn end_claim(&mut self, block: Id, token: u64) {
        self.block(block).contents.outdated_guards.remove(&token);
        // The host state is missing if a recovery has already ended all claims.
        if let Some(host) = &mut self.block(block).contents.host {
            host.claims.remove(token);
        }
    }

    /// Uploads one dirty chunk, for work on `timeline` that has passed its check against the
    /// guards. If the staging memory is full, it uploads nothing, and returns the reply to await
    /// first.
    pub(super) fn upload_dirty(&mut self, timeline: Id, to: Span) -> Option<Arc<SharedWait>> {
        let stream = self.stream_for_internal_work(timeline, to.memory);
        // A launch that waits for a promise must not block, so it ignores the limit on staging
        // memory. The buffer's size still bounds how much is held for it.
        if !self.is_behind_promise(timeline)
            && !self.is_behind_promise(stream)
            && let Some(reply) = self.reserve_staging(stream, to.len)
        {
            return Some(reply);
        }
        self.zero(stream, to.memory);
        let host = self.host(to.memory);
        host.dirty.remove(to.range());
        let mirror = host.mirror.clone()?;
        // SAFETY: the work that uses this span passed its check while this lock was held, so no
        // write guard covers the span. `refresh`, the only other writer, needs the lock too.
        let bytes = unsafe { mirror.pointer(&to.range()).as_ref() };
        self.post_internal(stream, Op::Upload { to, bytes });
        None
    }
}
