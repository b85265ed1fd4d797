//! Initialisation, and `zeDriver*`.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ze_sys::*;

use super::{kernel, mutable};
use crate::abi::entry;
use crate::abi::pointer::{Const, Mut, c_array};
use crate::error::{Error, Result, require};
use crate::faults;

const HANDLE: ze_driver_handle_t = ptr::without_provenance_mut(0x1000);

/// The driver reports version 1.0 for each of these extensions.
const EXTENSIONS: &[&CStr] = &[
    ZE_BFLOAT16_CONVERSIONS_EXT_NAME,
    ZE_EVENT_POOL_COUNTER_BASED_EXP_NAME,
    ZE_FLOAT_ATOMICS_EXT_NAME,
    ZE_GLOBAL_OFFSET_EXP_NAME,
    ZE_IMMEDIATE_COMMAND_LIST_APPEND_EXP_NAME,
    ZE_MEMORY_FREE_POLICIES_EXT_NAME,
    ZE_MODULE_PROGRAM_EXP_NAME,
    ZE_MUTABLE_COMMAND_LIST_EXP_NAME,
    ZE_PCI_PROPERTIES_EXT_NAME,
    ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME,
    ZE_RELAXED_ALLOCATION_LIMITS_EXT_NAME,
];

static INITIALISED: AtomicBool = AtomicBool::new(false);

pub(super) fn check(driver: ze_driver_handle_t) -> Result {
    require!(
        driver == HANDLE,
        ZE_RESULT_ERROR_INVALID_NULL_HANDLE,
        "{driver:p} is not the driver's handle"
    );
    Ok(())
}

pub(super) fn check_initialised() -> Result {
    require!(
        INITIALISED.load(Relaxed),
        ZE_RESULT_ERROR_UNINITIALIZED,
        "the driver has not been initialised"
    );
    Ok(())
}

/// The flags are ignored. The driver is a substitute for a GPU, so it also has to appear when the
/// application asks only for GPU drivers.
pub fn init(_flags: u32) -> Result {
    if !INITIALISED.swap(true, Relaxed) {
        faults::at_init();
    }
    Ok(())
}

pub fn init_drivers(
    count: Mut<u32>,
    drivers: Mut<ze_driver_handle_t>,
    desc: Mut<ze_init_driver_type_desc_t>,
) -> Result {
    init(desc.as_const().query_descriptor()?.flags)?;
    get(count, drivers)
}

pub fn get(count: Mut<u32>, drivers: Mut<ze_driver_handle_t>) -> Result {
    check_initialised()?;
    // SAFETY: `count` is the length of `drivers`.
    unsafe { drivers.enumerate(count, [HANDLE]) }
}

pub fn api_version(driver: ze_driver_handle_t, version: Mut<ze_api_version_t>) -> Result {
    check(driver)?;
    version.write(ZE_API_VERSION_1_10)
}

pub fn properties(driver: ze_driver_handle_t, out: Mut<ze_driver_properties_t>) -> Result {
    check(driver)?;
    let part = |text: &str| text.parse::<u32>().unwrap_or(0);
    out.write_extension(ze_driver_memory_free_ext_properties_t {
        freePolicies: ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE
            | ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE,
        ..Default::default()
    })?;
    out.write_properties(ze_driver_properties_t {
        uuid: ze_driver_uuid_t {
            id: *b"ze-cpu driver\0\0\0",
        },
        driverVersion: part(env!("CARGO_PKG_VERSION_MAJOR")) << 24
            | part(env!("CARGO_PKG_VERSION_MINOR")) << 16
            | part(env!("CARGO_PKG_VERSION_PATCH")),
        ..Default::default()
    })
}

pub fn ipc_properties(driver: ze_driver_handle_t, out: Mut<ze_driver_ipc_properties_t>) -> Result {
    check(driver)?;
    out.write_properties(Default::default())
}

pub fn extensions(
    driver: ze_driver_handle_t,
    count: Mut<u32>,
    out: Mut<ze_driver_extension_properties_t>,
) -> Result {
    check(driver)?;
    let extensions = EXTENSIONS
        .iter()
        .map(|name| ze_driver_extension_properties_t {
            name: c_array(name.to_bytes()),
            version: ZE_MAKE_VERSION(1, 0),
        });
    // SAFETY: `count` is the length of `out`.
    unsafe { out.enumerate(count, extensions) }
}

pub fn extension_function(
    driver: ze_driver_handle_t,
    name: Const<c_char>,
    address: Mut<*mut c_void>,
) -> Result {
    check(driver)?;
    // SAFETY: the name is a C string.
    let name = unsafe { name.string() }?;
    if name == b"zexCpuKernelSetArgumentBounds" {
        return address.write(kernel::set_argument_bounds as *mut c_void);
    }
    if name == b"zexCpuCommandListSetArgumentBounds" {
        return address.write(mutable::set_argument_bounds as *mut c_void);
    }
    address.write(ptr::null_mut())?;
    let name = name.escape_ascii();
    let message = format!("ze-cpu has no extension function `{name}`");
    Err(Error::new(ZE_RESULT_ERROR_INVALID_ARGUMENT, message))
}

/// Accepts any driver handle, because the application has none after a failed initialisation.
pub fn last_error(_: ze_driver_handle_t, text: Mut<*const c_char>) -> Result {
    text.write(entry::last_error())
}
