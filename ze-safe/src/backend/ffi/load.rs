//! Opens a library, starts it, and finds its drivers and devices.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use ze_sys::*;

use super::{Capabilities, Device, Driver, Handle, enumerate, exit, kernel, query, text, version};
use crate::backend::LocalOptions;
use crate::protocol::{DeviceEntry, Inventory};
use crate::report::Health;
use crate::types::info::{DriverProperties, Extension, Uuid, Version};
use crate::types::{DriverChoice, Error, Result};

/// The devices of the chosen library, in the order of their [`Inventory`].
pub(crate) fn load(
    api: &'static Api,
    options: &LocalOptions,
    health: &Arc<Health>,
) -> Result<(Vec<Arc<Device>>, Inventory)> {
    // The loader's start-up is not known to be thread-safe.
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = STARTING.lock();

    let choice = options.driver;
    let blank = |handle| Driver {
        api,
        observer: options.observer,
        health: Arc::clone(health),
        lost: AtomicBool::new(false),
        handle: Handle(handle),
        // The CPU device describes errors even to a null handle.
        describes_errors: choice == DriverChoice::Cpu,
        set_bounds: None,
        properties: DriverProperties::default(),
        capabilities: Capabilities::default(),
        slow_destroys: Default::default(),
    };
    let handles = blank(ptr::null_mut()).start(choice)?;
    if choice == DriverChoice::System {
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(exit::register_handler);
    }

    let (mut devices, mut inventory) = (Vec::new(), Inventory::default());
    let (mut findings, mut loss) = (Vec::new(), None);
    for handle in handles {
        // One broken driver, such as an NPU's, must not hide the devices of another.
        match survey(blank(handle), &inventory) {
            Ok((properties, found)) => {
                if found.is_empty() {
                    findings.push(format!("driver {} lists none", properties.release()));
                }
                inventory.drivers.push(properties);
                for (device, entry) in found {
                    devices.push(Arc::new(device));
                    inventory.devices.push(entry);
                }
            }
            Err(error @ Error::Invalid { .. }) => return Err(error),
            Err(error @ Error::DeviceLost(_)) => loss = Some(error),
            Err(error) => findings.push(format!(
                "a driver could not list its devices, as {}",
                headline(&error)
            )),
        }
    }
    if devices.is_empty() {
        if findings.is_empty() {
            findings.push("the loader found no driver".to_owned());
        }
        // A device that is being reset may come back, so a recovery has to try again.
        return Err(loss.unwrap_or_else(|| no_device(findings.join("; "))));
    }
    Ok((devices, inventory))
}

/// The library's functions. It is opened once, and never unloaded.
pub(crate) fn open(choice: DriverChoice) -> Result<&'static Api> {
    static OPENED: Mutex<Vec<(DriverChoice, &Api)>> = Mutex::new(Vec::new());
    let mut opened = OPENED.lock();
    if let Some(&(_, api)) = opened.iter().find(|(known, _)| *known == choice) {
        return Ok(api);
    }
    let api = match choice {
        // SAFETY: the system's loader is trusted to be one.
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

/// Describes a driver and its devices, which are to follow those in `inventory`.
fn survey(
    mut driver: Driver,
    inventory: &Inventory,
) -> Result<(DriverProperties, Vec<(Device, DeviceEntry)>)> {
    driver.properties = driver.describe()?;
    driver.describes_errors = driver.properties.api_version >= Version::new(1, 6);
    driver.capabilities = Capabilities::of(&driver.properties, driver.api).restrict()?;
    driver.set_bounds = kernel::find_set_bounds(&driver)?;
    let driver = Arc::new(driver);

    let first = inventory.devices.len();
    let place = |index: usize| (first + index) as u32;
    let family = Device::all(&driver)?;
    let mut entries = Vec::new();
    for (index, (device, parent)) in family.iter().enumerate() {
        let mut peers = Vec::new();
        for (other, (peer, _)) in family.iter().enumerate() {
            if other != index && device.can_reach(peer)? {
                peers.push(place(other));
            }
        }
        entries.push(DeviceEntry {
            driver: inventory.drivers.len() as u32,
            parent: parent.map(place),
            peers,
            properties: device.properties.clone(),
            request_timeout: device.request_timeout,
        });
    }
    let devices = family.into_iter().map(|(device, _)| device);
    Ok((driver.properties.clone(), devices.zip(entries).collect()))
}

impl Driver {
    /// Starts the library and lists its drivers.
    fn start(&self, choice: DriverChoice) -> Result<Vec<ze_driver_handle_t>> {
        let mut answers = Vec::new();
        if self.api.has(Function::zeInitDrivers) {
            match self.init_drivers() {
                Ok(handles) if !handles.is_empty() => return Ok(handles),
                Ok(_) => answers.push("zeInitDrivers found no driver".to_owned()),
                Err(Error::Driver { code, detail, .. })
                    if code == ZE_RESULT_ERROR_INVALID_ARGUMENT.0 && !detail.is_empty() =>
                {
                    let help = "correct that setting of the CPU device, or unset it";
                    return Err(Error::invalid(detail, help));
                }
                Err(error @ Error::DeviceLost(_)) => return Err(error),
                Err(error) => answers.push(headline(&error)),
            }
        }
        // A new loader over an old driver works only the old way. The two ways are never mixed,
        // since the first gave no handle.
        if choice == DriverChoice::System {
            match self.init() {
                result @ (Ok(_) | Err(Error::DeviceLost(_))) => return result,
                Err(error) => answers.push(headline(&error)),
            }
        }
        Err(no_device(answers.join(", and ")))
    }

    fn init_drivers(&self) -> Result<Vec<ze_driver_handle_t>> {
        let mut every_kind = ze_init_driver_type_desc_t {
            flags: u32::MAX,
            ..Default::default()
        };
        // SAFETY: `enumerate` gives room for the count.
        enumerate(|count, out| unsafe { call!(self, zeInitDrivers(count, out, &mut every_kind)) })
    }

    fn init(&self) -> Result<Vec<ze_driver_handle_t>> {
        // Loader 1.8 crashes in `zeDriverGet` after a failed `zeInit`, so a failure is final.
        static REFUSAL: Mutex<Option<Error>> = Mutex::new(None);
        let mut refusal = REFUSAL.lock();
        if let Some(error) = &*refusal {
            return Err(error.clone());
        }
        // SAFETY: the call takes no pointer.
        let started = unsafe { call!(self, zeInit(0)) }.ok();
        started.inspect_err(|error| *refusal = Some(error.clone()))?;
        // SAFETY: `zeInit` has succeeded, and `enumerate` gives room for the count.
        enumerate(|count, out| unsafe { call!(self, zeDriverGet(count, out)) })
    }

    fn describe(&self) -> Result<DriverProperties> {
        let handle = self.handle.0;
        // SAFETY: `query` and `enumerate` give room for what each call writes.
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

fn headline(error: &Error) -> String {
    let message = error.to_string();
    message.lines().next().unwrap_or_default().to_owned()
}

fn no_device(detail: String) -> Error {
    Error::NoDevice {
        detail,
        diagnoses: Vec::new(),
    }
}
