//! Builds, native binaries and look-up.

use ze_safe::{Error, NativeBinary, Spirv};
use ze_workspace::{Gpu, Mode, assert_error, in_both_modes, kernel_file};

use crate::KERNELS;

#[allow(unsafe_code, reason = "in this process, a binary has to be trusted")]
fn trust(binary: NativeBinary) -> NativeBinary {
    // SAFETY: the callers' binaries are this driver's builds of our kernels, launched in bounds.
    unsafe { binary.trusted() }
}

fn scale_by_linked_constant(gpu: &Gpu, factor: u32) -> ze_safe::Result<ze_safe::Module> {
    let builder = gpu.context.module_builder(&gpu.spirv("driver/imports"));
    builder
        .link(&gpu.spirv("driver/exports"))
        .constant(7, factor)
        .build()
}

in_both_modes!(
    fn untrusted_module_loads_only_in_a_worker(gpu: &Gpu) {
        let untrusted = Spirv::parse(&kernel_file("saxpy"))?;
        let built = gpu.context.module(&gpu.spirv("saxpy"))?.native_binary();
        let results = [
            gpu.context.module(&untrusted),
            gpu.context
                .native_module(&NativeBinary::parse(&built.to_bytes())?),
            gpu.context.native_module(&NativeBinary::new(
                built.driver_binary(),
                &gpu.spirv("saxpy"),
            )),
            gpu.context
                .module_builder(&gpu.spirv(KERNELS))
                .link(&untrusted)
                .build(),
        ];
        for result in results {
            match gpu.mode {
                Mode::InProcess => assert_error!(
                    result,
                    Error::Untrusted { .. },
                    "ze_isolate::spawn",
                    "trusted()"
                ),
                Mode::Isolated => assert_eq!(result?.kernel("saxpy")?.name(), "saxpy"),
            }
        }
    }

    fn unknown_kernel_gets_the_nearest_names(gpu: &Gpu) {
        let module = gpu.context.module(&gpu.spirv(KERNELS))?;
        assert_eq!(
            module.kernel_names().len(),
            gpu.spirv(KERNELS).kernel_names().len()
        );
        for (wrong, right) in [
            ("vektors", "vectors"),
            ("Affine", "affine"),
            ("reverse", "reverse_groups"),
            ("sum\0", "sum"),
        ] {
            let Err(Error::KernelNotFound {
                nearest,
                dropped: false,
                ..
            }) = module.kernel(wrong)
            else {
                panic!("{wrong}")
            };
            assert_eq!(nearest[0], right);
        }
    }

    fn modules_are_linked_and_specialised(gpu: &Gpu) {
        let data = gpu.stream.upload(&[6u32])?;
        gpu.stream.launch(
            &scale_by_linked_constant(gpu, 7)?.kernel("scaled")?,
            1,
            (&data,),
        )?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[42]);
    }

    fn wrong_build_settings_are_refused(gpu: &Gpu) {
        let library = || gpu.context.module_builder(&gpu.spirv("driver/exports"));
        assert_error!(
            library().constant(8, 1u32).build(),
            Error::Invalid { .. },
            "no specialisation constant 8",
            "[7]"
        );
        assert_error!(
            library().constant(7, 1.0f32).build(),
            Error::Invalid { .. },
            "is i32",
            "given f32"
        );
        assert_error!(
            library().flags("-g\0").build(),
            Error::Invalid { .. },
            "NUL"
        );
        let twice = gpu
            .context
            .module_builder(&gpu.spirv("saxpy"))
            .link(&gpu.spirv("saxpy"))
            .build();
        assert_error!(twice, Error::Invalid { .. }, "`saxpy`");
    }

    fn missing_import_fails_the_build_and_is_named(gpu: &Gpu) {
        assert_error!(
            gpu.context.module(&gpu.spirv("driver/imports")),
            Error::Build { .. },
            "`scaled`",
            "scale"
        );
    }

    fn kernel_that_the_device_refuses_is_a_build_error_and_fails_alone(gpu: &Gpu) {
        if ze_workspace::test_driver() != "cpu" {
            ze_workspace::skip("only the CPU device lacks images");
            return Ok(());
        }
        let module = gpu.context.module(&gpu.spirv("cpu/partial"))?;
        assert_error!(
            module.kernel("first_pixel"),
            Error::Build { .. },
            "the kernel `first_pixel`",
            "OpTypeImage"
        );
        let out = gpu.stream.upload(&[0f32])?;
        gpu.stream.launch(&module.kernel("one")?, 1, (&out,))?;
        assert_eq!(gpu.stream.download(&out)?, [1.0]);
    }

    fn flags_reach_the_build(gpu: &Gpu) {
        let module = gpu
            .context
            .module_builder(&gpu.spirv("saxpy"))
            .flags("-ze-opt-disable")
            .build()?;
        let stored = module.native_binary().to_bytes();
        assert!(stored.windows(15).any(|it| it == b"-ze-opt-disable"));
        assert!(
            !module.build_log().contains("error"),
            "{}",
            module.build_log()
        );
    }

    fn binary_from_a_worker_is_untrusted_even_if_its_spirv_was_trusted(gpu: &Gpu) {
        let here = Gpu::new(Mode::InProcess)?;
        let built = gpu.context.module(&here.spirv("saxpy"))?.native_binary();
        match gpu.mode {
            Mode::InProcess => assert_eq!(
                here.context.native_module(&built)?.kernel("saxpy")?.name(),
                "saxpy"
            ),
            Mode::Isolated => {
                assert_error!(here.context.native_module(&built), Error::Untrusted { .. })
            }
        }
    }

    fn stored_binary_runs_with_its_constants_and_its_checks(gpu: &Gpu) {
        let stored = scale_by_linked_constant(gpu, 5)?.native_binary().to_bytes();
        let scaled = gpu
            .context
            .native_module(&trust(NativeBinary::parse(&stored)?))?
            .kernel("scaled")?;
        let data = gpu.stream.upload(&[6u32])?;
        assert_error!(
            gpu.stream.launch(&scaled, 1, (1u64,)),
            Error::Argument { .. }
        );
        gpu.stream.launch(&scaled, 1, (&data,))?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[30]);
    }

    fn launches_that_share_a_modules_variables_are_ordered_across_streams(gpu: &Gpu) {
        let (count, other, host_event) = (
            gpu.kernel("api/counter", "count")?,
            gpu.context.stream()?,
            gpu.context.event(),
        );
        let (first, second) = (
            gpu.context.device_buffer::<u32>(1)?,
            gpu.context.device_buffer::<u32>(1)?,
        );
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        gpu.stream.launch(&count, 1, (&first,))?;
        other.launch(&count, 1, (&second,))?;
        assert_error!(
            other.synchronize_timeout(std::time::Duration::from_millis(5)),
            Error::Timeout { .. }
        );
        promise.signal();
        gpu.assert_values(&other.download(&second)?, &[2]);
    }

    fn module_keeps_its_variables_between_launches(gpu: &Gpu) {
        let (count, out) = (
            gpu.kernel("api/counter", "count")?,
            gpu.context.device_buffer::<u32>(1)?,
        );
        (0..3).try_for_each(|_| gpu.stream.launch(&count, 1, (&out,)))?;
        gpu.assert_values(&gpu.stream.download(&out)?, &[3]);
    }
);

#[test]
fn damaged_binary_never_reaches_the_driver() {
    let spirv = Spirv::parse(&kernel_file("saxpy")).unwrap();
    let stored = NativeBinary::new(b"machine code", &spirv).to_bytes();
    for at in 0..stored.len() {
        let mut damaged = stored.clone();
        damaged[at] ^= 0x10;
        assert_error!(
            NativeBinary::parse(&damaged),
            Error::InvalidModule { .. },
            "help:"
        );
        assert_error!(
            NativeBinary::parse(&stored[..at]),
            Error::InvalidModule { .. },
            "help:"
        );
    }
}

#[test]
fn binary_stored_in_format_1_still_parses_completely() {
    let stored = include_bytes!("native-binary-v1.bin");
    let binary = NativeBinary::parse(stored).unwrap();
    assert_eq!(binary.driver_binary(), b"machine code");
    assert_eq!(binary.to_bytes(), stored);
}

#[test]
fn source_code_is_not_mistaken_for_spirv() {
    assert_error!(
        Spirv::parse(b"kernel void f() {}"),
        Error::InvalidModule { .. },
        "OpenCL C",
        "help:"
    );
}
