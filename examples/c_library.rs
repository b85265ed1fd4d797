//! Calls a C library in the driver's process, in order with a stream's work, and gets its result
//! back. The library here is the C library itself, so that the example needs nothing installed. A
//! library such as oneMKL would also be given `call.context`, `call.device` and `call.list`.

#![allow(unsafe_code, reason = "calling C is unsafe")]

mod common;

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use ze_safe::raw::RawCall;
use ze_safe::{Result, Spirv};
use ze_sys::*;

fn main() -> Result<()> {
    let runtime = common::spawn()?;
    let context = runtime.default_device()?.context()?;
    let stream = context.stream()?;
    let spirv = Spirv::parse(include_bytes!("../kernels/saxpy.spv"))?;
    let saxpy = context.module(&spirv)?.kernel("saxpy")?;

    // The kernel computes y = 2x, into host memory that starts as zeros.
    let x = stream.upload(&[5.0f32, 1.0, 4.0, 2.0, 3.0])?;
    let y = context.host_buffer::<f32>(x.len())?;
    stream.launch(&saxpy, y.len(), (2.0f32, &x, &y, y.len() as u32))?;

    // SAFETY: `y` is a host buffer of `f32`s that isn't empty, and the data is its length.
    let bytes = unsafe { stream.call_raw(sort_and_find_median, &[&y], &y.len().to_ne_bytes()) }?;
    let median: f32 = bytemuck::pod_read_unaligned(&bytes);

    assert_eq!(median, 6.0);
    assert_eq!(*y.read()?, [2.0, 4.0, 6.0, 8.0, 10.0]);
    println!("The worker sorted the kernel's results with `qsort`. Their median is {median}.");
    Ok(())
}

/// This runs in the worker, so a crash in the C code is an error in the application.
///
/// # Safety
/// The first buffer is a host buffer of `f32`s that isn't empty, and the data is its length.
unsafe fn sort_and_find_median(call: &RawCall<'_>) -> Result<Vec<u8>, String> {
    unsafe extern "C" fn compare(a: *const c_void, b: *const c_void) -> c_int {
        // SAFETY: `qsort` passes pointers to two of the elements.
        unsafe { (*a.cast::<f32>()).total_cmp(&*b.cast()) as c_int }
    }

    let (values, len) = (call.buffers[0], bytemuck::pod_read_unaligned(call.data));
    wait_for_list(call)?;
    // SAFETY: the buffer has `len` elements, and the device has finished with them.
    let median = unsafe {
        libc::qsort(values, len, size_of::<f32>(), Some(compare));
        *values.cast::<f32>().add(len / 2)
    };
    Ok(median.to_ne_bytes().into())
}

/// Waits for everything on the stream's list, which includes waits for other streams' work on the
/// buffers. An event does that on every driver; `zeCommandListHostSynchronize` needs version 1.6.
fn wait_for_list(call: &RawCall<'_>) -> Result<(), String> {
    let check = |code| match code {
        ZE_RESULT_SUCCESS => Ok(()),
        code => Err(format!("waiting for the list gave {code:?}")),
    };
    let pool_desc = ze_event_pool_desc_t {
        flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
        count: 1,
        ..Default::default()
    };
    let event_desc = ze_event_desc_t {
        signal: ZE_EVENT_SCOPE_FLAG_HOST,
        ..Default::default()
    };
    let (api, mut pool, mut event) = (call.api, null_mut(), null_mut());
    // SAFETY: each handle is the stream's, or comes from an earlier call that succeeded. The event
    // is destroyed only after it has been signalled.
    unsafe {
        check(api.zeEventPoolCreate(call.context, &pool_desc, 0, null_mut(), &mut pool))?;
        check(api.zeEventCreate(pool, &event_desc, &mut event))?;
        check(api.zeCommandListAppendBarrier(call.list, event, 0, null_mut()))?;
        check(api.zeEventHostSynchronize(event, u64::MAX))?;
        check(api.zeEventDestroy(event))?;
        check(api.zeEventPoolDestroy(pool))
    }
}
