//! Buffers: typed handles to device, host or shared memory.
//!
//! A [`Buffer`] is a [`View`] with an element type and a kind of [`memory`]. The host accesses host
//! and shared buffers through the guards in [`guard`].

mod dma_buf;
mod growable;
mod guard;
pub mod memory;
mod part;
mod region;
mod table;
mod view;

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;
pub use growable::GrowableBuffer;
pub use guard::{ReadGuard, WriteGuard};
use memory::Memory;
pub use region::Region;
pub use table::PointerTable;
pub use view::AnyBuffer;
use view::BufferAllocation;
pub(crate) use view::{AsView, View};

use crate::api::Context;
use crate::core::{MAX_ALIGN, block_on};
use crate::protocol::{WaitMode, request};
use crate::types::{BufferLabel, Error, Result};

/// A handle to elements of type `T` in memory of kind `M`, which is device memory by default.
///
/// Clones, [slices](Self::slice) and [casts](Self::cast) are handles to the same memory, which
/// lives until they have all been dropped and the work that uses it has finished. The library
/// tracks that work, so other streams and the host wait for it automatically.
///
/// The host accesses a device buffer by copying, with [`Stream::write`](crate::Stream::write) and
/// [`Stream::download`](crate::Stream::download). It can also access a [`HostBuffer`] or a
/// [`SharedBuffer`] in place, with [`read`](Self::read) and [`write`](Self::write), or copy a
/// part of one with [`read_at`](Self::read_at) and [`write_at`](Self::write_at).
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// let buffer = context.device_buffer::<u32>(6)?;
/// stream.write(&buffer.slice(..2)?, &[1, 2])?;
/// stream.fill(&buffer.slice(4..)?, 9)?;
/// assert_eq!(stream.download(&buffer)?, [1, 2, 0, 0, 9, 9]);
/// assert_eq!(buffer.cast::<u8>()?.len(), 24);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[doc(alias = "USM", alias = "zeMemFree", alias = "CudaSlice")]
pub struct Buffer<T, M = memory::Device> {
    view: View,
    len: usize,
    marker: PhantomData<fn() -> (T, M)>,
}

/// A buffer in pinned host memory, which devices access over the bus.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// let on_host = context.host_buffer::<u32>(3)?;
/// on_host.write()?.copy_from_slice(&[1, 2, 3]);
///
/// let on_device = context.device_buffer::<u32>(3)?;
/// stream.copy(&on_host, &on_device)?;
/// assert_eq!(stream.download(&on_device)?, [1, 2, 3]);
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
pub type HostBuffer<T> = Buffer<T, memory::Host>;

/// A buffer that the driver migrates between the host and the device.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// # let context = runtime.default_device()?.context()?;
/// # let stream = context.stream()?;
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernels/saxpy.spv");
/// # let bytes = std::fs::read(path).unwrap();
/// # // SAFETY: every launch in this example stays within its buffers.
/// # let spirv = unsafe { ze_safe::Spirv::parse(&bytes)?.trusted() };
/// # let saxpy = context.module(&spirv)?.kernel("saxpy")?;
/// let x = context.shared_buffer::<f32>(3)?;
/// let y = context.shared_buffer::<f32>(3)?;
/// x.write()?.copy_from_slice(&[1.0, 2.0, 3.0]);
///
/// stream.launch(&saxpy, 3, (2.0f32, &x, &y, 3u32))?; // y += 2 * x
/// assert_eq!(*y.read()?, [2.0, 4.0, 6.0]); // `read` waits for the launch.
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
pub type SharedBuffer<T> = Buffer<T, memory::Shared>;

fn size_in_bytes<T>(len: usize) -> Result<u64> {
    let bytes = len.checked_mul(size_of::<T>());
    let bytes = bytes.filter(|&bytes| bytes <= isize::MAX as usize);
    bytes.map(|bytes| bytes as u64).ok_or_else(|| {
        let element = type_name::<T>();
        let detail = format!("{len} elements of {element} don't fit in the address space");
        Error::OutOfMemory { detail }
    })
}

impl<T: Pod, M: Memory> Buffer<T, M> {
    pub(crate) async fn allocate(
        context: &Context,
        len: usize,
        zeroed: bool,
        wait_mode: WaitMode,
    ) -> Result<Self> {
        let bytes = size_in_bytes::<T>(len)?;
        let (shared, device) = (&context.shared, context.device.id);
        let block = match bytes {
            0 => shared.begin_call(wait_mode).check().map(|()| None)?,
            _ if let Some(block) =
                shared.try_allocate_from_pool(device, M::KIND, bytes, zeroed) =>
            {
                Some(block)
            }
            _ => {
                let call = shared.begin_call(wait_mode);
                Some(call.allocate(device, M::KIND, bytes, zeroed).await?)
            }
        };
        let view = BufferAllocation::new(context, block, M::KIND, bytes).into_view(bytes);
        Ok(Self::from_view(view, len))
    }

    fn from_view(view: View, len: usize) -> Self {
        const {
            assert!(
                align_of::<T>() <= MAX_ALIGN,
                "an element's alignment can't exceed 4096"
            )
        };
        Self {
            view,
            len,
            marker: PhantomData,
        }
    }

    /// Returns a handle to a range of the elements. It can be used wherever a buffer can.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the range is out of bounds.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => self.len as u128,
        };
        if start > end || end > self.len as u128 {
            let problem = format!(
                "the range {start}..{end} is not within {} of {} elements",
                self.view.label(),
                self.len
            );
            return Err(Error::invalid(problem, "ranges count elements, not bytes"));
        }
        let (size, len) = (size_of::<T>() as u64, (end - start) as usize);
        let mut view = self.view.clone();
        view.offset += start as u64 * size;
        view.bytes = len as u64 * size;
        Ok(Self::from_view(view, len))
    }

    /// Returns a handle to the same bytes as elements of another type.
    ///
    /// # Errors
    /// [`Error::Invalid`] unless the bytes are a whole number of `U`s, and aligned for them.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U, M>> {
        let View { offset, bytes, .. } = self.view;
        let (size, align) = (size_of::<U>() as u64, align_of::<U>() as u64);
        if !bytes.is_multiple_of(size) || !offset.is_multiple_of(align) {
            return Err(Error::invalid(
                format!(
                    "{bytes} bytes at offset {offset} can't be elements of {}",
                    type_name::<U>()
                ),
                format!(
                    "take a slice whose size is a multiple of {size} bytes, and whose offset is a multiple of {align}"
                ),
            ));
        }
        Ok(Buffer::from_view(
            self.view.clone(),
            bytes.checked_div(size).unwrap_or(0) as usize,
        ))
    }
}

impl<T, M> Buffer<T, M> {
    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements. Work on an empty buffer does nothing, and a kernel sees it as
    /// a null pointer.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the buffer's context, set to the device that the buffer was allocated for.
    pub fn context(&self) -> &Context {
        &self.view.allocation.context
    }

    /// Asks the driver to make the memory resident on its device now, rather than when work needs
    /// it.
    ///
    /// Neither this nor [`evict`](Self::evict) moves a shared buffer. Use
    /// [`prefetch`](crate::Stream::prefetch) for that. Under Linux's `xe` driver, this does nothing
    /// for a device buffer of up to 16 MiB, which may share its memory with others.
    #[doc(alias = "zeContextMakeMemoryResident")]
    pub fn make_resident(&self) -> Result<()> {
        self.set_residency(true)
    }

    /// Lets the driver move the memory off its device. The contents are kept, and work that needs
    /// them brings them back. This first waits for the context's work.
    ///
    /// Under Linux's `xe` driver this only waits, because evicting memory there would make GPU
    /// kernels fault. That driver evicts memory by itself when it needs the room.
    #[doc(alias = "zeContextEvictMemory")]
    pub fn evict(&self) -> Result<()> {
        let shared = &self.context().shared;
        block_on(
            |wait_mode| async move { shared.begin_call(wait_mode).wait_for_all_work().await },
        )?;
        self.set_residency(false)
    }

    /// Discards the checkpoint, file or function from which a [recovery](crate::Runtime::recover)
    /// would restore this buffer. This frees the host memory that a checkpoint takes.
    pub fn discard_saved(&self) -> Result<()> {
        let call = self.context().shared.begin_call(WaitMode::Async);
        match self.view.span() {
            Some(span) => call.lock()?.discard_saved(span),
            None => call.check()?,
        }
        self.view.allocation.write_with_functions.drop_unused();
        Ok(())
    }

    /// Makes this a scratch buffer, whose contents need not survive a
    /// [recovery](crate::Runtime::recover). A recovery then zeroes the elements that have no saved
    /// contents from a `checkpoint`, `write_file` or `write_with`, and reading them doesn't give
    /// [`Error::ContentsLost`].
    ///
    /// No error then shows that the contents are gone, so use the buffer only within
    /// [`Runtime::retry`](crate::Runtime::retry), or check
    /// [`Runtime::restarts`](crate::Runtime::restarts). On a slice, this marks only that range.
    pub fn mark_as_scratch(&self) -> Result<()> {
        self.view.mark_as_scratch()
    }

    /// Sets the name that errors use for this buffer, and for all its clones, slices and casts.
    pub fn set_label(&self, label: impl Into<String>) {
        let label = BufferLabel(Some(label.into().into()));
        let allocation = &self.view.allocation;
        *allocation.label.lock() = label.clone();
        if let Some(block) = allocation.block {
            allocation.context.shared.set_buffer_label(block, label);
        }
    }

    fn set_residency(&self, resident: bool) -> Result<()> {
        let Some(span) = self.view.span() else {
            return Ok(());
        };
        let device = self.context().device.id;
        let request = request::SetResidency {
            span,
            device,
            resident,
        };
        self.context().session().request_blocking(request)
    }
}

impl<T, M> AsView for Buffer<T, M> {
    #[inline]
    fn view(&self) -> &View {
        &self.view
    }
}

impl<T, M> AnyBuffer for Buffer<T, M> {}

impl<T, M> Clone for Buffer<T, M> {
    fn clone(&self) -> Self {
        Self {
            view: self.view.clone(),
            len: self.len,
            marker: PhantomData,
        }
    }
}

impl<T, M> fmt::Debug for Buffer<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("label", &self.view.label().0)
            .field("element", &type_name::<T>())
            .field("len", &self.len)
            .field("memory", &self.view.allocation.memory)
            .finish_non_exhaustive()
    }
}
