//! Device buffers that are shared with other processes and APIs, as Linux's dma-bufs.

#![allow(
    unsafe_code,
    reason = "the library can't track the other side's accesses"
)]

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use bytemuck::Pod;

use super::{Buffer, BufferAllocation, size_in_bytes};
use crate::api::Context;
use crate::core::{block_on, block_on_timeout};
use crate::protocol::{Descriptor, Memory, WaitMode};
use crate::types::{Error, Result};

impl Context {
    /// Allocates `len` zeroed elements on the device, which can be [exported](Buffer::export_dma_buf).
    ///
    /// The memory is never part of a pool, so its dma-buf shows no other buffer's bytes, even after
    /// this one has been dropped. Each call therefore goes to the driver.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the elements take no bytes, [`Error::Unsupported`] if the driver has no
    /// dma-bufs for this device, and [`Error::OutOfMemory`].
    #[doc(alias = "ze_external_memory_export_desc_t")]
    pub fn exportable_buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = dma_buf_size::<T>(len)?;
        let block = block_on(|wait_mode| async move {
            let call = self.shared.begin_call(wait_mode);
            call.allocate_exportable(self.device.id, bytes).await
        })?;
        let allocation = BufferAllocation::new(self, Some(block), Memory::Device, bytes);
        Ok(Buffer::from_view(allocation.into_view(bytes), len))
    }

    /// Makes a device buffer of the first `len` elements of a dma-buf. The buffer has a descriptor of
    /// its own, and keeps the memory alive even if the exporter exits.
    ///
    /// A [recovery](crate::Runtime::recover) imports the same memory again. Its contents then count
    /// as [lost](Error::ContentsLost), since interrupted work may have written a part of them. To use
    /// them as they are, drop the buffer and import it again. If the buffer has a checkpoint, a file or
    /// a function, or is marked as scratch, the recovery writes to the shared memory.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the descriptor is not a dma-buf that the device can use, if it is too
    /// short, if the elements take no bytes, or if the driver's process has a buffer for it already.
    /// [`Error::Unsupported`] if the driver has no dma-bufs for this device.
    ///
    /// # Safety
    /// You have to order the other side's accesses, as [`Buffer::export_dma_buf`] describes. The
    /// memory must be a plain array, and not tiled or compressed as an image may be. A recovery
    /// that restores the buffer counts as work that writes it.
    #[doc(
        alias = "ze_external_memory_import_fd_t",
        alias = "cuImportExternalMemory"
    )]
    pub unsafe fn import_dma_buf<T: Pod>(
        &self,
        dma_buf: impl AsFd,
        len: usize,
    ) -> Result<Buffer<T>> {
        let bytes = dma_buf_size::<T>(len)?;
        let size = rustix::fs::fstat(&dma_buf).map_or(0, |it| it.st_size as u64);
        if size < bytes {
            return Err(Error::invalid(
                format!("can't import {bytes} bytes from a descriptor whose file has {size} bytes"),
                "pass a dma-buf, and no more elements than its exporter has allocated",
            ));
        }
        let file = Descriptor::duplicate(dma_buf.as_fd())?;
        let block = block_on(|wait_mode| async move {
            let call = self.shared.begin_call(wait_mode);
            call.import(self.device.id, file, bytes).await
        })?;
        let allocation = BufferAllocation::new(self, Some(block), Memory::Device, size);
        Ok(Buffer::from_view(allocation.into_view(bytes), len))
    }
}

impl<T> Buffer<T> {
    /// Waits for the work that uses the buffer, and returns a dma-buf of its memory, for another
    /// process, Vulkan or VA-API. The dma-buf may be longer than the buffer, so pass on the length too.
    ///
    /// A [recovery](crate::Runtime::recover) gives the buffer new memory. Earlier descriptors keep the
    /// old memory, which the buffer no longer uses, so export it again.
    ///
    /// # Errors
    /// [`Error::Invalid`] unless this is the whole of a buffer from [`Context::exportable_buffer`].
    /// Like a download, it fails if the contents are lost, or if the work that wrote them failed.
    ///
    /// # Safety
    /// The library can't see what the other side does, so you have to take turns with it. It may write
    /// the memory only while no work here uses the buffer, and read it only while no work here writes
    /// it. So [synchronise](crate::Stream::synchronize) before you hand the memory over, and submit
    /// more work only once the other side's has finished.
    ///
    /// Otherwise a download can return a mix of old and new values with `Ok`, and a kernel can see a
    /// value change after it has checked it.
    ///
    /// # Examples
    /// ```no_run
    /// # fn example(here: &ze_safe::Stream, there: &ze_safe::Stream) -> ze_safe::Result<()> {
    /// let frame = here.context().exportable_buffer::<u32>(4)?;
    /// here.write(&frame, &[1, 2, 3, 4])?;
    /// // SAFETY: `export_dma_buf` waits for the write, and nothing here uses the buffer afterwards.
    /// let dma_buf = unsafe { frame.export_dma_buf() }?;
    ///
    /// // `there` belongs to another runtime, usually in a process that got the descriptor by a socket.
    /// // SAFETY: the exporter has finished with the memory.
    /// let same = unsafe { there.context().import_dma_buf::<u32>(&dma_buf, 4) }?;
    /// assert_eq!(there.download(&same)?, [1, 2, 3, 4]);
    /// # Ok(())
    /// # }
    /// ```
    #[doc(
        alias = "zeMemGetAllocProperties",
        alias = "cuMemExportToShareableHandle"
    )]
    pub unsafe fn export_dma_buf(&self) -> Result<OwnedFd> {
        block_on(|wait_mode| self.export_impl(wait_mode))
    }

    /// [`export_dma_buf`](Self::export_dma_buf), with [`Error::Timeout`] after `timeout`.
    ///
    /// # Safety
    /// As for [`export_dma_buf`](Self::export_dma_buf).
    pub unsafe fn export_dma_buf_timeout(&self, timeout: Duration) -> Result<OwnedFd> {
        block_on_timeout(timeout, |wait_mode| self.export_impl(wait_mode))
    }

    /// [`export_dma_buf`](Self::export_dma_buf) as a future.
    ///
    /// # Safety
    /// As for [`export_dma_buf`](Self::export_dma_buf).
    pub async unsafe fn export_dma_buf_async(&self) -> Result<OwnedFd> {
        self.export_impl(WaitMode::Async).await
    }

    async fn export_impl(&self, wait_mode: WaitMode) -> Result<OwnedFd> {
        let file = match self.view.span() {
            Some(span) => {
                self.context()
                    .shared
                    .begin_call(wait_mode)
                    .export(span)
                    .await?
            }
            None => None,
        };
        let refused = || {
            Error::invalid(
                format!(
                    "can't export {}, which is not the whole of an exportable buffer",
                    self.view.label()
                ),
                "allocate one with `Context::exportable_buffer`, and copy the elements into it",
            )
        };
        file.ok_or_else(refused)?.to_owned()
    }
}

fn dma_buf_size<T>(len: usize) -> Result<u64> {
    match size_in_bytes::<T>(len)? {
        0 => Err(Error::invalid(
            "a dma-buf can't be empty",
            "share at least one byte",
        )),
        bytes => Ok(bytes),
    }
}
