//! Calls the C API directly, through `ze-sys`, in a worker process. A mistake that crashes the
//! driver becomes an error in the application.

#![allow(unsafe_code, reason = "the C API is unsafe")]

mod common;

use std::ptr::{self, null_mut};

use ze_safe::Error;
use ze_sys::*;

fn main() -> ze_safe::Result<()> {
    let on_gpu = common::has_gpu(&common::spawn()?);

    // The function runs in a new process. Its argument and its result are serialised with serde.
    let bytes = ze_isolate::call(fill, (on_gpu, 0))?;
    assert_eq!(bytes, Ok(vec![42; 8]));
    println!("The device filled memory with {bytes:?}.");

    // An uninitialised `pNext` is a real bug from another binding. Old drivers ignore the pointer,
    // and new ones dereference it.
    match ze_isolate::call(fill, (on_gpu, 0xdead_0000)) {
        Err(Error::Crashed(report)) => {
            println!("With a stray pointer in a descriptor, only the worker dies:");
            common::quote(report);
        }
        other => {
            assert!(on_gpu, "the CPU device follows every `pNext`");
            println!(
                "This driver survives a stray pointer in a descriptor: {:?}",
                other?
            );
        }
    }
    Ok(())
}

/// Calls a function of the C API, and returns from the caller if it fails.
macro_rules! check {
    ($api:ident.$function:ident($($argument:expr),*)) => {
        match $api.$function($($argument),*) {
            ZE_RESULT_SUCCESS => {}
            code => return Err(format!("{} gave {code:?}", stringify!($function))),
        }
    };
}

/// Fills eight bytes on the first device. `next` becomes the `pNext` of the event pool's
/// descriptor.
fn fill((on_gpu, next): (bool, usize)) -> Result<Vec<u8>, String> {
    const SIZE: usize = 8;
    let api = if on_gpu {
        // SAFETY: the system's loader is trusted.
        unsafe { Api::load() }.map_err(|error| error.to_string())?
    } else {
        ze_cpu::api()
    };
    let pool_desc = ze_event_pool_desc_t {
        pNext: ptr::without_provenance(next),
        flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
        count: 1,
        ..Default::default()
    };
    let event_desc = ze_event_desc_t {
        signal: ZE_EVENT_SCOPE_FLAG_HOST,
        ..Default::default()
    };
    let (mut driver, mut device, mut context) = Default::default();
    let (mut pool, mut event, mut list) = Default::default();
    let (mut memory, pattern) = (null_mut(), 42u8);

    // SAFETY: each handle comes from an earlier call that succeeded, each output has room for the
    // count that is passed, and the memory is read only after the fill's event has signalled. A
    // `next` other than 0 is deliberately invalid, to crash the worker.
    unsafe {
        check!(api.zeInit(if on_gpu { ZE_INIT_FLAG_GPU_ONLY } else { 0 }));
        check!(api.zeDriverGet(&mut 1, &mut driver));
        check!(api.zeDeviceGet(driver, &mut 1, &mut device));
        check!(api.zeContextCreate(driver, &Default::default(), &mut context));
        check!(api.zeEventPoolCreate(context, &pool_desc, 0, null_mut(), &mut pool));
        check!(api.zeEventCreate(pool, &event_desc, &mut event));
        check!(api.zeCommandListCreateImmediate(context, device, &Default::default(), &mut list));
        check!(api.zeMemAllocHost(context, &Default::default(), SIZE, 0, &mut memory));

        let pattern = (&raw const pattern).cast();
        check!(api.zeCommandListAppendMemoryFill(
            list,
            memory,
            pattern,
            1,
            SIZE,
            event,
            0,
            null_mut()
        ));
        check!(api.zeEventHostSynchronize(event, u64::MAX));
        let bytes = memory.cast::<[u8; SIZE]>().read();

        check!(api.zeCommandListDestroy(list));
        check!(api.zeEventDestroy(event));
        check!(api.zeEventPoolDestroy(pool));
        check!(api.zeMemFree(context, memory));
        check!(api.zeContextDestroy(context));
        Ok(bytes.to_vec())
    }
}
