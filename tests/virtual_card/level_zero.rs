//! Drives the card through Intel's driver, with raw calls.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU32;

use ze_sys::*;
use ze_workspace::kernel_file;

#[track_caller]
fn check(result: ze_result_t) {
    assert_eq!(result, ZE_RESULT_SUCCESS);
}

/// An immediate list, and the kernel `add`, which adds a number to a word. Nothing is destroyed.
pub struct Driver {
    api: Api,
    context: ze_context_handle_t,
    list: ze_command_list_handle_t,
    add: ze_kernel_handle_t,
    event: ze_event_handle_t,
}

impl Driver {
    /// The error is that of `zeInit`.
    pub fn start() -> Result<Self, ze_result_t> {
        let spirv = kernel_file("api/launch");
        let module_desc = ze_module_desc_t {
            format: ZE_MODULE_FORMAT_IL_SPIRV,
            inputSize: spirv.len(),
            pInputModule: spirv.as_ptr(),
            ..Default::default()
        };
        let kernel_desc = ze_kernel_desc_t {
            pKernelName: c"add".as_ptr(),
            ..Default::default()
        };
        let queue_desc = ze_command_queue_desc_t {
            mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            ..Default::default()
        };
        let pool_desc = ze_event_pool_desc_t {
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
            count: 1,
            ..Default::default()
        };
        let (mut driver, mut device, mut context, mut list) = Default::default();
        let (mut module, mut add, mut pool, mut event) = Default::default();
        // SAFETY: each handle comes from an earlier call that succeeded, and each count has room.
        unsafe {
            let api = Api::load().unwrap();
            match api.zeInit(ZE_INIT_FLAG_GPU_ONLY) {
                ZE_RESULT_SUCCESS => {}
                error => return Err(error),
            }
            check(api.zeDriverGet(&mut 1, &mut driver));
            check(api.zeDeviceGet(driver, &mut 1, &mut device));
            check(api.zeContextCreate(driver, &Default::default(), &mut context));
            check(api.zeCommandListCreateImmediate(context, device, &queue_desc, &mut list));
            check(api.zeModuleCreate(context, device, &module_desc, &mut module, null_mut()));
            check(api.zeKernelCreate(module, &kernel_desc, &mut add));
            check(api.zeKernelSetGroupSize(add, 1, 1, 1));
            check(api.zeEventPoolCreate(context, &pool_desc, 0, null_mut(), &mut pool));
            check(api.zeEventCreate(pool, &Default::default(), &mut event));
            Ok(Self {
                api,
                context,
                list,
                add,
                event,
            })
        }
    }

    /// A word of host memory that holds zero.
    pub fn word(&self) -> &'static AtomicU32 {
        let mut memory = null_mut();
        // SAFETY: the allocation is aligned and large enough, and is never freed.
        unsafe {
            check(
                self.api
                    .zeMemAllocHost(self.context, &Default::default(), 4, 4, &mut memory),
            );
            memory.cast::<u32>().write(0);
            AtomicU32::from_ptr(memory.cast())
        }
    }

    /// Starts adding to a word, or to the null pointer. The last launch must have been waited for.
    pub fn add(&self, word: Option<&AtomicU32>, amount: u32) {
        let Self {
            api,
            list,
            add,
            event,
            ..
        } = self;
        let pointer = word.map(AtomicU32::as_ptr);
        let argument = pointer
            .as_ref()
            .map_or(null(), |it| (&raw const *it).cast::<c_void>());
        let groups = ze_group_count_t {
            groupCountX: 1,
            groupCountY: 1,
            groupCountZ: 1,
        };
        // SAFETY: the arguments match the kernel's, and the card catches a null pointer.
        unsafe {
            check(api.zeEventHostReset(*event));
            check(api.zeKernelSetArgumentValue(*add, 0, size_of::<usize>(), argument));
            check(api.zeKernelSetArgumentValue(*add, 1, 4, (&raw const amount).cast()));
            check(api.zeCommandListAppendLaunchKernel(*list, *add, &groups, *event, 0, null_mut()));
        }
    }

    /// Waits for the last launch.
    pub fn wait(&self) -> ze_result_t {
        // SAFETY: the event is live.
        unsafe { self.api.zeEventHostSynchronize(self.event, u64::MAX) }
    }
}
