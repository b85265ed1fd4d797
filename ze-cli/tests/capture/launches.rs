//! Captures of failed launches.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use ze_safe::{Error, Grid, Result, Spirv};
use ze_workspace::{Gpu, Mode, kernel_file};

use crate::workload::{checksum_kernel, device_lost, every_kind_of_command, fault_on, faulting};
use crate::{
    CONTENTS, NO_CONTENTS, assert_c_program, assert_repeats, builder, capture_of, files_in,
    needs_the_cpu_device, replay, start, with_folder,
};

const LOST: &str = "(ZE_RESULT_ERROR_DEVICE_LOST)";

fn repeat_every_kind_of_command(mode: Mode, folder: &Path) -> Result<()> {
    let gpu = start(mode, folder)?;
    let data = every_kind_of_command(&gpu)?;
    let file = capture_of(&fault_on(&gpu, &data)?);
    assert_eq!(files_in(folder), std::slice::from_ref(&file));
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let report = replay(&file, &["--json"], &[]).expect(0, &[]).json();
    let omissions = report["captured"]["omissions"].to_string();
    assert!(!omissions.contains("left out"), "{omissions}");
    let last = format!("command {}: ", report["captured"]["command_count"]);
    assert_c_program(&file, &[], 1, &[&last, LOST]);
    Ok(())
}

#[test]
fn a_fault_in_a_worker_is_repeated_with_the_same_values() {
    with_folder(CONTENTS, |it| {
        repeat_every_kind_of_command(Mode::Isolated, it)
    });
}

#[test]
fn a_fault_in_process_is_repeated_with_the_same_values() {
    with_folder(CONTENTS, |it| {
        repeat_every_kind_of_command(Mode::InProcess, it)
    });
}

#[test]
fn a_fault_in_a_backlog_a_list_or_an_offset_launch_needs_no_contents() {
    with_folder(NO_CONTENTS, |folder| {
        let gpu = start(Mode::Isolated, folder)?;
        let (kernel, add) = (checksum_kernel(&gpu)?, gpu.kernel("api/launch", "add")?);
        // Each recovery starts a new history, of objects that the old one had too.
        for kind in ["backlog", "list", "offset"] {
            let data = gpu.context.device_buffer::<u32>(1)?;
            let work = || {
                (0..100).try_for_each(|_| gpu.stream.launch(&add, 1, (&data, 1u32)))?;
                let arguments = faulting(&data, &[100]);
                if kind == "list" {
                    let mut recorder = gpu.context.recorder();
                    recorder.launch(&kernel, 1, arguments)?;
                    return gpu.context.queue()?.submit(&recorder.finish()?)?.wait();
                }
                let offset = [usize::from(kind == "offset")];
                gpu.stream
                    .launch(&kernel, Grid::from(1).with_offset(offset), arguments)?;
                (0..100).try_for_each(|_| gpu.stream.launch(&add, 1, (&data, 1u32)))?;
                gpu.stream.synchronize()
            };
            let file = capture_of(&device_lost(work()));
            assert!(!assert_repeats(&file, &[]).contains("left out"), "{kind}");
            assert_c_program(&file, &[], 1, &["command 102: ", LOST]);
            gpu.runtime.recover()?;
            // This returns the failure once more if the recovery dropped the stream's work.
            let _ = gpu.stream.synchronize();
        }
        Ok(())
    });
}

#[test]
fn no_byte_of_a_buffer_is_captured_unless_asked_for_and_the_replay_says_so() {
    with_folder(NO_CONTENTS, |folder| {
        const SECRET: [u8; 4] = *b"K3y!";
        let secret = u32::from_ne_bytes(SECRET);
        let gpu = start(Mode::Isolated, folder)?;
        let (
            Gpu {
                context, stream, ..
            },
            kernel,
        ) = (&gpu, checksum_kernel(&gpu)?);
        let (data, large) = (
            stream.upload(&[secret; 8])?,
            stream.upload(&vec![secret; 1 << 20])?,
        );
        stream.copy(&large.slice(..1)?, &data.slice(..1)?)?;
        stream.fill(&data.slice(1..2)?, secret)?;
        stream.write_with(&data.slice(2..3)?, move |_, part| {
            part.fill(secret);
            Ok(())
        })?;
        let (host, shared) = (
            context.host_buffer::<u32>(1)?,
            context.shared_buffer::<u32>(1)?,
        );
        (host.write()?[0], shared.write()?[0]) = (secret, secret);
        stream.copy(&host, &data.slice(3..4)?)?;
        stream.copy(&shared, &data.slice(4..5)?)?;
        let mut recorder = context.recorder();
        recorder.write(&data.slice(5..)?, &[secret; 3])?;
        context.queue()?.submit(&recorder.finish()?)?.wait()?;
        let counts = stream.upload(&[1u32; 3])?;
        let launched = stream.launch_indirect(&kernel, &counts, 1, faulting(&data, &[secret; 8]));
        let file = capture_of(&device_lost(launched.and_then(|()| stream.synchronize())));

        assert!(!fs::read(&file).unwrap().windows(4).any(|it| it == SECRET));
        let texts = [
            "contents       none",
            "including the group counts of an indirect launch",
            "ZE_SAFE_CAPTURE_CONTENTS=1",
            "not reproduced: the replay did not fail, possibly because of what the capture leaves out",
        ];
        replay(&file, &[], &[]).expect(1, &texts);
        assert_c_program(&file, &[], 0, &[texts[1], "nothing failed"]);
        Ok(())
    });
}

#[test]
fn uploads_outlast_their_commands_but_a_kernels_results_are_reported_missing() {
    with_folder(CONTENTS, |folder| {
        for is_computed in [false, true] {
            let gpu = start(Mode::Isolated, folder)?;
            let uploaded = gpu.stream.upload(&Vec::from_iter(0..1u32 << 17))?;
            let (data, other) = (gpu.stream.upload(&[0u32; 8])?, gpu.stream.upload(&[0u32])?);
            gpu.stream
                .copy(&uploaded.slice(100_000..100_004)?, &data.slice(..4)?)?;
            gpu.stream.fill(&data.slice(4..)?, 0x0102_0304)?;
            if is_computed {
                gpu.stream.launch(
                    &gpu.kernel("api/launch", "add")?,
                    2,
                    (&data.slice(..2)?, 1u32),
                )?;
            }
            gpu.stream.synchronize()?;
            (0..1024).try_for_each(|it| gpu.stream.fill(&other, it))?;
            let file = capture_of(&fault_on(&gpu, &data)?);
            let dropped = "earlier commands are left out; a capture keeps 1024";
            match is_computed {
                true => replay(&file, &[], &[]).expect(
                    1,
                    &[dropped, "8 bytes that the commands may read in 1 buffer"],
                ),
                false => replay(&file, &[], &[]).expect(0, &[dropped, "reproduced: "]),
            };
        }
        Ok(())
    });
}

#[test]
fn a_crash_or_a_hang_is_told_apart_from_other_failures() {
    with_folder(NO_CONTENTS, |folder| {
        if !needs_the_cpu_device() {
            return Ok(());
        }
        let faults = |rule| [("ZE_CPU_FAULTS", rule)];
        let fail = |rule| -> Result<Error> {
            let builder = builder(folder).env("ZE_CPU_FAULTS", rule);
            let limit = (rule == "kernel:add=hang").then_some(Duration::from_millis(1500));
            let gpu = Gpu::of(builder.wait_timeout(limit).spawn()?)?;
            let data = gpu.context.device_buffer::<u32>(1)?;
            let launched = gpu
                .kernel("api/launch", "add")
                .and_then(|add| gpu.stream.launch(&add, 1, (&data, 1u32)));
            Ok(launched
                .and_then(|()| gpu.stream.synchronize())
                .unwrap_err())
        };
        for rule in ["zeKernelCreate=bus", "kernel:add=hang"] {
            assert_repeats(&capture_of(&fail(rule)?), &faults(rule));
        }
        let crash = "zeCommandListAppendLaunchKernel=segv";
        let file = capture_of(&fail(crash)?);
        assert_repeats(&file, &faults(crash));
        assert_c_program(
            &file,
            &faults(crash),
            -11,
            &["command 2: crashed with signal 11"],
        );
        for (rule, outcome) in [
            ("", "passed"),
            ("zeCommandListAppendLaunchKernel=abort", "different"),
            ("zeKernelSetGroupSize=segv", "different"),
            ("kernel:add=device_lost", "different"),
        ] {
            let report = replay(&file, &["--json"], &faults(rule))
                .expect(1, &[])
                .json();
            assert_eq!(report["outcome"], outcome, "{rule}");
        }
        Ok(())
    });
}

#[test]
fn a_backlog_beyond_the_limit_is_cut_and_says_that_it_may_lack_the_failure() {
    with_folder(NO_CONTENTS, |folder| {
        if !needs_the_cpu_device() {
            return Ok(());
        }
        let gpu = start(Mode::InProcess, folder)?;
        let (data, add) = (
            gpu.context.device_buffer::<u32>(1)?,
            gpu.kernel("api/launch", "add")?,
        );
        let mut recorder = gpu.context.recorder();
        (0..1000).try_for_each(|_| recorder.launch(&add, 1, (&data, 1u32)))?;
        let (list, other) = (recorder.finish()?, gpu.context.device_buffer::<u32>(1)?);
        // Nothing waits for this fill, so it is never known to have finished.
        let unwatched = gpu.context.stream()?;
        unwatched.fill(&other, 1)?;
        let queue = gpu.context.queue()?;
        (0..120).try_for_each(|_| queue.submit(&list).map(drop))?;
        let file = capture_of(&fault_on(&gpu, &data)?);
        let texts = ["may include the one that failed; a capture keeps 16 MiB of commands"];
        replay(&file, &["--emit-c"], &[]).expect(0, &texts);
        Ok(())
    });
}

#[test]
fn names_flags_and_labels_stay_text() {
    with_folder(NO_CONTENTS, |folder| {
        if !needs_the_cpu_device() {
            return Ok(());
        }
        const NAME: &str = "*/\"??/\n\\%n\x1b[1m7é??)";
        const FLAGS: &str = "-DX=\"*/ ??/\n#error \\";
        let mut spirv = kernel_file("api/checksum");
        while let Some(at) = (spirv.windows(20)).position(|it| it == b"fault_if_checksum_is") {
            spirv[at..][..20].copy_from_slice(NAME.as_bytes());
        }
        let gpu = start(Mode::Isolated, folder)?;
        let module = gpu
            .context
            .module_builder(&Spirv::parse(&spirv)?)
            .flags(FLAGS)
            .build()?;
        let data = gpu.context.device_buffer::<u32>(1)?;
        gpu.stream.set_label("*/ ??/ %s");
        let launched = gpu
            .stream
            .launch(&module.kernel(NAME)?, 1, faulting(&data, &[0]));
        let file = capture_of(&device_lost(
            launched.and_then(|()| gpu.stream.synchronize()),
        ));

        let forced = [("CLICOLOR_FORCE", "1")];
        replay(&file, &[], &forced).expect(0, &["\\%n\\u{1b}[1m7é??)"]);
        // The program gets as far as the fault only if the kernel's name is intact.
        let texts = ["-DX=\"*/ ??/\n", "#error \\\n", "\"*/ ??/ %s\"", LOST];
        assert_c_program(&file, &[], 1, &texts);
        Ok(())
    });
}
