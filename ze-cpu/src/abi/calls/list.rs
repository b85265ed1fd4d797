//! `zeCommandList*`, except for the calls that append commands.

use ze_sys::*;

use super::queue::Options;
use crate::abi::pointer::{Const, Mut};
use crate::abi::structure::check_range;
use crate::device::QueueGroup;
use crate::error::Result;
use crate::objects::{HasHandle, List};
use crate::settings::settings;
use crate::work::Context;

type Handle = ze_command_list_handle_t;

pub(in crate::abi) fn create(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: Const<ze_command_list_desc_t>,
    out: Mut<Handle>,
) -> Result {
    let context = Context::get(context)?;
    let device = context.device(device)?;
    let desc = desc.descriptor()?;
    check_range("the flags", desc.flags, 0x3f)?;
    let group = QueueGroup::get(desc.commandQueueGroupOrdinal)?;
    let in_order = desc.flags & ZE_COMMAND_LIST_FLAG_IN_ORDER != 0;
    out.write_with(|| Ok(List::new(context, device, group, in_order).register()))
}

pub(in crate::abi) fn create_immediate(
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

pub(in crate::abi) fn destroy(list: Handle) -> Result {
    let list = List::destroy(list)?;
    if settings().quirks.destroy_waits_for_engine && list.is_immediate() {
        list.executor()?.wait_for_engine();
    }
    Ok(())
}

pub(in crate::abi) fn close(list: Handle) -> Result {
    List::get(list)?.close()
}

pub(in crate::abi) fn reset(list: Handle) -> Result {
    List::get(list)?.reset()
}

pub(in crate::abi) fn synchronize(list: Handle, timeout: u64) -> Result {
    List::get(list)?.executor()?.synchronize(timeout)
}

pub(in crate::abi) fn device(list: Handle, out: Mut<ze_device_handle_t>) -> Result {
    out.write(List::get(list)?.device.handle())
}

pub(in crate::abi) fn context(list: Handle, out: Mut<ze_context_handle_t>) -> Result {
    out.write(List::get(list)?.context.handle())
}

pub(in crate::abi) fn ordinal(list: Handle, out: Mut<u32>) -> Result {
    out.write(List::get(list)?.group as u32)
}

pub(in crate::abi) fn is_immediate(list: Handle, out: Mut<ze_bool_t>) -> Result {
    out.write(List::get(list)?.is_immediate().into())
}
