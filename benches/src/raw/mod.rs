//! The baseline: the fewest calls that do the job, as a careful C programmer makes them.

#![allow(unsafe_code, reason = "the baseline calls the C API")]

use std::ffi::{CStr, c_void};
use std::ptr::{self, null_mut};

use anyhow::{Result, ensure};
use ze_safe::DriverChoice;
use ze_sys::*;

use crate::{AlternatingArguments, ITEMS, Job, SAXPY};

/// Makes a call, and returns from the function if it fails.
macro_rules! call {
    ($api:expr, $function:ident $arguments:tt) => {{
        let code = $api.$function $arguments;
        ensure!(code == ZE_RESULT_SUCCESS, "{} failed with {code:?}", stringify!($function));
    }};
}

/// Makes a call whose last argument receives a new handle, and returns that handle.
macro_rules! create {
    ($api:expr, $function:ident($($argument:expr),*)) => {{
        let mut handle = null_mut();
        call!($api, $function($($argument,)* &mut handle));
        handle
    }};
}

// These modules use the macros above.
mod batched;
mod token;

pub use batched::Batched;
pub use token::RawToken;

/// An in-order immediate list on the first device, and a kernel whose group size is set once. The
/// handles are live until it is dropped.
pub struct Raw {
    api: Box<Api>,
    device: ze_device_handle_t,
    context: ze_context_handle_t,
    list: ze_command_list_handle_t,
    module: ze_module_handle_t,
    kernel: ze_kernel_handle_t,
    /// A recorded list, and its queue.
    replay: Option<(ze_command_list_handle_t, ze_command_queue_handle_t)>,
    groups: ze_group_count_t,
    buffers: [*mut c_void; 2],
    arguments: AlternatingArguments,
}

impl Raw {
    pub fn new(driver: DriverChoice) -> Result<Self> {
        // SAFETY: the system's loader is trusted. Each descriptor outlives its call, each output has
        // the room that its count says, and the fills stay within their buffers.
        unsafe {
            let api = Box::new(match driver {
                DriverChoice::Cpu => ze_cpu::api().clone(),
                _ => Api::load()?,
            });
            let mut kinds = ze_init_driver_type_desc_t {
                flags: u32::MAX,
                ..Default::default()
            };
            let mut driver = null_mut();
            call!(api, zeInitDrivers(&mut 1, &mut driver, &mut kinds));
            let device = create!(api, zeDeviceGet(driver, &mut 1));
            let context = create!(api, zeContextCreate(driver, &Default::default()));
            let desc = queue(ZE_COMMAND_QUEUE_FLAG_IN_ORDER);
            let list = create!(api, zeCommandListCreateImmediate(context, device, &desc));

            let module = build(&api, context, device, SAXPY)?;
            let (kernel, groups) = kernel(&api, module, c"saxpy")?;

            let (desc, bytes) = (Default::default(), size_of::<[f32; ITEMS]>());
            let (mut buffers, zero) = ([null_mut(); 2], [0u8].as_ptr().cast());
            for buffer in &mut buffers {
                *buffer = create!(api, zeMemAllocDevice(context, &desc, bytes, 0, device));
                call!(
                    api,
                    zeCommandListAppendMemoryFill(
                        list,
                        *buffer,
                        zero,
                        1,
                        bytes,
                        null_mut(),
                        0,
                        null_mut()
                    )
                );
            }
            call!(api, zeCommandListHostSynchronize(list, u64::MAX));
            Ok(Self {
                api,
                device,
                context,
                list,
                module,
                kernel,
                replay: None,
                groups,
                buffers,
                arguments: AlternatingArguments::default(),
            })
        }
    }

    fn destroy(&mut self) -> Result<()> {
        self.wait()?;
        // SAFETY: all work has finished, children go first, and only `drop` calls this.
        unsafe {
            if let Some((list, queue)) = self.replay {
                call!(self.api, zeCommandListDestroy(list));
                call!(self.api, zeCommandQueueDestroy(queue));
            }
            call!(self.api, zeCommandListDestroy(self.list));
            call!(self.api, zeKernelDestroy(self.kernel));
            call!(self.api, zeModuleDestroy(self.module));
            for buffer in self.buffers {
                call!(self.api, zeMemFree(self.context, buffer));
            }
            call!(self.api, zeContextDestroy(self.context));
        }
        Ok(())
    }

    #[inline]
    fn append(&mut self, list: ze_command_list_handle_t) -> Result<()> {
        let (a, x, y, n) = self.arguments.next(&self.buffers);
        let (kernel, groups) = (self.kernel, &self.groups);
        self.set(kernel, 0, &a)?;
        self.set(kernel, 1, x)?;
        self.set(kernel, 2, y)?;
        self.set(kernel, 3, &n)?;
        // SAFETY: the arguments fit `saxpy`, which stays within the first `n` elements.
        unsafe {
            call!(
                self.api,
                zeCommandListAppendLaunchKernel(list, kernel, groups, null_mut(), 0, null_mut())
            )
        };
        Ok(())
    }

    #[inline]
    fn set<T>(&self, kernel: ze_kernel_handle_t, index: u32, value: &T) -> Result<()> {
        let (size, value) = (size_of::<T>(), ptr::from_ref(value).cast());
        // SAFETY: the value has that size.
        unsafe {
            call!(
                self.api,
                zeKernelSetArgumentValue(kernel, index, size, value)
            )
        };
        Ok(())
    }
}

impl Job for Raw {
    #[inline]
    fn launch(&mut self) -> Result<()> {
        self.append(self.list)
    }

    fn wait(&mut self) -> Result<()> {
        // SAFETY: the list is immediate.
        unsafe { call!(self.api, zeCommandListHostSynchronize(self.list, u64::MAX)) };
        Ok(())
    }

    fn record(mut self, launches: u32) -> Result<impl FnMut(u32) -> Result<()>> {
        let (context, device) = (self.context, self.device);
        let desc = ze_command_list_desc_t {
            flags: ZE_COMMAND_LIST_FLAG_IN_ORDER,
            ..Default::default()
        };
        // SAFETY: the descriptors outlive their calls. The list is closed before it runs, on a queue
        // of its group, and each run is over before the next begins.
        unsafe {
            let mut list = create!(self.api, zeCommandListCreate(context, device, &desc));
            (0..launches).try_for_each(|_| self.append(list))?;
            call!(self.api, zeCommandListClose(list));
            let queue = create!(self.api, zeCommandQueueCreate(context, device, &queue(0)));
            self.replay = Some((list, queue));
            Ok(move |times| {
                let api = &self.api;
                for _ in 0..times {
                    call!(
                        api,
                        zeCommandQueueExecuteCommandLists(queue, 1, &mut list, null_mut())
                    );
                    call!(api, zeCommandQueueSynchronize(queue, u64::MAX));
                }
                Ok(())
            })
        }
    }

    fn allocate(&mut self, bytes: usize) -> Result<()> {
        let (context, desc) = (self.context, Default::default());
        // SAFETY: no work uses the memory that is freed.
        unsafe {
            let memory = create!(
                self.api,
                zeMemAllocDevice(context, &desc, bytes, 0, self.device)
            );
            call!(self.api, zeMemFree(context, memory));
        }
        Ok(())
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = self.destroy();
    }
}

/// Describes a queue of the first queue group, which is the compute group.
fn queue(flags: ze_command_queue_flags_t) -> ze_command_queue_desc_t {
    ze_command_queue_desc_t {
        flags,
        mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
        ..Default::default()
    }
}

/// Builds a module.
///
/// # Safety
/// The handles are live.
unsafe fn build(
    api: &Api,
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    spirv: &[u8],
) -> Result<ze_module_handle_t> {
    let desc = ze_module_desc_t {
        format: ZE_MODULE_FORMAT_IL_SPIRV,
        inputSize: spirv.len(),
        pInputModule: spirv.as_ptr(),
        ..Default::default()
    };
    let mut module = null_mut();
    // SAFETY: the caller guarantees the handles, and the descriptor outlives the call.
    unsafe {
        call!(
            api,
            zeModuleCreate(context, device, &desc, &mut module, null_mut())
        )
    };
    Ok(module)
}

/// Creates a kernel and sets its group size. Returns it with the groups that cover `ITEMS`.
///
/// # Safety
/// The module is live.
unsafe fn kernel(
    api: &Api,
    module: ze_module_handle_t,
    name: &CStr,
) -> Result<(ze_kernel_handle_t, ze_group_count_t)> {
    let desc = ze_kernel_desc_t {
        pKernelName: name.as_ptr(),
        ..Default::default()
    };
    let [mut x, mut y, mut z] = [0; 3];
    // SAFETY: the caller guarantees the module, and the descriptor outlives the call.
    let kernel = unsafe {
        let kernel = create!(api, zeKernelCreate(module, &desc));
        call!(
            api,
            zeKernelSuggestGroupSize(kernel, ITEMS as u32, 1, 1, &mut x, &mut y, &mut z)
        );
        call!(api, zeKernelSetGroupSize(kernel, x, y, z));
        kernel
    };
    let groups = ze_group_count_t {
        groupCountX: ITEMS as u32 / x,
        groupCountY: 1,
        groupCountZ: 1,
    };
    Ok((kernel, groups))
}
