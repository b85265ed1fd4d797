//! A context owns objects and memory. When a kernel fails, its whole context is lost.

use std::sync::Arc;

use ze_sys::*;

use super::Scheduler;
use crate::device::Device;
use crate::engine::MemoryMap;
use crate::error::{Error, Result, require};
use crate::lifetime::{Kind, Lifetime};
use crate::memory::ContextMemory;
use crate::settings::settings;

#[derive(Debug)]
pub(crate) struct Context {
    pub lifetime: Arc<Lifetime>,
    pub memory: ContextMemory,
    pub scheduler: Scheduler,
    devices: Vec<Device>,
}

impl Context {
    pub fn new(devices: Vec<Device>) -> Self {
        let lifetime = Lifetime::new(Kind::Context, None);
        Self {
            memory: ContextMemory {
                context: lifetime.clone(),
                map: MemoryMap::default(),
            },
            lifetime,
            scheduler: Scheduler::default(),
            devices,
        }
    }

    /// Looks up a device handle, which has to be a device of this context or a sub-device of one.
    pub fn device(&self, handle: ze_device_handle_t) -> Result<Device> {
        let device = Device::get(handle)?;
        require!(
            self.devices.contains(&device) || self.devices.contains(&device.root_device()),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "{} was created without the device `{}`",
            self.lifetime,
            device.name()
        );
        Ok(device)
    }

    /// Whether the context has this device, or another one with the same root.
    pub fn uses_root_of(&self, device: Device) -> bool {
        self.devices.iter().any(|it| it.root == device.root)
    }

    /// Marks the context as lost, as a GPU reset would.
    pub fn lose(&self, cause: Error) {
        if settings().quirks.device_stays_lost {
            (self.devices.iter()).for_each(|device| device.lose_permanently(&cause));
        }
        self.scheduler.lose(cause);
    }

    pub fn check_owns(&self, object: &Lifetime, owner: &Self) -> Result {
        self.lifetime.check_owns(object, &owner.lifetime)
    }
}
