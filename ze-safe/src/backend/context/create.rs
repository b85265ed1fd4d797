//! Creates a context's objects, and answers questions about them.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{Context, Monitoring, State};
use crate::backend::commands::Recording;
use crate::backend::ffi::{Allocation, Device, Module};
use crate::backend::launch::Kernel;
use crate::backend::objects::{Object, unknown};
use crate::backend::timeline::Timeline;
use crate::protocol::{Memory, request};
use crate::report::{Activity, Operation};
use crate::types::info::KernelProperties;
use crate::types::{Error, Id, Result, Span};

impl Context {
    /// Runs `task` under the lock, and completes its error.
    fn with<T>(&self, activity: Activity, task: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.lock()?;
        task(&mut state).map_err(|error| state.explain(error, activity))
    }

    pub(crate) fn create_timeline(
        &self,
        request: &request::CreateTimeline,
        device: &Arc<Device>,
    ) -> Result<()> {
        self.with(Activity::of(Operation::CreateTimeline), |state| {
            let timeline = Timeline::new(request, &state.raw, device)?;
            state.timelines.insert(timeline);
            if device.needs_monitor() && state.monitoring == Monitoring::Needless {
                state.monitoring = Monitoring::Stopped;
            }
            Ok(())
        })
    }

    pub(crate) fn allocate(
        &self,
        request: &request::Allocate,
        device: &Device,
        activity: Activity,
    ) -> Result<()> {
        let &request::Allocate {
            id, memory, len, ..
        } = request;
        let mut state = self.lock()?;
        state.destroy_unused();
        let raw = Arc::clone(&state.raw);
        // A large allocation takes long, and needs no lock.
        drop(state);
        self.health.check()?;
        let mut allocation = Allocation::new(&raw, device, memory, len);
        if matches!(allocation, Err(Error::OutOfMemory { .. })) && self.lock()?.make_room(memory) {
            allocation = Allocation::new(&raw, device, memory, len);
        }
        let allocation = allocation.map_err(|error| raw.explain(error, activity, None))?;
        let mut state = self.lock()?;
        state.migrates_memory |=
            memory == Memory::Shared && !device.properties.concurrent_shared_access;
        let object = Object::Memory(allocation.into());
        state.objects.table.insert(id, object);
        Ok(())
    }

    pub(crate) fn renew(&self, memory: Id) -> Result<()> {
        self.lock()?.poisoned.forget(memory);
        Ok(())
    }

    pub(crate) fn map(&self, span: Span) -> Result<Option<NonNull<u8>>> {
        let state = self.lock()?;
        state.poisoned.check(span)?;
        Ok(state.objects.region(span)?.start())
    }

    pub(crate) fn set_residency(
        &self,
        request: &request::SetResidency,
        device: &Device,
    ) -> Result<()> {
        let &request::SetResidency { span, resident, .. } = request;
        self.with(Activity::of(Operation::Hint), |state| {
            let memory = state.objects.memory(span.memory)?;
            match span.len {
                0 => Ok(()),
                len => memory.set_resident(memory.region(span.offset, len), device, resident),
            }
        })
    }

    /// Takes the module's id, and returns the slow part of loading it, which gives its kernels' names.
    pub(crate) fn load_module(
        self: Arc<Self>,
        id: Id,
        device: Arc<Device>,
        binary: Vec<u8>,
    ) -> Result<impl FnOnce() -> Result<Vec<String>>> {
        let mut state = self.lock()?;
        let (raw, place) = (Arc::clone(&state.raw), Arc::new(OnceLock::new()));
        state
            .objects
            .table
            .insert(id, Object::Module(Arc::clone(&place)));
        drop(state);
        Ok(move || {
            let loaded = Module::load(&raw, &device, &binary).and_then(|module| {
                let names = module.kernel_names()?;
                place.get_or_init(|| Arc::new(module));
                Ok(names)
            });
            loaded.map_err(|error| {
                // The id may have been destroyed meanwhile, and given to another module.
                if let Ok(mut state) = self.lock() {
                    let is_own =
                        |it: &Object| matches!(it, Object::Module(it) if Arc::ptr_eq(it, &place));
                    state.objects.table.extract(is_own);
                }
                raw.explain(error, Activity::of(Operation::Load), None)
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
        let module = found.ok_or_else(|| unknown("loaded module", module))?;
        let activity = Activity::of(Operation::CreateKernel);
        let kernel = Kernel::new(module, name);
        let kernel = kernel.map_err(|error| state.raw.explain(error, activity, Some(name)))?;
        let properties = kernel.properties.clone();
        state
            .objects
            .table
            .insert(id, Object::Kernel(kernel.into()));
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
        self.with(activity, |state| {
            state.objects.with_kernel(request.kernel, |kernel, _| {
                kernel.suggest_group_size(request.global)
            })
        })
    }

    pub(crate) fn create_list(
        &self,
        request: &request::CreateList<'_>,
        device: &Arc<Device>,
    ) -> Result<()> {
        self.with(Activity::of(Operation::Record), |state| {
            let list = Recording::new(request, &state.raw, device, &mut state.objects)?;
            state
                .objects
                .table
                .insert(request.id, Object::List(list.into()));
            Ok(())
        })
    }

    pub(crate) fn reserve_events(&self, count: u32) -> Result<()> {
        self.with(Activity::of(Operation::CreateEvent), |state| {
            state.pools.stream_events.reserve(count as usize)
        })
    }

    /// The time that a finished launch took. It is zero on a driver that only simulates its device,
    /// and so never writes timestamps.
    pub(crate) fn elapsed(&self, id: Id) -> Result<Duration> {
        let state = self.lock()?;
        let (event, clock) = state.objects.timer(id)?.clone()?;
        let raw = Arc::clone(&state.raw);
        // Intel's driver waits some seconds for timestamps that don't come.
        drop(state);
        let ticks = event.timestamps();
        let ticks =
            ticks.map_err(|error| raw.explain(error, Activity::of(Operation::Query), None))?;
        Ok(ticks.map_or(Duration::ZERO, |(start, end)| clock.between(start, end)))
    }
}
