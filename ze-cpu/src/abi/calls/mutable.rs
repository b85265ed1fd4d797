//! Mutable command lists, whose launches can be changed after the list is closed.

use ze_sys::*;

use super::kernel::set_argument_of;
use crate::abi::entry;
use crate::abi::pointer::{Const, Mut, Parameter};
use crate::abi::structure::{Structure, check_implemented};
use crate::error::Result;
use crate::objects::{HasHandle, List};

type Handle = ze_command_list_handle_t;

const ARGUMENTS: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_ARGUMENTS;
const GROUP_COUNT: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_COUNT;
const GROUP_SIZE: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_SIZE;
const OFFSET: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_GLOBAL_OFFSET;

/// The kinds of change that the devices report. A launch's events and kernel can't be changed.
pub(super) const SUPPORTED: u32 = ARGUMENTS | GROUP_COUNT | GROUP_SIZE | OFFSET;

pub fn next_command_id(
    list: Handle,
    desc: Const<ze_mutable_command_id_exp_desc_t>,
    out: Mut<u64>,
) -> Result {
    let (list, flags) = (List::get(list)?, desc.descriptor()?.flags);
    check_implemented("a mutable command", flags, SUPPORTED)?;
    out.write_with(|| list.next_command_id(if flags == 0 { SUPPORTED } else { flags }))
}

pub fn update(list: Handle, desc: Const<ze_mutable_commands_exp_desc_t>) -> Result {
    type Argument = ze_mutable_kernel_argument_exp_desc_t;
    type Count = ze_mutable_group_count_exp_desc_t;
    type Size = ze_mutable_group_size_exp_desc_t;
    type Offset = ze_mutable_global_offset_exp_desc_t;

    let list = List::get(list)?;
    desc.descriptor_with(&[
        Argument::stype(),
        Count::stype(),
        Size::stype(),
        Offset::stype(),
    ])?;
    let chain = desc.chain()?;
    for change in chain.all::<Argument>() {
        let it = change.read()?;
        list.mutate(it.commandId, ARGUMENTS, |launch| {
            set_argument_of(&launch.kernel, it.argIndex, it.argSize, it.pArgValue)
        })?;
    }
    for change in chain.all::<Count>() {
        let it = change.read()?;
        // SAFETY: the application must pass a valid pointer in the structure.
        let count = unsafe { Const::from_raw(it.pGroupCount) }.read()?;
        list.mutate(it.commandId, GROUP_COUNT, |launch| {
            launch.group_count = [count.groupCountX, count.groupCountY, count.groupCountZ];
            Ok(())
        })?;
    }
    for change in chain.all::<Size>() {
        let it = change.read()?;
        let size = [it.groupSizeX, it.groupSizeY, it.groupSizeZ];
        list.mutate(it.commandId, GROUP_SIZE, |launch| {
            launch.kernel.set_group_size(size)
        })?;
    }
    for change in chain.all::<Offset>() {
        let it = change.read()?;
        let offset = [it.offsetX, it.offsetY, it.offsetZ];
        list.mutate(it.commandId, OFFSET, |launch| {
            launch.kernel.set_global_offset(offset)
        })?;
    }
    Ok(())
}

/// `zexCpuCommandListSetArgumentBounds`, which does for a changed argument what
/// [`zexCpuKernelSetArgumentBounds`](super::kernel::set_argument_bounds) does for a kernel's.
pub(super) extern "C" fn set_argument_bounds(
    list: Handle,
    command: u64,
    index: u32,
    size: usize,
) -> ze_result_t {
    entry::to_result_code(Function::zeCommandListUpdateMutableCommandsExp, || {
        List::get(list)?.mutate(command, ARGUMENTS, |it| it.kernel.set_bounds(index, size))
    })
}
