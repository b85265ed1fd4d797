//! Opens and initialises a Level Zero library, and lists its drivers and devices.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use ze_sys::*;

use super::{Capabilities, Device, Driver, Handle, enumerate, exit, kernel, query, text, version};
use crate::backend::LocalOptions;
use crate::backend::threads::ObserverHandle;
use crate::protocol::{DeviceEntry, Inventory};
use crate::report::Health;
use crate::types::info::{DriverProperties, Extension, Uuid, Version};
use crate::types::{DriverChoice, Error, Result};

/// Initialises the library, and returns its devices in the same order as in the [`Inventory`].
pub(crate) fn load(
    api: &'static Api,
    options: &LocalOptions,
    health: &Arc<Health>,
) -> Result<(Vec<Arc<Device>>, Inventory)> {
    // The loader's start-up is not known to be thread-safe.
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = STARTING.lock();

    let choice = options.driver;
    let new_driver = |handle| Driver {
        api,
        observer: ObserverHandle(options.observer),
        health: Arc::clone(health),
        lost: AtomicBool::new(false),
        handle: Handle(handle),
        // The CPU device returns error descriptions even for a null driver handle.
        describes_errors: choice == DriverChoice::Cpu,
        set_bounds: None,
        set_recorded_bounds: None,
        properties: DriverProperties::default(),
        capabilities: Capabilities::default(),
        slow_destroys: Default::default(),
        deferred_frees: Default::default(),
        has_started_sysman: AtomicBool::new(false),
    };
    let handles = new_driver(ptr::null_mut()).start(choice)?;
    if choice == DriverChoice::System {
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(exit::register_handler);
    }

    let (mut devices, mut inventory) = (Vec::new(), Inventory::default());
    let (mut problems, mut loss) = (Vec::new(), None);
    for handle in handles {
        // One broken driver, such as an NPU's, must not hide the devices of another.
        match query_driver(new_driver(handle), &inventory) {
            Ok((properties, found)) => {
                if found.is_empty() {
                    problems.push(format!("driver {} lists no devices", properties.release()));
                }
                inventory.drivers.push(properties);
                for (device, entry) in found {
                    devices.push(Arc::new(device));
                    inventory.devices.push(entry);
                }
            }
            Err(error @ Error::Invalid { .. }) => return Err(error),
            Err(error @ Error::DeviceLost(_)) => loss = Some(error),
            Err(error) => problems.push(format!(
                "a driver could not list its devices, as {}",
                first_line(&error)
            )),
        }
    }
    if devices.is_empty() {
        if problems.is_empty() {
            problems.push("the loader found no driver".to_owned());
        }
        // A device that is being reset may come back, so a recovery has to try again.
        return Err(loss.unwrap_or_else(|| no_device(problems.join("; "))));
    }
    Ok((devices, inventory))
}

/// Returns the library's function table. Each library is opened once, and is never unloaded.
pub(crate) fn open(choice: DriverChoice) -> Result<&'static Api> {
    static OPENED: Mutex<Vec<(DriverChoice, &Api)>> = Mutex::new(Vec::new());
    let mut opened = OPENED.lock();
    if let Some(&(_, api)) = opened.iter().find(|(known, _)| *known == choice) {
        return Ok(api);
    }
    if choice == DriverChoice::System {
        exit::before_loading_the_driver();
    }
    let api = match choice {
        // SAFETY: the library that is installed under the loader's name is trusted to be a Level
        // Zero loader.
        DriverChoice::System => unsafe { Api::load() }.map_err(|it| no_device(it.to_string()))?,
        #[cfg(feature = "cpu")]
        DriverChoice::Cpu => ze_cpu::api().clone(),
        #[cfg(not(feature = "cpu"))]
        DriverChoice::Cpu => {
            let needs = "a build with the `cpu` feature of `ze-safe`";
            return Err(Error::unsupported("the CPU device", needs));
        }
    };
    let api = Box::leak(Box::new(api));
    opened.push((choice, api));
    Ok(api)
}

/// Queries a driver and its devices. The devices are numbered after those already in `inventory`.
fn query_driver(
    mut driver: Driver,
    inventory: &Inventory,
) -> Result<(DriverProperties, Vec<(Device, DeviceEntry)>)> {
    driver.properties = driver.describe()?;
    driver.describes_errors = driver.properties.api_version >= Version::new(1, 6);
    driver.capabilities = Capabilities::of(&driver.properties, driver.api).restrict()?;
    driver.set_bounds = kernel::find_set_bounds(&driver)?;
    if driver.set_bounds.is_some() {
        driver.set_recorded_bounds = super::list::find_set_recorded_bounds(&driver)?;
    }
    let driver = Arc::new(driver);

    let first = inventory.devices.len();
    let global_index = |index: usize| (first + index) as u32;
    let all_devices = Device::all(&driver)?;
    driver.detect_deferred_frees(all_devices.iter().map(|(device, _)| device));
    let mut entries = Vec::new();
    for (index, (device, parent)) in all_devices.iter().enumerate() {
        let mut peers = Vec::new();
        for (other, (peer, _)) in all_devices.iter().enumerate() {
            if other != index && device.can_access(peer)? {
                peers.push(global_index(other));
            }
        }
        entries.push(DeviceEntry {
            driver: inventory.drivers.len() as u32,
            parent: parent.map(global_index),
            peers,
            properties: device.properties.clone(),
            features: device.features()?,
            time_limit: device.time_limit,
        });
    }
    let devices = all_devices.into_iter().map(|(device, _)| device);
    Ok((driver.properties.clone(), devices.zip(entries).collect()))
}

impl Driver {
    /// Initialises the library and lists its drivers.
    fn start(&self, choice: DriverChoice) -> Result<Vec<ze_driver_handle_t>> {
        let mut failures = Vec::new();
        if self.api.has(Function::zeInitDrivers) {
            match self.init_drivers() {
                Ok(handles) if !handles.is_empty() => return Ok(handles),
                Ok(_) => failures.push("zeInitDrivers found no driver".to_owned()),
                Err(Error::Driver { code, detail, .. })
                    if code == ZE_RESULT_ERROR_INVALID_ARGUMENT.0 && !detail.is_empty() =>
                {
                    let help = "correct that setting of the CPU device, or unset it";
                    let advice = detail.split_once("\n  help: ");
                    let (problem, help) = advice.unwrap_or((&detail, help));
                    return Err(Error::invalid(problem, help));
                }
                Err(error @ Error::DeviceLost(_)) => return Err(error),
                Err(error) => failures.push(first_line(&error)),
            }
        }
        // A new loader with an old driver supports only `zeInit`. Handles from the two ways of
        // initialising are never mixed, because `zeInitDrivers` returned none.
        if choice == DriverChoice::System {
            match self.init() {
                result @ (Ok(_) | Err(Error::DeviceLost(_))) => return result,
                Err(error) => failures.push(first_line(&error)),
            }
        }
        Err(no_device(failures.join(", and ")))
    }

    fn init_drivers(&self) -> Result<Vec<ze_driver_handle_t>> {
        let mut every_kind = ze_init_driver_type_desc_t {
            flags: u32::MAX,
            ..Default::default()
        };
        // SAFETY: `enumerate` passes a null array, or one with room for the count.
        enumerate(|count, out| unsafe { call!(self, zeInitDrivers(count, out, &mut every_kind)) })
    }

    fn init(&self) -> Result<Vec<ze_driver_handle_t>> {
        // Loader 1.8 crashes in `zeDriverGet` after a failed `zeInit`, so the failure is remembered and
        // `zeInit` is never retried.
        static FAILURE: Mutex<Option<Error>> = Mutex::new(None);
        let mut failure = FAILURE.lock();
        if let Some(error) = &*failure {
            return Err(error.clone());
        }
        // SAFETY: the call takes no pointer.
        let started = unsafe { call!(self, zeInit(0)) }.check();
        started.inspect_err(|error| *failure = Some(error.clone()))?;
        // SAFETY: `zeInit` has succeeded, and `enumerate` passes a null array or one with room for
        // the count.
        enumerate(|count, out| unsafe { call!(self, zeDriverGet(count, out)) })
    }

    fn describe(&self) -> Result<DriverProperties> {
        let handle = self.handle.0;
        // SAFETY: the loader returned the handle, and `query` and `enumerate` pass pointers with
        // room for what each call writes.
        let (api_version, properties, extensions): (ze_api_version_t, ze_driver_properties_t, _) = unsafe {
            (
                query(|out| call!(self, zeDriverGetApiVersion(handle, out)))?,
                query(|out| call!(self, zeDriverGetProperties(handle, out)))?,
                enumerate(|n, out| call!(self, zeDriverGetExtensionProperties(handle, n, out)))?,
            )
        };
        let extension = |it: &ze_driver_extension_properties_t| Extension {
            name: text(&it.name),
            version: version(it.version),
        };
        Ok(DriverProperties {
            uuid: Uuid::from_bytes(properties.uuid.id),
            version: properties.driverVersion,
            api_version: version(api_version.0),
            extensions: extensions.iter().map(extension).collect(),
        })
    }
}

fn first_line(error: &Error) -> String {
    let message = error.to_string();
    message.lines().next().unwrap_or_default().to_owned()
}

fn no_device(detail: String) -> Error {
    Error::NoDevice {
        detail,
        diagnoses: Vec::new(),
    }
}
