//! Structures that start with `stype` and `pNext`.

use std::any::type_name;
use std::ffi::c_void;
use std::ptr;

use ze_sys::*;

use super::pointer::{Const, Mut, Parameter};
use crate::error::{Error, Result, require};
use crate::misuse::{require_unless_lenient, tolerate};

/// A `pNext` chain of this length is assumed to be a loop.
const MAX_CHAIN: usize = 64;

/// Chained structures that only give advice on speed or power, which any driver may disregard.
const HINTS: [u32; 3] = [
    ZE_STRUCTURE_TYPE_MEMORY_COMPRESSION_HINTS_EXT_DESC.0,
    ZE_STRUCTURE_TYPE_POWER_SAVING_HINT_EXP_DESC.0,
    // Intel's own hint to run a queue's copies on a copy engine. SYCL always passes it.
    0x3001b,
];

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
    ze_command_list_append_launch_kernel_param_cooperative_desc_t,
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
    ze_driver_memory_free_ext_properties_t,
    ze_driver_properties_t,
    ze_event_counter_based_desc_t,
    ze_event_desc_t,
    ze_event_pool_counter_based_exp_desc_t,
    ze_event_pool_desc_t,
    ze_external_memory_export_desc_t,
    ze_external_memory_export_fd_t,
    ze_external_memory_import_fd_t,
    ze_fence_desc_t,
    ze_float_atomic_ext_properties_t,
    ze_host_mem_alloc_desc_t,
    ze_init_driver_type_desc_t,
    ze_kernel_desc_t,
    ze_kernel_properties_t,
    ze_memory_allocation_properties_t,
    ze_memory_free_ext_desc_t,
    ze_module_desc_t,
    ze_module_program_exp_desc_t,
    ze_module_properties_t,
    ze_mutable_command_id_exp_desc_t,
    ze_mutable_command_list_exp_desc_t,
    ze_mutable_command_list_exp_properties_t,
    ze_mutable_commands_exp_desc_t,
    ze_mutable_global_offset_exp_desc_t,
    ze_mutable_group_count_exp_desc_t,
    ze_mutable_group_size_exp_desc_t,
    ze_mutable_kernel_argument_exp_desc_t,
    ze_pci_ext_properties_t,
    ze_physical_mem_desc_t,
    ze_relaxed_allocation_limits_exp_desc_t,
    ze_relaxed_allocation_limits_ext_desc_t,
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
        let name = || type_name::<T>().rsplit("::").next().unwrap_or_default();
        let code = ZE_RESULT_ERROR_INVALID_ARGUMENT;
        require!(
            found == expected || found == 0,
            code,
            "the stype of `{}` is {found:#x}, not {expected:#x}",
            name()
        );
        require_unless_lenient!(
            found != 0,
            code,
            "the stype of `{}` is 0x0, not {expected:#x}",
            name()
        );
        self.chain().map(drop)
    }

    /// Reads the descriptor of a query. Whatever is chained to it is ignored.
    pub fn query_descriptor(self) -> Result<T> {
        self.check_stype(T::stype())?;
        self.read()
    }

    /// Reads a descriptor to which nothing may be chained.
    pub fn descriptor(self) -> Result<T> {
        self.descriptor_with(&[])
    }

    /// Reads a descriptor, whose chain may hold only structures of the `implemented` types.
    pub fn descriptor_with(self, implemented: &[u32]) -> Result<T> {
        let descriptor = self.query_descriptor()?;
        self.chain()?.allow_only(implemented)?;
        Ok(descriptor)
    }

    /// Finds the structure of type `Extension` in the `pNext` chain.
    pub fn extension<Extension: Structure>(self) -> Result<Option<Const<Extension>>> {
        Ok(self.chain()?.find())
    }

    pub fn chain(self) -> Result<Chain> {
        // SAFETY: `T` starts with a header, and the application must pass a valid chain.
        unsafe { Chain::new((*self.checked()?.cast::<Header>()).pNext) }
    }
}

/// The structures of a `pNext` chain, each with its `stype`.
pub(super) struct Chain(Vec<(u32, *const Header)>);

impl Chain {
    /// # Safety
    ///
    /// Each pointer of the chain must be null, misaligned, or valid until the call returns.
    pub unsafe fn new(first: *const c_void) -> Result<Self> {
        let (mut links, mut link) = (Vec::new(), first.cast::<Header>());
        while !link.is_null() {
            require!(
                link.is_aligned(),
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "pNext is {link:p}, which is neither null nor a structure's address"
            );
            require!(
                links.len() + 1 < MAX_CHAIN,
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "the pNext chain loops, or has {MAX_CHAIN} links or more"
            );
            // SAFETY: `link` is neither null nor misaligned, so the caller guarantees that it is
            // valid.
            let header = unsafe { link.read() };
            links.push((header.stype.0, link));
            link = header.pNext.cast();
        }
        Ok(Self(links))
    }

    pub fn find<T: Structure>(&self) -> Option<Const<T>> {
        self.all().next()
    }

    /// The structures of one type, in order.
    pub fn all<T: Structure>(&self) -> impl Iterator<Item = Const<T>> {
        let links = self.0.iter().filter(|it| it.0 == T::stype());
        // SAFETY: the chain is valid, and `stype` identifies the type.
        links.map(|&(_, link)| unsafe { Const::from_raw(link.cast()) })
    }

    /// Refuses a structure of any other type, except for a hint. Ignoring one would give the
    /// application an object that doesn't behave as it asked, and so wrong results with no error.
    pub fn allow_only(&self, implemented: &[u32]) -> Result {
        let is_known = |stype| implemented.contains(stype) || HINTS.contains(stype);
        for &(stype, _) in self.0.iter().filter(|it| !is_known(&it.0)) {
            if stype != 0 {
                let name = ze_structure_type_t(stype).name();
                let name = name.map_or_else(|| format!("of type {stype:#x}"), str::to_owned);
                return Err(Error::not_implemented(format_args!(
                    "the chained structure {name} in this call"
                )));
            }
            let message = "a chained structure has an stype of 0, and so is ignored by drivers";
            tolerate(Error::misuse(ZE_RESULT_ERROR_INVALID_ARGUMENT, message))?;
        }
        Ok(())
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

/// Refuses the flags that are not among the `implemented` ones.
pub(super) fn check_implemented(what: &str, flags: u32, implemented: u32) -> Result {
    match flags & !implemented {
        0 => Ok(()),
        others => Err(Error::not_implemented(format_args!(
            "the flags {others:#x} of {what}"
        ))),
    }
}
