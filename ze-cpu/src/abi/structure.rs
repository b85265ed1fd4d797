//! Structures that start with `stype` and `pNext`.

use std::any::type_name;
use std::ptr;

use ze_sys::*;

use super::pointer::{Const, Mut, Parameter};
use crate::error::{Error, Result, require};

/// A `pNext` chain of this length is assumed to be a loop.
const MAX_CHAIN: usize = 64;

type Header = ze_base_desc_t;

/// # Safety
///
/// The type must start with the fields of [`Header`].
pub(super) unsafe trait Structure: Copy + Default {
    fn stype() -> u32;
}

macro_rules! structures {
    ($($type:ty,)*) => {$(
        // SAFETY: the headers put these two fields first in every type that has them.
        unsafe impl Structure for $type {
            fn stype() -> u32 {
                let Self { stype, pNext: _, .. } = Self::default();
                stype.0
            }
        }
    )*};
}

structures! {
    ze_command_list_desc_t,
    ze_command_queue_desc_t,
    ze_command_queue_group_properties_t,
    ze_context_desc_t,
    ze_device_cache_properties_t,
    ze_device_compute_properties_t,
    ze_device_external_memory_properties_t,
    ze_device_image_properties_t,
    ze_device_mem_alloc_desc_t,
    ze_device_memory_access_properties_t,
    ze_device_memory_properties_t,
    ze_device_module_properties_t,
    ze_device_p2p_properties_t,
    ze_device_properties_t,
    ze_driver_ipc_properties_t,
    ze_driver_properties_t,
    ze_event_desc_t,
    ze_event_pool_desc_t,
    ze_fence_desc_t,
    ze_host_mem_alloc_desc_t,
    ze_init_driver_type_desc_t,
    ze_kernel_desc_t,
    ze_kernel_properties_t,
    ze_memory_allocation_properties_t,
    ze_module_desc_t,
    ze_module_program_exp_desc_t,
    ze_module_properties_t,
    ze_pci_ext_properties_t,
    ze_relaxed_allocation_limits_exp_desc_t,
    zes_device_ext_properties_t,
    zes_device_properties_t,
    zes_mem_properties_t,
    zes_mem_state_t,
    zes_pci_bar_properties_t,
}

impl<T: Structure> Const<T> {
    /// Reads only the header, as an output's other fields may be uninitialised.
    pub fn stype(self) -> Result<u32> {
        // SAFETY: the pointer is valid, and `T` starts with a header.
        Ok(unsafe { (*self.checked()?.cast::<Header>()).stype.0 })
    }

    fn check_stype(self, expected: u32) -> Result {
        let found = self.stype()?;
        require!(
            found == expected,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the stype of `{}` is {found:#x}, not {expected:#x}",
            type_name::<T>().rsplit("::").next().unwrap_or_default()
        );
        self.find(None).map(drop)
    }

    /// Reads a descriptor, and checks its `stype` and its chain.
    pub fn descriptor(self) -> Result<T> {
        self.check_stype(T::stype())?;
        self.read()
    }

    /// Finds the structure of type `Extension` in the `pNext` chain. Structures of other types are
    /// skipped.
    pub fn extension<Extension: Structure>(self) -> Result<Option<Const<Extension>>> {
        let found = self.find(Some(Extension::stype()))?;
        // SAFETY: the application must pass a valid chain, and `stype` identifies the type.
        Ok(found.map(|it| unsafe { Const::from_raw(it.cast()) }))
    }

    fn find(self, stype: Option<u32>) -> Result<Option<*const Header>> {
        let mut link = self.checked()?.cast::<Header>();
        for _ in 0..MAX_CHAIN {
            // SAFETY: `link` was checked, and points at a structure that starts with a header.
            link = unsafe { (*link).pNext }.cast();
            if link.is_null() {
                return Ok(None);
            }
            require!(
                link.is_aligned(),
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "pNext is {link:p}, which is neither null nor a structure's address"
            );
            // SAFETY: the application must pass a valid chain, and `link` is neither null nor
            // misaligned.
            if Some(unsafe { (*link).stype.0 }) == stype {
                return Ok(Some(link));
            }
        }
        let message = format!("the pNext chain loops, or has {MAX_CHAIN} links or more");
        Err(Error::misuse(ZE_RESULT_ERROR_INVALID_ARGUMENT, message))
    }
}

impl<T: Structure> Mut<T> {
    /// Fills in an output structure, and keeps the `stype` and `pNext` that the application set.
    pub fn write_properties(self, properties: T) -> Result {
        self.write_properties_as(T::stype(), properties)
    }

    pub fn write_properties_as(self, stype: u32, mut properties: T) -> Result {
        self.as_const().check_stype(stype)?;
        let theirs = self.as_const().checked()?.cast::<Header>();
        // SAFETY: both structures start with a header.
        unsafe { ptr::copy_nonoverlapping(theirs, (&raw mut properties).cast(), 1) };
        self.write(properties)
    }

    /// Fills in the structure of type `Extension`, if the chain has one.
    pub fn write_extension<Extension: Structure>(self, properties: Extension) -> Result {
        let Some(extension) = self.as_const().extension::<Extension>()? else {
            return Ok(());
        };
        // SAFETY: the chain of an output is writable.
        unsafe { Mut::from_raw(extension.checked()?.cast_mut()) }.write_properties(properties)
    }
}

/// Checks the value of an enumeration or a set of flags. `greatest` is the last enumerator, or all
/// the flags together.
pub(super) fn check_range(what: &str, value: u32, greatest: u32) -> Result {
    require!(
        value <= greatest,
        ZE_RESULT_ERROR_INVALID_ENUMERATION,
        "{value:#x} is not a valid value for {what}"
    );
    Ok(())
}
