//! Device buffers that grow and shrink in place.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use bytemuck::Pod;

use super::{AnyBuffer, AsView, Buffer, BufferAllocation, View, size_in_bytes};
use crate::api::Context;
use crate::core::{block_on, block_on_timeout};
use crate::protocol::{Memory, WaitMode};
use crate::types::{Error, Result, Span};

/// A device buffer whose length can change, with no copy and at a fixed address. It comes from
/// [`Context::growable_buffer`].
///
/// It dereferences to a [`Buffer`] of its current elements. Like any [slice](Buffer::slice) of it,
/// that handle covers a fixed range, and stays valid as the buffer grows. Work on a range that
/// reaches beyond the end gives [`Error::Invalid`], until the buffer has grown over it again. So
/// does a list or a pointer table that contains such a range.
///
/// As a kernel's argument or in a [pointer table](crate::PointerTable), `&GrowableBuffer` stands for
/// all the elements that the buffer has when the work is submitted. A list that is recorded with it
/// can therefore be replayed as the buffer grows. The kernel has to stay within those elements. If
/// there are none, it can't rely on the pointer being null.
///
/// A [recovery](crate::Runtime::recover) keeps the length, and treats the contents like those of any
/// other buffer. Only the buffer's own device can use it.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// // This reserves 4 GiB of addresses, and no memory.
/// let mut cache = context.growable_buffer::<f32>(1 << 30)?;
/// cache.resize(2)?;
/// stream.write(&cache, &[1.0, 2.0])?;
///
/// cache.resize(4)?; // The old elements stay where they are, and the new ones are zero.
/// let newest = cache.slice(2..)?;
/// assert_eq!(stream.download(&cache)?, [1.0, 2.0, 0.0, 0.0]);
///
/// cache.resize(1)?;
/// assert!(stream.fill(&newest, 3.0).is_err());
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[doc(alias = "zeVirtualMemReserve", alias = "cuMemAddressReserve")]
pub struct GrowableBuffer<T> {
    elements: Buffer<T>,
    /// The view that reaches to the end, wherever that is.
    to_end: View,
    capacity: usize,
}

impl Context {
    /// Creates an empty device buffer that can grow to `capacity` elements.
    ///
    /// This reserves only addresses, so the capacity can be far more than the device's memory. If it
    /// is more than the device's largest allocation, kernels that take the buffer use a second build
    /// of their module, with 64-bit addressing.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the driver has no virtual memory. Intel's has it from release 23.26.
    /// [`Error::OutOfMemory`] if there are not enough addresses.
    pub fn growable_buffer<T: Pod>(&self, capacity: usize) -> Result<GrowableBuffer<T>> {
        let bytes = size_in_bytes::<T>(capacity)?;
        let block = block_on(|wait_mode| async move {
            let call = self.shared.begin_call(wait_mode);
            call.reserve(self.device.id, bytes).await
        })?;
        let mut allocation = BufferAllocation::new(self, Some(block), Memory::Device, bytes);
        allocation.is_growable = true;
        let empty = allocation.into_view(0);
        Ok(GrowableBuffer {
            to_end: View {
                bytes: Span::TO_END,
                ..empty.clone()
            },
            elements: Buffer::from_view(empty, 0),
            capacity,
        })
    }
}

impl<T: Pod> GrowableBuffer<T> {
    /// Changes the length to `len` elements. Those that remain keep their values, and new ones are
    /// zero.
    ///
    /// Growing doesn't wait for the device, unless memory is short. Shrinking affects only later
    /// work. It waits for the earlier work on the buffer if it can then return memory to the driver,
    /// or if that work is still held on the host, for example by a [`Promise`](crate::Promise).
    ///
    /// # Cost
    /// Memory is mapped in steps of 2 MiB, which widen to a quarter of the length, up to 256 MiB.
    /// Within a step, this sends one short message. Crossing one calls the driver, and the lists
    /// that use the buffer are recorded again when they are next replayed. New elements are zeroed by
    /// a fill, just before the next work on the buffer.
    ///
    /// # Errors
    /// [`Error::Invalid`] if `len` exceeds the capacity, and [`Error::OutOfMemory`]. Both leave the
    /// buffer as it was. A call that fails or is cancelled while it waits for earlier work has
    /// shortened the buffer already, and calling it again with that length returns the memory.
    #[doc(alias = "zeVirtualMemMap", alias = "zeVirtualMemUnmap")]
    pub fn resize(&mut self, len: usize) -> Result<()> {
        block_on(|wait_mode| self.resize_impl(len, wait_mode))
    }

    /// [`resize`](Self::resize), with [`Error::Timeout`] after `timeout`.
    pub fn resize_timeout(&mut self, len: usize, timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| self.resize_impl(len, wait_mode))
    }

    /// [`resize`](Self::resize) as a future.
    pub async fn resize_async(&mut self, len: usize) -> Result<()> {
        self.resize_impl(len, WaitMode::Async).await
    }

    async fn resize_impl(&mut self, len: usize, wait_mode: WaitMode) -> Result<()> {
        if len > self.capacity {
            let (label, capacity) = (self.to_end.label(), self.capacity);
            return Err(Error::invalid(
                format!("{label} can't grow to {len} elements, since its capacity is {capacity}"),
                "create it with a greater capacity, which takes no memory until it is used",
            ));
        }
        let (allocation, elements) = (&self.to_end.allocation, &mut self.elements);
        let block = allocation.block.expect("a growable buffer has a block");
        let bytes = size_in_bytes::<T>(len)?;
        let on_change = || (elements.len, elements.view.bytes) = (len, bytes);
        let call = allocation.context.shared.begin_call(wait_mode);
        call.resize(block, bytes, on_change).await
    }
}

impl<T> GrowableBuffer<T> {
    /// Returns the most elements that the buffer can have.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Like [`Buffer::mark_as_scratch`], but also for the elements that are added later.
    pub fn mark_as_scratch(&self) -> Result<()> {
        self.to_end.mark_as_scratch()
    }
}

impl<T> Deref for GrowableBuffer<T> {
    type Target = Buffer<T>;

    fn deref(&self) -> &Buffer<T> {
        &self.elements
    }
}

impl<T> AsView for GrowableBuffer<T> {
    fn view(&self) -> &View {
        &self.elements.view
    }

    #[inline]
    fn view_for_kernels(&self) -> &View {
        &self.to_end
    }
}

impl<T> AnyBuffer for GrowableBuffer<T> {}

impl<T> fmt::Debug for GrowableBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrowableBuffer")
            .field("elements", &self.elements)
            .field("capacity", &self.capacity)
            .finish()
    }
}
