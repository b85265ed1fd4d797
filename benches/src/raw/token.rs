//! A [transformer token's launches](crate::timed::token) as raw calls. All the memory is allocated
//! in advance.

use std::ffi::c_void;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use ze_sys::*;

use super::{Raw, build, kernel};
use crate::{ITEMS, Job, TOKEN_KERNELS, TOKEN_STAGES};

const BYTES: usize = size_of::<[u32; ITEMS]>();

type Kernel = (ze_kernel_handle_t, ze_group_count_t);

pub struct RawToken {
    raw: Raw,
    module: ze_module_handle_t,
    sum: Kernel,
    add: Kernel,
    weights: Vec<*mut c_void>,
    /// Host memory for the download.
    result: *mut c_void,
}

impl RawToken {
    pub fn new(raw: Raw) -> Result<Self> {
        let (api, context, device) = (&raw.api, raw.context, raw.device);
        // SAFETY: the handles are live, the descriptors outlive their calls, and each copy is of a
        // whole buffer.
        unsafe {
            let module = build(api, context, device, TOKEN_KERNELS)?;
            let (mut weights, zeros) = (Vec::new(), raw.buffers[0]);
            for _ in 0..TOKEN_STAGES {
                let to = create!(
                    api,
                    zeMemAllocDevice(context, &Default::default(), BYTES, 0, device)
                );
                call!(
                    api,
                    zeCommandListAppendMemoryCopy(
                        raw.list,
                        to,
                        zeros,
                        BYTES,
                        null_mut(),
                        0,
                        null_mut()
                    )
                );
                weights.push(to);
            }
            Ok(Self {
                sum: kernel(api, module, c"sum")?,
                add: kernel(api, module, c"add")?,
                result: create!(api, zeMemAllocHost(context, &Default::default(), BYTES, 0)),
                module,
                weights,
                raw,
            })
        }
    }

    pub fn run(&mut self) -> Result<[u32; ITEMS]> {
        let (raw, [mut input, mut output]) = (&self.raw, self.raw.buffers);
        let saxpy = (raw.kernel, raw.groups);
        let launch = |(kernel, groups): &Kernel| {
            // SAFETY: the kernel's arguments have been set, to buffers with an element for each work item.
            unsafe {
                call!(
                    raw.api,
                    zeCommandListAppendLaunchKernel(
                        raw.list,
                        *kernel,
                        groups,
                        null_mut(),
                        0,
                        null_mut()
                    )
                )
            };
            Ok(())
        };
        for (stage, weights) in (0u32..).zip(&self.weights) {
            raw.set(self.sum.0, 0, &input)?;
            raw.set(self.sum.0, 1, weights)?;
            raw.set(self.sum.0, 2, &output)?;
            launch(&self.sum)?;
            raw.set(self.add.0, 0, &output)?;
            raw.set(self.add.0, 1, &stage)?;
            launch(&self.add)?;
            raw.set(saxpy.0, 0, &(stage as f32))?;
            raw.set(saxpy.0, 1, &input)?;
            raw.set(saxpy.0, 2, &output)?;
            raw.set(saxpy.0, 3, &(ITEMS as u32 - stage % 2))?;
            launch(&saxpy)?;
            (input, output) = (output, input);
        }
        // SAFETY: both buffers have `BYTES` bytes, and the result is read only after the wait.
        unsafe {
            call!(
                raw.api,
                zeCommandListAppendMemoryCopy(
                    raw.list,
                    self.result,
                    input,
                    BYTES,
                    null_mut(),
                    0,
                    null_mut()
                )
            );
            self.raw.wait()?;
            Ok(self.result.cast::<[u32; ITEMS]>().read())
        }
    }
}

impl Drop for RawToken {
    fn drop(&mut self) {
        let _ = self.raw.wait();
        let Raw { api, context, .. } = &self.raw;
        // SAFETY: the work has finished, and children go first.
        unsafe {
            let _ = [self.sum, self.add].map(|it| api.zeKernelDestroy(it.0));
            let _ = api.zeModuleDestroy(self.module);
            for &memory in self.weights.iter().chain([&self.result]) {
                let _ = api.zeMemFree(*context, memory);
            }
        }
    }
}
