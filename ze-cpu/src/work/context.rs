//! A context owns objects and memory. When a kernel fails, its whole context is lost.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use ze_sys::*;

use super::Scheduler;
use crate::device::Device;
use crate::engine::MemoryMap;
use crate::error::{Error, Result};
use crate::lifetime::{Kind, Lifetime};
use crate::memory::{Allocation, ContextMemory};
use crate::misuse::require_unless_lenient;
use crate::settings::settings;

#[derive(Debug)]
pub(crate) struct Context {
    pub lifetime: Arc<Lifetime>,
    pub memory: ContextMemory,
    pub scheduler: Scheduler,
    /// Whether this is the context of `zeDriverGetDefaultContext`, which is never destroyed.
    pub is_default: bool,
    /// The handles of its live objects. The registry keeps this up to date.
    pub handles: Mutex<BTreeSet<usize>>,
    devices: Vec<Device>,
}

impl Context {
    pub fn new(devices: Vec<Device>) -> Self {
        /// With `ZE_CPU_LENIENT`, a kernel may use the memory of any context.
        static SHARED_MAP: LazyLock<Arc<MemoryMap>> = LazyLock::new(Arc::default);

        let lifetime = Lifetime::new(Kind::Context, None);
        Self {
            memory: ContextMemory {
                context: lifetime.clone(),
                addresses: Mutex::default(),
                virtual_memory: Mutex::default(),
                map: match settings().lenient {
                    true => SHARED_MAP.clone(),
                    false => Arc::default(),
                },
            },
            lifetime,
            scheduler: Scheduler::default(),
            is_default: false,
            handles: Mutex::default(),
            devices,
        }
    }

    /// Looks up a device handle, which has to be a device of this context or a sub-device of one.
    pub fn device(&self, handle: ze_device_handle_t) -> Result<Device> {
        let device = Device::get(handle)?;
        require_unless_lenient!(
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

    /// Frees an allocation once the work that may use it has finished, without waiting for that.
    pub fn free_when_unused(&self, allocation: Arc<Allocation>) -> Result {
        self.memory.release(&allocation)?;
        let lifetime = allocation.lifetime.clone();
        let map = self.memory.map.clone();
        let deferred = Arc::new(DeferredFree { map, allocation });
        self.scheduler.keep_while_used(&lifetime, deferred);
        Ok(())
    }

    pub fn check_owns(&self, object: &Lifetime, owner: &Self) -> Result {
        self.lifetime.check_owns(object, &owner.lifetime)
    }
}

/// Takes an allocation away from kernels when it is dropped.
#[derive(Debug)]
struct DeferredFree {
    map: Arc<MemoryMap>,
    allocation: Arc<Allocation>,
}

impl Drop for DeferredFree {
    fn drop(&mut self) {
        self.map.free(self.allocation.address() as u64);
    }
}
