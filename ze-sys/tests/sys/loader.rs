//! The table against Intel's real loaders. These also prove that each set-up is what it claims.

use std::{env, ptr};

use ze_sys::*;

#[test]
#[ignore = "needs `cargo xtask with-driver`, as in `cargo xtask test`"]
fn table_reaches_what_the_set_up_provides() {
    let setup = env::var("ZE_TEST_DRIVER").expect("run this under `cargo xtask with-driver`");
    // SAFETY: the set-up's loader is Intel's.
    let api = unsafe { Api::load() };
    if setup == "no-loader" {
        let error = api.unwrap_err();
        assert!(error.reason().contains("No such file"), "{error}");
        return;
    }
    let api = api.unwrap();

    let missing: Vec<_> = Function::ALL.iter().filter(|it| !api.has(**it)).collect();
    if setup == "old" {
        assert!(missing.contains(&&Function::zeCommandListHostSynchronize));
        // SAFETY: the loader lacks the function, so nothing is called.
        let result = unsafe { api.zeCommandListHostSynchronize(ptr::null_mut(), 0) };
        assert_eq!(result, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
    } else {
        assert!(missing.is_empty(), "the current loader lacks {missing:?}");
    }

    // SAFETY: `zeInit` has no preconditions.
    let initialised = unsafe { api.zeInit(ZE_INIT_FLAG_GPU_ONLY) };
    match setup.as_str() {
        "no-driver" | "no-device" => {
            assert_eq!(initialised, ZE_RESULT_ERROR_UNINITIALIZED);
            // SAFETY: the set-up's driver is Intel's.
            let driver = unsafe { Api::open("libze_intel_gpu.so.1") };
            assert_eq!(driver.is_ok(), setup == "no-device");
        }
        _ => {
            assert_eq!(initialised, ZE_RESULT_SUCCESS);
            let card = if setup == "b580" { 0xe20b } else { 0x56a0 };
            let properties = first_device(&api);
            assert_eq!((properties.vendorId, properties.deviceId), (0x8086, card));
            assert!(properties.name.map(|it| it as u8).starts_with(b"Intel"));
        }
    }
}

fn first_device(api: &Api) -> ze_device_properties_t {
    let (mut driver, mut device) = (ptr::null_mut(), ptr::null_mut());
    let mut properties = ze_device_properties_t::default();
    // SAFETY: each count is 1 with room for one handle, and each handle comes from the call before.
    unsafe {
        assert_eq!(api.zeDriverGet(&mut 1, &mut driver), ZE_RESULT_SUCCESS);
        assert_eq!(
            api.zeDeviceGet(driver, &mut 1, &mut device),
            ZE_RESULT_SUCCESS
        );
        assert_eq!(
            api.zeDeviceGetProperties(device, &mut properties),
            ZE_RESULT_SUCCESS
        );
    }
    properties
}
