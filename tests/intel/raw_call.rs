//! A binding that leaves `pNext` at -1 works on old drivers, and crashes on newer ones.

#![allow(unsafe_code, reason = "raw calls")]

use std::ptr::{null_mut, without_provenance};

use ze_safe::{Cause, Error};
use ze_sys::*;

use crate::on;

fn create_event_pool(next: usize) -> u32 {
    let (mut driver, mut context, mut pool) = (null_mut(), null_mut(), null_mut());
    let description = ze_event_pool_desc_t {
        pNext: without_provenance(next),
        flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
        count: 1,
        ..Default::default()
    };
    // SAFETY: all is valid but perhaps `pNext`, and this runs in a worker to see what that does.
    unsafe {
        let api = Api::load().unwrap();
        assert_eq!(api.zeInit(ZE_INIT_FLAG_GPU_ONLY), ZE_RESULT_SUCCESS);
        assert_eq!(api.zeDriverGet(&mut 1, &mut driver), ZE_RESULT_SUCCESS);
        let created = api.zeContextCreate(driver, &Default::default(), &mut context);
        assert_eq!(created, ZE_RESULT_SUCCESS);
        api.zeEventPoolCreate(context, &description, 0, null_mut(), &mut pool)
            .0
    }
}

/// The validation layer would follow the pointer first.
fn worker() -> ze_isolate::Worker {
    let builder = ze_isolate::Builder::new().env("ZE_ENABLE_VALIDATION_LAYER", "0");
    builder.spawn_worker().unwrap()
}

#[test]
fn wild_next_pointer_is_a_crash_in_the_driver() {
    if !on(&["a770", "b580"]) {
        return;
    }
    let mut worker = worker();
    let result = worker.call(create_event_pool, usize::MAX);
    let Err(Error::Crashed(report)) = result else {
        panic!("{result:?}");
    };
    assert!(matches!(&report.cause, Cause::Signal { name, .. } if name == "SIGSEGV"));
    assert!(
        report.backtrace[0].library.starts_with("libze_intel_gpu"),
        "{report}"
    );
    assert_eq!(
        worker.call(create_event_pool, 0).unwrap(),
        ZE_RESULT_SUCCESS.0
    );
}

#[test]
fn old_driver_never_reads_the_next_pointer() {
    if on(&["old"]) {
        let result = worker().call(create_event_pool, usize::MAX);
        assert_eq!(result.unwrap(), ZE_RESULT_SUCCESS.0);
    }
}
