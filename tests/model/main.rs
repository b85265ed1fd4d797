//! Random safe programs, whose results and errors must be those of a plain Rust model.
//!
//! Each case has a few threads, which share a context, its streams, queues and kernels, and one
//! buffer of counters. Everything else belongs to one thread, so a thread's model needs no
//! knowledge of the other threads.
//!
//! `ZE_TEST_SEED` sets the seed of the first case, and `ZE_MODEL_CASES` sets the number of cases.
//! `ZE_STRESS=full` raises the default number.

mod case;
mod memory;
mod program;
mod recovery;
mod work;

use std::fs;
use std::path::Path;

use ze_safe::{Profiler, Result, Runtime};
use ze_workspace::{
    CardCounts, Gpu, Mode, Process, alone, assert_live_objects, driver, eventually, executes,
    live_objects, on_card, scaled, seed, setting, test_driver,
};

use crate::case::Forgetting;

/// Returns the environment variables that make the driver, or the validation layer in front of it,
/// check for misuse and leaks.
///
/// The layer's `ZE_ENABLE_HANDLE_LIFETIME` is left off. It treats every immediate list as closed,
/// and so refuses every append. The CPU device checks the same handles.
fn checks(seed: &str, forgetting: Forgetting) -> Vec<(&'static str, &str)> {
    let finds_leaks = match forgetting {
        Forgetting::Never => "1",
        Forgetting::Sometimes => "0",
    };
    // Pacing leaves few backlogs to batch in programs like these, so half of the tests do without it.
    let time_limit = match forgetting {
        Forgetting::Never => "20000",
        Forgetting::Sometimes => "0",
    };
    vec![
        ("ZE_CARD_REQUEST_TIMEOUT_MS", time_limit),
        ("ZE_CPU_SEED", seed),
        ("ZE_CPU_STRICT", "1"),
        // A worker makes batches only for a GPU.
        ("ZE_CPU_DEVICE_TYPE", "gpu"),
        ("ZE_CPU_EXIT_LEAKS", finds_leaks),
        ("ZE_ENABLE_VALIDATION_LAYER", "1"),
        ("ZE_ENABLE_PARAMETER_VALIDATION", "1"),
        ("ZEL_ENABLE_BASIC_LEAK_CHECKER", finds_leaks),
    ]
}

fn run_cases(runtime: &Runtime, forgetting: Forgetting) {
    let counts_objects = test_driver() == "cpu" && forgetting == Forgetting::Never;
    let count = || live_objects(runtime).unwrap();
    let baseline = counts_objects.then(count);
    let cases = setting("ZE_MODEL_CASES").unwrap_or(scaled(12, 500) as u64);
    for seed in (seed()..).take(cases as usize) {
        // Profiled work takes other paths through the backend, which must give the same values.
        let profiler = (seed % 3 == 2).then(|| runtime.start_profile().unwrap());
        case::run(Gpu::of(runtime.clone()).unwrap(), seed, forgetting).unwrap();
        if let Some(profile) = profiler.filter(|_| executes()).map(Profiler::finish) {
            let is_complete = !profile.to_string().contains("could not be timed");
            assert!(is_complete && !profile.kernels().is_empty(), "{profile}");
        }
        if let Some(baseline) = &baseline {
            assert_live_objects(baseline, count);
        }
    }
    runtime.health().unwrap();
    assert!(ze_cpu::misuses().is_empty());
}

/// Counts this process's threads that have the name of one of the library's background threads.
fn background_threads() -> usize {
    const NAMES: [&str; 5] = [
        "ze-wait",
        "ze-profile",
        "ze-monitor",
        "ze-release",
        "ze-destroy",
    ];
    let threads = Process::this().threads().into_iter();
    let names = threads.map(|thread| thread.read("comm"));
    names.filter(|name| NAMES.contains(&name.trim())).count()
}

/// Starts the driver. In a worker, the CPU device lists its calls in `trace`.
fn start(mode: Mode, trace: &Path) -> Result<Gpu> {
    let worker = ze_isolate::Builder::new().driver(driver());
    match mode {
        Mode::InProcess => Gpu::new(mode),
        Mode::Isolated => Gpu::of(worker.env("ZE_CPU_TRACE", trace).spawn()?),
    }
}

fn assert_batches_were_made(gpu: &Gpu, trace: &Path) {
    let batches = match test_driver().as_str() {
        "cpu" => {
            let calls = fs::read_to_string(trace).unwrap();
            calls.matches("ImmediateAppendCommandLists").count() as u64
        }
        "a770" | "b580" if on_card() => CardCounts::of(&gpu.stream).unwrap().long_submissions,
        // Driver 22.43 has no batches, and a real card doesn't count them.
        _ => return,
    };
    println!("{batches} batches");
    assert!(batches > 0 || setting("ZE_MODEL_CASES").is_some());
}

fn check(mode: Mode, forgetting: Forgetting) {
    let output = alone(&checks(&seed().to_string(), forgetting), || {
        // Keep `gpu` and its stream alive during the cases. A stream that was being destroyed in
        // the background would make the initial count of live objects wrong.
        let trace = tempfile::NamedTempFile::new().unwrap();
        let gpu = start(mode, trace.path()).unwrap();
        let runtime = gpu.runtime.clone();
        run_cases(&runtime, forgetting);
        if mode == Mode::Isolated && forgetting == Forgetting::Sometimes {
            assert_batches_were_made(&gpu, trace.path());
        }
        drop(gpu);
        if forgetting == Forgetting::Never {
            // Wait for the shutdown. Otherwise the loader would count objects that are about to be
            // destroyed as leaks.
            runtime.shutdown().unwrap();
        }
        // Intel's driver starts up to two lasting threads on demand, for direct submission and for
        // its cache of allocations. Each inherits the name of the thread that made the call.
        let inherited = if test_driver() == "cpu" { 0 } else { 2 };
        assert!(eventually(|| background_threads() <= inherited));
    });
    // The loader's leak checker doesn't fail the process, so its output has to be checked.
    assert!(!output.unwrap_or_default().contains("LEAK ="));
}

#[test]
fn programs_match_the_model_and_leak_nothing_in_process() {
    check(Mode::InProcess, Forgetting::Never);
}

#[test]
fn programs_match_the_model_and_leak_nothing_isolated() {
    check(Mode::Isolated, Forgetting::Never);
}

#[test]
fn programs_that_forget_match_the_model_in_process() {
    check(Mode::InProcess, Forgetting::Sometimes);
}

#[test]
fn programs_that_forget_match_the_model_isolated() {
    check(Mode::Isolated, Forgetting::Sometimes);
}
