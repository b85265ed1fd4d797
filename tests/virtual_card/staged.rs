//! Each delay and fault that a setting can stage.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ze_safe::Cause;
use ze_sys::*;
use ze_workspace::eventually;

use crate::drm::{Device, MIB, store, wait_for};
use crate::level_zero::Driver;
use crate::{ALL, I915, XE, assert_logged, is_one_of, kernel_log, on};

/// Adds 1 to a word so many times, and returns how long that took.
fn time_launches(driver: &Driver, count: u32) -> Duration {
    let (word, start) = (driver.word(), Instant::now());
    for _ in 0..count {
        driver.add(Some(word), 1);
        assert_eq!(driver.wait(), ZE_RESULT_SUCCESS);
    }
    assert_eq!(word.load(Relaxed), count);
    start.elapsed()
}

#[test]
fn delay_holds_back_each_kernel() {
    on(ALL, &[("ZE_CARD_DELAY_US", "40000")], || {
        // The delays add up to 400 ms on average.
        let time = time_launches(&Driver::start().unwrap(), 20);
        assert!(time > Duration::from_millis(200), "{time:?}");
    });
}

#[test]
fn slow_kernel_takes_its_time() {
    on(ALL, &[("ZE_CARD_SLOW", "other=1,add=150")], || {
        let time = time_launches(&Driver::start().unwrap(), 2);
        assert!(time >= Duration::from_millis(300), "{time:?}");
    });
}

#[test]
fn hang_ends_in_a_reset_a_ban_and_a_log_line() {
    on(ALL, &[("ZE_CARD_HANG", "add#3")], || {
        let driver = Driver::start().unwrap();
        time_launches(&driver, 2);
        assert_eq!(kernel_log(), "");

        let word = driver.word();
        driver.add(Some(word), 1);
        assert_eq!(driver.wait(), ZE_RESULT_ERROR_DEVICE_LOST);
        assert_eq!(word.load(Relaxed), 0);
        assert_logged(if is_one_of(XE) {
            "xe 0000:03:00.0: [drm] GT0: Engine reset: engine_class=ccs"
        } else {
            "i915 0000:03:00.0: [drm] GPU HANG: ecode 12:10:"
        });
    });
}

#[test]
fn i915_cancels_late_requests_from_their_submission_on_and_bans_nothing() {
    on(I915, &[("ZE_CARD_REQUEST_TIMEOUT_MS", "500")], || {
        let limit = fs::read_to_string("/sys/module/i915/parameters/request_timeout_ms");
        assert_eq!(limit.unwrap(), "500\n");

        let device = Device::open();
        let [blocked, later] = [(); 2].map(|()| device.buffer(MIB));
        let never_ends = [wait_for(blocked.address, 7), store(blocked.address, 1)].concat();
        let start = Instant::now();
        for _ in 0..2 {
            device.submit(&never_ends, &[&blocked]).unwrap();
        }
        assert!(eventually(|| kernel_log().lines().count() == 2));
        assert!(start.elapsed() >= Duration::from_millis(500));
        assert_logged(";Fence expiration time out i915-0000:03:00.0:");

        device.submit(&store(later.address, 1), &[&later]).unwrap();
        assert!(eventually(|| later.first_word() == 1));
        assert_eq!(blocked.first_word(), 0);
        assert!(!device.is_banned());
    });
}

#[test]
fn xe_has_no_time_limit() {
    on(XE, &[("ZE_CARD_REQUEST_TIMEOUT_MS", "1")], || {
        let device = Device::open();
        let buffer = device.buffer(MIB);
        let commands = [wait_for(buffer.address, 7), store(buffer.address, 1)].concat();
        device.submit(&commands, &[&buffer]).unwrap();
        thread::sleep(Duration::from_millis(100));
        buffer.words[0].store(7, Relaxed);
        assert!(eventually(|| buffer.first_word() == 1));
    });
}

/// Has the GPU write to a buffer of this size, and then reads it through a mapping made before.
fn read_device_memory(size: u64) -> u32 {
    let device = Device::open();
    let buffer = device.buffer(size);
    assert_eq!(
        buffer.first_word(),
        0,
        "it is in system memory until it is used"
    );
    device
        .submit(&store(buffer.address, 1), &[&buffer])
        .unwrap();
    assert!(eventually(|| buffer.first_word() != 0));
    buffer.first_word()
}

#[test]
fn touching_device_memory_that_is_larger_than_the_bar_raises_sigbus() {
    on(I915, &[("ZE_CARD_BAR_MIB", "256")], || {
        let bars = fs::read_to_string("/sys/bus/pci/devices/0000:03:00.0/resource").unwrap();
        assert!(
            bars.contains("0x0000004000000000 0x000000400fffffff"),
            "{bars}"
        );

        assert_eq!(read_device_memory(256 * MIB), 1);
        let error = ze_isolate::call(read_device_memory, 257 * MIB).unwrap_err();
        let cause = &error.report().unwrap().cause;
        assert!(
            matches!(cause, Cause::Signal { name, .. } if name == "SIGBUS"),
            "{error}"
        );
    });
}

#[test]
fn driver_refuses_a_small_bar_under_xe() {
    on(XE, &[("ZE_CARD_BAR_MIB", "256")], || {
        assert_eq!(Driver::start().err(), Some(ZE_RESULT_ERROR_UNINITIALIZED));
    });
}

#[test]
fn i915_refuses_only_a_batch_whose_own_objects_do_not_fit() {
    on(I915, &[("ZE_CARD_MEMORY_MIB", "64")], || {
        let device = Device::open();
        let [first, second, huge] = [40, 40, 65].map(|size| device.buffer(size * MIB));
        assert_eq!(device.submit(&[], &[&first, &second]), Err(libc::ENOMEM));
        assert_eq!(device.submit(&[], &[&huge]), Err(libc::E2BIG));
        for buffer in [first, second] {
            device
                .submit(&store(buffer.address, 1), &[&buffer])
                .unwrap();
            assert!(eventually(|| buffer.first_word() == 1));
        }
    });
}

#[test]
fn xe_kills_a_vm_whose_objects_do_not_fit() {
    on(XE, &[("ZE_CARD_MEMORY_MIB", "64")], || {
        let device = Device::open();
        let [first, second, huge] = [40, 40, 65].map(|size| device.buffer(size * MIB));
        assert_eq!(device.submit(&[], &[&huge]), Err(libc::E2BIG));
        assert_eq!(device.submit(&[], &[&first, &second]), Ok(()));
        assert!(eventually(|| device.is_banned()));
        assert_logged("VM worker error: -12");
        assert_eq!(device.submit(&[], &[]), Err(libc::ENOENT));
    });
}
