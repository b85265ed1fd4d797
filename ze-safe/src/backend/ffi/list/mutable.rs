//! Mutable command lists, whose launches can be changed after the list is closed.

use std::ffi::c_void;
use std::{mem, ptr};

use ze_sys::*;

use super::CommandList;
use crate::backend::ffi::{Context, Device, Driver, MemoryRange, none_on_error, query};
use crate::types::{Error, Result};

/// The most work items for which Intel's driver has room to store local ids in a mutable launch. It
/// stores them unless the group's sides are powers of two, and aborts if they don't fit.
const MAX_STORED_LOCAL_IDS: u32 = 512;

/// An extension function of the CPU device, which restricts a pointer argument of a recorded launch
/// to part of its allocation.
pub(crate) type SetRecordedBounds =
    unsafe extern "C" fn(ze_command_list_handle_t, u64, u32, usize) -> ze_result_t;

pub(in crate::backend::ffi) fn find_set_recorded_bounds(
    driver: &Driver,
) -> Result<Option<SetRecordedBounds>> {
    let address = driver.extension_function(c"zexCpuCommandListSetArgumentBounds")?;
    // SAFETY: the function of that name has this signature, and null is `None`.
    Ok(unsafe { mem::transmute::<*mut c_void, Option<SetRecordedBounds>>(address) })
}

/// A set of kinds of change to a recorded launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mutations(ze_mutable_command_exp_flags_t);

/// Names a launch of a mutable list.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CommandId(u64);

impl Mutations {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ARGUMENTS: Self = Self(ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_ARGUMENTS);
    pub(crate) const GROUPS: Self =
        Self(ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_COUNT | ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_SIZE);
    pub(crate) const OFFSET: Self = Self(ZE_MUTABLE_COMMAND_EXP_FLAG_GLOBAL_OFFSET);

    /// Asks which of these kinds a device supports.
    pub(crate) fn of(context: &Context, device: &Device) -> Result<Self> {
        if !context.capabilities().mutable_lists {
            return Ok(Self::NONE);
        }
        let mut mutable = ze_mutable_command_list_exp_properties_t::default();
        let mut properties = ze_device_properties_t {
            pNext: ptr::from_mut(&mut mutable).cast(),
            ..Default::default()
        };
        // SAFETY: both structures outlive the call.
        let result = unsafe {
            call!(
                context.driver,
                zeDeviceGetProperties(device.handle.0, &mut properties)
            )
        };
        let flags = none_on_error(result.check())?.map_or(0, |()| mutable.mutableCommandFlags);
        Ok(Self(
            flags & Self::ARGUMENTS.with(Self::GROUPS).with(Self::OFFSET).0,
        ))
    }

    pub(crate) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.with(other) == self
    }
}

/// Each `unsafe` method here requires that the list is mutable and isn't running, and that `command`
/// is one of its launches, for which that kind of change was allowed. The list has to be
/// [closed again](CommandList::close_as_it_is) afterwards, and the launch must then be safe to run.
impl CommandList {
    /// Allows these kinds of change to the next launch that is appended to a mutable list.
    pub(crate) fn next_command_id(&mut self, Mutations(flags): Mutations) -> Result<CommandId> {
        let (driver, list) = (&self.context.driver, self.handle.0);
        let desc = ze_mutable_command_id_exp_desc_t {
            flags,
            ..Default::default()
        };
        // SAFETY: the call writes one number.
        query(|out| unsafe { call!(driver, zeCommandListGetNextCommandIdExp(list, &desc, out)) })
            .map(CommandId)
    }

    /// Changes an argument to `bytes`.
    ///
    /// # Safety
    /// See above. `bytes` is a valid value of parameter `index`.
    pub(crate) unsafe fn mutate_value(
        &mut self,
        command: CommandId,
        index: u32,
        bytes: &[u8],
    ) -> Result<()> {
        let change = ze_mutable_kernel_argument_exp_desc_t {
            commandId: command.0,
            argIndex: index,
            argSize: bytes.len(),
            pArgValue: bytes.as_ptr().cast(),
            ..Default::default()
        };
        // SAFETY: `bytes` outlives the call, and the caller guarantees the rest.
        unsafe { self.mutate(&change) }
    }

    /// Changes a pointer argument to the start of `range`.
    ///
    /// # Safety
    /// See above. Parameter `index` is a pointer to global or constant memory. The allocation of its
    /// old value is still alive, because Intel's driver reads its record of it.
    pub(crate) unsafe fn mutate_buffer(
        &mut self,
        command: CommandId,
        index: u32,
        range: MemoryRange,
    ) -> Result<()> {
        let pointer = range.pointer().expose_provenance();
        // SAFETY: the value is a pointer into a live allocation, and the caller guarantees the rest.
        unsafe { self.mutate_value(command, index, bytemuck::bytes_of(&pointer)) }?;
        let (driver, list, len) = (&self.context.driver, self.handle.0, range.len() as usize);
        let Some(set_bounds) = driver.set_recorded_bounds else {
            return Ok(());
        };
        // SAFETY: the argument has just been set, to a pointer with that many bytes.
        let call = |_: &Api| unsafe { set_bounds(list, command.0, index, len) };
        driver
            .observe(Function::zeCommandListUpdateMutableCommandsExp, call)
            .check()
    }

    /// Changes the number of groups and their size. This refuses a size that Intel's driver can't
    /// patch in.
    ///
    /// # Safety
    /// See above.
    pub(crate) unsafe fn mutate_groups(
        &mut self,
        command: CommandId,
        count: [u32; 3],
        size: [u32; 3],
    ) -> Result<()> {
        let items: u32 = size.iter().product();
        if items > MAX_STORED_LOCAL_IDS && !items.is_power_of_two() {
            let change = format!("changing a recorded group size to {size:?}");
            return Err(Error::unsupported(change, "a new recording of the list"));
        }
        let count = ze_group_count_t {
            groupCountX: count[0],
            groupCountY: count[1],
            groupCountZ: count[2],
        };
        let count_change = ze_mutable_group_count_exp_desc_t {
            commandId: command.0,
            pGroupCount: &count,
            ..Default::default()
        };
        let change = ze_mutable_group_size_exp_desc_t {
            pNext: ptr::from_ref(&count_change).cast(),
            commandId: command.0,
            groupSizeX: size[0],
            groupSizeY: size[1],
            groupSizeZ: size[2],
            ..Default::default()
        };
        // SAFETY: the chain outlives the call, and the caller guarantees the rest.
        unsafe { self.mutate(&change) }
    }

    /// Changes the global offset.
    ///
    /// # Safety
    /// See above.
    pub(crate) unsafe fn mutate_offset(
        &mut self,
        command: CommandId,
        offset: [u32; 3],
    ) -> Result<()> {
        let change = ze_mutable_global_offset_exp_desc_t {
            commandId: command.0,
            offsetX: offset[0],
            offsetY: offset[1],
            offsetZ: offset[2],
            ..Default::default()
        };
        // SAFETY: the structure points to nothing, and the caller guarantees the rest.
        unsafe { self.mutate(&change) }
    }

    /// # Safety
    /// See above. `change` is the first of a valid chain of `ze_mutable_*_exp_desc_t` structures.
    unsafe fn mutate<T>(&mut self, change: &T) -> Result<()> {
        let (driver, list) = (&self.context.driver, self.handle.0);
        let desc = ze_mutable_commands_exp_desc_t {
            pNext: ptr::from_ref(change).cast(),
            ..Default::default()
        };
        // SAFETY: this function has the same requirements.
        unsafe { call!(driver, zeCommandListUpdateMutableCommandsExp(list, &desc)) }.check()
    }
}
