//! The functions about which more is recorded than their name and result: those that deal with
//! devices, modules and kernels. For the rest, this module exports the real driver's function.
//!
//! Each function with a C name has the specification's rules as its safety contract.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::fs::{self, File};
use std::io::Write;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

pub use crate::bindings::real::*;
use crate::bindings::*;
use crate::memory::Memory;
use crate::process::{self, lock};
use crate::record::{encode, file};
use crate::{call, crash};

/// The longest chain of extension structures that is followed.
const MAX_CHAIN: usize = 64;

static DRIVER: AtomicPtr<_ze_driver_handle_t> = AtomicPtr::new(ptr::null_mut());
static OBJECTS: Mutex<Objects> = Mutex::new(Objects::NONE);

/// The objects that the process's folder describes. The numbers that are keys are handles.
struct Objects {
    /// The id of the name of each kernel.
    kernels: BTreeMap<usize, u32>,
    names: BTreeMap<Vec<u8>, u32>,
    devices: BTreeSet<usize>,
    /// The id of each module that was built from SPIR-V.
    modules: BTreeMap<usize, u32>,
    /// The modules whose files outlive them, because a report may be about them.
    kept_modules: BTreeSet<u32>,
    last_module: u32,
}

impl Objects {
    const NONE: Self = Self {
        kernels: BTreeMap::new(),
        names: BTreeMap::new(),
        devices: BTreeSet::new(),
        modules: BTreeMap::new(),
        kept_modules: BTreeSet::new(),
        last_module: 0,
    };
}

/// Starts afresh, for a process that has a new folder.
pub fn forget_records() {
    *lock(&OBJECTS) = Objects::NONE;
}

#[inline(never)]
pub fn kernel_id(kernel: ze_kernel_handle_t) -> Option<u32> {
    lock(&OBJECTS).kernels.get(&kernel.addr()).copied()
}

/// Records that a device is in use, and the first time, its properties.
///
/// # Safety
/// `device` is null, or a device of the driver.
#[inline(never)]
pub unsafe fn note_device(device: ze_device_handle_t) {
    if device.is_null() {
        return;
    }
    process::status()
        .device
        .store(device.addr() as u64, Relaxed);
    if lock(&OBJECTS).devices.insert(device.addr()) {
        // SAFETY: each call fills a structure of its own type, which has its `stype`.
        let fields = unsafe {
            [
                query(|out| real::zeDeviceGetProperties(device, out)),
                query(|out| real::zeDeviceGetModuleProperties(device, out)),
                query(|out| real::zeDevicePciGetPropertiesExt(device, out)),
            ]
        };
        let name = format!("{}{}", file::DEVICE, device.addr());
        process::save(&name, &fields.each_ref().map(Vec::as_slice));
    }
}

/// The bytes of the structure that a call fills, or none if it fails.
fn query<T: Default>(fill: impl FnOnce(*mut T) -> ze_result_t) -> Vec<u8> {
    let mut value = T::default();
    // The padding is not initialised, so Linux has to do the copying.
    let filled = fill(&mut value) == ZE_RESULT_SUCCESS;
    let memory = Memory::open().filter(|_| filled);
    let address = (&raw const value).expose_provenance();
    let bytes = memory.and_then(|it| it.bytes(address as *const T, size_of::<T>()));
    bytes.unwrap_or_default()
}

/// Saves what the driver says about the error that this thread has just had.
pub fn describe_lost_device() {
    let (driver, mut text) = (DRIVER.load(Relaxed), ptr::null());
    if let Some(memory) = Memory::open().filter(|_| !driver.is_null()) {
        // SAFETY: the driver has accepted this handle before, and the call writes one pointer.
        unsafe { real::zeDriverGetLastErrorDescription(driver, &mut text) };
        process::save(file::LOST, &[&memory.string(text)]);
    }
}

pub unsafe fn zeDeviceGet(
    driver: ze_driver_handle_t,
    count: *mut u32,
    devices: *mut ze_device_handle_t,
) -> ze_result_t {
    let mut properties = ze_driver_properties_t::default();
    // SAFETY: after a success, the handle is a driver's and `count` has been written.
    unsafe {
        let result = real::zeDeviceGet(driver, count, devices);
        if result == ZE_RESULT_SUCCESS && *count > 0 && DRIVER.swap(driver, Relaxed) != driver {
            real::zeDriverGetProperties(driver, &mut properties);
            (process::status().driver_version).store(properties.driverVersion, Relaxed);
        }
        result
    }
}

pub unsafe fn zeModuleCreate(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    description: *const ze_module_desc_t,
    module: *mut ze_module_handle_t,
    log: *mut ze_module_build_log_handle_t,
) -> ze_result_t {
    let id = {
        let mut objects = lock(&OBJECTS);
        objects.last_module += 1;
        objects.last_module
    };
    // The inputs are saved first, since the compiler may end the process.
    let inputs = Memory::open().and_then(|memory| read_inputs(&memory, description));
    if let Some(inputs) = &inputs {
        let handle = (device.addr() as u64).to_ne_bytes();
        let fields = [&handle[..]]
            .into_iter()
            .chain(inputs.iter().map(Vec::as_slice));
        process::save(&format!("{}{id}", file::MODULE), &Vec::from_iter(fields));
    }
    let is_saved = inputs.is_some();
    drop(inputs);
    call::note_module(id);

    let mut own_log = ptr::null_mut();
    let log = if log.is_null() { &raw mut own_log } else { log };
    // SAFETY: the call may always be given a place for a log, and it writes `module` if it succeeds.
    // A driver that reports a failed build has written the log's handle.
    unsafe {
        let result = {
            let _signals = crash::LeftToCompiler::new();
            real::zeModuleCreate(context, device, description, module, log)
        };
        if result == ZE_RESULT_SUCCESS && is_saved {
            lock(&OBJECTS).modules.insert((*module).addr(), id);
        } else if matches!(
            result,
            ZE_RESULT_ERROR_MODULE_BUILD_FAILURE | ZE_RESULT_ERROR_MODULE_LINK_FAILURE
        ) {
            process::save(&format!("{}{id}", file::LOG), &[&read_log(*log)]);
        }
        if !own_log.is_null() {
            real::zeModuleBuildLogDestroy(own_log);
        }
        result
    }
}

/// The flags of a build from SPIR-V, and then each module's code and constants.
fn read_inputs(memory: &Memory, description: *const ze_module_desc_t) -> Option<Vec<Vec<u8>>> {
    // SAFETY: only types of the C API are read.
    unsafe {
        let description = memory.read(description, 0)?;
        if description.format != ZE_MODULE_FORMAT_IL_SPIRV {
            return None;
        }
        let constants = |constants: *const ze_module_constants_t| {
            let all = memory.read(constants, 0).unwrap_or_default();
            let each = (0..all.numConstants as usize).map_while(|index| {
                let id = memory.read(all.pConstantIds, index)?.to_ne_bytes();
                let value = memory.word(memory.read(all.pConstantValues, index)?);
                Some(id.into_iter().chain(value))
            });
            Vec::from_iter(each.flatten())
        };
        let mut fields = vec![memory.string(description.pBuildFlags)];

        let is_readable = |at: &*const ze_base_desc_t| memory.read(*at, 0);
        let chain = std::iter::successors(Some(description.pNext.cast()), |at| {
            Some(is_readable(at)?.pNext.cast())
        });
        let program = chain.take(MAX_CHAIN).find(|at| {
            is_readable(at).is_some_and(|it| it.stype == ZE_STRUCTURE_TYPE_MODULE_PROGRAM_EXP_DESC)
        });
        let Some(program) = program else {
            fields.push(memory.bytes(description.pInputModule, description.inputSize)?);
            fields.push(constants(description.pConstants));
            return Some(fields);
        };
        let program: ze_module_program_exp_desc_t = memory.read(program.cast(), 0)?;
        for index in 0..program.count as usize {
            let len = memory.read(program.inputSizes, index)?;
            fields.push(memory.bytes(memory.read(program.pInputModules, index)?, len)?);
            fields.push(constants(
                memory.read(program.pConstants, index).unwrap_or_default(),
            ));
            let flags = memory.string(memory.read(program.pBuildFlags, index).unwrap_or_default());
            if !flags.is_empty() && !fields[0].ends_with(&flags) {
                fields[0].push(b' ');
                fields[0].extend(flags);
            }
        }
        Some(fields)
    }
}

/// # Safety
/// `log` is null, or a live build log.
unsafe fn read_log(log: ze_module_build_log_handle_t) -> Vec<u8> {
    let (mut text, mut len) = (Vec::new(), 0);
    if !log.is_null() {
        // SAFETY: a null buffer asks for the length, and the second buffer has that length.
        unsafe {
            real::zeModuleBuildLogGetString(log, &mut len, ptr::null_mut());
            text.resize(len, 0u8);
            real::zeModuleBuildLogGetString(log, &mut len, text.as_mut_ptr().cast());
        }
    }
    text.truncate(text.iter().position(|&byte| byte == 0).unwrap_or(len));
    text
}

pub unsafe fn zeModuleDestroy(module: ze_module_handle_t) -> ze_result_t {
    let mut objects = lock(&OBJECTS);
    let id = objects.modules.remove(&module.addr());
    let unneeded = id.filter(|id| !objects.kept_modules.contains(id));
    drop(objects);
    if let Some(path) = unneeded.and_then(|id| process::path_of(&format!("{}{id}", file::MODULE))) {
        let _ = fs::remove_file(path);
    }
    // SAFETY: this is the program's call.
    unsafe { real::zeModuleDestroy(module) }
}

pub unsafe fn zeKernelCreate(
    module: ze_module_handle_t,
    description: *const ze_kernel_desc_t,
    kernel: *mut ze_kernel_handle_t,
) -> ze_result_t {
    // SAFETY: this is the program's call.
    let result = unsafe { real::zeKernelCreate(module, description, kernel) };
    if !matches!(
        result,
        ZE_RESULT_SUCCESS | ZE_RESULT_ERROR_INVALID_KERNEL_NAME
    ) {
        return result;
    }
    // SAFETY: the driver has read the name, so it is a C string.
    let name = unsafe { CStr::from_ptr((*description).pKernelName) }.to_bytes();
    if result == ZE_RESULT_SUCCESS {
        // SAFETY: the driver has written the handle.
        note_kernel(unsafe { *kernel }, name);
    } else {
        // SAFETY: the driver has accepted the module.
        unsafe { note_missing_kernel(module, name) };
    }
    result
}

fn note_kernel(kernel: ze_kernel_handle_t, name: &[u8]) {
    let mut objects = lock(&OBJECTS);
    let id = objects.names.get(name).copied().or_else(|| {
        let path = process::path_of(file::KERNELS)?;
        let mut names = File::options().append(true).create(true).open(path).ok()?;
        names.write_all(&encode(&[name])).ok()?;
        let id = objects.names.len() as u32 + 1;
        objects.names.insert(name.into(), id);
        Some(id)
    });
    objects.kernels.insert(kernel.addr(), id.unwrap_or(0));
}

/// # Safety
/// `module` is a live module.
unsafe fn note_missing_kernel(module: ze_module_handle_t, name: &[u8]) {
    let mut objects = lock(&OBJECTS);
    let id = objects.modules.get(&module.addr()).copied();
    objects.kept_modules.extend(id);
    drop(objects);
    call::note_module(id.unwrap_or(0));

    let mut fields = vec![name];
    // This call crashes some drivers, so it is made only if there is no SPIR-V to take names from.
    if id.is_none() {
        let mut count = 0;
        // SAFETY: a null array asks for the count, and the second array has that length. The names
        // are C strings that last as long as the module.
        unsafe {
            real::zeModuleGetKernelNames(module, &mut count, ptr::null_mut());
            let mut names = vec![ptr::null(); count as usize];
            real::zeModuleGetKernelNames(module, &mut count, names.as_mut_ptr());
            let names = names.into_iter().filter(|it| !it.is_null());
            fields.extend(names.map(|it| CStr::from_ptr(it).to_bytes()));
        }
    }
    process::save(file::MISSING, &fields);
}

pub unsafe fn zeKernelDestroy(kernel: ze_kernel_handle_t) -> ze_result_t {
    lock(&OBJECTS).kernels.remove(&kernel.addr());
    // SAFETY: this is the program's call.
    unsafe { real::zeKernelDestroy(kernel) }
}
