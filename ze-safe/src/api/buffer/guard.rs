//! Guards, through which the host reads and writes host and shared buffers in place.

#![allow(
    unsafe_code,
    reason = "lending pages that a worker can write is unsafe"
)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytemuck::Pod;

use super::Buffer;
use super::memory::{Host, HostVisible};
use crate::core::{HostView, block_on, block_on_timeout};
use crate::protocol::{Access, Mode, WaitMode};
use crate::types::Result;

impl<T: Pod, M: HostVisible> Buffer<T, M> {
    /// Waits for the work that writes the buffer, and returns a guard through which the host can
    /// read the elements in place. To lock only some elements, call this on a [slice](Self::slice).
    ///
    /// To copy the elements out of any kind of buffer, use [`Stream::read`](crate::Stream::read)
    /// instead.
    ///
    /// # Cost
    /// With the driver in this process, nothing is copied, unless the driver migrates the buffer.
    /// With a worker, the guard points to a private copy, and first refreshes the elements that work
    /// may have written since. That is one `memcpy` for a host buffer, and a download for a shared
    /// buffer. For a few elements, use a slice or [`read_at`](Self::read_at).
    ///
    /// # Errors
    /// [`Error::Borrowed`](crate::Error::Borrowed) if a live [`WriteGuard`] covers any of the
    /// elements, or the failure of work that should have written them.
    pub fn read(&self) -> Result<ReadGuard<'_, T>> {
        block_on(|wait_mode| self.guard(Mode::Read, wait_mode))
    }

    /// [`read`](Self::read), with [`Error::Timeout`](crate::Error::Timeout) after `timeout`.
    pub fn read_timeout(&self, timeout: Duration) -> Result<ReadGuard<'_, T>> {
        block_on_timeout(timeout, |wait_mode| self.guard(Mode::Read, wait_mode))
    }

    /// [`read`](Self::read) as a future.
    pub async fn read_async(&self) -> Result<ReadGuard<'_, T>> {
        self.guard(Mode::Read, WaitMode::Async).await
    }

    /// Waits for all work that uses the buffer, and returns a guard through which the host can
    /// change the elements in place.
    ///
    /// [`Stream::write`](crate::Stream::write) is different: it copies a slice into any kind of
    /// buffer in stream order, and doesn't make the host wait for the work that uses the buffer.
    ///
    /// # Cost
    /// As for [`read`](Self::read). With a worker, all the guard's elements are then copied back,
    /// whether or not they were changed. For a host buffer, that is a second `memcpy` when the guard
    /// is dropped. For a shared buffer, it is an upload when work next uses them. For a few
    /// elements, use a slice or [`write_at`](Self::write_at).
    ///
    /// # Errors
    /// [`Error::Borrowed`](crate::Error::Borrowed) if any other guard covers any of the elements,
    /// or the failure of work that should have written them. The guard exposes the old contents, so
    /// this also fails if they were [lost](crate::Error::ContentsLost). Use
    /// [`Stream::write`](crate::Stream::write) to replace lost contents.
    pub fn write(&self) -> Result<WriteGuard<'_, T>> {
        block_on(|wait_mode| self.guard(Mode::Update, wait_mode)).map(WriteGuard)
    }

    /// [`write`](Self::write), with [`Error::Timeout`](crate::Error::Timeout) after `timeout`.
    pub fn write_timeout(&self, timeout: Duration) -> Result<WriteGuard<'_, T>> {
        block_on_timeout(timeout, |wait_mode| self.guard(Mode::Update, wait_mode)).map(WriteGuard)
    }

    /// [`write`](Self::write) as a future.
    pub async fn write_async(&self) -> Result<WriteGuard<'_, T>> {
        self.guard(Mode::Update, WaitMode::Async)
            .await
            .map(WriteGuard)
    }

    async fn guard(&self, mode: Mode, wait_mode: WaitMode) -> Result<ReadGuard<'_, T>> {
        let context = self.context();
        let call = context.shared.begin_call(wait_mode);
        let in_place = self.view.allocation.lends_pages.load(Ordering::Relaxed);
        let view = match self.view.span() {
            Some(span) => {
                let (device, access) = (context.device.id, Access { span, mode });
                // SAFETY: only `lend_pages` sets `in_place`, and its caller trusts the worker.
                Some(unsafe { call.host_view(device, access, in_place) }.await?)
            }
            None => call.check().map(|()| None)?,
        };
        let empty = view.is_none().then(|| bytemuck::zeroed_vec(self.len));
        Ok(ReadGuard {
            view,
            empty: empty.unwrap_or_default(),
        })
    }
}

impl<T> Buffer<T, Host> {
    /// Makes later guards point to the pages that the worker's driver uses, and not to a private
    /// copy. This applies to the whole buffer, with all its clones, slices and casts, and lasts
    /// through recoveries. With the driver in this process it changes nothing.
    ///
    /// # Cost
    /// A guard then copies nothing, whatever its length. It still points to a copy if the buffer's
    /// pages could not be shared, for example because the driver refused them.
    ///
    /// # Safety
    /// The worker can write those pages at any time, so you give up isolation for this buffer. While
    /// a guard lives, nothing else may write its elements. The library refuses work that declares
    /// such a write, but you must trust the driver, and every kernel and raw function of the runtime
    /// to stay within its arguments. A forked child must not use a guard that it has inherited.
    pub unsafe fn lend_pages(&self) {
        let lends_pages = &self.view.allocation.lends_pages;
        lends_pages.store(true, Ordering::Relaxed);
    }
}

/// The host's read access to a buffer's elements, from [`Buffer::read`]. It dereferences to `[T]`.
///
/// While the guard lives, work that would write those elements is rejected with
/// [`Error::Borrowed`](crate::Error::Borrowed). A guard never makes work wait.
///
/// A [recovery](crate::Runtime::recover) detaches the guard from its buffer. It then keeps showing
/// the old values, and rejects nothing.
#[must_use]
pub struct ReadGuard<'a, T> {
    view: Option<HostView<'a>>,
    /// The elements, if they take no bytes and so have no `view`: either there are none, or `T` is
    /// zero-sized.
    empty: Vec<T>,
}

/// The host's write access to a buffer's elements, from [`Buffer::write`]. It dereferences to
/// `[T]`.
///
/// While the guard lives, work that would use those elements is rejected with
/// [`Error::Borrowed`](crate::Error::Borrowed). Work that is submitted after it has been dropped
/// sees the changes. Neither holds after a [recovery](crate::Runtime::recover), which detaches the
/// guard from its buffer.
#[must_use]
pub struct WriteGuard<'a, T>(ReadGuard<'a, T>);

impl<T: Pod> Deref for ReadGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.view
            .as_ref()
            .map_or(&self.empty, |view| bytemuck::cast_slice(view.bytes()))
    }
}

impl<T: Pod> Deref for WriteGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Pod> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let ReadGuard { view, empty, .. } = &mut self.0;
        view.as_mut()
            .map_or(empty, |view| bytemuck::cast_slice_mut(view.bytes_mut()))
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for ReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
