//! The host's view of host and shared buffers.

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
    /// Waits for the work that writes the buffer, and lends its elements to the host. For a part of
    /// it, call this on a [slice](Self::slice).
    ///
    /// # Errors
    /// [`Error::Borrowed`](crate::Error::Borrowed) if a [`WriteGuard`] has any of them, or the
    /// failure of work that should have written them.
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

    /// Waits for all work that uses the buffer, and lends its elements to the host for changing.
    ///
    /// # Errors
    /// As for [`read`](Self::read), with any other guard. The guard shows the old contents, so it
    /// can't replace lost ones: [`Stream::write`](crate::Stream::write) does.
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

/// A buffer's elements, lent to the host for reading.
///
/// While it lives, work that would write them is refused with
/// [`Error::Borrowed`](crate::Error::Borrowed). It never makes anything wait.
#[must_use]
pub struct ReadGuard<'a, T> {
    view: Option<HostView<'a>>,
    /// The elements if they have no bytes: there are none, or their size is zero.
    empty: Vec<T>,
}

/// A buffer's elements, lent to the host for changing.
///
/// While it lives, work that would use them is refused with
/// [`Error::Borrowed`](crate::Error::Borrowed). Later work sees the changes.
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
