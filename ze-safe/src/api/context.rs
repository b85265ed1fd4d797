//! Contexts, which create and own buffers, streams, modules and events.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use crate::api::{
    Buffer, Device, Event, EventPool, HostBuffer, Module, ModuleBuilder, NativeBinary, Queue,
    Recorder, SharedBuffer, Stream,
};
use crate::core::{ContextShared, Session, block_on, block_on_timeout};
use crate::protocol::WaitMode;
use crate::toolchain::Spirv;
use crate::types::info::MemoryUsage;
use crate::types::{Engine, Error, Result};

/// Creates buffers, streams, modules and events on one device.
///
/// Objects can be used together only if they belong to the same context. [`on`](Self::on) extends a
/// context to another device.
///
/// Each submission locks its context, so threads that submit to one context take turns. Threads
/// that must submit in parallel should each have their own context.
///
/// # Examples
/// ```
/// # #[cfg(feature = "cpu")] {
/// # let runtime = ze_safe::Runtime::builder().driver(ze_safe::DriverChoice::Cpu).load()?;
/// let context = runtime.default_device()?.context()?;
/// let stream = context.stream()?;
/// let buffer = context.device_buffer::<u32>(4)?;
/// assert_eq!(stream.download(&buffer)?, [0; 4]);
///
/// // A stream of another context can't use the buffer.
/// let other = context.device().context()?;
/// assert!(other.stream()?.download(&buffer).is_err());
/// # }
/// # Ok::<(), ze_safe::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "ze_context_handle_t")]
pub struct Context {
    pub(crate) shared: Arc<ContextShared>,
    pub(crate) device: Device,
}

impl Context {
    /// Returns the device on which this handle creates objects.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Returns a handle to the same context that creates its objects on another device of the same
    /// driver.
    ///
    /// Streams can then copy between devices that have [peer access](Device::can_access). Host
    /// buffers can carry data between any two devices.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the device belongs to another driver.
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

    /// Creates a stream on the compute engine.
    #[doc(alias = "zeCommandListCreateImmediate")]
    pub fn stream(&self) -> Result<Stream> {
        self.stream_on(Engine::Compute)
    }

    /// Creates a stream on the given engine.
    pub fn stream_on(&self, engine: Engine) -> Result<Stream> {
        Stream::new(self, engine)
    }

    /// Creates a queue that replays recorded command lists on the compute engine.
    #[doc(alias = "zeCommandQueueCreate")]
    pub fn queue(&self) -> Result<Queue> {
        self.queue_on(Engine::Compute)
    }

    /// Creates a queue on the given engine.
    pub fn queue_on(&self, engine: Engine) -> Result<Queue> {
        Queue::new(self, engine)
    }

    /// Starts recording a command list for the compute engine.
    #[doc(alias = "zeCommandListCreate")]
    pub fn recorder(&self) -> Recorder {
        self.recorder_on(Engine::Compute)
    }

    /// Starts recording a command list for the given engine.
    pub fn recorder_on(&self, engine: Engine) -> Recorder {
        Recorder::new(self, engine)
    }

    /// Creates an unsignalled event. [`Stream::record`] creates an event and submits its signal in
    /// one call.
    #[doc(alias = "zeEventCreate")]
    #[must_use]
    pub fn event(&self) -> Event {
        Event::new(self, None)
    }

    /// Creates `count` driver events now, so that signalling an event later doesn't have to create
    /// one.
    #[doc(alias = "zeEventPoolCreate")]
    pub fn event_pool(&self, count: usize) -> Result<EventPool> {
        EventPool::new(self, count)
    }

    /// Builds a module for this device.
    ///
    /// # Errors
    /// [`Error::Build`], with the compiler's log, if the build fails. [`Error::Untrusted`] if the
    /// driver is in this process and the SPIR-V is not [trusted](Spirv::trusted). With a worker, a
    /// crash of the compiler gives [`Error::Crashed`] from this call only, and the runtime keeps
    /// working.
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
    /// The same as for [`module`](Self::module).
    pub fn native_module(&self, binary: &NativeBinary) -> Result<Module> {
        block_on(|wait_mode| Module::from_binary(self, binary, wait_mode))
    }

    /// [`native_module`](Self::native_module) as a future.
    pub async fn native_module_async(&self, binary: &NativeBinary) -> Result<Module> {
        Module::from_binary(self, binary, WaitMode::Async).await
    }

    /// Allocates `len` zeroed elements on the device.
    ///
    /// The memory comes from the context's pool. If the pool has a free block of this size, this
    /// neither waits nor calls the driver. Dropping the buffer returns its memory to the pool.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`], after which the context keeps working.
    #[doc(alias = "zeMemAllocDevice")]
    pub fn device_buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        block_on(|wait_mode| Buffer::allocate(self, len, true, wait_mode))
    }

    /// [`device_buffer`](Self::device_buffer) as a future, which waits only if the driver has to
    /// allocate new memory.
    pub async fn device_buffer_async<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(self, len, true, WaitMode::Async).await
    }

    /// Like [`device_buffer`](Self::device_buffer), but doesn't zero the memory, which may still
    /// hold another buffer's data. This saves a fill when a kernel is going to write every element.
    pub fn unzeroed_device_buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        block_on(|wait_mode| Buffer::allocate(self, len, false, wait_mode))
    }

    /// [`unzeroed_device_buffer`](Self::unzeroed_device_buffer) as a future.
    pub async fn unzeroed_device_buffer_async<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(self, len, false, WaitMode::Async).await
    }

    /// Allocates `len` zeroed elements of pinned host memory, which devices access over the bus.
    #[doc(alias = "zeMemAllocHost")]
    pub fn host_buffer<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        block_on(|wait_mode| Buffer::allocate(self, len, true, wait_mode))
    }

    /// [`host_buffer`](Self::host_buffer) as a future.
    pub async fn host_buffer_async<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        Buffer::allocate(self, len, true, WaitMode::Async).await
    }

    /// Allocates `len` zeroed elements of shared memory, which the driver migrates between the host
    /// and the device.
    #[doc(alias = "zeMemAllocShared")]
    pub fn shared_buffer<T: Pod>(&self, len: usize) -> Result<SharedBuffer<T>> {
        block_on(|wait_mode| Buffer::allocate(self, len, true, wait_mode))
    }

    /// [`shared_buffer`](Self::shared_buffer) as a future.
    pub async fn shared_buffer_async<T: Pod>(&self, len: usize) -> Result<SharedBuffer<T>> {
        Buffer::allocate(self, len, true, WaitMode::Async).await
    }

    /// Returns how much memory the context's buffers and its pool hold.
    pub fn memory_usage(&self) -> Result<MemoryUsage> {
        Ok(self
            .shared
            .begin_call(WaitMode::Async)
            .lock()?
            .memory_usage())
    }

    /// Limits the total size of the context's live buffers, or removes the limit with `None`. An
    /// allocation that would exceed it gives [`Error::OutOfMemory`].
    ///
    /// Device buffers are always limited to the size of their device's memory, because the driver
    /// would otherwise allocate more memory than the device has.
    pub fn set_memory_limit(&self, bytes: Option<u64>) -> Result<()> {
        let call = self.shared.begin_call(WaitMode::Async);
        call.lock()?.set_memory_limit(bytes);
        Ok(())
    }

    /// Returns the pool's free memory to the driver, after waiting for the work that still uses it.
    /// This also frees the staging memory of large transfers.
    pub fn trim(&self) -> Result<()> {
        block_on(|wait_mode| async move { self.shared.begin_call(wait_mode).trim().await })
    }

    /// [`trim`](Self::trim), with [`Error::Timeout`] after `timeout`.
    pub fn trim_timeout(&self, timeout: Duration) -> Result<()> {
        block_on_timeout(timeout, |wait_mode| async move {
            self.shared.begin_call(wait_mode).trim().await
        })
    }

    /// [`trim`](Self::trim) as a future.
    pub async fn trim_async(&self) -> Result<()> {
        self.shared.begin_call(WaitMode::Async).trim().await
    }

    /// The runtime's current session.
    pub(crate) fn session(&self) -> Arc<Session> {
        self.shared.runtime.session()
    }

    /// Whether `other` is the same context on the same device.
    #[inline]
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared) && self.device.id == other.device.id
    }

    /// Fails if an object belongs to another context. `other` is the object's context, and `what`
    /// names the kind of object in the error.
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
