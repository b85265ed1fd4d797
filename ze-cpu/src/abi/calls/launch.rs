//! Appends launches.

use std::ffi::c_void;
use std::ptr;

use ze_sys::*;

use super::append::Append;
use super::kernel::set_argument;
use crate::abi::pointer::{Const, Mut, Parameter};
use crate::abi::structure::{Chain, Structure};
use crate::device::QueueGroup;
use crate::engine::ParameterKind;
use crate::error::{Error, Result, require};
use crate::objects::{HasHandle, Kernel};
use crate::work::Operation;

type Handle = ze_command_list_handle_t;

pub fn launch(
    list: Handle,
    kernel: ze_kernel_handle_t,
    groups: Const<ze_group_count_t>,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    // SAFETY: `count` is the length of `waits`.
    let append = unsafe { Append::new(list, signal, count, waits) }?;
    let (list, kernel) = (&append.list, Kernel::get(kernel)?);
    (list.context).check_owns(&kernel.lifetime, &kernel.module.context)?;
    require!(
        list.group == QueueGroup::Compute,
        ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
        "{} is for a copy-only queue group, which can't run kernels",
        list.lifetime
    );
    let groups = groups.read()?;
    let launch = kernel.launch([groups.groupCountX, groups.groupCountY, groups.groupCountZ])?;
    if let (Some(event), Some(buffer)) = (&append.signal, &launch.printf_buffer) {
        event.output.add(buffer);
    }
    append.finish(Operation::Launch(launch))
}

pub fn with_parameters(
    list: Handle,
    kernel: ze_kernel_handle_t,
    groups: Const<ze_group_count_t>,
    chain: *const c_void,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    type Cooperative = ze_command_list_append_launch_kernel_param_cooperative_desc_t;
    // SAFETY: the application must pass a valid chain.
    let chain = unsafe { Chain::new(chain) }?;
    chain.allow_only(&[Cooperative::stype()])?;
    if let Some(desc) = chain.find::<Cooperative>()
        && desc.read()?.isCooperative != 0
    {
        return Err(Error::not_implemented("cooperative launches"));
    }
    launch(list, kernel, groups, signal, count, waits)
}

/// As in Intel's driver, the group size and the arguments stay set on the kernel afterwards.
pub fn with_arguments(
    list: Handle,
    handle: ze_kernel_handle_t,
    groups: ze_group_count_t,
    size: ze_group_size_t,
    values: Mut<*mut c_void>,
    chain: *const c_void,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    let kernel = Kernel::get(handle)?;
    kernel.set_group_size([size.groupSizeX, size.groupSizeY, size.groupSizeZ])?;
    let parameters = kernel.code.parameters();
    // SAFETY: the array has an item for each of the kernel's parameters.
    let values = unsafe { values.as_const().slice(parameters.len()) }?;
    for ((index, kind), &value) in (0..).zip(parameters).zip(values) {
        let (size, value) = match *kind {
            // SAFETY: the item for local memory points at its size.
            ParameterKind::Local => (
                unsafe { Const::from_raw(value.cast()) }.read()?,
                ptr::null(),
            ),
            ParameterKind::Pointer => (size_of::<u64>(), value.cast_const()),
            ParameterKind::Value { size } => (size, value.cast_const()),
        };
        set_argument(handle, index, size, value)?;
    }
    // SAFETY: `groups` outlives the call.
    let groups = unsafe { Const::from_raw(&raw const groups) };
    with_parameters(list, handle, groups, chain, signal, count, waits)
}
