//! Captures of failed builds, and the settings of captures.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use ze_isolate::Builder;
use ze_safe::__private::capture::Failure;
use ze_safe::{DriverChoice, Error};
use ze_workspace::{Gpu, Mode, alone, assert_error, kernel_file, test_driver};

use crate::{
    NO_CONTENTS, Variables, assert_c_program, assert_repeats, builder, capture_of, files_in,
    needs_the_cpu_device, replay, start, with_folder,
};

/// A module that crashes the compiler under test, and the variables that this needs.
fn crashing_build() -> (&'static str, Variables<'static>) {
    match test_driver().as_str() {
        "cpu" => ("saxpy", &[("ZE_CPU_FAULTS", "zeModuleCreate=segv")]),
        "old" => ("odd-width-bitcount", &[]),
        _ => ("odd-width-divide", &[]),
    }
}

#[test]
fn a_compiler_crash_is_repeated_by_a_replay_and_by_its_c_program() {
    let (module, variables) = crashing_build();
    with_folder(variables, |folder| {
        let gpu = start(Mode::Isolated, folder)?;
        let build = gpu.context.module_builder(&gpu.spirv(module));
        let file = capture_of(&build.flags("-ze-opt-level=2").build().unwrap_err());
        let texts = [
            "flags          -ze-opt-level=2",
            "SIGSEGV in zeModuleCreate",
            "reproduced: the replay failed in the same way",
        ];
        replay(&file, &[], &[]).expect(0, &texts);
        assert_c_program(&file, &[], -11, &["build: crashed with signal 11"]);
        Ok(())
    });
}

#[test]
fn a_compiler_crash_in_process_leaves_a_capture_and_a_good_build_leaves_none() {
    let (module, variables) = crashing_build();
    let folder = TempDir::new().unwrap();
    let (input, captures) = (
        folder.path().join("k.spv"),
        folder.path().join("new/captures"),
    );
    let run = |module, variables: Variables| {
        fs::write(&input, kernel_file(module)).unwrap();
        let driver = if test_driver() == "cpu" { "cpu" } else { "gpu" };
        let mut ze = Command::new(env!("CARGO_BIN_EXE_ze"));
        ze.arg("run")
            .arg(&input)
            .args(["none", "--global=1", "--in-process", "--device", driver]);
        ze.env("ZE_SAFE_CAPTURE", &captures)
            .env("ZE_SAFE_CACHE", "off");
        ze.current_dir(folder.path())
            .envs(variables.iter().copied())
            .output()
            .unwrap()
            .status
    };
    assert_eq!(
        run("saxpy", &[]).code(),
        Some(2),
        "only the kernel's name is wrong"
    );
    assert!(files_in(&captures).is_empty());
    assert!(run(module, variables).signal().is_some());
    let [file] = files_in(&captures).try_into().unwrap();
    let texts = ["the process ended during the build of", "SIGSEGV"];
    replay(file, &[], variables).expect(0, &texts);
}

#[test]
fn a_rejected_build_is_repeated_in_both_modes() {
    with_folder(NO_CONTENTS, |folder| {
        for mode in [Mode::InProcess, Mode::Isolated] {
            let gpu = start(mode, folder)?;
            let error = gpu
                .context
                .module(&gpu.spirv("driver/imports"))
                .unwrap_err();
            assert!(matches!(error, Error::Build { .. }), "{error}");
            assert_repeats(&capture_of(&error), &[]);
            assert_c_program(&capture_of(&error), &[], 1, &["build: zeModule"]);
        }
        assert_eq!(files_in(folder).len(), 2);
        Ok(())
    });
}

#[test]
fn rejected_builds_are_compared_by_their_first_error_and_not_by_a_warning() {
    let runtime = Builder::new().driver(DriverChoice::Cpu).capture(None);
    let gpu = Gpu::of(runtime.spawn().unwrap()).unwrap();
    let built = gpu.context.module(&gpu.spirv("driver/imports"));
    let rejected = |text: &str| {
        let mut error = built.as_ref().unwrap_err().clone();
        if let Error::Build { log, .. } = &mut error {
            *log = text.into();
        }
        Failure::of(&error).unwrap()
    };
    let captured = rejected("\nwarning: spilled\nerror: no doubles\n");
    assert!(captured.is_repeated_by(&rejected("error: no doubles")));
    assert!(!captured.is_repeated_by(&rejected("\nwarning: spilled\nerror: no recursion\n")));
}

#[test]
fn a_hung_build_is_repeated_with_its_time_out() {
    with_folder(&[("ZE_CPU_FAULTS", "zeModuleCreate=hang")], |folder| {
        if needs_the_cpu_device() {
            let gpu = Gpu::of(
                builder(folder)
                    .build_timeout(Duration::from_millis(100))
                    .spawn()?,
            )?;
            let error = gpu.kernel("saxpy", "saxpy").unwrap_err();
            replay(capture_of(&error), &[], &[]).expect(0, &["hung for 100ms"]);
        }
        Ok(())
    });
}

/// Fails a build on the CPU device, and returns whether the error names a capture.
fn fail_a_build(gpu: &Gpu) -> bool {
    let error = gpu.context.module(&gpu.spirv("driver/imports"));
    match error.unwrap_err() {
        Error::Build { capture, .. } => capture.is_some(),
        other => panic!("{other}"),
    }
}

#[test]
fn a_process_writes_at_most_16_captures_of_builds_and_then_warns_once() {
    let output = with_folder(NO_CONTENTS, |folder| {
        let gpu = Gpu::of(builder(folder).driver(DriverChoice::Cpu).spawn()?)?;
        assert_eq!((0..20).filter(|_| fail_a_build(&gpu)).count(), 16);
        assert_eq!(files_in(folder).len(), 16);
        Ok(())
    });
    let warnings = output.map(|it| it.matches("has reached its limit of 16").count());
    assert!(matches!(warnings, None | Some(1)), "{warnings:?}");
}

#[test]
fn a_folder_that_cannot_be_written_is_an_error_at_the_start_and_a_warning_later() {
    let output = with_folder(NO_CONTENTS, |parent| {
        let folder = parent.join("captures");
        let builder = builder(&folder).driver(DriverChoice::Cpu);
        let gpu = Gpu::of(builder.spawn()?)?;
        fs::remove_dir(&folder).unwrap();
        fs::write(&folder, "").unwrap();
        assert!(!fail_a_build(&gpu));
        assert_error!(builder.spawn(), Error::File { .. }, "captures");
        Ok(())
    });
    assert!(output.is_none_or(|it| it.contains("warning: could not write a capture to")));
}

#[test]
fn a_builder_overrides_the_variable_and_a_mistyped_request_for_contents_is_refused() {
    let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/captures");
    let variables = [
        ("ZE_SAFE_CAPTURE", folder),
        ("ZE_SAFE_CAPTURE_CONTENTS", "maybe"),
    ];
    alone(&variables, || {
        let builder = Builder::new().driver(DriverChoice::Cpu);
        assert_error!(
            builder.spawn(),
            Error::Invalid { .. },
            "ZE_SAFE_CAPTURE_CONTENTS"
        );
        assert!(!fail_a_build(
            &Gpu::of(builder.capture(None).spawn().unwrap()).unwrap()
        ));
    });
}

#[test]
fn a_long_value_is_hidden_if_its_variable_only_looks_like_the_drivers() {
    let variables = [
        ("NEOReadDebugKeys", "1"),
        ("StorageAccountKey", "not-for-a-bug-report"),
    ];
    with_folder(&variables, |folder| {
        let gpu = Gpu::of(builder(folder).driver(DriverChoice::Cpu).spawn()?)?;
        assert!(fail_a_build(&gpu));
        let [file] = files_in(folder).try_into().unwrap();
        let bytes = fs::read(&file).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(variables[1].1));
        replay(file, &["--emit-c"], &[]).expect(0, &["NEOReadDebugKeys=1", "StorageAccountKey="]);
        Ok(())
    });
}
