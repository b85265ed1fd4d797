//! Creates a context's objects, and answers questions about them.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{Context, Monitoring, State, Timer};
use crate::info::KernelProperties;
use crate::native::commands::{Kernel, Recording};
use crate::native::driver::{Allocation, Device, Module};
use crate::native::table::unknown;
use crate::native::timeline::Timeline;
use crate::seam::{Access, Activity, Id, Memory, Span, Step, TimelineKind, Verb};
use crate::{Engine, Error, Result};

impl Context {
    /// Runs `task` under the lock, and completes its error.
    fn with<T>(&self, activity: Activity, task: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.lock()?;
        task(&mut state).map_err(|error| state.explain(error, activity))
    }

    pub(in crate::native) fn create_timeline(
        &self,
        id: Id,
        device: &Arc<Device>,
        engine: Engine,
        kind: TimelineKind,
    ) -> Result<()> {
        self.with(Activity::of(Verb::CreateTimeline), |state| {
            let timeline = Timeline::new(id, &state.raw, device, engine, kind)?;
            state.timelines.insert(timeline);
            if device.needs_monitor() && state.monitoring == Monitoring::Needless {
                state.monitoring = Monitoring::Stopped;
            }
            Ok(())
        })
    }

    pub(in crate::native) fn allocate(
        &self,
        id: Id,
        device: &Device,
        memory: Memory,
        len: u64,
    ) -> Result<()> {
        let activity = Activity {
            bytes: len,
            ..Activity::of(Verb::Allocate)
        };
        let mut state = self.lock()?;
        state.reap();
        let raw = Arc::clone(&state.raw);
        // A large allocation takes long, and needs no lock.
        drop(state);
        self.health.check()?;
        let mut allocation = Allocation::new(&raw, device, memory, len);
        if matches!(allocation, Err(Error::OutOfMemory { .. })) && self.lock()?.make_room(memory) {
            allocation = Allocation::new(&raw, device, memory, len);
        }
        let allocation = allocation.map_err(|error| raw.explain(error, activity, None))?;
        self.lock()?.operands.memories.insert(id, allocation);
        Ok(())
    }

    pub(in crate::native) fn renew(&self, memory: Id) -> Result<()> {
        self.lock()?.spoiled.forget(memory);
        Ok(())
    }

    pub(in crate::native) fn map(&self, span: Span) -> Result<Option<NonNull<u8>>> {
        let state = self.lock()?;
        state.spoiled.check(span)?;
        Ok(state.operands.memories.region(span)?.start())
    }

    pub(in crate::native) fn set_resident(
        &self,
        span: Span,
        device: &Device,
        resident: bool,
    ) -> Result<()> {
        self.with(Activity::of(Verb::Hint), |state| {
            let memory = state.operands.memories.get(span.memory)?;
            match span.len {
                0 => Ok(()),
                len => memory.set_resident(memory.region(span.offset, len), device, resident),
            }
        })
    }

    /// Takes the module's id, and returns the slow part of loading it, which gives its kernels' names.
    pub(in crate::native) fn load_module(
        self: Arc<Self>,
        id: Id,
        device: Arc<Device>,
        binary: Vec<u8>,
    ) -> Result<impl FnOnce() -> Result<Vec<String>>> {
        let mut state = self.lock()?;
        let (raw, place) = (Arc::clone(&state.raw), Arc::new(OnceLock::new()));
        state.modules.insert(id, Arc::clone(&place));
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
                    state.modules.retain(|_, it| !Arc::ptr_eq(it, &place));
                }
                raw.explain(error, Activity::of(Verb::Load), None)
            })
        })
    }

    pub(in crate::native) fn create_kernel(
        &self,
        id: Id,
        module: Id,
        name: &str,
    ) -> Result<KernelProperties> {
        let mut state = self.lock()?;
        let found = state.modules.get(&module).and_then(|place| place.get());
        let module = found.ok_or_else(|| unknown("loaded module", module))?;
        let activity = Activity::of(Verb::CreateKernel);
        let kernel = Kernel::new(module, name);
        let kernel = kernel.map_err(|error| state.raw.explain(error, activity, Some(name)))?;
        let properties = kernel.properties.clone();
        state.operands.kernels.insert(id, kernel.into());
        Ok(properties)
    }

    pub(in crate::native) fn suggest_group_size(
        &self,
        id: Id,
        global: [u32; 3],
    ) -> Result<[u32; 3]> {
        let activity = Activity {
            subject: Some(id),
            ..Activity::of(Verb::Query)
        };
        self.with(activity, |state| match state.operands.kernels.get_mut(id) {
            Some(kernel) => kernel.suggest_group_size(global),
            None => Err(unknown("kernel", id)),
        })
    }

    pub(in crate::native) fn create_list(
        &self,
        id: Id,
        device: &Arc<Device>,
        engine: Engine,
        steps: &[Step<'_>],
        accesses: &[Access],
    ) -> Result<()> {
        self.with(Activity::of(Verb::Record), |state| {
            let operands = &mut state.operands;
            let list = Recording::new(&state.raw, device, engine, operands, steps, accesses)?;
            state.lists.insert(id, list);
            Ok(())
        })
    }

    pub(in crate::native) fn reserve_events(&self, count: u32) -> Result<()> {
        self.with(Activity::of(Verb::CreateEvent), |state| {
            state.supplies.stream_events.reserve(count as usize)
        })
    }

    /// The time that a finished launch took. It is zero on a driver that only simulates its device,
    /// and so never writes timestamps.
    pub(in crate::native) fn elapsed(&self, id: Id) -> Result<Duration> {
        let state = self.lock()?;
        let timer = state.timers.get(&id).ok_or_else(|| unknown("timer", id))?;
        let Timer { event, clock } = timer.clone()?;
        let raw = Arc::clone(&state.raw);
        // Intel's driver waits some seconds for timestamps that don't come.
        drop(state);
        let ticks = event.timestamps();
        let ticks = ticks.map_err(|error| raw.explain(error, Activity::of(Verb::Query), None))?;
        Ok(ticks.map_or(Duration::ZERO, |(start, end)| clock.between(start, end)))
    }
}
