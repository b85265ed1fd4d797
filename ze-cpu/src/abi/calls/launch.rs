//! Appends launches.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use ze_sys::*;

use super::append::Append;
use super::kernel::set_argument;
use crate::abi::pointer::{Const, Mut, Parameter};
use crate::abi::structure::{Chain, Structure};
use crate::device::QueueGroup;
use crate::engine::ParameterKind;
use crate::error::{Error, Result, require};
use crate::memory::Span;
use crate::objects::{HasHandle, Kernel};
use crate::work::{Launch, Operation};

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
    let kernel = kernel_for(&append, kernel)?;
    let groups = groups.read()?;
    let launch = kernel.launch([groups.groupCountX, groups.groupCountY, groups.groupCountZ])?;
    finish(append, &kernel, launch)
}

pub fn indirect(
    list: Handle,
    kernel: ze_kernel_handle_t,
    groups: Const<ze_group_count_t>,
    signal: ze_event_handle_t,
    count: u32,
    waits: Mut<ze_event_handle_t>,
) -> Result {
    // SAFETY: `count` is the length of `waits`.
    let append = unsafe { Append::new(list, signal, count, waits) }?;
    let kernel = kernel_for(&append, kernel)?;
    let (memory, address) = (&append.list.context.memory, groups.checked()?.addr());
    // SAFETY: ordinary host memory is refused below, before the span is ever read.
    let counts = unsafe { Span::new(memory, address, size_of::<ze_group_count_t>()) }?;
    // Intel's driver accepts ordinary host memory, and then silently runs nothing.
    require!(
        counts.allocation().is_some(),
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "the group counts at {address:#x} are in no allocation, so a device can't read them"
    );
    let mut launch = kernel.launch([0; 3])?;
    launch.indirect_counts = Some(counts);
    finish(append, &kernel, launch)
}

/// Looks up a kernel, and checks that the list can run it.
fn kernel_for(append: &Append, kernel: ze_kernel_handle_t) -> Result<Arc<Kernel>> {
    let (list, kernel) = (&append.list, Kernel::get(kernel)?);
    (list.context).check_owns(&kernel.lifetime, &kernel.module.context)?;
    require!(
        list.group == QueueGroup::Compute,
        ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
        "{} is for a copy-only queue group, which can't run kernels",
        list.lifetime
    );
    Ok(kernel)
}

fn finish(append: Append, kernel: &Kernel, launch: Launch) -> Result {
    if let (Some(event), Some(buffer)) = (&append.signal, &launch.printf_buffer) {
        event.output.add(buffer);
    }
    if append.list.is_mutable {
        append.list.note_launch(kernel, &launch)?;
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
