//! The environment variables.

use std::ptr::null_mut;

use ze_sys::*;

use crate::child;
use crate::support::*;

#[test]
fn mistyped_setting_fails_initialisation_and_says_what_was_expected() {
    for (name, value, expected) in [
        ("ZE_CPU_FAULTS", "zeInit:segv", "TARGET#N=KIND"),
        ("ZE_CPU_SEED", "one", "expected a whole number, found `one`"),
        ("ZE_CPU_STRICT", "yes", "expected 0 or 1"),
        (
            "ZE_CPU_MEMORY",
            "99999999999999G",
            "expected a size such as 512M",
        ),
        ("ZE_CPU_DEVICE_TYPE", "npu", "expected `cpu` or `gpu`"),
        ("ZE_CPU_THREADS", "0", "from 1 to 1024"),
        (
            "ZE_CPU_QUIRKS",
            "all,-fifo",
            "`fifo` is not a quirk\n  help: expected `all` or any of shared_queue, ",
        ),
        ("ZE_CPU_CHECKS", "races,init", "`init` is not a check"),
        ("ZE_CPU_TRACE", "/", "can't open `/`"),
    ] {
        let outcome = child::run(&[(name, value)], || {
            assert_eq!(ze!(zeInit(0)), ZE_RESULT_ERROR_INVALID_ARGUMENT);
            let newer = ze!(zeInitDrivers(&mut 0, null_mut(), &mut Default::default()));
            assert_eq!(newer, ZE_RESULT_ERROR_INVALID_ARGUMENT);
            assert!(last_error().starts_with(&format!("{name} is not valid: ")));
            assert!(last_error().contains(expected));
        });
        if let Some(outcome) = outcome {
            outcome.assert_passed();
            assert_eq!(outcome.stderr, "");
        }
    }
}

#[test]
fn trace_lists_each_call_up_to_a_fatal_one() {
    let variables = [
        ("ZE_CPU_TRACE", "/dev/stderr"),
        ("ZE_CPU_FAULTS", "zeDriverGet#2=abort"),
    ];
    if let Some(outcome) = child::run(&variables, || _ = driver()) {
        assert_eq!(outcome.stderr, "zeInit\nzeDriverGet\nzeDriverGet\n");
    }
}

#[test]
fn size_may_have_any_case_spaces_and_a_unit_of_bytes() {
    for size in ["2097152", "2M", "2m", "2MB", "2MiB", " 2048 kib "] {
        let outcome = child::run(&[("ZE_CPU_MEMORY", size)], || {
            let (mut device, mut memory) = (null_mut(), ze_device_memory_properties_t::default());
            assert_eq!(
                ze!(zeDeviceGet(driver(), &mut 1, &mut device)),
                ZE_RESULT_SUCCESS
            );
            let result = ze!(zeDeviceGetMemoryProperties(device, &mut 1, &mut memory));
            assert_eq!((result, memory.totalSize), (ZE_RESULT_SUCCESS, 2 << 20));
        });
        outcome.inspect(child::Outcome::assert_passed);
    }
}
