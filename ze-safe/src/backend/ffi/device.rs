//! A device, and the queries for its properties.

use std::cmp;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ze_sys::*;

use super::properties::{device_properties, module_properties, pci_properties};
use super::{Driver, Handle, enumerate, none_on_error, query, text};
use crate::backend::clock::{ClockPair, DeviceClock};
use crate::report::diagnosis::{MAYBE_CANCELLED, Machine};
use crate::report::profile::host_time;
use crate::types::info::{
    CacheProperties, ComputeProperties, DeviceKind, DeviceProperties, MemoryProperties,
    ModuleProperties, PciProperties, QueueGroup, Uuid, Version,
};
use crate::types::{Engine, Error, Result};

/// A root device or a sub-device.
pub(crate) struct Device {
    pub(crate) driver: Arc<Driver>,
    pub(super) handle: Handle<_ze_device_handle_t>,
    /// For a sub-device, the UUID of its root device and its sub-device id.
    pub(super) sub_device_of: Option<(Uuid, u32)>,
    pub(crate) properties: DeviceProperties,
    pub(crate) clock: DeviceClock,
    /// The time after submission at which the kernel-mode driver cancels unfinished work, if it has
    /// such a limit.
    pub(crate) time_limit: Option<Duration>,
    /// Whether evicting memory may unmap it from the device's address space.
    pub(super) eviction_unbinds: bool,
}

/// The command queue group that runs the work of an [`Engine`].
#[derive(Clone, Copy)]
pub(crate) struct EngineGroup {
    pub(super) ordinal: u32,
    pub(super) max_fill_pattern: u64,
    pub(super) copies_only: bool,
}

impl Device {
    /// Returns the driver's devices, each followed by its sub-devices. A sub-device comes with the
    /// index of its root device.
    pub(super) fn all(driver: &Arc<Driver>) -> Result<Vec<(Self, Option<usize>)>> {
        let mut all = Vec::new();
        // SAFETY: `enumerate` passes a null array, or one with room for the count.
        let roots =
            enumerate(|n, out| unsafe { call!(driver, zeDeviceGet(driver.handle.0, n, out)) })?;
        for root in roots {
            // SAFETY: the driver returned `root`, and `enumerate` passes a null array or one with
            // room for the count.
            let sub_devices =
                enumerate(|n, out| unsafe { call!(driver, zeDeviceGetSubDevices(root, n, out)) });
            let sub_devices = or_default(sub_devices)?;
            // SAFETY: this driver returned the handle.
            let root = unsafe { Self::new(driver, root, None) }?;
            let (index, uuid) = (all.len(), root.properties.uuid);
            all.push((root, None));
            for sub_device in sub_devices {
                // SAFETY: this driver returned the handle.
                let sub_device = unsafe { Self::new(driver, sub_device, Some(uuid)) }?;
                all.push((sub_device, Some(index)));
            }
        }
        Ok(all)
    }

    /// Queries a device's properties.
    ///
    /// # Safety
    /// `handle` is a device of `driver`.
    unsafe fn new(
        driver: &Arc<Driver>,
        handle: ze_device_handle_t,
        root: Option<Uuid>,
    ) -> Result<Self> {
        // With the `stype` of version 1.2, the timer's resolution is reported as a frequency, which
        // is more exact than a period.
        let in_hertz = driver.properties.api_version >= Version::new(1, 2);
        let mut core = ze_device_properties_t::default();
        if in_hertz {
            core.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
        }
        // SAFETY: the caller guarantees the handle, and both `stype` values describe this
        // structure.
        unsafe { call!(driver, zeDeviceGetProperties(handle, &mut core)) }.check()?;
        let (resolution, bits) = (core.timerResolution, core.kernelTimestampValidBits);
        let mut device = Self {
            driver: Arc::clone(driver),
            handle: Handle(handle),
            sub_device_of: root.map(|root| (root, core.subdeviceId)),
            properties: DeviceProperties::default(),
            time_limit: None,
            eviction_unbinds: false,
            clock: if in_hertz {
                DeviceClock::from_frequency(resolution, bits)
            } else {
                DeviceClock::from_period(resolution, bits)
            },
        };
        device.properties = device.describe(&core)?;
        if device.is_intel_gpu() {
            let machine = Machine::this();
            match machine.has_mainline_i915(&device.properties) {
                true => device.time_limit = machine.i915_time_limit(),
                false => device.eviction_unbinds = true,
            }
        }
        Ok(device)
    }

    pub(crate) fn is_intel_gpu(&self) -> bool {
        use DeviceKind::{DiscreteGpu, IntegratedGpu};
        self.properties.vendor_id == 0x8086
            && matches!(self.properties.kind, DiscreteGpu | IntegratedGpu)
    }

    /// Whether the device's work has to be polled even while the application isn't waiting for it.
    pub(crate) fn needs_monitor(&self) -> bool {
        self.time_limit.is_some() || !self.driver.capabilities.device_status
    }

    /// Fails if the kernel-mode driver may have cancelled work that has been unfinished for this
    /// long.
    ///
    /// A process is not notified of a cancellation. The cancelled commands are skipped, and later
    /// commands run and signal their events as usual.
    #[inline]
    pub(crate) fn check_not_cancelled(&self, unfinished_for: Duration) -> Result<()> {
        match self.time_limit {
            Some(limit) if unfinished_for >= limit => Err(self.maybe_cancelled(limit)),
            _ => Ok(()),
        }
    }

    #[cold]
    fn maybe_cancelled(&self, limit: Duration) -> Error {
        let detail = format!("{MAYBE_CANCELLED} within {limit:?} of its submission");
        self.driver.device_lost(None, detail)
    }

    /// Returns the queue group for an engine. Copies use the compute group if the device has no
    /// group that only copies.
    pub(crate) fn group(&self, engine: Engine) -> Result<EngineGroup> {
        let groups = || (0..).zip(&self.properties.queue_groups);
        let copy = groups().find(|(_, it)| engine == Engine::Copy && it.copy && !it.compute);
        match copy.or_else(|| groups().find(|(_, it)| it.compute)) {
            Some((ordinal, group)) => Ok(EngineGroup {
                ordinal,
                max_fill_pattern: group.max_fill_pattern,
                copies_only: !group.compute,
            }),
            None => Err(Error::unsupported(
                format!("running work on {}", self.properties.name),
                "a device with a compute engine",
            )),
        }
    }

    /// Reads the host's clock and the device's timer together.
    ///
    /// The driver reads one after the other, so a thread that is preempted in between gets a pair that
    /// doesn't match. Of two tries, this returns the quicker one.
    pub(crate) fn read_clocks(&self) -> Result<ClockPair> {
        let timed = || {
            let start = Instant::now();
            self.read_clocks_once().map(|pair| (start.elapsed(), pair))
        };
        Ok(cmp::min_by_key(timed()?, timed()?, |it| it.0).1)
    }

    fn read_clocks_once(&self) -> Result<ClockPair> {
        let (driver, handle) = (&self.driver, self.handle.0);
        let (before, mut host, mut ticks) = (host_time(), 0, 0);
        // SAFETY: the call writes one number through each pointer.
        unsafe {
            call!(
                driver,
                zeDeviceGetGlobalTimestamps(handle, &mut host, &mut ticks)
            )
        }
        .check()?;
        Ok(ClockPair {
            // Intel's driver reads the same clock, but the specification doesn't require that.
            host: host.max(before).min(host_time()),
            ticks,
            clock: self.clock,
        })
    }

    pub(super) fn can_access(&self, peer: &Self) -> Result<bool> {
        let (from, to) = (self.handle.0, peer.handle.0);
        // SAFETY: `query` passes a valid pointer for the result.
        let can_access =
            query(|out| unsafe { call!(self.driver, zeDeviceCanAccessPeer(from, to, out)) });
        Ok(or_default::<ze_bool_t>(can_access)? != 0)
    }

    fn describe(&self, core: &ze_device_properties_t) -> Result<DeviceProperties> {
        Ok(DeviceProperties {
            concurrent_shared_access: or_default(self.concurrent_shared_access())?,
            compute: or_default(self.compute())?,
            memory: or_default(self.memories())?,
            caches: or_default(self.caches())?,
            module: or_default(self.module())?,
            queue_groups: self.queue_groups()?,
            pci: none_on_error(self.pci())?.flatten(),
            ..device_properties(core)
        })
    }

    fn concurrent_shared_access(&self) -> Result<bool> {
        let (driver, handle) = (&self.driver, self.handle.0);
        // SAFETY: `query` passes a valid pointer for the result.
        let access: ze_device_memory_access_properties_t =
            query(|out| unsafe { call!(driver, zeDeviceGetMemoryAccessProperties(handle, out)) })?;
        Ok(access.sharedSingleDeviceAllocCapabilities & ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT != 0)
    }

    fn compute(&self) -> Result<ComputeProperties> {
        let (driver, handle) = (&self.driver, self.handle.0);
        // SAFETY: `query` passes a valid pointer for the result.
        let it: ze_device_compute_properties_t =
            query(|out| unsafe { call!(driver, zeDeviceGetComputeProperties(handle, out)) })?;
        let sizes = it.subGroupSizes.into_iter();
        Ok(ComputeProperties {
            max_total_group_size: it.maxTotalGroupSize,
            max_group_size: [it.maxGroupSizeX, it.maxGroupSizeY, it.maxGroupSizeZ],
            max_group_count: [it.maxGroupCountX, it.maxGroupCountY, it.maxGroupCountZ],
            max_local_memory: it.maxSharedLocalMemory,
            sub_group_sizes: sizes.take(it.numSubGroupSizes as usize).collect(),
        })
    }

    fn memories(&self) -> Result<Vec<MemoryProperties>> {
        let (driver, handle) = (&self.driver, self.handle.0);
        // SAFETY: `enumerate` passes a null array, or one with room for the count.
        let all = enumerate(|n, out| unsafe {
            call!(driver, zeDeviceGetMemoryProperties(handle, n, out))
        })?;
        let describe = |it: &ze_device_memory_properties_t| MemoryProperties {
            name: text(&it.name),
            size: it.totalSize,
            clock_mhz: it.maxClockRate,
            bus_width: it.maxBusWidth,
        };
        Ok(all.iter().map(describe).collect())
    }

    fn caches(&self) -> Result<Vec<CacheProperties>> {
        let (driver, handle) = (&self.driver, self.handle.0);
        // SAFETY: `enumerate` passes a null array, or one with room for the count.
        let all = enumerate(|n, out| unsafe {
            call!(driver, zeDeviceGetCacheProperties(handle, n, out))
        })?;
        let describe = |it: &ze_device_cache_properties_t| CacheProperties {
            size: it.cacheSize as u64,
        };
        Ok(all.iter().map(describe).collect())
    }

    fn module(&self) -> Result<ModuleProperties> {
        let (driver, handle) = (&self.driver, self.handle.0);
        // SAFETY: `query` passes a valid pointer for the result.
        let it: ze_device_module_properties_t =
            query(|out| unsafe { call!(driver, zeDeviceGetModuleProperties(handle, out)) })?;
        Ok(module_properties(&it))
    }

    fn queue_groups(&self) -> Result<Vec<QueueGroup>> {
        let (driver, handle) = (&self.driver, self.handle.0);
        // SAFETY: `enumerate` passes a null array, or one with room for the count.
        let all = enumerate(|n, out| unsafe {
            call!(
                driver,
                zeDeviceGetCommandQueueGroupProperties(handle, n, out)
            )
        })?;
        let describe = |it: &ze_command_queue_group_properties_t| QueueGroup {
            compute: it.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0,
            copy: it.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY != 0,
            engines: it.numQueues,
            max_fill_pattern: it.maxMemoryFillPatternSize as u64,
        };
        Ok(all.iter().map(describe).collect())
    }

    /// Drivers fail this query with various codes for a device that isn't on a PCI bus.
    fn pci(&self) -> Result<Option<PciProperties>> {
        let (driver, handle) = (&self.driver, self.handle.0);
        if !driver.has_extension(ZE_PCI_PROPERTIES_EXT_NAME) {
            return Ok(None);
        }
        // SAFETY: `query` passes a valid pointer for the result.
        let it: ze_pci_ext_properties_t =
            query(|out| unsafe { call!(driver, zeDevicePciGetPropertiesExt(handle, out)) })?;
        Ok(Some(pci_properties(&it)))
    }
}

/// Returns the default value for a query that the driver doesn't implement.
pub(super) fn or_default<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(Error::Unsupported { .. }) => Ok(T::default()),
        result => result,
    }
}
