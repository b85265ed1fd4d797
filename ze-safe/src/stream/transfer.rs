//! Copies between the application's memory and buffers.

use std::time::Duration;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Stream;
use crate::buffer::{View, Viewed};
use crate::memory::Memory;
use crate::seam::Pace;
use crate::session::{block_on, block_on_with};
use crate::steps::check_lengths;
use crate::{Buffer, Error, Result};

impl Stream {
    /// Copies `data` into a new device buffer.
    #[doc(alias = "clone_htod", alias = "htod")]
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        block_on(|pace| self.upload_at(data, pace))
    }

    /// [`upload`](Self::upload) as a future.
    pub async fn upload_async<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        self.upload_at(data, Pace::Async).await
    }

    /// Overwrites a buffer with as many elements.
    ///
    /// `data` has been copied when this returns. It waits for the device only once the stream has
    /// 16 MiB of uploads in flight.
    pub fn write<T: Pod>(&self, buffer: &Buffer<T, impl Memory>, data: &[T]) -> Result<()> {
        block_on(|pace| self.write_at(buffer, data, pace))
    }

    /// [`write`](Self::write) as a future. If it is dropped halfway, the part that it has not
    /// written gives [`Error::ContentsLost`].
    pub async fn write_async<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        data: &[T],
    ) -> Result<()> {
        self.write_at(buffer, data, Pace::Async).await
    }

    /// Waits for the stream and for whatever writes the buffer, and returns its elements.
    ///
    /// # Errors
    /// The failure of the stream or of work that should have written the buffer, or
    /// [`Error::ContentsLost`] after a recovery.
    #[doc(alias = "clone_dtoh", alias = "dtoh")]
    pub fn download<T: Pod>(&self, buffer: &Buffer<T, impl Memory>) -> Result<Vec<T>> {
        block_on(|pace| self.download_at(buffer.view(), buffer.len(), pace))
    }

    /// [`download`](Self::download), with [`Error::Timeout`] after `timeout`.
    pub fn download_timeout<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        timeout: Duration,
    ) -> Result<Vec<T>> {
        block_on_with(timeout, |pace| {
            self.download_at(buffer.view(), buffer.len(), pace)
        })
    }

    /// [`download`](Self::download) as a future.
    pub async fn download_async<T: Pod>(&self, buffer: &Buffer<T, impl Memory>) -> Result<Vec<T>> {
        self.download_at(buffer.view(), buffer.len(), Pace::Async)
            .await
    }

    /// As [`download`](Self::download), into a slice of the same length. After an error, part of the
    /// slice may have been written.
    pub fn read<T: Pod>(&self, buffer: &Buffer<T, impl Memory>, into: &mut [T]) -> Result<()> {
        check_lengths(buffer.len(), into.len())?;
        block_on(|pace| self.read_at(buffer.view(), cast_slice_mut(into), pace))
    }

    /// [`read`](Self::read), with [`Error::Timeout`] after `timeout`.
    pub fn read_timeout<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        into: &mut [T],
        timeout: Duration,
    ) -> Result<()> {
        check_lengths(buffer.len(), into.len())?;
        block_on_with(timeout, |pace| {
            self.read_at(buffer.view(), cast_slice_mut(into), pace)
        })
    }

    /// [`read`](Self::read) as a future. The driver never sees the slice, so it can be dropped at any time.
    pub async fn read_async<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        into: &mut [T],
    ) -> Result<()> {
        check_lengths(buffer.len(), into.len())?;
        self.read_at(buffer.view(), cast_slice_mut(into), Pace::Async)
            .await
    }

    async fn upload_at<T: Pod>(&self, data: &[T], pace: Pace) -> Result<Buffer<T>> {
        let allocated = Buffer::allocate(self.context(), data.len(), true, pace).await;
        let buffer = self.timeline.call(pace)?.tell(allocated)?;
        self.write_at(&buffer, data, pace).await?;
        Ok(buffer)
    }

    async fn write_at<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        data: &[T],
        pace: Pace,
    ) -> Result<()> {
        check_lengths(data.len(), buffer.len())?;
        let call = self.timeline.call(pace)?;
        match buffer.view().span_in(self.context())? {
            Some(to) => call.upload(self.timeline.id, to, cast_slice(data)).await,
            None => call.check(),
        }
    }

    pub(super) async fn download_at<T: Pod>(
        &self,
        view: &View,
        len: usize,
        pace: Pace,
    ) -> Result<Vec<T>> {
        let mut elements = bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory {
            detail: format!("the host has no {} bytes to download into", view.bytes),
        })?;
        self.read_at(view, cast_slice_mut(&mut elements), pace)
            .await?;
        Ok(elements)
    }

    async fn read_at(&self, view: &View, into: &mut [u8], pace: Pace) -> Result<()> {
        let Some(from) = view.span_in(self.context())? else {
            return self.timeline.synchronize(pace).await;
        };
        let store = |at: usize, bytes: &[u8]| {
            into[at..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        };
        self.timeline
            .call(pace)?
            .download(self.timeline.id, from, false, store)
            .await
    }
}
