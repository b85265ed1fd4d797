//! Counts what a launch would cost on a real card, beside the same launches as raw calls.

#![allow(unsafe_code, reason = "the baseline makes raw calls")]

use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use ze_safe::Result;
use ze_safe::raw::RawCall;
use ze_sys::*;
use ze_workspace::{CardCounts, Gpu, Mode, kernel_file};

use crate::{BOTH_MODES, KERNELS, card, on_card};

const LAUNCHES: u32 = 1024;

/// How much a count varies between runs, as the driver allocates command buffers and stops or starts
/// an idle ring.
const NOISE: u64 = 32;

/// Appends the launches to the stream's list, with no event.
fn launch_raw(call: &RawCall<'_>) -> Result<(), String> {
    static KERNEL: AtomicPtr<_ze_kernel_handle_t> = AtomicPtr::new(null_mut());
    let check = |code| assert_eq!(code, ZE_RESULT_SUCCESS);
    let (api, spirv, mut add) = (call.api, kernel_file(KERNELS), KERNEL.load(Relaxed));
    let one_group = ze_group_count_t {
        groupCountX: 1,
        groupCountY: 1,
        groupCountZ: 1,
    };
    // SAFETY: the descriptors outlive their calls, the kernel is never destroyed, and its arguments
    // are a buffer of one word and a number.
    unsafe {
        if add.is_null() {
            let (mut module, mut desc) = (null_mut(), ze_module_desc_t::default());
            (desc.pInputModule, desc.inputSize) = (spirv.as_ptr(), spirv.len());
            check(api.zeModuleCreate(call.context, call.device, &desc, &mut module, null_mut()));
            let desc = ze_kernel_desc_t {
                pKernelName: c"add".as_ptr(),
                ..Default::default()
            };
            check(api.zeKernelCreate(module, &desc, &mut add));
            check(api.zeKernelSetGroupSize(add, 1, 1, 1));
            check(api.zeKernelSetArgumentValue(add, 0, 8, call.buffers.as_ptr().cast()));
            KERNEL.store(add, Relaxed);
        }
        for amount in 0..LAUNCHES {
            check(api.zeKernelSetArgumentValue(add, 1, 4, (&raw const amount).cast()));
            check(api.zeCommandListAppendLaunchKernel(
                call.list,
                add,
                &one_group,
                null_mut(),
                0,
                null_mut(),
            ));
            // This driver has no in-order lists.
            if call.data == b"old" {
                check(api.zeCommandListAppendBarrier(call.list, null_mut(), 0, null_mut()));
            }
        }
    }
    Ok(())
}

/// The ioctls, submissions and cache flushes of `launch_all`, once it has warmed up.
fn costs(gpu: &Gpu, launch_all: impl Fn() -> Result<()>) -> Result<[u64; 3]> {
    launch_all()?;
    let before = CardCounts::of(&gpu.stream)?;
    launch_all()?;
    let counts = CardCounts::of(&gpu.stream)?.since(before);
    Ok([counts.ioctls, counts.submissions, counts.cache_flushes])
}

#[test]
fn launches_cost_the_card_no_more_than_raw_calls() {
    on_card(&[], || {
        let (gpu, card) = (Gpu::new(Mode::InProcess)?, card().unwrap());
        let word = gpu.stream.upload(&[0u32])?;
        // SAFETY: the function appends only launches that stay within the buffer.
        let raw = costs(&gpu, || unsafe {
            gpu.stream.run_raw(launch_raw, &[&word], card.as_bytes())
        })?;
        println!("ioctls, submissions and cache flushes of {LAUNCHES} launches: {raw:?} raw");
        for mode in BOTH_MODES {
            let gpu = Gpu::new(mode)?;
            let (add, word) = (gpu.kernel(KERNELS, "add")?, gpu.stream.upload(&[0u32])?);
            let ours = costs(&gpu, || {
                (0..LAUNCHES).try_for_each(|it| gpu.stream.launch(&add, 1, (&word, it)))
            })?;
            println!("{ours:?} {mode:?}");
            assert!((0..3).all(|it| ours[it] <= raw[it] + NOISE));
            assert_eq!(gpu.stream.download(&word)?, [LAUNCHES * (LAUNCHES - 1)]);
        }
        // The raw module is still alive, so its context has to be.
        std::mem::forget(gpu);
        Ok(())
    });
}
