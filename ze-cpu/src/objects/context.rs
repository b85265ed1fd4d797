//! A context: the unit of ownership, and of failure.

use std::ptr;
use std::sync::Arc;

use ze_sys::*;

use super::{Handled, Kind, Life, registry};
use crate::device::Device;
use crate::engine::MemoryMap;
use crate::error::{Error, Result, require};
use crate::leaks::LiveObjects;
use crate::memory;
use crate::settings::settings;
use crate::work::Scheduler;

#[derive(Debug)]
pub(crate) struct Context {
    pub life: Arc<Life>,
    /// What its kernels can reach.
    pub memory: MemoryMap,
    pub scheduler: Scheduler,
    devices: Vec<Device>,
}

impl Context {
    pub fn new(devices: Vec<Device>) -> Self {
        Self {
            life: Life::new(Kind::Context, None),
            memory: MemoryMap::default(),
            scheduler: Scheduler::default(),
            devices,
        }
    }

    /// A device of this context, or a sub-device of one.
    pub fn device(&self, handle: ze_device_handle_t) -> Result<Device> {
        let device = Device::get(handle)?;
        require!(
            self.devices.contains(&device) || self.devices.contains(&device.root_device()),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{} was created without the device `{}`",
            self.life,
            device.name()
        );
        Ok(device)
    }

    /// Whether the context has this device, or another one with the same root.
    pub fn uses_root_of(&self, device: Device) -> bool {
        self.devices.iter().any(|it| it.root == device.root)
    }

    /// Loses the context, as a GPU reset would.
    pub fn lose(&self, cause: Error) {
        if settings().quirks.device_stays_lost {
            (self.devices.iter()).for_each(|device| device.lose_permanently(&cause));
        }
        self.scheduler.lose(cause);
    }

    pub fn check_owns(&self, object: &Life, owner: &Self) -> Result {
        require!(
            ptr::eq(self, owner),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{object} belongs to {}, not to {}",
            owner.life,
            self.life
        );
        Ok(())
    }

    /// Destroys the context, which must be empty unless it is lost.
    pub fn close(&self) -> Result {
        let is_ours = |context: Option<&Self>| context.is_some_and(|it| ptr::eq(it, self));
        let mut left = LiveObjects::matching(is_ours);
        left.contexts = 0;
        require!(
            left.total() == 0 || self.scheduler.is_lost(),
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE,
            "{} is destroyed before its objects, which leak: {left}",
            self.life
        );
        Self::destroy(self.handle())?;
        for object in registry::all() {
            if is_ours(object.context()) {
                registry::remove(&*object);
            }
        }
        let allocations = memory::all();
        let mut ours = allocations.iter().filter(|it| is_ours(Some(&it.context)));
        ours.try_for_each(|allocation| memory::free(allocation))
    }
}
