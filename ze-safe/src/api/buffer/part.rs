//! Copies a part of a host or shared buffer to or from a slice, with no stream and no guard.

use std::time::Duration;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Buffer;
use super::memory::HostVisible;
use crate::core::{block_on, block_on_timeout};
use crate::protocol::WaitMode;
use crate::types::{Result, Span};

impl<T: Pod, M: HostVisible> Buffer<T, M> {
    /// Waits for the work that writes the buffer, and fills `into` with the elements from index
    /// `start` on.
    ///
    /// # Cost
    /// For a host buffer, one `memcpy` of those elements in both modes, however long the buffer is.
    /// For a shared buffer, a [`read`](Self::read) guard on those elements and a `memcpy`.
    ///
    /// # Errors
    /// [`Error::Invalid`](crate::Error::Invalid) if the elements are out of bounds, and otherwise as
    /// for [`read`](Self::read). After an error, `into` is unchanged.
    ///
    /// # Examples
    /// ```
    /// # #[cfg(feature = "cpu")] {
    /// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
    /// # let context = runtime.default_device()?.context()?;
    /// let buffer = context.host_buffer::<u32>(1000)?;
    /// buffer.write_at(501, &[7, 8])?;
    ///
    /// let mut part = [1; 3];
    /// buffer.read_at(500, &mut part)?;
    /// assert_eq!(part, [0, 7, 8]);
    /// # }
    /// # Ok::<(), ze_safe::Error>(())
    /// ```
    pub fn read_at(&self, start: usize, into: &mut [T]) -> Result<()> {
        block_on(|wait_mode| self.read_part(start, into, wait_mode))
    }

    /// [`read_at`](Self::read_at), with [`Error::Timeout`](crate::Error::Timeout) after `timeout`.
    pub fn read_at_timeout(&self, start: usize, into: &mut [T], timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| self.read_part(start, into, wait_mode))
    }

    /// [`read_at`](Self::read_at) as a future.
    pub async fn read_at_async(&self, start: usize, into: &mut [T]) -> Result<()> {
        self.read_part(start, into, WaitMode::Async).await
    }

    /// Waits for all work that uses the buffer, and overwrites the elements from index `start` on
    /// with `data`. Unlike a [`write`](Self::write) guard, this can replace contents that were
    /// [lost](crate::Error::ContentsLost), or that failed work should have written.
    ///
    /// While it waits, this counts as a write guard for those elements, and [`read_at`](Self::read_at)
    /// counts as a read guard. Another thread's conflicting call then gives
    /// [`Error::Borrowed`](crate::Error::Borrowed).
    ///
    /// # Cost
    /// For a host buffer, one `memcpy` of `data` in both modes, however long the buffer is. With a
    /// worker, a shared buffer also needs an upload when work next uses those elements.
    ///
    /// # Errors
    /// [`Error::Invalid`](crate::Error::Invalid) if the elements are out of bounds, and
    /// [`Error::Borrowed`](crate::Error::Borrowed) if a guard covers any of them. A call that fails
    /// or is cancelled writes nothing.
    pub fn write_at(&self, start: usize, data: &[T]) -> Result<()> {
        block_on(|wait_mode| self.write_part(start, data, wait_mode))
    }

    /// [`write_at`](Self::write_at), with [`Error::Timeout`](crate::Error::Timeout) after `timeout`.
    pub fn write_at_timeout(&self, start: usize, data: &[T], timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| self.write_part(start, data, wait_mode))
    }

    /// [`write_at`](Self::write_at) as a future.
    pub async fn write_at_async(&self, start: usize, data: &[T]) -> Result<()> {
        self.write_part(start, data, WaitMode::Async).await
    }

    async fn read_part(&self, start: usize, into: &mut [T], wait_mode: WaitMode) -> Result<()> {
        let (context, span) = (self.context(), self.part(start, into.len())?);
        let call = context.shared.begin_call(wait_mode);
        match span {
            Some(span) => {
                call.read_host(context.device.id, span, cast_slice_mut(into))
                    .await
            }
            None => call.check(),
        }
    }

    async fn write_part(&self, start: usize, data: &[T], wait_mode: WaitMode) -> Result<()> {
        let (context, span) = (self.context(), self.part(start, data.len())?);
        let call = context.shared.begin_call(wait_mode);
        match span {
            Some(span) => {
                call.write_host(context.device.id, span, cast_slice(data))
                    .await
            }
            None => call.check(),
        }
    }

    /// The span of `len` elements from `start` on, or `None` if they take no bytes.
    fn part(&self, start: usize, len: usize) -> Result<Option<Span>> {
        Ok(self.slice(start..start.saturating_add(len))?.view.span())
    }
}
