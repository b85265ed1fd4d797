//! A kernel, and the calls that set its arguments and group size and launch it.

use std::ffi::{CStr, c_void};
use std::hint::cold_path;
use std::sync::Arc;
use std::{mem, ptr};

use ze_sys::*;

use super::{CommandList, Driver, Event, Handle, MemoryRange, Module, query};
use crate::protocol::Memory;
use crate::report::RunningCall;
use crate::types::Result;
use crate::types::info::KernelProperties;

/// An extension function of the CPU device, which restricts a pointer argument to part of its
/// allocation.
pub(super) type SetBounds = unsafe extern "C" fn(ze_kernel_handle_t, u32, usize) -> ze_result_t;

pub(super) fn find_set_bounds(driver: &Driver) -> Result<Option<SetBounds>> {
    let address = driver.extension_function(c"zexCpuKernelSetArgumentBounds")?;
    // SAFETY: the function of that name has this signature, and null is `None`.
    Ok(unsafe { mem::transmute::<*mut c_void, Option<SetBounds>>(address) })
}

/// A kernel's argument, in the form that the driver takes.
#[derive(Clone, Copy)]
pub(crate) enum KernelArgument<'a> {
    /// The bytes of a by-value argument. Their length must equal the parameter's size.
    Value(&'a [u8]),
    /// A pointer to global or constant memory: the start of the range, or null if that is empty.
    Buffer(MemoryRange),
    /// An argument for which the driver gets only a size, and a null `pArgValue`. For a
    /// local-memory parameter, the size is the number of bytes to allocate. For any other pointer
    /// parameter, it is the size of a pointer, and the kernel gets null.
    NullOrLocal(usize),
}

/// One kernel of a module.
pub(crate) struct Kernel {
    /// The module's driver, stored here to save a few pointer loads in each call of a launch.
    driver: Arc<Driver>,
    pub(super) handle: Handle<_ze_kernel_handle_t>,
    pub(crate) module: Arc<Module>,
    /// The kinds of memory that the kernel may reach through pointers that are stored in memory.
    /// They are never cleared, because a driver may read them when a recorded list runs.
    indirect: ze_kernel_indirect_access_flags_t,
}

impl Kernel {
    pub(crate) fn new(module: &Arc<Module>, name: &CStr) -> Result<Self> {
        let driver = Arc::clone(&module.context.driver);
        let desc = ze_kernel_desc_t {
            pKernelName: name.as_ptr(),
            ..Default::default()
        };
        // SAFETY: the name outlives the call.
        let handle = Handle::create(|out| unsafe {
            call!(driver, zeKernelCreate(module.handle.0, &desc, out))
        })?;
        Ok(Self {
            driver,
            handle,
            module: Arc::clone(module),
            indirect: 0,
        })
    }

    pub(crate) fn properties(&self) -> Result<KernelProperties> {
        // SAFETY: `query` passes a valid pointer for the result.
        let it: ze_kernel_properties_t =
            query(|out| unsafe { call!(self.driver, zeKernelGetProperties(self.handle.0, out)) })?;
        let required = [
            it.requiredGroupSizeX,
            it.requiredGroupSizeY,
            it.requiredGroupSizeZ,
        ];
        let device_limit = self.module.device.properties.compute.max_total_group_size;
        Ok(KernelProperties {
            required_group_size: (required != [0; 3]).then(|| required.map(|n| n.max(1))),
            max_total_group_size: match it.maxSubgroupSize.saturating_mul(it.maxNumSubgroups) {
                0 => device_limit,
                own_limit => own_limit.min(device_limit),
            },
            max_sub_group_size: it.maxSubgroupSize,
            local_memory: it.localMemSize,
            private_memory: it.privateMemSize,
            spill_memory: it.spillMemSize,
        })
    }

    pub(crate) fn suggest_group_size(&mut self, [x, y, z]: [u32; 3]) -> Result<[u32; 3]> {
        let (kernel, mut size) = (self.handle.0, [0; 3]);
        let [a, b, c] = &mut size;
        // SAFETY: the call writes three numbers.
        unsafe {
            call!(
                self.driver,
                zeKernelSuggestGroupSize(kernel, x, y, z, a, b, c)
            )
        }
        .check()?;
        Ok(size)
    }

    pub(crate) fn set_group_size(&mut self, [x, y, z]: [u32; 3]) -> Result<()> {
        // SAFETY: the call takes no pointer.
        unsafe { call!(self.driver, zeKernelSetGroupSize(self.handle.0, x, y, z)) }.check()
    }

    /// Sets the global id of the first work item, for all later launches.
    pub(crate) fn set_global_offset(&mut self, [x, y, z]: [u32; 3]) -> Result<()> {
        // SAFETY: the call takes no pointer.
        unsafe {
            call!(
                self.driver,
                zeKernelSetGlobalOffsetExp(self.handle.0, x, y, z)
            )
        }
        .check()
    }

    /// Allows the kernel to access one more kind of memory through pointers that are stored in
    /// memory.
    ///
    /// Each kind is enabled only when a launch needs it. With the flag for shared memory, Intel's
    /// driver migrates every shared allocation of the process at each launch.
    pub(crate) fn allow_indirect_access(&mut self, kind: Memory) -> Result<()> {
        let flags = self.indirect
            | match kind {
                Memory::Device => ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE,
                Memory::Host => ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST,
                Memory::Shared => ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED,
            };
        if flags != self.indirect {
            // SAFETY: the call takes no pointer.
            unsafe { call!(self.driver, zeKernelSetIndirectAccess(self.handle.0, flags)) }
                .check()?;
            self.indirect = flags;
        }
        Ok(())
    }

    /// Starts to set arguments. Until the result is dropped, a crash report says that the thread is
    /// in `zeKernelSetArgumentValue`. Recording that once is cheaper than doing so for each
    /// argument.
    #[inline(always)]
    pub(crate) fn argument_setter(&mut self) -> ArgumentSetter<'_> {
        ArgumentSetter {
            _record: self.driver.record_call(Function::zeKernelSetArgumentValue),
            kernel: self,
        }
    }

    /// Appends a launch with the given number of groups to a list. If there is an `event`, the
    /// launch signals it, and a timestamp event also receives the launch's timestamps.
    ///
    /// # Safety
    /// The kernel's group size and all its arguments are set, and it is safe to run with them.
    #[inline(always)]
    pub(crate) unsafe fn launch(
        &mut self,
        list: &mut CommandList,
        [x, y, z]: [u32; 3],
        event: Option<&Event>,
    ) -> Result<()> {
        let groups = ze_group_count_t {
            groupCountX: x,
            groupCountY: y,
            groupCountZ: z,
        };
        let (kernel, handle) = (self.handle.0, list.begin_command()?);
        let (event, no_events) = (list.signal_handle(event), ptr::null_mut());
        // SAFETY: the caller guarantees that the kernel is safe to run, and the array of events to
        // wait for is empty.
        unsafe {
            call!(
                self.driver,
                zeCommandListAppendLaunchKernel(handle, kernel, &groups, event, 0, no_events)
            )
        }
        .check()
    }

    /// Like [`launch`](Self::launch), but the device reads the number of groups from `counts`.
    ///
    /// # Safety
    /// As for `launch`, and `counts` is an aligned `ze_group_count_t`.
    pub(crate) unsafe fn launch_indirect(
        &mut self,
        list: &mut CommandList,
        counts: MemoryRange,
        event: Option<&Event>,
    ) -> Result<()> {
        let (kernel, counts) = (self.handle.0, counts.pointer().cast());
        list.append_indirect(event, |list, event| {
            let handle = list.begin_command()?;
            let (event, none) = (list.signal_handle(event), ptr::null_mut());
            // SAFETY: as in `launch`. A `MemoryRange` is the driver's own memory, as this call requires.
            unsafe {
                call!(
                    self.driver,
                    zeCommandListAppendLaunchKernelIndirect(handle, kernel, counts, event, 0, none)
                )
            }
            .check()
        })
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: the backend drops a kernel only after all its launches have finished, as the
        // safety contract of `ffi::CommandList` requires.
        unsafe {
            release!(self.driver, zeKernelDestroy(self.handle.0), on_failure_leak_parent: self.module)
        };
    }
}

/// Sets the arguments of a kernel. It comes from [`Kernel::argument_setter`].
pub(crate) struct ArgumentSetter<'a> {
    kernel: &'a mut Kernel,
    _record: Option<RunningCall>,
}

impl ArgumentSetter<'_> {
    /// Sets an argument. There is one call site for all kinds of argument, which keeps a launch's
    /// code small.
    ///
    /// # Safety
    /// Parameter `index` is of the kind that `argument` describes, and a buffer's allocation is
    /// alive.
    #[inline(always)]
    pub(crate) unsafe fn set(&mut self, index: u32, argument: KernelArgument<'_>) -> Result<()> {
        let (driver, kernel) = (&*self.kernel.driver, self.kernel.handle.0);
        let pointer;
        let (size, value, buffer_len) = match argument {
            KernelArgument::Value(bytes) => (bytes.len(), bytes.as_ptr().cast(), 0),
            KernelArgument::Buffer(range) => {
                pointer = range.pointer();
                (
                    size_of_val(&pointer),
                    ptr::from_ref(&pointer).cast(),
                    range.len,
                )
            }
            KernelArgument::NullOrLocal(size) => {
                cold_path();
                (size, ptr::null(), 0)
            }
        };
        let function = Function::zeKernelSetArgumentValue;
        // SAFETY: `value` points to `size` bytes, which the caller has matched to the parameter, or
        // it is null for a pointer parameter, which the call accepts.
        let call = |api: &Api| unsafe { api.zeKernelSetArgumentValue(kernel, index, size, value) };
        driver.call_without_recording(function, call).check()?;
        if let Some(set_bounds) = driver.set_bounds {
            cold_path();
            if buffer_len > 0 {
                // SAFETY: the argument has just been set, to a pointer with that many bytes.
                let call = |_: &Api| unsafe { set_bounds(kernel, index, buffer_len as usize) };
                driver.call_without_recording(function, call).check()?;
            }
        }
        Ok(())
    }
}
