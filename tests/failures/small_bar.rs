//! Failure 1 of `docs/failures.md`, as Intel's driver produces it on the virtual card.
//!
//! The tests have no package of an affected release (23.05 to 25.35). The current driver still has
//! the same code, and uses it if Linux is too old to report the size of the BAR.

#![allow(unsafe_code, reason = "the safe API never lets the driver copy by CPU")]

use std::ptr::null_mut;

use ze_isolate::Builder;
use ze_safe::Error;
use ze_sys::*;
use ze_workspace::{Gpu, alone, on_card, skip, test_driver};

use crate::job;
use crate::snapshot::assert_message;

const SMALL_BAR: &[(&str, &str)] = &[("ZE_CARD_BAR_MIB", "256"), ("ZE_CARD_REPORT_BAR", "0")];

/// Fills the start of a buffer that is larger than the BAR, and copies it to the host.
fn fill_and_copy_back(value: u32) -> u32 {
    const SIZE: usize = 512 << 20;
    let check = |result| assert_eq!(result, ZE_RESULT_SUCCESS);
    let synchronous = ze_command_queue_desc_t {
        mode: ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS,
        ..Default::default()
    };
    let (mut driver, mut device, mut context, mut list) = Default::default();
    let (mut buffer, mut copied) = (null_mut(), 0u32);
    let (pattern, target) = ((&raw const value).cast(), (&raw mut copied).cast());
    // SAFETY: each handle comes from an earlier call that succeeded, each range is inside its memory,
    // and the list finishes each command before the call returns.
    unsafe {
        let api = Api::load().unwrap();
        check(api.zeInit(ZE_INIT_FLAG_GPU_ONLY));
        check(api.zeDriverGet(&mut 1, &mut driver));
        check(api.zeDeviceGet(driver, &mut 1, &mut device));
        check(api.zeContextCreate(driver, &Default::default(), &mut context));
        check(api.zeCommandListCreateImmediate(context, device, &synchronous, &mut list));
        check(api.zeMemAllocDevice(context, &Default::default(), SIZE, 0, device, &mut buffer));
        check(api.zeCommandListAppendMemoryFill(
            list,
            buffer,
            pattern,
            4,
            4,
            null_mut(),
            0,
            null_mut(),
        ));
        check(api.zeCommandListAppendMemoryCopy(
            list,
            target,
            buffer,
            4,
            null_mut(),
            0,
            null_mut(),
        ));
    }
    copied
}

/// Runs `test` in its own process with a small BAR, or skips it unless this is the virtual card
/// `card`. Returns the test's output.
fn on_a_small_bar(card: &str, test: impl FnOnce()) -> Option<String> {
    if !on_card() || test_driver() != card {
        skip(&format!("it needs `cargo xtask with-card {card}`"));
        return None;
    }
    alone(SMALL_BAR, test)
}

#[test]
fn a_bus_error_in_a_small_copy_names_the_small_bar_and_the_workaround_prevents_it() {
    on_a_small_bar("a770", || {
        let mut worker = Builder::new().workarounds(true).spawn_worker().unwrap();
        let error = worker.call(fill_and_copy_back, 42).unwrap_err();
        assert!(matches!(error, Error::Crashed(_)), "{error}");
        assert_message("1-small-bar", &error);

        let advised = Builder::new()
            .env("NEOReadDebugKeys", "1")
            .env("ExperimentalCopyThroughLock", "0");
        let copied = advised.spawn_worker().unwrap().call(fill_and_copy_back, 42);
        assert_eq!(copied.unwrap(), 42);
    });
}

#[test]
fn a_driver_from_before_the_cpu_copies_works_and_gets_no_warning() {
    let printed = on_a_small_bar("old", || {
        assert_eq!(ze_isolate::call(fill_and_copy_back, 42).unwrap(), 42);
        let runtime = Builder::new().workarounds(true).spawn().unwrap();
        assert_eq!(job(&Gpu::of(runtime).unwrap()).unwrap(), [3.0, 6.0]);
    });
    assert!(printed.is_none_or(|it| !it.contains("PCI BAR")));
}
