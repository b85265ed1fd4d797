//! `zeModule*`.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Arc;

use ze_sys::*;

use super::objects;
use crate::abi::pointer::{Const, Mut, Parameter};
use crate::abi::structure::{Structure, check_range};
use crate::device::Device;
use crate::error::{Result, require};
use crate::objects::{BuildLog, HasHandle, Module, ModuleSource, SpirvInput};
use crate::work::Context;

const LARGE_BUFFER_OPTIONS: [&[u8]; 2] = [
    b"-ze-opt-greater-than-4GB-buffer-required",
    b"-cl-intel-greater-than-4GB-buffer-required",
];

type Handle = ze_module_handle_t;
type LogHandle = ze_module_build_log_handle_t;

pub fn create(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: Const<ze_module_desc_t>,
    out: Mut<Handle>,
    log: Mut<LogHandle>,
) -> Result {
    let context = Context::get(context)?;
    let device = context.device(device)?;
    with_log(log, || {
        out.write_with(|| Ok(build(context, device, desc)?.register()))
    })
}

/// Runs `work`, and creates a build log for it if the application asked for one. The log is created
/// on failure too, except after a misuse.
fn with_log(log: Mut<LogHandle>, work: impl FnOnce() -> Result) -> Result {
    let Some(log) = log.optional() else {
        return work();
    };
    log.write(ptr::null_mut())?;
    let outcome = work();
    if !outcome.as_ref().is_err_and(|error| error.is_misuse) {
        log.write(BuildLog::of(&outcome).register())?;
    }
    outcome
}

fn build(context: Arc<Context>, device: Device, desc: Const<ze_module_desc_t>) -> Result<Module> {
    let single = desc.descriptor_with(&[ze_module_program_exp_desc_t::stype()])?;
    check_range("the format", single.format.0, ZE_MODULE_FORMAT_NATIVE.0)?;
    let Some(program) = desc.extension::<ze_module_program_exp_desc_t>()? else {
        // SAFETY: the application must pass a descriptor whose pointers are valid.
        return Module::build(context, device, unsafe { read_input(&single) }?, false);
    };
    let program = program.read()?;
    require!(
        program.count > 0,
        ZE_RESULT_ERROR_INVALID_SIZE,
        "the program has no input modules"
    );
    let mut source = ModuleSource::default();
    for index in 0..program.count as usize {
        // SAFETY: each array has `count` items, and each item is valid as the matching field of a
        // module descriptor.
        source.extend(unsafe {
            let flags = item(program.pBuildFlags, index).transpose()?;
            let constants = item(program.pConstants, index).transpose()?;
            read_input(&ze_module_desc_t {
                inputSize: Const::from_raw(program.inputSizes).slice(index + 1)?[index],
                pInputModule: Const::from_raw(program.pInputModules).slice(index + 1)?[index],
                pBuildFlags: flags.unwrap_or(single.pBuildFlags),
                pConstants: constants.unwrap_or(ptr::null()),
                ..single
            })?
        });
    }
    Module::build(context, device, source, true)
}

/// # Safety
///
/// The array must be null, or have an item at `index`.
unsafe fn item<T: Copy>(array: *const T, index: usize) -> Option<Result<T>> {
    // SAFETY: the caller guarantees that the array is long enough.
    let items = unsafe { Const::from_raw(array).optional()?.slice(index + 1) };
    Some(items.map(|items| items[index]))
}

/// # Safety
///
/// The descriptor's pointers must be as the headers describe them.
unsafe fn read_input(desc: &ze_module_desc_t) -> Result<ModuleSource> {
    require!(
        desc.inputSize > 0,
        ZE_RESULT_ERROR_INVALID_SIZE,
        "the input module is empty"
    );
    // SAFETY: `inputSize` is the length of `pInputModule`.
    let bytes = unsafe { Const::from_raw(desc.pInputModule).slice(desc.inputSize) }?;
    if desc.format == ZE_MODULE_FORMAT_NATIVE {
        return ModuleSource::from_binary(bytes);
    }
    // SAFETY: the options are null or a C string, and the constants null or valid.
    let (options, constants) = unsafe {
        let options = Const::from_raw(desc.pBuildFlags).optional();
        let constants = Const::from_raw(desc.pConstants).optional();
        (
            options.map_or(Ok(&[][..]), |it| it.string())?,
            constants.map_or(Ok(Vec::new()), |it| read_constants(bytes, it.read()?))?,
        )
    };
    let mut options = options.split(u8::is_ascii_whitespace);
    Ok(ModuleSource {
        large_buffers: options.any(|option| LARGE_BUFFER_OPTIONS.contains(&option)),
        inputs: vec![SpirvInput {
            spirv: bytes.to_vec(),
            constants,
        }],
    })
}

/// # Safety
///
/// The arrays must have `numConstants` items, and each value the size of its constant.
unsafe fn read_constants(spirv: &[u8], given: ze_module_constants_t) -> Result<Vec<(u32, u64)>> {
    let count = given.numConstants as usize;
    // SAFETY: both arrays have that length.
    let (ids, values) = unsafe {
        let ids = Const::from_raw(given.pConstantIds).slice(count)?;
        (ids, Const::from_raw(given.pConstantValues).slice(count)?)
    };
    let read = |(&id, &value): (&u32, &*const c_void)| {
        let size = Module::constant_size(spirv, id)?;
        // SAFETY: the value has the size of its constant.
        let bytes = unsafe { Const::<u8>::from_raw(value.cast()).slice(size) }?;
        let little_endian = |number, &byte| number << 8 | u64::from(byte);
        Ok((id, bytes.iter().rev().fold(0, little_endian)))
    };
    ids.iter().zip(values).map(read).collect()
}

pub fn destroy(module: Handle) -> Result {
    Module::destroy(module)?.free_variables()
}

pub fn variable(
    module: Handle,
    name: Const<c_char>,
    size_out: Mut<usize>,
    address_out: Mut<*mut c_void>,
) -> Result {
    // SAFETY: the name is a C string.
    let name = String::from_utf8_lossy(unsafe { name.string() }?);
    let (address, size) = Module::get(module)?.variable(&name)?;
    size_out.write_optional(size)?;
    address_out.write_optional(ptr::without_provenance_mut(address))
}

pub fn link(count: u32, modules: Mut<Handle>, log: Mut<LogHandle>) -> Result {
    require!(
        count > 0,
        ZE_RESULT_ERROR_INVALID_SIZE,
        "there are no modules to link"
    );
    // SAFETY: `count` is the length of `modules`.
    let modules = unsafe { objects(count, modules) }?;
    with_log(log, || Module::link(&modules))
}

pub fn native_binary(module: Handle, size: Mut<usize>, out: Mut<u8>) -> Result {
    let binary = Module::get(module)?.native_binary();
    // SAFETY: `size` is the length of `out`.
    unsafe { out.copy_out(size, &binary) }
}

pub fn kernel_names(module: Handle, count: Mut<u32>, out: Mut<*const c_char>) -> Result {
    let module = Module::get(module)?;
    let names = module.kernel_names()?.iter().map(|name| name.as_ptr());
    // SAFETY: `count` is the length of `out`.
    unsafe { out.enumerate(count, names) }
}

pub fn properties(module: Handle, out: Mut<ze_module_properties_t>) -> Result {
    let has_imports = Module::get(module)?.has_imports;
    out.write_properties(ze_module_properties_t {
        flags: ZE_MODULE_PROPERTY_FLAG_IMPORTS * u32::from(has_imports),
        ..Default::default()
    })
}

pub fn log_text(log: LogHandle, size: Mut<usize>, out: Mut<c_char>) -> Result {
    let log = BuildLog::get(log)?;
    // SAFETY: `size` is the length of `out`.
    unsafe { out.copy_string_out(size, &log.text) }
}
