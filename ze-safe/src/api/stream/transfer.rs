//! Copies between the application's memory and buffers.

use std::time::Duration;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Stream;
use crate::api::Buffer;
use crate::api::buffer::{AsView, View};
use crate::api::memory::Memory;
use crate::api::steps::check_lengths;
use crate::core::{RawBytes, block_on, block_on_timeout};
use crate::protocol::WaitMode;
use crate::types::{Error, Result};

impl Stream {
    /// Copies `data` into a new device buffer.
    #[doc(alias = "clone_htod", alias = "htod")]
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        block_on(|wait_mode| self.upload_impl(data, wait_mode))
    }

    /// [`upload`](Self::upload), with [`Error::Timeout`] after `timeout`.
    pub fn upload_timeout<T: Pod>(&self, data: &[T], timeout: Duration) -> Result<Buffer<T>> {
        block_on_timeout(timeout, |wait_mode| self.upload_impl(data, wait_mode))
    }

    /// [`upload`](Self::upload) as a future.
    pub async fn upload_async<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        self.upload_impl(data, WaitMode::Async).await
    }

    /// Copies `data` into a buffer of the same length, in stream order. The buffer can be in any
    /// kind of memory.
    ///
    /// `data` has been copied when this returns, so you can reuse it at once. This waits for the
    /// device if the stream has reached its limit on uploads in flight, which is at least 12 MiB
    /// and at most 24 MiB. It also waits if there is no [room for more work](Self::ready).
    ///
    /// [`Buffer::write`] is different: it takes no slice, but waits until a host or shared buffer
    /// is idle, and lets the host change the elements in place. That exposes the old contents, so
    /// it fails if they are [lost](Error::ContentsLost), whereas this method replaces them.
    pub fn write<T: Pod>(&self, buffer: &Buffer<T, impl Memory>, data: &[T]) -> Result<()> {
        block_on(|wait_mode| self.write_impl(buffer, data, wait_mode))
    }

    /// [`write`](Self::write), with [`Error::Timeout`] after `timeout`. The buffer is then either
    /// unchanged, or reading its unwritten part gives [`Error::ContentsLost`].
    pub fn write_timeout<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        data: &[T],
        timeout: Duration,
    ) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| {
            self.write_impl(buffer, data, wait_mode)
        })
    }

    /// [`write`](Self::write) as a future. If the future is dropped, the buffer is either unchanged,
    /// or reading its unwritten part gives [`Error::ContentsLost`].
    pub async fn write_async<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        data: &[T],
    ) -> Result<()> {
        self.write_impl(buffer, data, WaitMode::Async).await
    }

    /// Copies a buffer's elements into a new `Vec`, after waiting for this stream's work and for
    /// any other work that writes the buffer.
    ///
    /// # Errors
    /// The failure of the stream or of work that should have written the buffer, or
    /// [`Error::ContentsLost`] after a recovery.
    #[doc(alias = "clone_dtoh", alias = "dtoh")]
    pub fn download<T: Pod>(&self, buffer: &Buffer<T, impl Memory>) -> Result<Vec<T>> {
        block_on(|wait_mode| self.download_impl(buffer.view(), buffer.len(), wait_mode))
    }

    /// [`download`](Self::download), with [`Error::Timeout`] after `timeout`.
    pub fn download_timeout<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        timeout: Duration,
    ) -> Result<Vec<T>> {
        block_on_timeout(timeout, |wait_mode| {
            self.download_impl(buffer.view(), buffer.len(), wait_mode)
        })
    }

    /// [`download`](Self::download) as a future.
    pub async fn download_async<T: Pod>(&self, buffer: &Buffer<T, impl Memory>) -> Result<Vec<T>> {
        self.download_impl(buffer.view(), buffer.len(), WaitMode::Async)
            .await
    }

    /// Like [`download`](Self::download), but copies into a slice of the same length. After an
    /// error, part of the slice may have been written.
    ///
    /// To read a host or shared buffer in place, use [`Buffer::read`] instead.
    pub fn read<T: Pod>(&self, buffer: &Buffer<T, impl Memory>, into: &mut [T]) -> Result<()> {
        check_lengths(buffer.len(), into.len())?;
        block_on(|wait_mode| self.read_impl(buffer.view(), cast_slice_mut(into), wait_mode))
    }

    /// [`read`](Self::read), with [`Error::Timeout`] after `timeout`.
    pub fn read_timeout<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        into: &mut [T],
        timeout: Duration,
    ) -> Result<()> {
        check_lengths(buffer.len(), into.len())?;
        block_on_timeout(timeout, |wait_mode| {
            self.read_impl(buffer.view(), cast_slice_mut(into), wait_mode)
        })
    }

    /// [`read`](Self::read) as a future. The driver never gets the slice's address, so the future
    /// can be dropped at any time.
    pub async fn read_async<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        into: &mut [T],
    ) -> Result<()> {
        check_lengths(buffer.len(), into.len())?;
        self.read_impl(buffer.view(), cast_slice_mut(into), WaitMode::Async)
            .await
    }

    async fn upload_impl<T: Pod>(&self, data: &[T], wait_mode: WaitMode) -> Result<Buffer<T>> {
        // Asking for a zeroed buffer costs nothing here. A buffer is zeroed only at its first use,
        // and that is skipped if the first use overwrites all of it, as the write below does.
        let zeroed = true;
        // If the driver crashes during the allocation, the user gets that error from this upload.
        // Mark it as reported, so that the stream doesn't return it a second time after the
        // recovery.
        let call = self.timeline.begin_call(wait_mode)?;
        let allocated = Buffer::allocate(self.context(), data.len(), zeroed, wait_mode).await;
        let buffer = call.mark_reported_if_fatal(allocated)?;
        self.write_impl(&buffer, data, wait_mode).await?;
        Ok(buffer)
    }

    async fn write_impl<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        data: &[T],
        wait_mode: WaitMode,
    ) -> Result<()> {
        check_lengths(data.len(), buffer.len())?;
        let call = self.timeline.begin_call(wait_mode)?;
        match buffer.view().span_in(self.context())? {
            Some(to) => call.upload(self.timeline.id, to, cast_slice(data)).await,
            None => call.check(),
        }
    }

    async fn download_impl<T: Pod>(
        &self,
        view: &View,
        len: usize,
        wait_mode: WaitMode,
    ) -> Result<Vec<T>> {
        let mut elements = bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory {
            detail: format!(
                "the host can't allocate {} bytes to download into",
                view.bytes
            ),
        })?;
        self.read_impl(view, cast_slice_mut(&mut elements), wait_mode)
            .await?;
        Ok(elements)
    }

    async fn read_impl(&self, view: &View, into: &mut [u8], wait_mode: WaitMode) -> Result<()> {
        let Some(from) = view.span_in(self.context())? else {
            return self.timeline.synchronize(wait_mode).await;
        };
        let store = |offset: usize, bytes: RawBytes<'_>| {
            bytes.copy_to(0, &mut into[offset..][..bytes.len()]);
            Ok(())
        };
        self.timeline
            .begin_call(wait_mode)?
            .download(self.timeline.id, from, false, store)
            .await
    }
}
