//! `zeCommandList*`, except for the calls that append commands.

use ze_sys::*;

use super::queue::Options;
use crate::abi::pointer::{Const, Mut};
use crate::abi::structure::{check_implemented, check_range};
use crate::device::QueueGroup;
use crate::error::Result;
use crate::objects::{HasHandle, List};
use crate::settings::settings;
use crate::work::Context;

type Handle = ze_command_list_handle_t;

pub fn create(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: Const<ze_command_list_desc_t>,
    out: Mut<Handle>,
) -> Result {
    let context = Context::get(context)?;
    let device = context.device(device)?;
    let is_mutable = desc
        .extension::<ze_mutable_command_list_exp_desc_t>()?
        .is_some();
    let desc = desc.descriptor_with(&[ZE_STRUCTURE_TYPE_MUTABLE_COMMAND_LIST_EXP_DESC.0])?;
    check_range("the flags", desc.flags, 0x3f)?;
    // The other flags are the order of commands, and hints.
    check_implemented("a list", desc.flags, !ZE_COMMAND_LIST_FLAG_EXP_CLONEABLE)?;
    let group = QueueGroup::get(desc.commandQueueGroupOrdinal)?;
    let in_order = desc.flags & ZE_COMMAND_LIST_FLAG_IN_ORDER != 0;
    let mut list = List::new(context, device, group, in_order);
    list.is_mutable = is_mutable;
    out.write_with(|| Ok(list.register()))
}

pub fn create_immediate(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: Const<ze_command_queue_desc_t>,
    out: Mut<Handle>,
) -> Result {
    let context = Context::get(context)?;
    let device = context.device(device)?;
    let options = Options::read(desc)?;
    let list = List::new(context, device, options.group, options.in_order);
    out.write_with(|| Ok(list.into_immediate(options.is_synchronous)?.register()))
}

pub fn destroy(list: Handle) -> Result {
    let list = List::destroy(list)?;
    if settings().quirks.destroy_waits_for_engine && list.is_immediate() {
        list.executor()?.wait_for_engine();
    }
    Ok(())
}

pub fn close(list: Handle) -> Result {
    List::get(list)?.close()
}

pub fn reset(list: Handle) -> Result {
    List::get(list)?.reset()
}

pub fn synchronize(list: Handle, timeout: u64) -> Result {
    List::get(list)?.executor()?.synchronize(timeout)
}

pub fn device(list: Handle, out: Mut<ze_device_handle_t>) -> Result {
    out.write(List::get(list)?.device.handle())
}

pub fn context(list: Handle, out: Mut<ze_context_handle_t>) -> Result {
    out.write(List::get(list)?.context.handle())
}

pub fn ordinal(list: Handle, out: Mut<u32>) -> Result {
    out.write(List::get(list)?.group as u32)
}

pub fn is_immediate(list: Handle, out: Mut<ze_bool_t>) -> Result {
    out.write(List::get(list)?.is_immediate().into())
}
