//! The home of buffers, streams, modules and events.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use crate::api::{
    Buffer, Device, Event, EventPool, HostBuffer, Module, ModuleBuilder, NativeBinary, Queue,
    Recorder, SharedBuffer, Stream,
};
use crate::core::{ContextShared, block_on, block_on_timeout};
use crate::protocol::WaitMode;
use crate::toolchain::Spirv;
use crate::types::info::MemoryUsage;
use crate::types::{Engine, Error, Result};

/// The home of buffers, streams, modules and events, on one device. Objects work together only if
/// they share a context; [`on`](Self::on) extends one to another device.
///
/// Submissions to a context take turns. Threads that must submit in parallel take one each.
#[derive(Clone)]
#[doc(alias = "ze_context_handle_t")]
pub struct Context {
    pub(crate) shared: Arc<ContextShared>,
    pub(crate) device: Device,
}

impl Context {
    /// The device that new objects are for.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The same context, with its new objects on another device of the same driver. Streams can
    /// then copy between devices that [reach](Device::can_access) each other, and host buffers
    /// carry data between any two.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the device has another driver.
    pub fn on(&self, device: &Device) -> Result<Self> {
        if device.driver() != self.device.driver() {
            let problem = format!(
                "{} belongs to another driver or runtime than this context",
                device.name()
            );
            return Err(Error::invalid(
                problem,
                "make a context from that device, and copy through the host",
            ));
        }
        Ok(Self {
            shared: Arc::clone(&self.shared),
            device: device.clone(),
        })
    }

    /// Makes a stream on the compute engine.
    #[doc(alias = "zeCommandListCreateImmediate")]
    pub fn stream(&self) -> Result<Stream> {
        self.stream_on(Engine::Compute)
    }

    /// Makes a stream on an engine.
    pub fn stream_on(&self, engine: Engine) -> Result<Stream> {
        Stream::new(self, engine)
    }

    /// Makes a queue that replays recorded lists on the compute engine.
    #[doc(alias = "zeCommandQueueCreate")]
    pub fn queue(&self) -> Result<Queue> {
        self.queue_on(Engine::Compute)
    }

    /// Makes a queue on an engine.
    pub fn queue_on(&self, engine: Engine) -> Result<Queue> {
        Queue::new(self, engine)
    }

    /// Starts recording a list for the compute engine.
    #[doc(alias = "zeCommandListCreate")]
    pub fn recorder(&self) -> Recorder {
        self.recorder_on(Engine::Compute)
    }

    /// Starts recording a list for an engine.
    pub fn recorder_on(&self, engine: Engine) -> Recorder {
        Recorder::new(self, engine)
    }

    /// Makes an event that is not signalled. [`Stream::record`] is the short way to get one that is.
    #[doc(alias = "zeEventCreate")]
    #[must_use]
    pub fn event(&self) -> Event {
        Event::new(self, None)
    }

    /// Creates `count` driver events now, so that signalling never has to.
    #[doc(alias = "zeEventPoolCreate")]
    pub fn event_pool(&self, count: usize) -> Result<EventPool> {
        EventPool::new(self, count)
    }

    /// Builds a module for this device.
    ///
    /// # Errors
    /// [`Error::Build`] with the compiler's log, or [`Error::Untrusted`] in this process. With a
    /// worker, a compiler that crashes gives [`Error::Crashed`] here and harms nothing else.
    #[doc(alias = "zeModuleCreate")]
    pub fn module(&self, spirv: &Spirv) -> Result<Module> {
        self.module_builder(spirv).build()
    }

    /// [`module`](Self::module) as a future.
    pub async fn module_async(&self, spirv: &Spirv) -> Result<Module> {
        self.module_builder(spirv).build_async().await
    }

    /// Starts a build with flags, specialisation constants or other modules to link.
    pub fn module_builder(&self, spirv: &Spirv) -> ModuleBuilder {
        ModuleBuilder::new(self, spirv)
    }

    /// Loads a module that has been built for this kind of device and this driver.
    ///
    /// # Errors
    /// As for [`module`](Self::module).
    pub fn native_module(&self, binary: &NativeBinary) -> Result<Module> {
        block_on(|wait_mode| Module::from_binary(self, binary, wait_mode))
    }

    /// [`native_module`](Self::native_module) as a future.
    pub async fn native_module_async(&self, binary: &NativeBinary) -> Result<Module> {
        Module::from_binary(self, binary, WaitMode::Async).await
    }

    /// Allocates `len` zeroed elements on the device.
    ///
    /// Memory comes from a pool, so once a size has been seen, neither this nor dropping the buffer
    /// waits or calls the driver.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`], which harms nothing.
    #[doc(alias = "zeMemAllocDevice")]
    pub fn device_buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        block_on(|wait_mode| Buffer::allocate(self, len, true, wait_mode))
    }

    /// [`device_buffer`](Self::device_buffer) as a future, which waits only for new memory.
    pub async fn device_buffer_async<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(self, len, true, WaitMode::Async).await
    }

    /// As [`device_buffer`](Self::device_buffer), but holding whatever its memory last held, which
    /// may be another buffer's data. It saves a fill when a kernel writes every element.
    pub fn unzeroed_device_buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        block_on(|wait_mode| Buffer::allocate(self, len, false, wait_mode))
    }

    /// [`unzeroed_device_buffer`](Self::unzeroed_device_buffer) as a future.
    pub async fn unzeroed_device_buffer_async<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(self, len, false, WaitMode::Async).await
    }

    /// Allocates `len` zeroed elements of host memory, which devices reach over the bus.
    #[doc(alias = "zeMemAllocHost")]
    pub fn host_buffer<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        block_on(|wait_mode| Buffer::allocate(self, len, true, wait_mode))
    }

    /// [`host_buffer`](Self::host_buffer) as a future.
    pub async fn host_buffer_async<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        Buffer::allocate(self, len, true, WaitMode::Async).await
    }

    /// Allocates `len` zeroed elements that the driver moves between the host and the device.
    #[doc(alias = "zeMemAllocShared")]
    pub fn shared_buffer<T: Pod>(&self, len: usize) -> Result<SharedBuffer<T>> {
        block_on(|wait_mode| Buffer::allocate(self, len, true, wait_mode))
    }

    /// [`shared_buffer`](Self::shared_buffer) as a future.
    pub async fn shared_buffer_async<T: Pod>(&self, len: usize) -> Result<SharedBuffer<T>> {
        Buffer::allocate(self, len, true, WaitMode::Async).await
    }

    /// How much memory the context's buffers and pool hold.
    pub fn memory_usage(&self) -> Result<MemoryUsage> {
        Ok(self.shared.call(WaitMode::Async).lock()?.memory_usage())
    }

    /// Caps the bytes in live buffers. Beyond that, allocation gives [`Error::OutOfMemory`].
    ///
    /// Device buffers are capped at the size of their device's memory in any case, because the
    /// driver grants more than it has.
    pub fn set_memory_limit(&self, bytes: Option<u64>) -> Result<()> {
        self.shared
            .call(WaitMode::Async)
            .lock()?
            .set_memory_limit(bytes);
        Ok(())
    }

    /// Gives the pool's memory back to the driver, after waiting for the work that still uses it.
    pub fn trim(&self) -> Result<()> {
        block_on(|wait_mode| async move { self.shared.call(wait_mode).trim().await })
    }

    /// [`trim`](Self::trim), with [`Error::Timeout`] after `timeout`.
    pub fn trim_timeout(&self, timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| async move {
            self.shared.call(wait_mode).trim().await
        })
    }

    /// [`trim`](Self::trim) as a future.
    pub async fn trim_async(&self) -> Result<()> {
        self.shared.call(WaitMode::Async).trim().await
    }

    /// Whether `other` is this context, on this device.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared) && self.device.id == other.device.id
    }

    /// Refuses an object of another context.
    #[inline]
    pub(crate) fn check_owns(&self, other: &Self, what: &str) -> Result<()> {
        if Arc::ptr_eq(&self.shared, &other.shared) {
            return Ok(());
        }
        Err(Error::invalid(
            format!("the {what} belongs to another context"),
            "make objects that work together from one context; `Context::on` adds a device to it",
        ))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("id", &self.shared.id.0)
            .field("device", &self.device.name())
            .finish()
    }
}
