//! `zeKernel*`.

use std::ffi::{c_char, c_void};

use ze_sys::*;

use crate::abi::entry;
use crate::abi::pointer::{Const, Mut, Parameter};
use crate::abi::structure::check_range;
use crate::engine::{self, Argument, ParameterKind};
use crate::error::Result;
use crate::objects::{HasHandle, Kernel, Module};

type Handle = ze_kernel_handle_t;

pub fn create(
    module: ze_module_handle_t,
    desc: Const<ze_kernel_desc_t>,
    out: Mut<Handle>,
) -> Result {
    let module = Module::get(module)?;
    let desc = desc.descriptor()?;
    check_range("the flags", desc.flags, 0x3)?;
    // SAFETY: the name is a C string.
    let name = unsafe { Const::from_raw(desc.pKernelName).string() }?;
    out.write_with(|| Ok(Kernel::new(module, name)?.register()))
}

pub fn destroy(kernel: Handle) -> Result {
    if let Some(buffer) = &Kernel::destroy(kernel)?.printf_buffer {
        buffer.flush();
    }
    Ok(())
}

pub fn set_argument(kernel: Handle, index: u32, size: usize, value: *const c_void) -> Result {
    set_argument_of(&*Kernel::get(kernel)?, index, size, value)
}

pub(super) fn set_argument_of(
    kernel: &Kernel,
    index: u32,
    size: usize,
    value: *const c_void,
) -> Result {
    let kind = kernel.parameter(index, size, !value.is_null())?;
    // The sizes differ only with `ZE_CPU_LENIENT`. Like Intel's driver, this then reads a whole
    // pointer, and no more of a value than was given.
    let length = match kind {
        ParameterKind::Local => 0,
        ParameterKind::Pointer => size_of::<u64>(),
        ParameterKind::Value { size: expected } => size.min(expected),
    };
    // SAFETY: `value` has `size` bytes, and holds a pointer if the parameter is one.
    let bytes = unsafe {
        let value = Const::<u8>::from_raw(value.cast()).optional();
        value.map(|value| value.slice(length)).transpose()?
    };
    let argument = match kind {
        ParameterKind::Local => Argument::Local(size),
        ParameterKind::Pointer => {
            let address = bytes.and_then(<[u8]>::first_chunk).copied();
            Argument::Pointer {
                address: address.map_or(0, u64::from_ne_bytes),
                length: None,
            }
        }
        ParameterKind::Value { size } => {
            let mut value = bytes.unwrap_or_default().to_vec();
            value.resize(size, 0);
            Argument::Value(value.into())
        }
    };
    kernel.set_argument(index, argument)
}

/// `zexCpuKernelSetArgumentBounds`, for a pointer into an allocation that holds several buffers.
///
/// It is a follow-up to `zeKernelSetArgumentValue`, and its errors are reported under that name.
/// Fault injection and the trace ignore it, so that they see the same calls as on any other driver.
pub(super) extern "C" fn set_argument_bounds(
    kernel: Handle,
    index: u32,
    size: usize,
) -> ze_result_t {
    entry::to_result_code(Function::zeKernelSetArgumentValue, || {
        Kernel::get(kernel)?.set_bounds(index, size)
    })
}

pub fn set_group_size(kernel: Handle, x: u32, y: u32, z: u32) -> Result {
    Kernel::get(kernel)?.set_group_size([x, y, z])
}

pub fn suggest_group_size(
    kernel: Handle,
    x: u32,
    y: u32,
    z: u32,
    out_x: Mut<u32>,
    out_y: Mut<u32>,
    out_z: Mut<u32>,
) -> Result {
    let [x, y, z] = Kernel::get(kernel)?.suggest_group_size([x, y, z])?;
    out_x.write(x).and(out_y.write(y)).and(out_z.write(z))
}

pub fn set_global_offset(kernel: Handle, x: u32, y: u32, z: u32) -> Result {
    Kernel::get(kernel)?.set_global_offset([x, y, z])
}

pub fn set_indirect_access(kernel: Handle, flags: ze_kernel_indirect_access_flags_t) -> Result {
    check_range("the flags", flags, 0x7)?;
    Kernel::get(kernel)?.set_indirect_access(flags)
}

pub fn indirect_access(kernel: Handle, out: Mut<ze_kernel_indirect_access_flags_t>) -> Result {
    out.write(Kernel::get(kernel)?.indirect_access()?)
}

/// The CPU's caches can't be configured, and the choice never changes a result.
pub fn set_cache_config(kernel: Handle, flags: ze_cache_config_flags_t) -> Result {
    Kernel::get(kernel)?;
    check_range("the flags", flags, 0x3)
}

/// Lists the attributes that constrain a launch, spelled as in OpenCL C. `text` points at the
/// address of the application's buffer.
pub fn source_attributes(kernel: Handle, size: Mut<u32>, text: Mut<*mut c_char>) -> Result {
    let code = &Kernel::get(kernel)?.code;
    let group = code.required_group_size();
    let group = group.map(|[x, y, z]| format!("reqd_work_group_size({x},{y},{z})"));
    let sub_group = code.required_sub_group_size();
    let sub_group = sub_group.map(|size| format!("intel_reqd_sub_group_size({size})"));
    let attributes = Vec::from_iter(group.into_iter().chain(sub_group)).join(" ");

    let buffer = text.optional().map(|it| it.as_const().read()).transpose()?;
    let buffer = buffer.unwrap_or_default();
    let mut length = match buffer.is_null() {
        true => 0,
        false => size.as_const().read()? as usize,
    };
    // SAFETY: the buffer is null or has `size` bytes, and `length` outlives the call.
    unsafe { Mut::from_raw(buffer).copy_string_out(Mut::from_raw(&raw mut length), &attributes) }?;
    size.write(length as u32)
}

pub fn properties(kernel: Handle, out: Mut<ze_kernel_properties_t>) -> Result {
    let code = &Kernel::get(kernel)?.code;
    let [x, y, z] = code.required_group_size().unwrap_or_default();
    out.write_properties(ze_kernel_properties_t {
        numKernelArgs: code.parameters().len() as u32,
        requiredGroupSizeX: x,
        requiredGroupSizeY: y,
        requiredGroupSizeZ: z,
        requiredSubgroupSize: code.required_sub_group_size().unwrap_or(0),
        maxSubgroupSize: code.sub_group_size(),
        maxNumSubgroups: engine::MAX_GROUP_SIZE / code.sub_group_size(),
        localMemSize: code.local_memory_size(),
        privateMemSize: code.private_memory_size(),
        ..Default::default()
    })
}

pub fn name(kernel: Handle, size: Mut<usize>, out: Mut<c_char>) -> Result {
    let kernel = Kernel::get(kernel)?;
    // SAFETY: `size` is the length of `out`.
    unsafe { out.copy_string_out(size, kernel.code.name()) }
}
