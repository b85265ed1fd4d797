//! Reads a device's sensors through Sysman, Level Zero's management API. Sysman is initialised on
//! first use, because initialising it has crashed on some systems.

use std::cell::OnceCell;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{env, ptr, thread};

use parking_lot::Mutex;
use ze_sys::*;

use super::{Device, Driver, enumerate, none_on_error, query};
use crate::types::info::{Bar, MemoryState, Reading, Telemetry};
use crate::types::{Error, Result};

/// Power is computed from two readings of an energy counter, taken this far apart.
const POWER_INTERVAL: Duration = Duration::from_millis(50);

impl Device {
    /// Initialises Sysman on this thread, unless that has been done.
    ///
    /// As Sysman starts, Intel's driver closes one of its descriptors twice. If another thread opens
    /// a file in between, it may get the same number and lose that file. A worker opens and receives
    /// its descriptors on the thread that reads commands, so that thread has to call this.
    pub(crate) fn start_sysman(&self) -> Result<()> {
        let has_started = &self.driver.has_started_sysman;
        if !has_started.load(Ordering::Relaxed) {
            self.find_in_sysman()?;
            has_started.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Reads the sensors. A sensor is left out if the driver lacks it or has no permission to read
    /// it.
    pub(crate) fn telemetry(&self) -> Result<Telemetry> {
        let sensors = Sensors {
            driver: &self.driver,
            device: self.find_in_sysman()?,
            sub_device: self.sub_device_of.map(|(_, number)| number),
            loss: OnceCell::new(),
        };
        let telemetry = Telemetry {
            memory: sensors.memory().unwrap_or_default(),
            temperatures: sensors.temperatures().unwrap_or_default(),
            power: sensors.power().unwrap_or_default(),
            frequencies: sensors.frequencies().unwrap_or_default(),
            bars: sensors.bars().unwrap_or_default(),
        };
        sensors.loss.into_inner().map_or(Ok(telemetry), Err)
    }

    /// Returns Sysman's handle for this device, or for its root if it is a sub-device.
    fn find_in_sysman(&self) -> Result<zes_device_handle_t> {
        static STARTING: Mutex<()> = Mutex::new(());
        let _starting = STARTING.lock();
        let driver = &self.driver;
        // With this variable set, a core device handle is also a Sysman handle, and calling
        // `zesInit` is forbidden. However, the variable takes effect only under i915, so the handle
        // is tested first.
        if self.is_intel_gpu() && env::var_os("ZES_ENABLE_SYSMAN").is_some_and(|it| it == "1") {
            let (device, mut count) = (self.handle.0.cast(), 0);
            // SAFETY: the setting allows this cast, and with a null array the call writes only the count.
            let result = unsafe {
                call!(
                    driver,
                    zesDeviceEnumMemoryModules(device, &mut count, ptr::null_mut())
                )
            };
            if none_on_error(result.check())?.is_some() {
                return Ok(device);
            }
        }
        let unsupported = || {
            Error::unsupported(
                format!("telemetry of {}", self.properties.name),
                "a driver of Level Zero 1.5 or later, whose sysman knows the device",
            )
        };
        // SAFETY: the call takes no pointer.
        match unsafe { call!(driver, zesInit(0)) }.check() {
            Err(Error::Driver { code, .. }) if code == ZE_RESULT_ERROR_UNINITIALIZED.0 => {
                return Err(unsupported());
            }
            Err(Error::Unsupported { .. }) => return Err(unsupported()),
            started => started?,
        }
        let uuid = self
            .sub_device_of
            .map_or(self.properties.uuid, |(root, _)| root);
        // SAFETY: Sysman is initialised and returned each handle, and `query` and `enumerate` pass
        // pointers with room for what each call writes.
        unsafe {
            for owner in enumerate(|n, out| call!(driver, zesDriverGet(n, out)))? {
                for device in enumerate(|n, out| call!(driver, zesDeviceGet(owner, n, out)))? {
                    let properties: zes_device_properties_t =
                        query(|out| call!(driver, zesDeviceGetProperties(device, out)))?;
                    if properties.core.uuid.id == uuid.to_bytes() {
                        return Ok(device);
                    }
                }
            }
        }
        Err(unsupported())
    }
}

struct Sensors<'a> {
    driver: &'a Driver,
    device: zes_device_handle_t,
    /// The sub-device whose sensors are wanted.
    sub_device: Option<u32>,
    loss: OnceCell<Error>,
}

/// Lists the sensors of one kind that concern the device, as pairs of handle and properties.
macro_rules! sensors {
    ($self:ident, $list:ident, $describe:ident, $properties:ty) => {{
        let (driver, device) = ($self.driver, $self.device);
        // SAFETY: `enumerate` passes a null array, or one with room for the count.
        let all = $self.checked(enumerate(|n, out| unsafe {
            call!(driver, $list(device, n, out))
        }))?;
        all.into_iter().filter_map(move |sensor| {
            // SAFETY: the driver returned the handle, and `query` passes a valid pointer for the
            // result.
            let it = query::<$properties>(|out| unsafe { call!(driver, $describe(sensor, out)) });
            let it = $self.checked(it)?;
            let is_own = |sub_device| it.onSubdevice != 0 && it.subdeviceId == sub_device;
            $self.sub_device.is_none_or(is_own).then_some((sensor, it))
        })
    }};
}

impl Sensors<'_> {
    /// Returns the value of a successful query. The first error that reports a lost device is
    /// stored in `self.loss`, and other errors are ignored.
    fn checked<T>(&self, result: Result<T>) -> Option<T> {
        none_on_error(result)
            .map_err(|loss| self.loss.set(loss))
            .ok()?
    }

    fn memory(&self) -> Option<Vec<MemoryState>> {
        let read = |(module, _)| {
            // SAFETY: the driver returned the handle, and `query` passes a valid pointer for the
            // result.
            let state = query(|out| unsafe { call!(self.driver, zesMemoryGetState(module, out)) });
            let zes_mem_state_t { size, free, .. } = self.checked(state)?;
            let used = size.saturating_sub(free);
            Some(MemoryState { size, used })
        };
        let modules = sensors!(
            self,
            zesDeviceEnumMemoryModules,
            zesMemoryGetProperties,
            zes_mem_properties_t
        );
        Some(modules.filter_map(read).collect())
    }

    fn temperatures(&self) -> Option<Vec<Reading>> {
        let read = |(sensor, it): (_, zes_temp_properties_t)| {
            // SAFETY: the driver returned the handle, and `query` passes a valid pointer for the
            // result.
            let value =
                query(|out| unsafe { call!(self.driver, zesTemperatureGetState(sensor, out)) });
            let value = self.checked(value)?;
            Some(reading(it.type_.name(), "ZES_TEMP_SENSORS_", value))
        };
        let all = sensors!(
            self,
            zesDeviceEnumTemperatureSensors,
            zesTemperatureGetProperties,
            zes_temp_properties_t
        );
        Some(all.filter_map(read).collect())
    }

    fn frequencies(&self) -> Option<Vec<Reading>> {
        let read = |(domain, it): (_, zes_freq_properties_t)| {
            // SAFETY: the driver returned the handle, and `query` passes a valid pointer for the
            // result.
            let state =
                query(|out| unsafe { call!(self.driver, zesFrequencyGetState(domain, out)) });
            let zes_freq_state_t { actual, .. } = self.checked(state)?;
            // A negative value means that the frequency is unknown.
            (actual >= 0.0).then(|| reading(it.type_.name(), "ZES_FREQ_DOMAIN_", actual))
        };
        let all = sensors!(
            self,
            zesDeviceEnumFrequencyDomains,
            zesFrequencyGetProperties,
            zes_freq_properties_t
        );
        Some(all.filter_map(read).collect())
    }

    fn power(&self) -> Option<Vec<Reading>> {
        let sample = |domain| -> Option<zes_power_energy_counter_t> {
            // SAFETY: the driver returned the handle, and `query` passes a valid pointer for the
            // result.
            self.checked(query(|out| unsafe {
                call!(self.driver, zesPowerGetEnergyCounter(domain, out))
            }))
        };
        let all = sensors!(
            self,
            zesDeviceEnumPowerDomains,
            zesPowerGetProperties,
            zes_power_properties_t
        );
        let before: Vec<_> = all
            .filter_map(|(domain, it)| Some((domain, it, sample(domain)?)))
            .collect();
        if !before.is_empty() {
            thread::sleep(POWER_INTERVAL);
        }
        let read =
            |(domain, it, before): (_, zes_power_properties_t, zes_power_energy_counter_t)| {
                let after = sample(domain)?;
                let microjoules = after.energy.checked_sub(before.energy)?;
                let microseconds = after.timestamp.checked_sub(before.timestamp)?;
                (microseconds > 0).then(|| Reading {
                    sensor: match it.onSubdevice {
                        0 => "device".to_owned(),
                        _ => format!("sub-device {}", it.subdeviceId),
                    },
                    value: microjoules as f64 / microseconds as f64,
                })
            };
        Some(before.into_iter().filter_map(read).collect())
    }

    fn bars(&self) -> Option<Vec<Bar>> {
        // SAFETY: `enumerate` passes a null array, or one with room for the count.
        let all = self.checked(enumerate(|n, out| unsafe {
            call!(self.driver, zesDevicePciGetBars(self.device, n, out))
        }))?;
        let describe = |&zes_pci_bar_properties_t { index, size, .. }| Bar { index, size };
        Some(all.iter().map(describe).collect())
    }
}

/// Names a sensor after its C enumerator, so that `ZES_FREQ_DOMAIN_GPU` is "gpu".
fn reading(enumerator: Option<&str>, prefix: &str, value: f64) -> Reading {
    let name = enumerator.and_then(|name| name.strip_prefix(prefix));
    let sensor = name.unwrap_or("other").to_lowercase().replace('_', " ");
    Reading { sensor, value }
}
