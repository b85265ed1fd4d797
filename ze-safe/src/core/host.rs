//! The host's access to host and shared memory.
//!
//! A guard first claims its range, after which conflicting work is refused, and then waits for the
//! work that came before. In this process it shows the driver's memory. With a worker it shows a
//! [`Mirror`], in which a range is *stale* after the device has written it and *dirty* after the
//! host has. A guard fetches what is stale; a submission flushes what is dirty.

#![allow(unsafe_code, reason = "this is where the host's references are made")]

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::block::Accessor;
use super::mirror::Mirror;
use super::{CallState, ContextShared, DroppedResource, LockedContext};
use crate::core::{ReplyFuture, Session};
use crate::protocol::{Access, CHUNK, Memory, Mode, Op, lock_migration};
use crate::types::{DeviceId, Error, Id, RangeMap, Result, Span, overlap};

#[derive(Debug)]
pub(super) struct HostState {
    claims: Vec<Claim>,
    /// The driver migrates the allocation as a whole, so the device can't use any of it beside a
    /// guard, unless both only read.
    indivisible: bool,
    mirror: Option<Arc<Mirror>>,
    /// No guard that has been handed out covers any of this.
    stale: RangeMap<()>,
    dirty: RangeMap<()>,
}

#[derive(Debug)]
struct Claim {
    token: u64,
    range: Range<u64>,
    mode: Mode,
}

/// A claim on memory that the device has finished with.
#[derive(Debug)]
pub(crate) struct HostView<'a> {
    _ticket: Ticket<'a>,
    bytes: NonNull<[u8]>,
    writable: bool,
    /// What keeps `bytes` alive through a recovery. A session that has failed frees nothing.
    _owner: (Arc<Session>, Option<Arc<Mirror>>),
}

// SAFETY: it acts as a `&[u8]` or a `&mut [u8]`, and the rest of it is `Send` and `Sync`.
unsafe impl Send for HostView<'_> {}
// SAFETY: as above.
unsafe impl Sync for HostView<'_> {}

impl HostView<'_> {
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is initialised, and alive as long as the buffer that the guard borrows
        // and `_owner`. Earlier writers have finished, and the claim refuses later ones.
        unsafe { self.bytes.as_ref() }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.writable);
        // SAFETY: as in `bytes`; a claim to write has waited for readers and refuses them too.
        unsafe { self.bytes.as_mut() }
    }
}

/// Ends a claim when dropped. If it is forgotten, the claim lasts as long as the buffer.
#[derive(Debug)]
struct Ticket<'a> {
    shared: &'a ContextShared,
    block: Id,
    token: u64,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.shared.discard(DroppedResource::Guard {
            block: self.block,
            token: self.token,
        });
    }
}

impl HostState {
    pub(super) fn check(&self, range: Range<u64>, mode: Mode, who: Accessor) -> Result<()> {
        let anywhere = self.indivisible && who == Accessor::Work;
        let conflicts = |claim: &&Claim| {
            (claim.mode != Mode::Read || mode != Mode::Read)
                && (anywhere || overlap(&claim.range, &range))
        };
        let Some(claim) = self.claims.iter().find(conflicts) else {
            return Ok(());
        };
        let operation = |mode| if mode == Mode::Read { "read" } else { "write" };
        let who = if who == Accessor::Guard {
            "a guard"
        } else {
            "work"
        };
        let problem = format!(
            "{who} would {} bytes {range:?} of a buffer while a `{}` guard holds bytes {:?}",
            operation(mode),
            operation(claim.mode),
            claim.range
        );
        Err(Error::Borrowed { problem })
    }

    pub(super) fn note_device_write(&mut self, range: Range<u64>) {
        if self.mirror.is_some() {
            self.stale.add(range);
        }
    }

    /// The next chunk of `span` to flush.
    pub(super) fn first_dirty(&self, span: Span) -> Option<Span> {
        let (range, ()) = self.dirty.first_in(span.range())?;
        Some(Span {
            offset: range.start,
            len: (range.end - range.start).min(CHUNK as u64),
            ..span
        })
    }

    /// The ranges that live guards may still write to.
    pub(super) fn writable(&self) -> impl Iterator<Item = Range<u64>> {
        self.claims
            .iter()
            .filter(|claim| claim.mode != Mode::Read)
            .map(|claim| claim.range.clone())
    }
}

impl<'a> CallState<'a> {
    /// Claims a span of host or shared memory for reading or updating, and waits until it is ready.
    pub(crate) async fn host_view(&self, device: DeviceId, access: Access) -> Result<HostView<'a>> {
        let Access { span, mode } = access;
        let internal_stream = self.internal_stream(device).await?;
        self.session.wait_for_room().await;
        let (token, mut mirror, earlier) = self.lock()?.claim(device, internal_stream, access)?;
        let ticket = Ticket {
            shared: self.shared,
            block: span.memory,
            token,
        };
        for answer in earlier {
            answer.await?;
        }
        if mirror.is_some() {
            self.fetch(internal_stream, span).await?;
        }
        let mut locked = self.lock()?;
        let is_migrated = locked.host(span.memory).indivisible;
        let mut bytes = match (&mirror, self.session.map(span)?) {
            (Some(mirror), _) => mirror.pointer(&span.range()),
            (None, Some(start)) => NonNull::slice_from_raw_parts(start, span.len as usize),
            (None, None) => return Err(super::session::unexpected_reply()),
        };
        if mode != Mode::Read {
            let contents = &mut locked.block(span.memory).contents;
            contents.saves.note_change(span.range());
            if let Some(host) = contents.host.as_mut().filter(|_| mirror.is_some()) {
                host.dirty.add(span.range());
            }
        }
        drop(locked);
        if is_migrated && mirror.is_none() {
            // SAFETY: the span is not empty, the device has finished with it, and the claim keeps
            // writers away.
            mirror = unsafe { bring_to_host(bytes, mode) }?;
            bytes = mirror
                .as_ref()
                .map_or(bytes, |it| it.pointer(&(0..span.len)));
        }
        let owner = (Arc::clone(&self.session), mirror);
        Ok(HostView {
            _ticket: ticket,
            bytes,
            writable: mode != Mode::Read,
            _owner: owner,
        })
    }

    /// Brings the mirror of a claimed span up to date.
    async fn fetch(&self, internal_stream: Id, span: Span) -> Result<()> {
        let stale: Vec<_> = self
            .lock()?
            .host(span.memory)
            .stale
            .parts(span.range())
            .map(|(it, ())| it)
            .collect();
        for range in stale {
            let part = Span {
                offset: range.start,
                len: range.end - range.start,
                ..span
            };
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

/// Makes shared memory that the driver migrates fit for any use of a slice, system calls included.
/// Returns a copy to show in its place, if one is needed.
///
/// While such memory is on the device, the host's pages are protected. Only a fault in user code brings
/// them back, whereas a system call fails with `EFAULT`. One touch is enough for a write guard. Work
/// may read beside a read guard, and would take the pages away again, so that guard gets a copy.
///
/// # Safety
/// `bytes` is live, not empty, and not being written.
unsafe fn bring_to_host(bytes: NonNull<[u8]>, mode: Mode) -> Result<Option<Arc<Mirror>>> {
    let _migration = lock_migration();
    if mode != Mode::Read {
        // SAFETY: the first byte can be read, by the caller's promise.
        unsafe { bytes.cast::<u8>().read_volatile() };
        return Ok(None);
    }
    let copy = Mirror::new(bytes.len())?;
    let mut to = copy.pointer(&(0..bytes.len() as u64));
    // SAFETY: nobody else has the new mirror, and `bytes` can be read by the caller's promise.
    unsafe { to.as_mut().copy_from_slice(bytes.as_ref()) };
    Ok(Some(Arc::new(copy)))
}

impl HostState {
    /// Stores those of the device's bytes from `offset` on that are still stale. Another reader
    /// may have fetched some already, and be looking at them.
    fn refresh(&mut self, offset: u64, bytes: &[u8]) {
        let Some(mirror) = &self.mirror else { return };
        let range = offset..offset + bytes.len() as u64;
        for (part, ()) in self.stale.parts(range.clone()) {
            let source = &bytes[(part.start - offset) as usize..(part.end - offset) as usize];
            // SAFETY: the mirror is alive, no guard shows a stale range, and all other use of the
            // mirror is under the context's lock, which `&mut self` stands for.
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
            .expect("a claim is on the block")
    }

    /// Returns the claim's token, the mirror if there is one, and the work to wait for.
    #[allow(clippy::type_complexity, reason = "three results with one user")]
    fn claim(
        &mut self,
        device: DeviceId,
        internal_stream: Id,
        access: Access,
    ) -> Result<(u64, Option<Arc<Mirror>>, Vec<ReplyFuture<()>>)> {
        let Access { span, mode } = access;
        let in_process = self.session.is_in_process();
        let is_concurrent = self.shared.properties(device).concurrent_shared_access;
        self.seq += 1;
        let token = self.seq;
        let block = self.block(span.memory);
        let contents = &mut block.contents;
        contents.check(access, Accessor::Guard)?;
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
                claims: Vec::new(),
                indivisible: block.class.memory == Memory::Shared && !is_concurrent,
                mirror: mirror.map(Arc::new),
                stale,
                dirty: RangeMap::default(),
            }));
        }
        if in_process {
            self.zero(internal_stream, span.memory);
        }
        let host = self.host(span.memory);
        host.claims.push(Claim {
            token,
            range: span.range(),
            mode,
        });
        let mirror = host.mirror.clone();
        let hazards: Vec<_> = self.block(span.memory).uses.hazards(mode).collect();
        Ok((
            token,
            mirror,
            hazards
                .into_iter()
                .filter_map(|point| self.watch(point))
                .collect(),
        ))
    }

    pub(super) fn end_borrow(&mut self, block: Id, token: u64) {
        // A recovery ends all claims.
        if let Some(host) = &mut self.block(block).contents.host {
            host.claims.retain(|claim| claim.token != token);
        }
    }

    /// Uploads a dirty chunk for work on `timeline` that has been checked against the guards, or
    /// gives what to wait for first.
    pub(super) fn flush(&mut self, timeline: Id, to: Span) -> Option<ReplyFuture<()>> {
        let stream = self.stream_for(timeline);
        // A launch behind a promise must not block. The buffer's size bounds what is held for it.
        if !self.is_behind_promise(timeline)
            && !self.is_behind_promise(stream)
            && let Some(answer) = self.reserve_staging(stream, to.len)
        {
            return Some(answer);
        }
        self.zero(stream, to.memory);
        let host = self.host(to.memory);
        host.dirty.remove(to.range());
        let mirror = host.mirror.clone()?;
        // SAFETY: the work that needs this span passed its check under this same lock, so no guard
        // can write to it. `refresh` needs the lock too.
        let bytes = unsafe { mirror.pointer(&to.range()).as_ref() };
        self.housekeep(stream, Op::Upload { to, bytes });
        None
    }
}
