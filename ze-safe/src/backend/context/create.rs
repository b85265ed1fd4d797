//! Creates and queries the objects of a context.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{LocalContext, LocalContextState, Monitoring};
use crate::backend::commands::Recording;
use crate::backend::ffi::{Context, Device, Module, UsmAllocation};
use crate::backend::launch::LocalKernel;
use crate::backend::objects::{LocalObject, unknown_id};
use crate::backend::timeline::LocalTimeline;
use crate::protocol::{DerivedList, Memory, request};
use crate::report::{Activity, Operation};
use crate::types::info::KernelProperties;
use crate::types::{Error, Id, Result, Span};

impl LocalContext {
    /// Runs `task` under the context's lock. If it fails, this adds `activity` to its error.
    pub(super) fn with_state<T>(
        &self,
        activity: Activity,
        task: impl FnOnce(&mut LocalContextState) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.lock()?;
        task(&mut state).map_err(|error| state.annotate_and_detect_device_loss(error, activity))
    }

    pub(crate) fn create_timeline(
        &self,
        request: &request::CreateTimeline,
        device: &Arc<Device>,
    ) -> Result<()> {
        self.with_state(Activity::of(Operation::CreateTimeline), |state| {
            let timeline = LocalTimeline::new(request, &state.raw, device)?;
            state.timelines.insert(timeline);
            if device.needs_monitor() && state.monitoring == Monitoring::NotNeeded {
                state.monitoring = Monitoring::NeedsStart;
            }
            Ok(())
        })
    }

    /// Returns the allocation's offset in the shared file, if it is there.
    pub(crate) fn allocate(
        &self,
        request: &request::Allocate,
        device: &Device,
        activity: Activity,
    ) -> Result<Option<u64>> {
        let &request::Allocate {
            id, memory, len, ..
        } = request;
        let mut state = self.lock()?;
        state.destroy_unused();
        let raw = Arc::clone(&state.raw);
        // A large allocation takes a long time, and doesn't need the lock.
        drop(state);
        self.health.check()?;
        let allocate = || match &self.shared_file {
            Some(file) if memory == Memory::Host => UsmAllocation::in_file(&raw, device, file, len),
            _ => UsmAllocation::new(&raw, device, memory, len),
        };
        let mut allocation = allocate();
        if matches!(allocation, Err(Error::OutOfMemory { .. })) && self.lock()?.make_room(memory) {
            allocation = allocate();
        }
        let allocation = allocation
            .map_err(|error| raw.annotate_and_detect_device_loss(error, activity, None))?;
        let mut state = self.lock()?;
        state.migrates_memory |=
            memory == Memory::Shared && !device.properties.concurrent_shared_access;
        state.update_fast_path();
        let offset = allocation.offset_in_file();
        let object = LocalObject::Memory(allocation.into());
        state.objects.insert(id, object);
        Ok(offset)
    }

    /// Adds the allocation that `create` makes of a dma-buf, and returns its other result.
    pub(crate) fn add_dma_buf<T>(
        &self,
        id: Id,
        activity: Activity,
        create: impl FnOnce(&Arc<Context>) -> Result<(UsmAllocation, T)>,
    ) -> Result<T> {
        self.with_state(activity, |state| {
            state.destroy_unused();
            let (allocation, output) = create(&state.raw)?;
            (state.objects).insert(id, LocalObject::Memory(allocation.into()));
            Ok(output)
        })
    }

    /// Clears the errors that are recorded on a span.
    pub(crate) fn clear_poison(&self, span: Span) -> Result<()> {
        self.lock()?.poisoned.clear(span);
        Ok(())
    }

    pub(crate) fn map(&self, span: Span) -> Result<Option<NonNull<u8>>> {
        let state = self.lock()?;
        state.poisoned.check(span)?;
        Ok(state.objects.range(span)?.start())
    }

    pub(crate) fn set_residency(
        &self,
        request: &request::SetResidency,
        device: &Device,
    ) -> Result<()> {
        let &request::SetResidency { span, resident, .. } = request;
        self.with_state(Activity::of(Operation::Hint), |state| {
            let memory = state.objects.memory(span.allocation)?;
            match span.len {
                0 => Ok(()),
                _ => memory.set_resident(device, resident),
            }
        })
    }

    /// Reserves the module's id, and returns a job for the slow part of loading it. The job returns
    /// the names of the module's kernels.
    ///
    /// # Safety
    /// As for [`Module::load`].
    pub(crate) unsafe fn load_module(
        self: Arc<Self>,
        id: Id,
        device: Arc<Device>,
        binary: Vec<u8>,
    ) -> Result<impl FnOnce() -> Result<Vec<String>>> {
        let mut state = self.lock()?;
        let (raw, cell) = (Arc::clone(&state.raw), Arc::new(OnceLock::new()));
        state
            .objects
            .insert(id, LocalObject::Module(Arc::clone(&cell)));
        drop(state);
        Ok(move || {
            // SAFETY: the caller of `load_module` guarantees that the binary is trusted.
            let loaded = unsafe { Module::load(&raw, &device, &binary) }.and_then(|module| {
                let names = module.kernel_names()?;
                cell.get_or_init(|| Arc::new(module));
                Ok(names)
            });
            loaded.map_err(|error| {
                // The id may have been freed in the meantime, and reused for another module.
                if let Ok(mut state) = self.lock()
                    && (state.objects.module(id)).is_ok_and(|it| std::ptr::eq(it, &*cell))
                {
                    state.objects.table.remove(id);
                }
                raw.annotate_and_detect_device_loss(error, Activity::of(Operation::Load), None)
            })
        })
    }

    pub(crate) fn create_kernel(
        &self,
        request: &request::CreateKernel<'_>,
    ) -> Result<KernelProperties> {
        let &request::CreateKernel { id, module, name } = request;
        let mut state = self.lock()?;
        let found = state.objects.module(module)?.get();
        let module = found.ok_or_else(|| unknown_id("loaded module", module))?;
        let activity = Activity::of(Operation::CreateKernel);
        let kernel = LocalKernel::new(module, name);
        let kernel = kernel.map_err(|error| {
            state
                .raw
                .annotate_and_detect_device_loss(error, activity, Some(name))
        })?;
        let properties = kernel.properties.clone();
        state.objects.insert_kernel(id, request.module, kernel);
        Ok(properties)
    }

    pub(crate) fn suggest_group_size(
        &self,
        request: &request::SuggestGroupSize,
    ) -> Result<[u32; 3]> {
        let activity = Activity {
            subject: Some(request.kernel),
            ..Activity::of(Operation::Query)
        };
        self.with_state(activity, |state| {
            let mut kernel = state.objects.kernel(request.kernel)?.borrow_mut();
            kernel.suggest_group_size(request.global)
        })
    }

    pub(crate) fn create_list(
        &self,
        request: &request::CreateList<'_>,
        device: &Arc<Device>,
    ) -> Result<()> {
        self.with_state(Activity::of(Operation::Record), |state| {
            let list = Recording::new(request, &state.raw, device, &state.objects)?;
            state
                .objects
                .insert(request.id, LocalObject::List(list.into()));
            Ok(())
        })
    }

    pub(crate) fn derive_list(&self, derived: &DerivedList<'_>) -> Result<()> {
        let objects = &mut self.lock()?.objects;
        let list = objects.list(derived.base)?.derive(derived);
        objects.insert(derived.id, LocalObject::List(list.into()));
        Ok(())
    }

    pub(crate) fn reserve_events(&self, count: u32) -> Result<()> {
        self.with_state(Activity::of(Operation::CreateEvent), |state| {
            state.pools.stream_events.reserve(count as usize)
        })
    }

    /// Returns the time that a finished launch took. It is zero on a driver that only simulates its
    /// device, because that never writes timestamps.
    pub(crate) fn elapsed(&self, id: Id) -> Result<Duration> {
        let state = self.lock()?;
        let (event, clock) = state.objects.timer(id)?.clone()?;
        let raw = Arc::clone(&state.raw);
        // Unlock first, because Intel's driver waits for several seconds if the timestamps were
        // never written.
        drop(state);
        let ticks = event.timestamps();
        let ticks = ticks.map_err(|error| {
            raw.annotate_and_detect_device_loss(error, Activity::of(Operation::Query), None)
        })?;
        Ok(ticks.map_or(Duration::ZERO, |(start, end)| clock.between(start, end)))
    }
}
