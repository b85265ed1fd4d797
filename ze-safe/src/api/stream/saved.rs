//! Buffer contents that a recovery restores: checkpoints, files and functions.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use super::Stream;
use crate::api::buffer::{AsView, View};
use crate::api::memory::Memory;
use crate::api::{AnyBuffer, Buffer};
use crate::core::{FileOrFunction, FileSource, WriteWithFn, block_on, block_on_timeout};
use crate::protocol::WaitMode;
use crate::types::Result;

impl Stream {
    /// Saves the buffers' contents in the application's memory. If this fails, none of them is
    /// saved.
    ///
    /// A [recovery](crate::Runtime::recover) restores these contents, even if the buffers have been
    /// written since. That holds until a later checkpoint, [`write_file`](Self::write_file) or
    /// [`write_with`](Self::write_with) of the same bytes succeeds, or until
    /// [`Buffer::discard_saved`].
    ///
    /// The checkpoint shows all the buffers at one moment. If another thread or task writes a part
    /// that has not been copied yet, the checkpoint starts again. After three such restarts it
    /// returns [`Error::Invalid`](crate::Error::Invalid). It may return
    /// [`Error::ContentsLost`](crate::Error::ContentsLost) while another call is still writing one
    /// of the buffers. Try again after that write.
    pub fn checkpoint(&self, buffers: &[&dyn AnyBuffer]) -> Result<()> {
        block_on(|wait_mode| self.checkpoint_impl(buffers, wait_mode))
    }

    /// [`checkpoint`](Self::checkpoint), with [`Error::Timeout`](crate::Error::Timeout) after
    /// `timeout`. Nothing has then been saved.
    pub fn checkpoint_timeout(&self, buffers: &[&dyn AnyBuffer], timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| {
            self.checkpoint_impl(buffers, wait_mode)
        })
    }

    /// [`checkpoint`](Self::checkpoint) as a future.
    pub async fn checkpoint_async(&self, buffers: &[&dyn AnyBuffer]) -> Result<()> {
        self.checkpoint_impl(buffers, WaitMode::Async).await
    }

    /// Overwrites a buffer with a file's bytes, starting at `offset` in the file. They have been read
    /// when this returns.
    ///
    /// A recovery reads the file again, to restore each part of the buffer that has not been written
    /// since. The file is kept open for that, so it may be renamed, replaced or deleted. If its
    /// bytes are changed in place, they are [lost](crate::Error::ContentsLost) in a recovery.
    ///
    /// A process keeps at most 256 files open in this way. A recovery opens any further file by its
    /// path, so that file must stay in place.
    pub fn write_file<T>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        path: impl AsRef<Path>,
        offset: u64,
    ) -> Result<()> {
        block_on(|wait_mode| self.write_file_impl(buffer.view(), path.as_ref(), offset, wait_mode))
    }

    /// [`write_file`](Self::write_file) as a future. The thread that polls it reads the file.
    pub async fn write_file_async<T>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        path: impl AsRef<Path>,
        offset: u64,
    ) -> Result<()> {
        self.write_file_impl(buffer.view(), path.as_ref(), offset, WaitMode::Async)
            .await
    }

    /// Overwrites a buffer with the elements that `fill` produces, one chunk at a time. `fill`
    /// receives the index of the chunk's first element, and the zeroed chunk to write to.
    ///
    /// A recovery calls `fill` again, to restore each part of the buffer that has not been written
    /// since. So large constant data, such as a model's weights, needs no second copy in host
    /// memory. `fill` must not use this runtime. It has to produce the same elements each time, which
    /// a recovery checks with a CRC-32 of each chunk.
    ///
    /// # Errors
    /// An error from `fill` becomes [`Error::ContentsLost`](crate::Error::ContentsLost). If the
    /// call fails or is cancelled, the part that it has not written is lost. A recovery still
    /// restores whatever was saved before the call.
    ///
    /// If `fill` fails, panics or gives other elements during a recovery, the recovery goes on
    /// without it. [`Runtime::failed_reloads`](crate::Runtime::failed_reloads) then lists the bytes
    /// that were lost.
    pub fn write_with<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        fill: impl Fn(usize, &mut [T]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        block_on(|wait_mode| self.write_with_impl(buffer, fill, wait_mode))
    }

    /// [`write_with`](Self::write_with) as a future. `fill` runs on the thread that polls it.
    pub async fn write_with_async<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        fill: impl Fn(usize, &mut [T]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        self.write_with_impl(buffer, fill, WaitMode::Async).await
    }

    async fn write_file_impl(
        &self,
        view: &View,
        path: &Path,
        offset: u64,
        wait_mode: WaitMode,
    ) -> Result<()> {
        let file = FileSource::new(path, offset, view.bytes)?;
        let source = FileOrFunction::of_file(file, view.bytes as usize);
        self.write_from_source(view, source, wait_mode).await
    }

    async fn write_with_impl<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        fill: impl Fn(usize, &mut [T]) -> io::Result<()> + Send + Sync + 'static,
        wait_mode: WaitMode,
    ) -> Result<()> {
        let (view, size) = (buffer.view(), size_of::<T>());
        // A chunk of bytes may begin or end in the middle of an element.
        let fill: Arc<WriteWithFn> = Arc::new(move |bytes: Range<usize>| {
            let first = bytes.start / size;
            let mut elements = bytemuck::zeroed_vec::<T>(bytes.end.div_ceil(size) - first);
            fill(first, &mut elements)?;
            Ok(bytemuck::cast_slice(&elements)[bytes.start % size..][..bytes.len()].to_vec())
        });
        let source = FileOrFunction::of_function(
            fill,
            &view.allocation.write_with_functions,
            view.bytes as usize,
        );
        self.write_from_source(view, source, wait_mode).await
    }

    async fn write_from_source(
        &self,
        view: &View,
        source: FileOrFunction,
        wait_mode: WaitMode,
    ) -> Result<()> {
        // Free the functions that no saved bytes refer to any more.
        view.allocation.write_with_functions.drop_unused();
        let write = async {
            let call = self.timeline.begin_call(wait_mode)?;
            match view.span_in(self.context())? {
                Some(to) => call.write_from_source(self.timeline.id, to, source).await,
                None => call.check(),
            }
        };
        let result = write.await;
        view.allocation.write_with_functions.drop_unused();
        result
    }

    async fn checkpoint_impl(&self, buffers: &[&dyn AnyBuffer], wait_mode: WaitMode) -> Result<()> {
        let views = || buffers.iter().map(|buffer| buffer.view());
        let spans = views().filter_map(|view| view.span_in(self.context()).transpose());
        let spans = spans.collect::<Result<Vec<_>>>()?;
        // Like any download, a checkpoint of empty buffers waits for the stream.
        if spans.is_empty() && !buffers.is_empty() {
            return self.timeline.synchronize(wait_mode).await;
        }
        let mut call = self.timeline.begin_call(wait_mode)?;
        call.checkpoint(self.timeline.id, &spans).await?;
        views().for_each(|view| view.allocation.write_with_functions.drop_unused());
        Ok(())
    }
}
