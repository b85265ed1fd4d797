//! Guards, through which the host reads and writes host and shared buffers in place.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use bytemuck::Pod;

use super::Buffer;
use super::memory::HostVisible;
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
        let call = context.shared.call(wait_mode);
        let view = match self.view.span() {
            Some(span) => Some(
                call.host_view(context.device.id, Access { span, mode })
                    .await?,
            ),
            None => call.check().map(|()| None)?,
        };
        let empty = view.is_none().then(|| bytemuck::zeroed_vec(self.len));
        Ok(ReadGuard {
            view,
            empty: empty.unwrap_or_default(),
        })
    }
}

/// The host's read access to a buffer's elements, from [`Buffer::read`]. It dereferences to `[T]`.
///
/// While the guard lives, work that would write those elements is rejected with
/// [`Error::Borrowed`](crate::Error::Borrowed). A guard never makes work wait.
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
/// sees the changes.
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
