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
use crate::core::{FileSource, FillFn, RestoreSource, block_on, block_on_timeout};
use crate::protocol::{CHUNK, WaitMode};
use crate::types::Result;

impl Stream {
    /// Saves the buffers' contents in the application's memory. If this fails, none of them is
    /// saved.
    ///
    /// A [recovery](crate::Runtime::recover) restores these contents, even if the buffers have been
    /// written since. That holds until the next checkpoint, or until [`Buffer::discard_saved`].
    pub fn checkpoint(&self, buffers: &[&dyn AnyBuffer]) -> Result<()> {
        block_on(|wait_mode| self.checkpoint_impl(buffers, wait_mode))
    }

    /// [`checkpoint`](Self::checkpoint), with [`Error::Timeout`](crate::Error::Timeout) after `timeout`. Nothing has then
    /// been saved.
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
    /// A process keeps at most 256 files open in this way. Any others are found by their paths.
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
    /// memory. `fill` must produce the same elements each time, and must not use this runtime.
    ///
    /// # Errors
    /// An error from `fill` becomes [`Error::ContentsLost`](crate::Error::ContentsLost), and leaves a checkpoint of the buffer in
    /// place. If `fill` fails or panics during a recovery, its bytes are lost and the recovery goes on.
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
        let source = RestoreSource::File(FileSource::new(path, offset, view.bytes)?.into());
        self.write_from_source(view, source, wait_mode).await
    }

    async fn write_with_impl<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Memory>,
        fill: impl Fn(usize, &mut [T]) -> io::Result<()> + Send + Sync + 'static,
        wait_mode: WaitMode,
    ) -> Result<()> {
        let (size, len) = (size_of::<T>(), buffer.view().bytes as usize);
        // A recovery may need only a part of a chunk. `fill` always gets the same whole chunks, since
        // its elements may depend on where a chunk starts.
        let fill: Arc<FillFn> = Arc::new(move |wanted: Range<usize>| {
            let mut bytes = Vec::with_capacity(wanted.len());
            for start in (wanted.start / CHUNK * CHUNK..wanted.end).step_by(CHUNK) {
                let (first, end) = (start / size, len.min(start + CHUNK));
                let mut chunk = bytemuck::zeroed_vec::<T>(end.div_ceil(size) - first);
                fill(first, &mut chunk)?;
                let part =
                    wanted.start.max(start) - first * size..wanted.end.min(end) - first * size;
                bytes.extend_from_slice(&bytemuck::cast_slice(&chunk)[part]);
            }
            Ok(bytes)
        });
        let source = RestoreSource::Function(Arc::downgrade(&fill));
        // Store the function before the write starts. If a crash or a dropped future interrupts the
        // write, a recovery needs the function to finish it.
        buffer.view().allocation.fills.lock().push(fill);
        let result = self
            .write_from_source(buffer.view(), source, wait_mode)
            .await;
        let mut fills = buffer.view().allocation.fills.lock();
        // Remove the functions that the core no longer refers to. Dropping one runs the user's
        // code, so that happens outside the lock.
        let replaced: Vec<_> = fills
            .extract_if(.., |fill| Arc::weak_count(fill) == 0)
            .collect();
        drop(fills);
        drop(replaced);
        result
    }

    /// Fills the buffer from `source`, and records `source` so that a recovery can do so again.
    async fn write_from_source(
        &self,
        view: &View,
        source: RestoreSource,
        wait_mode: WaitMode,
    ) -> Result<()> {
        let call = self.timeline.call(wait_mode)?;
        match view.span_in(self.context())? {
            Some(to) => call.upload_from_source(self.timeline.id, to, source).await,
            None => call.check(),
        }
    }

    async fn checkpoint_impl(&self, buffers: &[&dyn AnyBuffer], wait_mode: WaitMode) -> Result<()> {
        // Start the call before the downloads, so that the checkpoint is stored only if the session
        // in which they started is still running.
        let call = self.timeline.call(wait_mode)?;
        let mut checkpoints = Vec::new();
        for view in buffers.iter().map(|buffer| buffer.view()) {
            let bytes = self
                .download_impl::<u8>(view, view.bytes as usize, wait_mode)
                .await?;
            if let Some(span) = view.span() {
                checkpoints.push((span, RestoreSource::Checkpoint(Arc::new(bytes))));
            }
        }
        let mut locked = call.lock()?;
        for (span, source) in checkpoints {
            locked.set_restore_source(span, Some(source));
        }
        Ok(())
    }
}
