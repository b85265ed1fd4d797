//! The server, which carries out the work of one device's clients on a thread of CubeCL's.
//!
//! All of CubeCL's streams share one stream of `ze-safe`, so work runs in the order in which it
//! arrives.
//!
//! Failures are kept in two places. Work that is refused here, such as a kernel that doesn't
//! compile, leaves its error on its outputs, in [`Memory`]. What fails later, or is lost in a crash,
//! is tracked by `ze-safe`.

mod counts;
mod errors;
mod kernels;
mod launch;
mod memory;
mod profiles;
mod storage;
mod transfers;

use std::sync::Arc;

use cubecl_common::bytes::Bytes;
use cubecl_common::device::{Device, DeviceId, DeviceService, ServerUtilitiesHandle, ServiceId};
use cubecl_common::profile::ProfileDuration;
use cubecl_core::ir::TargetProperties;
use cubecl_environment::collections::HashMap;
use cubecl_environment::future::DynFut;
use cubecl_environment::stream::StreamId;
use cubecl_server::allocator::ContiguousMemoryLayoutPolicy;
use cubecl_server::dry_run::LaunchMode;
use cubecl_server::id::KernelId;
use cubecl_server::kernel::CubeKernel;
use cubecl_server::logging::ServerLogger;
use cubecl_server::memory_management::{
    ManagedMemoryHandle, MemoryAllocationMode, StreamMemoryReport,
};
use cubecl_server::server::{
    BufferBinding, CopyDescriptor, CubeCount, KernelArguments, ProfileError, ProfilingToken,
    Server, ServerCommunication, ServerError, ServerStorage, ServerUtilities,
};
use cubecl_server::storage::ManagedResource;
use ze_safe::{Buffer, Runtime, Stream};

use self::counts::CountCopies;
use self::kernels::Compiled;
use self::memory::Memory;
use self::profiles::Profiles;
use self::storage::ZeStorage;
pub(crate) use self::transfers::is_contiguous;
use crate::device::ZeDevice;
use crate::rewrite::MAX_ALIGNMENT;
use crate::{driver, properties};

/// The server of [`ZeRuntime`](crate::ZeRuntime).
///
/// `client.get_resource::<ZeServer>(handle)` gives a tensor as a [`Buffer<u8>`], on which a kernel in
/// OpenCL C can work. `ze-safe` orders such a launch after the client's work on the tensor.
#[derive(Debug)]
pub struct ZeServer {
    runtime: &'static Runtime,
    /// The runtime's count of restarts when this server last looked.
    restarts: u64,
    stream: Stream,
    memory: Memory,
    counts: CountCopies,
    kernels: HashMap<KernelId, Compiled>,
    profiles: Profiles,
    utilities: Arc<ServerUtilities>,
}

impl ZeServer {
    pub(crate) fn new(name: ZeDevice) -> ze_safe::Result<Self> {
        let runtime = driver::runtime()?;
        let device = name.find(runtime)?;
        let context = device.context()?;
        let stream = context.stream()?;
        stream.set_label(format!("CubeCL device {}", name.to_id().index_id));
        let (utilities, _graph_captures) = ServerUtilities::init(
            ServiceId::of::<Self>(name.to_id()),
            "level-zero",
            properties::describe(&device),
            TargetProperties::default(),
            Arc::default(),
            ContiguousMemoryLayoutPolicy::new(MAX_ALIGNMENT as usize),
        );
        Ok(Self {
            runtime,
            restarts: runtime.restarts(),
            stream,
            counts: CountCopies::new(&context)?,
            memory: Memory::new(context),
            kernels: HashMap::new(),
            profiles: Profiles::default(),
            utilities: Arc::new(utilities),
        })
    }

    /// Catches up with a recovery, if there has been one. Work on tensors starts with this.
    fn notice_recovery(&mut self) {
        let restarts = self.runtime.restarts();
        if restarts != self.restarts {
            self.restarts = restarts;
            self.memory.mark_restored();
            // The stream's next call would report its discarded work, and fail an innocent launch. The
            // outputs of that work are lost, which is how CubeCL's users learn of it.
            _ = self.stream.synchronize();
            self.settle_counts();
        }
    }

    /// Records that work has failed, and has left `outputs` as they were.
    fn fail<'a>(&mut self, error: ServerError, outputs: impl Iterator<Item = &'a BufferBinding>) {
        self.utilities.logger.log_failure(&error);
        self.profiles.add_failure(&error);
        // A crash loses every tensor anyway, and its error must not outlast the recovery.
        if !error.is_device_poisoned() {
            self.memory.mark_failed(error, outputs);
        }
    }

    fn check_health(&self) -> Result<(), ServerError> {
        errors::poison(&self.stream).map_or(Ok(()), |poison| Err(poison.into()))
    }

    /// Fails if the driver has crashed, or if work that should have written a tensor was refused.
    fn check_written<'a>(
        &mut self,
        tensors: impl Iterator<Item = &'a BufferBinding>,
    ) -> Result<(), ServerError> {
        self.notice_recovery();
        self.settle_counts();
        self.check_health()?;
        self.memory.check(tensors)
    }
}

impl Server for ZeServer {
    fn initialize_memory(
        &mut self,
        memory: ManagedMemoryHandle,
        size: u64,
        stream_id: StreamId,
    ) -> Result<(), ServerError> {
        self.memory.allocate(memory, size, stream_id)
    }

    fn logger(&self) -> Arc<ServerLogger> {
        self.utilities.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities> {
        self.utilities.clone()
    }

    fn read(
        &mut self,
        descriptors: Vec<CopyDescriptor>,
        _: StreamId,
    ) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        self.read_tensors(&descriptors)
    }

    fn write(&mut self, descriptors: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {
        self.notice_recovery();
        for (tensor, bytes) in descriptors {
            self.write_tensor(&tensor, &bytes);
        }
    }

    fn sync(
        &mut self,
        handles: Vec<BufferBinding>,
        id: StreamId,
    ) -> DynFut<Result<(), ServerError>> {
        let checked = self.check(handles, id);
        let stream = self.stream.clone();
        Box::pin(async move {
            let finished = stream.synchronize_async().await;
            checked.and(finished.map_err(|error| errors::from_stream(&stream, error)))
        })
    }

    fn check(&mut self, handles: Vec<BufferBinding>, _: StreamId) -> Result<(), ServerError> {
        self.check_written(handles.iter())?;
        for handle in &handles {
            let buffer = self.memory.buffer(handle)?;
            if self.restarts > 0 && !buffer.is_empty() {
                self.check_not_lost(&buffer)?;
            }
        }
        Ok(())
    }

    #[expect(unsafe_code, reason = "the trait declares it so; the body is safe")]
    unsafe fn launch(
        &mut self,
        kernel: Box<dyn CubeKernel>,
        count: CubeCount,
        bindings: KernelArguments,
        _: StreamId,
        launch_mode: LaunchMode,
    ) {
        self.launch_kernel(&*kernel, count, bindings, launch_mode);
    }

    /// Work is submitted as it arrives, so there is nothing to send.
    fn flush(&mut self, _: StreamId) -> Result<(), ServerError> {
        self.check_health()
    }

    fn memory_report(&mut self, stream: StreamId) -> Option<StreamMemoryReport> {
        Some(StreamMemoryReport {
            stream,
            pools: self.memory.report(stream),
            auxiliary: Vec::new(),
        })
    }

    fn stream_ids(&self) -> Vec<StreamId> {
        let streams = self.memory.streams();
        // The client cleans up once for each stream, and the pool may hold memory for none.
        match streams.is_empty() {
            true => vec![StreamId::current()],
            false => streams,
        }
    }

    fn memory_cleanup(&mut self, _: StreamId) -> Result<(), ServerError> {
        self.memory.sweep();
        let trimmed = self.stream.context().trim();
        trimmed.map_err(|error| errors::from_stream(&self.stream, error))
    }

    fn start_profile(&mut self, _: StreamId) -> Result<ProfilingToken, ServerError> {
        self.check_health()?;
        Ok(self.profiles.open())
    }

    fn end_profile(
        &mut self,
        _: StreamId,
        token: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        self.profiles.close(token)
    }

    fn allocation_mode(&mut self, mode: MemoryAllocationMode, stream_id: StreamId) {
        self.memory.set_mode(stream_id, mode);
    }
}

impl ServerStorage for ZeServer {
    type Storage = ZeStorage;

    fn get_resource(
        &mut self,
        binding: BufferBinding,
        _: StreamId,
    ) -> Result<ManagedResource<Buffer<u8>>, ServerError> {
        self.check_written([&binding].into_iter())?;
        let buffer = self.memory.buffer(&binding)?;
        Ok(ManagedResource::new(binding.memory, buffer))
    }
}

/// There are no collective operations. CubeCL copies between devices through the host.
impl ServerCommunication for ZeServer {}

impl DeviceService for ZeServer {
    fn init(id: DeviceId) -> Self {
        Self::new(ZeDevice::from_id(id)).unwrap_or_else(|error| panic!("{error}"))
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.utilities.clone()
    }
}
