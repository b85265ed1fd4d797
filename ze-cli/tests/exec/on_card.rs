//! `program.c` under `ze exec`, with Intel's loaders and drivers on the virtual card.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs};

use libc::{SIGABRT, SIGBUS, SIGKILL, SIGSEGV, SIGTERM};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use ze_safe::__private::capture::Capture;
use ze_workspace::skip;

use crate::{Outcome, ZE, exec};

const SAXPY: &str = "start build saxpy.spv kernel saxpy";
const SMALL_BAR: [(&str, &str); 2] = [("ZE_CARD_BAR_MIB", "256"), ("ZE_CARD_REPORT_BAR", "0")];
const WORKAROUND: &str = "NEOReadDebugKeys=1 ExperimentalCopyThroughLock=0";

/// Ends a test, which then says that it was skipped, unless it runs on one of these cards.
macro_rules! needs_card {
    () => {
        needs_card!("a770", "b580", "old")
    };
    ($($name:literal),*) => {
        if ![$($name),*].contains(&&*card()) {
            let names = [$($name),*].join("|");
            skip(&format!("it needs `cargo xtask with-card {names}`"));
            return;
        }
    };
}

fn card() -> String {
    env::var("ZE_CARD").unwrap_or_default()
}

fn in_package(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Compiles `program.c` once.
fn program() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("program-{}", card()));
        let unfinished = path.with_extension(process::id().to_string());
        let mut compiler = Command::new("cc");
        compiler
            .args(["-Wall", "-Werror", "-pthread", "-isystem"])
            .arg(env::var_os("ZE_TEST_HEADERS").unwrap())
            .arg(in_package("tests/exec/program.c"))
            .arg(env::var_os("ZE_TEST_LOADER").unwrap())
            .arg("-o")
            .arg(&unfinished);
        Outcome::of(&mut compiler).exited(0);
        fs::rename(unfinished, &path).unwrap();
        path
    })
}

/// The arguments for `program.c`, with the full path of each module.
fn arguments(steps: &str) -> impl Iterator<Item = OsString> {
    steps
        .split_whitespace()
        .map(|word| match word.ends_with(".spv") {
            true => in_package("../kernels").join(word).into(),
            false => word.into(),
        })
}

/// A command that runs these steps under `ze exec`. `before` has options, or a program to put first.
fn watched(before: &[&str], steps: &str) -> Command {
    let mut command = exec(["--report", "report.json"].iter().chain(before));
    command.arg(program()).args(arguments(steps));
    // Each command gets a kernel log of its own. The validation layer would read a bad pointer first.
    let log = format!("exec-{}", fastrand::u64(..));
    command
        .env("ZE_CARD_LOG", log)
        .env_remove("ZE_ENABLE_VALIDATION_LAYER");
    command
}

fn run(steps: &str) -> Outcome {
    Outcome::of(&mut watched(&[], steps))
}

/// Runs a command until `ze` warns about `call`, and then acts. The outcome has what follows that line.
fn after_time_out(mut command: Command, call: &str, act: impl FnOnce(&mut Child)) -> Outcome {
    let folder = TempDir::new().unwrap();
    command.stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut ze = command.current_dir(&folder).spawn().unwrap();
    let stderr = BufReader::new(ze.stderr.take().unwrap());
    let mut lines = stderr.lines().map(Result::unwrap);
    let warning = format!("warning: the GPU driver hung for 200ms in {call}");
    assert!(lines.any(|it| it == warning));
    act(&mut ze);
    let stderr = Vec::from_iter(lines).join("\n");
    let status = ze.wait().unwrap();
    let report = fs::read(folder.path().join("report.json")).unwrap();
    Outcome {
        status,
        stdout: String::new(),
        stderr,
        report: serde_json::from_slice(&report).unwrap(),
    }
}

/// The rule of the first diagnosis, whatever the kind of error.
fn rule(outcome: &Outcome) -> &Value {
    let error = outcome.failure()["error"].as_object().unwrap();
    &error.values().next().unwrap()["diagnoses"][0]["rule"]
}

/// The module that crashes this card's compiler.
fn odd_width() -> &'static str {
    match &*card() {
        "old" => "odd-width-bitcount.spv",
        _ => "odd-width-divide.spv",
    }
}

/// The CPU device as a driver. Cargo leaves it beside the tests.
fn cpu_driver() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libze_cpu.so")
}

/// The variables that run `program.c` on the CPU device.
fn on_cpu() -> [(&'static str, OsString); 3] {
    [
        ("ZE_ENABLE_ALT_DRIVERS", cpu_driver().into()),
        ("ZE_CPU_DEVICE_TYPE", "gpu".into()),
        ("ZE_CPU_EXIT_LEAKS", "0".into()),
    ]
}

#[test]
fn a_bus_error_names_the_small_bar_and_is_not_retried_unasked() {
    needs_card!("a770");
    let outcome = Outcome::of(watched(&[], "start copy").envs(SMALL_BAR)).killed(SIGBUS);
    assert_eq!(rule(&outcome), "small-bar");
    assert_eq!(outcome.report["runs"].as_array().unwrap().len(), 1);
    outcome.says(&[
        "error: the GPU driver crashed with SIGBUS in zeCommandListAppendMemoryCopy",
        "at:     libze_intel_gpu.so",
        "likely: the PCI BAR of the card at 0000:03:00.0 is only 256 MiB",
        "help:   `ze exec --retry` would run the program again",
    ]);
}

#[test]
fn a_retry_finishes_with_the_workaround_for_a_small_bar() {
    needs_card!("a770");
    let outcome = Outcome::of(watched(&["--retry"], "start copy").envs(SMALL_BAR)).exited(0);
    assert_eq!(outcome.stdout, "copied 42\n");

    // The report has every field of the first version of its format.
    fn has_fields(report: &Value, fixture: &Value) -> bool {
        match fixture {
            Value::Object(fields) => fields
                .iter()
                .all(|(name, old)| report.get(name).is_some_and(|new| has_fields(new, old))),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .all(|(index, old)| has_fields(&report[index], old)),
            Value::String(text) if text == "…" => report.is_string() || report.is_number(),
            _ => report == fixture,
        }
    }
    let fixture = serde_json::from_str(include_str!("report-v1.json")).unwrap();
    assert!(
        has_fields(&outcome.report, &fixture),
        "{:#}",
        outcome.report
    );
    outcome.says(&[
        "crashed with SIGBUS",
        &format!("the program runs with {WORKAROUND}"),
    ]);
}

#[test]
fn a_retry_leaves_the_users_own_settings_alone() {
    needs_card!("a770");
    for (name, value) in [("ZE_SAFE_WORKAROUNDS", "off"), ("NEOReadDebugKeys", "0")] {
        let outcome = Outcome::of(
            watched(&["--retry"], "start copy")
                .envs(SMALL_BAR)
                .env(name, value),
        );
        assert_eq!(
            outcome.killed(SIGBUS).report["runs"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
    }
}

/// The failure is predicted only for drivers before 25.44, of which the tests have no package. So
/// the diagnosis looks at a machine that has the card's small BAR and a driver of that age.
#[test]
fn a_small_bar_is_worked_around_ahead_of_time() {
    needs_card!("a770");
    let root = TempDir::new().unwrap();
    let (gpu, libraries) = (
        root.path().join("sys/bus/pci/devices/0000:03:00.0"),
        root.path().join("usr/lib"),
    );
    let resource = "0x0 0x0 0x0\n0x0 0x0 0x0\n0x4000000000 0x400fffffff 0x14220c\n";
    fs::create_dir_all(&gpu).unwrap();
    for (name, text) in [
        ("class", "0x030000"),
        ("vendor", "0x8086"),
        ("device", "0x56a0"),
        ("resource", resource),
    ] {
        fs::write(gpu.join(name), text).unwrap();
    }
    let driver = "libze_intel_gpu.so.1.3.29138";
    fs::create_dir_all(&libraries).unwrap();
    fs::write(libraries.join(driver), "").unwrap();
    std::os::unix::fs::symlink(driver, libraries.join("libze_intel_gpu.so.1")).unwrap();

    let mut command = watched(&[], "start copy");
    let outcome =
        Outcome::of(command.envs(SMALL_BAR).env("ZE_SAFE_SYSROOT", root.path())).exited(0);
    assert_eq!(outcome.stdout, "copied 42\n");
    assert_eq!(outcome.report["runs"][0]["failures"], json!([]));
    outcome.says(&[
        &format!("warning: the program runs with {WORKAROUND}"),
        "drivers before 25.44",
    ]);
}

#[test]
fn a_bad_pnext_names_the_call_the_mistake_and_the_caller() {
    needs_card!();
    let outcome = run("start bad-pnext");
    if card() == "old" {
        outcome.exited(0).printed_only("");
        return;
    }
    assert_eq!(rule(&outcome), "bad-pnext");
    outcome.killed(SIGSEGV).says(&[
        "error: the GPU driver crashed with SIGSEGV in zeEventPoolCreate",
        "stack:  libze_intel_gpu.so",
        " in new_event_pool\n",
        " in main\n",
        "help:   zero every descriptor and set its `stype`\n",
    ]);
}

/// The last step is what SYCL does: it aborts outside any driver call.
#[test]
fn a_gpu_hang_names_the_reset_and_the_kernel_however_the_program_ends() {
    needs_card!();
    for ending in ["", "fail", "abort"] {
        let steps = format!("{SAXPY} launch wait-for-log try-wait try-kernel other {ending}");
        let outcome = Outcome::of(watched(&[], &steps).env("ZE_CARD_HANG", "saxpy"));
        assert_eq!(rule(&outcome), "gpu-hang");
        let outcome = outcome.says(&[
            "error: the device was lost in zeEventHostSynchronize",
            "dmesg:",
            "last:   launches of `saxpy`",
            "first:  zeEventHostSynchronize failed with ZE_RESULT_ERROR_DEVICE_LOST",
            "likely: the GPU at 0000:03:00.0 hung, and the kernel reset it",
        ]);
        match ending {
            "abort" => outcome.killed(SIGABRT),
            _ => outcome.exited(i32::from(ending == "fail")),
        };
    }
}

#[test]
fn a_wait_or_a_poll_that_never_ends_times_out() {
    needs_card!();
    for (step, call) in [
        ("wait", "zeEventHostSynchronize"),
        ("poll", "zeEventQueryStatus"),
    ] {
        let mut command = watched(&["--timeout=0.2"], &format!("{SAXPY} launch {step}"));
        command
            .env("ZE_CARD_SLOW", "saxpy=100000000")
            .env("ZE_CARD_REQUEST_TIMEOUT_MS", "0");
        let outcome = after_time_out(command, call, |ze| {
            kill_process(Pid::from_child(ze), Signal::TERM).unwrap();
        });
        assert_eq!(rule(&outcome), "endless-kernel");
        let texts = ["which is still running", "raise `--timeout`", "--kill"];
        outcome.killed(SIGTERM).says(&texts);
    }
}

#[test]
fn a_call_that_never_returns_times_out() {
    needs_card!();
    let mut command = watched(&["--timeout=0.5", "--kill"], "start");
    command
        .env("ZE_ENABLE_ALT_DRIVERS", cpu_driver())
        .env("ZE_CPU_FAULTS", "zeInit=hang");
    let outcome = Outcome::of(&mut command).killed(SIGKILL);
    outcome.says(&[
        "the GPU driver hung for 500ms in ze",
        "which `ze` has killed",
    ]);
}

#[test]
fn a_program_that_does_other_things_after_a_poll_has_not_hung() {
    needs_card!();
    let mut command = watched(&["--timeout=0.5"], "start event poll-once sleep");
    let outcome = Outcome::of(&mut command).exited(0);
    assert!(!outcome.stderr.contains("zeEventQueryStatus"));
}

#[test]
fn a_process_that_goes_on_after_a_time_out_has_not_failed() {
    needs_card!();
    let command = watched(&["--timeout=0.2"], "start event signal-at-eof wait");
    let outcome = after_time_out(command, "zeEventHostSynchronize", |ze| ze.stdin = None);
    assert_eq!(outcome.exited(0).report["runs"][0]["failures"], json!([]));
}

#[test]
fn a_handler_that_ends_the_program_during_a_driver_call_is_not_blamed_on_the_driver() {
    needs_card!();
    let (exits, aborts) = (
        run("start event exit-on-alarm wait"),
        run("start event abort-on-alarm wait"),
    );
    exits.exited(0).printed_only("");
    aborts.killed(SIGABRT).printed_only("");
}

#[test]
fn an_exit_or_an_abort_of_the_drivers_own_is_reported() {
    needs_card!();
    for (fault, text) in [("exit:3", "exited with status 3"), ("abort", "SIGABRT")] {
        let mut command = watched(&[], "start");
        command.env("ZE_CPU_FAULTS", format!("zeContextCreate={fault}"));
        Outcome::of(command.envs(on_cpu())).says(&[text, " in zeContextCreate"]);
    }
}

#[test]
fn a_program_that_uses_this_library_keeps_its_cached_modules() {
    needs_card!();
    let cache = TempDir::new().unwrap();
    let build = |before: &[&str]| {
        let mut command = Command::new(ZE);
        command.args(before).args(arguments("build saxpy.spv"));
        Outcome::of(command.env("ZE_SAFE_CACHE", cache.path())).exited(0);
        let found = Outcome::of(Command::new("find").arg(cache.path()).args(["-type", "f"]));
        found.stdout.lines().count()
    };
    let alone = build(&[]);
    assert_ne!(alone, 0);
    assert_eq!(build(&["exec", ZE]), alone);
}

#[test]
fn a_compiler_crash_names_the_odd_width_and_ends_as_it_does_without_ze() {
    needs_card!();
    let steps = format!("start build {}", odd_width());
    let outcome = run(&steps);
    assert_eq!(rule(&outcome), "odd-width");
    // The current compiler catches its own crash, unless it finds a handler for the signal.
    let alone = Outcome::of(Command::new(program()).args(arguments(&steps)));
    assert_eq!(
        outcome.status.to_string().replace(" (core dumped)", ""),
        alone.status.to_string().replace(" (core dumped)", "")
    );
    outcome.says(&[
        "the module with `narrow` for Intel",
        "\"-ze-opt-level=2\"",
        "24-bit integers",
    ]);
}

#[test]
fn a_failed_build_is_captured_for_a_replay_even_if_the_program_goes_on() {
    needs_card!();
    for step in ["build", "try-build"] {
        let folder = TempDir::new().unwrap();
        let option = format!("--capture={}", folder.path().display());
        let outcome = Outcome::of(&mut watched(
            &[&option],
            &format!("start {step} {}", odd_width()),
        ));
        let files = Vec::from_iter(fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path()));
        let [file] = &files[..] else {
            panic!("{files:?}")
        };
        if step == "build" {
            outcome.says(&[&format!("saved:  {}", file.display())]);
            let replay = Outcome::of(Command::new(ZE).arg("replay").arg(file));
            assert!(replay.exited(0).stdout.contains("in the same way"));
        }
    }
}

#[test]
fn a_capture_has_the_module_the_flags_and_the_constants_at_their_own_size() {
    needs_card!();
    let folder = TempDir::new().unwrap();
    let mut command = watched(&[], "start flags -g constant build driver/exports.spv");
    command
        .env("ZE_ENABLE_ALT_DRIVERS", cpu_driver())
        .env("ZE_CPU_DEVICE_TYPE", "gpu");
    command
        .env("ZE_CPU_FAULTS", "zeModuleCreate=segv")
        .env("ZE_SAFE_CAPTURE", folder.path());
    let outcome = Outcome::of(&mut command);
    let file = outcome.failure()["error"]["crashed"]["capture"]
        .as_str()
        .unwrap();
    let capture = Capture::parse(&fs::read(file).unwrap()).unwrap();
    let module = capture.modules.values().next().unwrap();
    let [source] = &module.sources[..] else {
        panic!("{module:?}")
    };
    assert_eq!((&*module.flags, &*source.constants), ("-g", &[(7, 3)][..]));
    let spirv = fs::read(in_package("../kernels/driver/exports.spv")).unwrap();
    assert_eq!(capture.data[source.spirv.clone()], spirv);
}

#[test]
fn a_missing_kernel_gets_the_nearest_names() {
    needs_card!();
    for reload in ["", "reload"] {
        let outcome = run(&format!(
            "start build selftest.spv {reload} kernel scaleadd"
        ));
        outcome.exited(1).says(&[
            "the module has no kernel `scaleadd`",
            "the nearest names are `scale_add`, `",
        ]);
    }
}

#[test]
fn a_kernel_that_the_build_dropped_is_told_from_a_mistyped_one() {
    needs_card!();
    let mut command = watched(&[], SAXPY);
    command
        .env("ZE_ENABLE_ALT_DRIVERS", cpu_driver())
        .env("ZE_CPU_DEVICE_TYPE", "gpu");
    let outcome = Outcome::of(command.env("ZE_CPU_FAULTS", "kernel:saxpy=drop")).exited(1);
    outcome.says(&["no kernel `saxpy`", "the driver's build dropped it"]);
}

#[test]
fn a_card_that_the_driver_refuses_is_explained() {
    needs_card!("b580");
    let outcome = Outcome::of(watched(&[], "start").envs(SMALL_BAR)).exited(1);
    assert_eq!(rule(&outcome), "small-bar-refused");
}

#[test]
fn a_healthy_program_prints_nothing_extra_though_it_takes_faults_and_errors() {
    needs_card!();
    for steps in [
        format!("{SAXPY} launch wait print"),
        format!("handle-faults {SAXPY} launch take-faults wait print"),
        format!("{SAXPY} launch wait print try-kernel missing"),
    ] {
        run(&steps).exited(0).printed_only("result 15\n");
    }
}

#[test]
fn a_failure_outside_the_driver_is_not_blamed_on_it() {
    needs_card!();
    for (steps, signal) in [
        ("start segfault", SIGSEGV),
        ("start abort", SIGABRT),
        ("start event wait-on-thread segfault", SIGSEGV),
        ("start event wait-on-thread drop-handlers segfault", SIGSEGV),
        // The driver's handler is on the stack when the program's own aborts.
        (
            &format!("handle-faults {SAXPY} launch take-faults wait segfault"),
            SIGABRT,
        ),
    ] {
        run(steps).killed(signal).printed_only("");
    }
    let handled = "start build saxpy.spv try-kernel missing kernel saxpy fail";
    run(handled).exited(1).printed_only("");
}

#[test]
fn a_crash_in_the_driver_is_reported_whatever_the_program_does_with_the_signal() {
    needs_card!();
    let crash = "the GPU driver crashed with SIGSEGV in zeDriverGetApiVersion";
    run("handle-faults start take-faults bad-pointer")
        .killed(SIGABRT)
        .says(&[crash, " in main\n"]);
    let unseen = "the process was killed by SIGSEGV in zeEventPoolCreate";
    if card() != "old" {
        run("start drop-handlers bad-pnext")
            .killed(SIGSEGV)
            .says(&[unseen]);
    }
}

#[test]
fn child_processes_are_covered() {
    needs_card!();
    let crash = "crashed with SIGSEGV in zeDriverGetApiVersion";
    let mut twice = watched(
        &["sh", "-c", r#""$@"; "$@"; exit 0"#, "sh"],
        "start bad-pointer",
    );
    Outcome::of(&mut twice).exited(0).says(&[crash, crash]);
    for steps in ["fork start bad-pointer", "start fork bad-pointer"] {
        run(steps).exited(0).says(&[crash]).failure();
    }
    let mut script = watched(
        &["sh", "-c", r#""$@" || exit 9"#, "sh"],
        "start build saxpy.spv kernel missing",
    );
    Outcome::of(&mut script)
        .exited(9)
        .says(&["no kernel `missing`"]);
}

#[test]
fn one_ze_exec_runs_under_another() {
    needs_card!();
    let mut command = watched(&[ZE, "exec"], &format!("{SAXPY} launch wait print"));
    Outcome::of(&mut command)
        .exited(0)
        .printed_only("result 15\n");
}

#[test]
fn the_users_drivers_and_layers_still_work() {
    needs_card!();
    let drivers = format!(
        "libze_intel_gpu.so.1,libmissing.so,{}",
        cpu_driver().display()
    );
    let variables = [
        ("ZE_ENABLE_ALT_DRIVERS", &*drivers),
        ("ZE_CPU_DEVICE_TYPE", "gpu"),
        ("ZE_CPU_EXIT_LEAKS", "0"),
    ];
    let steps = format!("{SAXPY} launch wait print devices");
    let alone = Outcome::of(
        Command::new(program())
            .args(arguments(&steps))
            .envs(variables),
    );
    assert!(alone.stdout.contains("Intel") && alone.stdout.contains("ze-cpu"));
    Outcome::of(watched(&[], &steps).envs(variables))
        .exited(0)
        .printed_only(&alone.stdout);
    let crash = Outcome::of(watched(&[], "start bad-pointer").envs(variables));
    assert_eq!(
        crash.failure()["error"]["crashed"]["call"],
        "zeDriverGetApiVersion"
    );

    let layers = [
        "ZE_ENABLE_VALIDATION_LAYER",
        "ZE_ENABLE_PARAMETER_VALIDATION",
        "ZE_ENABLE_TRACING_LAYER",
    ];
    let mut command = watched(&[], &format!("{SAXPY} launch wait print null-pointer"));
    let outcome = Outcome::of(command.envs(layers.map(|name| (name, "1")))).exited(1);
    assert_eq!(outcome.says(&["error 0x78000007"]).stdout, "result 15\n");
}
