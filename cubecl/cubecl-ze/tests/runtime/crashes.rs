//! Crashes, and what comes back from them.

use std::sync::atomic::Ordering;

use cubecl::bytes::Bytes;
use cubecl::future::block_on;
use cubecl::prelude::*;
use rustix::process::Signal;
use ze_safe::{Cause, Error};

use crate::{
    BREAK_THE_COMPILER, Device, ONE_CUBE, assert_mentions, is_on_a_card, signal_the_worker, slice,
};

/// Kills the worker, and waits until the client has noticed.
fn crash(device: &Device) {
    block_on(device.sync()).unwrap();
    let probe = device.upload(&[0u32]);
    signal_the_worker(Signal::KILL);
    while device.download::<u32>(&probe).is_ok() {}
}

#[test]
fn a_crash_is_an_error_with_the_report() {
    let device = Device::get();
    let tensor = device.upload(&[1u32]);
    crash(&device);
    let errors = [
        device.download::<u32>(&tensor).unwrap_err(),
        device.download::<u32>(&device.empty(1 << 22)).unwrap_err(),
        device.check([&tensor]).unwrap_err(),
        device.flush().unwrap_err(),
        block_on(device.sync()).unwrap_err(),
        cubecl_ze::checkpoint(&device, [&tensor]).unwrap_err(),
    ];
    for error in errors {
        assert!(error.is_device_poisoned(), "{error}");
        assert_mentions(&error, "SIGKILL");
        assert_mentions(&error, "cubecl_ze::recover");
    }
    let Err(Error::Crashed(report)) = cubecl_ze::runtime().unwrap().health() else {
        panic!("the runtime has no crash to report");
    };
    assert!(matches!(report.cause, Cause::Signal { number: 9, .. }));
}

#[test]
fn an_overrun_names_its_kernel() {
    #[cube(launch)]
    fn write_past_the_end(output: &mut [u32]) {
        output[output.len()] = 1;
    }

    if is_on_a_card() {
        return println!("skipped: only the CPU device checks bounds");
    }
    let device = Device::get();
    let output = device.upload(&[0u32; 3]);
    write_past_the_end::launch(
        &device,
        ONE_CUBE,
        CubeDim::new_single(),
        slice::<u32>(&output),
    );
    let error = device.download::<u32>(&output).unwrap_err();
    assert!(error.is_device_poisoned());
    assert_mentions(&error, "kernel `write_past_the_end");
    assert_mentions(&error, "write of 4 bytes at offset 12");
}

#[test]
fn a_crash_of_the_compiler_spoils_only_that_kernel() {
    #[cube(launch)]
    fn unlucky(output: &mut [u32]) {
        output[0] = 13;
    }

    if is_on_a_card() {
        return println!("skipped: only the CPU device injects faults");
    }
    let device = Device::get();
    let launch = |output| unlucky::launch(&device, ONE_CUBE, CubeDim::new_single(), output);
    // Only `unlucky` is left to build, and a recovery ends the present build worker.
    device.increment(&device.upload(&[0u32]), &device.empty(4));
    crash(&device);
    cubecl_ze::recover().unwrap();
    BREAK_THE_COMPILER.store(true, Ordering::Relaxed);

    let [kept, spoilt, derived, other] = [1u32, 2, 3, 4].map(|it| device.upload(&[it]));
    launch(slice::<u32>(&spoilt));
    device.increment(&spoilt, &derived);
    device.increment(&kept, &other);
    for tensor in [&spoilt, &derived] {
        let error = device.download::<u32>(tensor).unwrap_err();
        assert!(!error.is_device_poisoned(), "{error}");
        for words in ["kernel `unlucky", "SIGSEGV", "zeModuleCreate"] {
            assert_mentions(&error, words);
        }
    }
    assert_eq!(device.download::<u32>(&other).unwrap(), [2]);
    cubecl_ze::runtime().unwrap().health().unwrap();

    // The next launch builds the kernel again, in a new build worker.
    launch(slice::<u32>(&spoilt));
    assert_eq!(device.download::<u32>(&spoilt).unwrap(), [13]);
}

#[test]
fn a_count_that_was_lost_spoils_the_outputs() {
    let device = Device::get();
    let count = device.upload(&[1u32; 3]);
    crash(&device);
    cubecl_ze::recover().unwrap();
    let output = device.upload(&[0u32; 4]);
    crate::counts::launch(&device, &count, &output);
    assert_mentions(&device.download::<u32>(&output).unwrap_err(), "checkpoint");
}

#[test]
fn saved_tensors_come_back_and_the_others_are_errors() {
    let device = Device::get();
    let (saved, lost) = (device.upload(&[10u32]), device.upload(&[20u32]));
    cubecl_ze::checkpoint(&device, [&saved]).unwrap();
    device.increment(&lost, &saved);
    assert_eq!(device.download::<u32>(&saved).unwrap(), [21]);
    crash(&device);
    let made_while_down = device.upload(&[30u32]);
    cubecl_ze::recover().unwrap();

    let (from_saved, from_lost) = (device.empty(4), device.empty(4));
    device.increment(&saved, &from_saved);
    device.increment(&lost, &from_lost);
    assert_eq!(device.download::<u32>(&from_saved).unwrap(), [11]);
    for tensor in [&lost, &from_lost, &made_while_down] {
        let error = device.download::<u32>(tensor).unwrap_err();
        assert!(!error.is_device_poisoned(), "{error}");
        assert!(device.check([tensor]).is_err());
    }
    assert_mentions(
        &device.download::<u32>(&from_lost).unwrap_err(),
        "checkpoint",
    );

    device.write(&lost, Bytes::from_elems(vec![40u32]));
    device.increment(&lost, &from_lost);
    assert_eq!(device.download::<u32>(&from_lost).unwrap(), [41]);
    block_on(device.sync()).unwrap();
}

#[test]
fn work_that_was_queued_before_a_recovery_never_runs() {
    let device = Device::get();
    let (source, target) = (device.upload(&[10u32]), device.upload(&[20u32]));
    cubecl_ze::checkpoint(&device, [&source, &target]).unwrap();
    crash(&device);
    // CubeCL keeps a few launches in its queue until something flushes that.
    device.increment(&source, &target);
    cubecl_ze::recover().unwrap();
    assert_eq!(device.download::<u32>(&target).unwrap(), [20]);
}

#[test]
fn work_in_flight_at_a_crash_fails_no_later_launch() {
    let device = Device::get();
    let (source, dropped) = (device.upload(&[10u32]), device.empty(4));
    device.increment(&source, &dropped);
    cubecl_ze::checkpoint(&device, [&source]).unwrap();
    signal_the_worker(Signal::STOP);
    device.increment(&source, &dropped);
    device.flush().unwrap();
    signal_the_worker(Signal::KILL);
    while cubecl_ze::runtime().unwrap().health().is_ok() {
        std::thread::yield_now();
    }
    cubecl_ze::recover().unwrap();

    let output = device.empty(4);
    device.increment(&source, &output);
    assert_eq!(device.download::<u32>(&output).unwrap(), [11]);
    assert!(device.download::<u32>(&dropped).is_err());
}

#[test]
fn a_new_tensor_inherits_no_checkpoint_from_the_memory_it_reuses() {
    let device = Device::get();
    cubecl_ze::checkpoint(&device, [&device.upload(&[1u32; 5000])]).unwrap();
    device.memory_report(cubecl::MemoryScope::Device); // frees it
    let successor = device.upload(&[2u32; 5000]);
    crash(&device);
    cubecl_ze::recover().unwrap();
    assert!(device.download::<u32>(&successor).is_err());
}

#[test]
fn a_recovery_clears_the_failure_of_a_saved_tensor() {
    let device = Device::get();
    let saved = device.upload(&[10u32]);
    cubecl_ze::checkpoint(&device, [&saved]).unwrap();
    device.increment(&device.empty(1 << 50), &saved);
    assert!(device.download::<u32>(&saved).is_err());
    assert!(cubecl_ze::checkpoint(&device, [&saved]).is_err());
    crash(&device);
    cubecl_ze::recover().unwrap();
    assert_eq!(device.download::<u32>(&saved).unwrap(), [10]);
}
