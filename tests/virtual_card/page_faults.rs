//! The GPU reaches only what is bound, or what its batch lists.

use ze_sys::ZE_RESULT_ERROR_DEVICE_LOST;
use ze_workspace::eventually;

use crate::drm::{Device, MIB, store};
use crate::level_zero::Driver;
use crate::{ALL, XE, assert_logged, is_one_of, on};

#[test]
fn store_to_memory_that_is_no_longer_bound_or_listed_bans_the_queue() {
    let printed = on(ALL, &[], || {
        let device = Device::open();
        let buffer = device.buffer(MIB);
        device
            .submit(&store(buffer.address, 1), &[&buffer])
            .unwrap();
        assert!(eventually(|| buffer.first_word() == 1));
        assert!(!device.is_banned());

        device.unbind(&buffer);
        device.submit(&store(buffer.address, 2), &[]).unwrap();
        assert!(eventually(|| device.is_banned()));
        assert_eq!(buffer.first_word(), 1);

        let (error, line) = if is_one_of(XE) {
            (libc::ECANCELED, "Engine memory CAT error")
        } else {
            (libc::EIO, "GPU HANG")
        };
        assert_eq!(device.submit(&[], &[]), Err(error));
        assert_logged(line);
    });
    assert!(printed.is_none_or(|it| it.contains("nothing is bound at 0x100000000")));
}

#[test]
fn kernel_that_follows_a_null_pointer_loses_the_device() {
    let printed = on(ALL, &[], || {
        let driver = Driver::start().unwrap();
        driver.add(None, 1);
        assert_eq!(driver.wait(), ZE_RESULT_ERROR_DEVICE_LOST);
    });
    assert!(printed.is_none_or(|it| it.contains("kernel `add` accessed memory through a null")));
}
