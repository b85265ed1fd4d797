//! Failures 2 to 5 of `docs/failures.md`, and a module that needs a feature which its device lacks.

#![allow(
    unsafe_code,
    reason = "the second failure can be written only with raw calls"
)]

use std::ptr;
use std::sync::Arc;

use ze_safe::{Error, Result, Spirv};
use ze_sys::{Api, ze_context_desc_t, ze_event_pool_desc_t};
use ze_workspace::{Gpu, Mode, alone, on_card, skip, test_driver};

use crate::machine::{ADDRESS, Machine};
use crate::snapshot::assert_message;
use crate::{faulty, job};

const NEEDS_INTEL: &str = "it needs Intel's driver, on which `cargo xtask test` runs it";

/// Returns the driver's result code, unless the driver crashes.
fn create_an_event_pool_with_a_bad_pnext((): ()) -> u32 {
    let (mut driver, mut context, mut pool) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    let description = ze_event_pool_desc_t {
        pNext: ptr::without_provenance(usize::MAX),
        count: 1,
        ..Default::default()
    };
    // SAFETY: each handle comes from an earlier call that succeeded. `pNext` is deliberately
    // invalid, and this runs in a worker that is expected to crash on it.
    unsafe {
        let api = Api::load().unwrap();
        assert_eq!(api.zeInit(0).0, 0);
        assert_eq!(api.zeDriverGet(&mut 1, &mut driver).0, 0);
        assert_eq!(
            api.zeContextCreate(driver, &ze_context_desc_t::default(), &mut context)
                .0,
            0
        );
        api.zeEventPoolCreate(context, &description, 0, ptr::null_mut(), &mut pool)
            .0
    }
}

#[test]
fn a_bad_pnext_in_a_raw_call_names_the_library_and_the_mistake() -> Result<()> {
    // The validation layer would follow the pointer first.
    let builder = ze_isolate::Builder::new().env("ZE_ENABLE_VALIDATION_LAYER", "0");
    let call = || {
        builder
            .spawn_worker()?
            .call(create_an_event_pool_with_a_bad_pnext, ())
    };
    match test_driver().as_str() {
        "old" => assert_eq!(call()?, 0, "the old driver never reads `pNext`"),
        "a770" | "b580" => assert_message("2-bad-pnext", &call().unwrap_err()),
        _ => skip(NEEDS_INTEL),
    }
    Ok(())
}

#[test]
fn a_gpu_hang_on_the_card_names_the_reset_and_the_kernel() {
    if !on_card() {
        return skip("it needs the virtual card, on which `cargo xtask test` runs it");
    }
    alone(
        &[
            ("ZE_CARD_HANG", "saxpy"),
            // The message differs if the reset comes before the wait has started.
            ("ZE_CARD_RESET_MS", "1000"),
            ("ZE_CARD_LOG", "hang"),
        ],
        || {
            let error = lose_the_device(&Gpu::new(Mode::Isolated).unwrap()).unwrap();
            let report = error.report().unwrap();
            assert_eq!(report.diagnoses[0].rule, "gpu-hang", "{error}");
            assert!(!report.kernel_log.is_empty(), "{error}");
            assert!(error.to_string().contains("launches of `saxpy`"), "{error}");
            if test_driver() == "a770" {
                assert_message("3-gpu-hang", &error);
            }
        },
    );
}

/// This test doesn't need Intel's driver, so it can run under valgrind.
#[test]
fn an_injected_gpu_hang_is_diagnosed_from_the_kernels_log() -> Result<()> {
    let machine = Machine::with_log(&[format!(
        "i915 {ADDRESS}: [drm] GPU HANG: ecode 12:10:85def5fa, in trainer [4242]"
    )]);
    let gpu = Gpu::of(
        machine
            .apply_to(faulty("kernel:saxpy=device_lost"))
            .spawn()?,
    )?;
    let error = lose_the_device(&gpu)?;
    assert_eq!(error.report().unwrap().diagnoses[0].rule, "gpu-hang");
    Ok(())
}

/// Launches `saxpy`, which has been made to hang. Returns the error, after checking that later
/// calls return the same one.
fn lose_the_device(gpu: &Gpu) -> Result<Error> {
    gpu.stream.set_label("step 812");
    let (saxpy, x) = (gpu.kernel("saxpy", "saxpy")?, gpu.stream.upload(&[1.0f32])?);
    gpu.stream.launch(&saxpy, 1, (2.0f32, &x, &x, 1u32))?;
    let error = gpu.stream.synchronize().unwrap_err();

    let later = [
        gpu.context.device_buffer::<u8>(1 << 30).err(),
        gpu.context.device().context().err(),
    ];
    for later in later {
        let (Error::DeviceLost(first), Some(Error::DeviceLost(again))) = (&error, &later) else {
            panic!("{error}\nthen {later:?}");
        };
        assert!(Arc::ptr_eq(first, again));
    }
    Ok(error)
}

#[test]
fn a_compiler_crash_names_the_module_the_target_and_the_odd_width() -> Result<()> {
    let module = match test_driver().as_str() {
        "old" => "odd-width-bitcount",
        "a770" | "b580" => "odd-width-divide",
        _ => {
            skip(NEEDS_INTEL);
            return Ok(());
        }
    };
    let gpu = Gpu::new(Mode::Isolated)?;
    let build = gpu
        .context
        .module_builder(&gpu.spirv(module))
        .flags("-ze-opt-level=2");
    assert_message("4-compiler-crash", &build.build().unwrap_err());
    job(&gpu).map(drop)
}

#[test]
fn a_kernel_that_the_build_dropped_is_distinguished_from_a_mistyped_one() -> Result<()> {
    let gpu = Gpu::of(faulty("kernel:group_sums=drop").spawn()?)?;
    assert_message(
        "5-dropped-kernel",
        &gpu.kernel("selftest", "group_sums").unwrap_err(),
    );
    assert_message(
        "5-mistyped-kernel",
        &gpu.kernel("selftest", "scaleadd").unwrap_err(),
    );
    Ok(())
}

#[test]
fn double_on_an_a770_names_the_kernel_that_uses_it() -> Result<()> {
    if !matches!(test_driver().as_str(), "old" | "a770" | "b580") {
        skip(NEEDS_INTEL);
        return Ok(());
    }
    let source = "kernel void plain(global float *x) { x[0] *= 1.1f; }
                  kernel void wide(global float *x) { x[0] *= 1.1; }";
    let built = Gpu::new(Mode::Isolated)?
        .context
        .module(&Spirv::compile(source, "")?);
    match (test_driver().as_str(), built) {
        ("b580", built) => assert_eq!(built?.kernel_names().len(), 2),
        (_, Err(Error::Build { diagnoses, log, .. })) => {
            assert_eq!(diagnoses.len(), 1, "{diagnoses:?}");
            assert_eq!(
                diagnoses[0].cause,
                "this device has no `double`, which is used by `wide`"
            );
            assert!(diagnoses[0].certain, "{log}");
        }
        (_, other) => panic!("{other:?}"),
    }
    Ok(())
}
