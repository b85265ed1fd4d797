//! Random programs that save contents, while their worker is killed at random points.
//!
//! Several programs take turns on one runtime. After each recovery, every cell of every buffer must
//! have the model's value, or be lost exactly where the model says so.

mod cells;
mod growing;
mod program;
mod saving;
mod waiting;

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use ze_safe::{Error, Result, Runtime};
use ze_workspace::{Gpu, Words, driver, executes, scaled, seed, setting, skip};

use program::Program;

const PROGRAMS_IN_A_CASE: usize = 8;
const STEPS_IN_A_PROGRAM: usize = 40;

/// Kills the worker that was running when this was made, and never a later one.
struct Killer(Option<OwnedFd>);

impl Killer {
    fn new(runtime: &Runtime) -> Self {
        let pid = Pid::from_raw(runtime.worker_id().unwrap().cast_signed()).unwrap();
        let process = pidfd_open(pid, PidfdFlags::empty()).ok();
        Self(process.filter(|_| runtime.health().is_ok()))
    }

    fn kill(&self) {
        // The worker may have died already.
        let _ = (self.0.as_ref()).map(|it| pidfd_send_signal(it, Signal::KILL));
    }
}

/// Kills the worker, and returns the error once the runtime has noticed.
fn crash(runtime: &Runtime) -> Error {
    Killer::new(runtime).kill();
    loop {
        match runtime.health() {
            Ok(()) => thread::sleep(Duration::from_micros(100)),
            Err(error) => return error,
        }
    }
}

/// Starts a runtime in which some workers crash by themselves, often during a recovery.
fn spawn() -> Runtime {
    let next_seed = AtomicU64::new(seed());
    let builder = ze_isolate::Builder::new()
        .driver(driver())
        .env("ZE_CPU_STRICT", "1")
        .restart_limit(u32::MAX, Duration::from_secs(1));
    let builder = builder.on_start(move |worker| {
        let mut rng = Rng::with_seed(next_seed.fetch_add(1, Ordering::Relaxed));
        if worker.failures() > 0 && !worker.is_for_builds() && rng.u8(..4) == 0 {
            let fault = ["exit", "device_lost"][rng.usize(..2)];
            let copy = rng.u32(1..100);
            let faults = format!("zeCommandListAppendMemoryCopy#{copy}={fault}");
            worker.env("ZE_CPU_FAULTS", faults);
        }
    });
    builder.spawn().unwrap()
}

/// Recovers, and compares every buffer with its model. That is repeated if the new worker dies too.
fn recover_and_check(runtime: &Runtime, programs: &mut [Program]) {
    let mut check = || {
        runtime.recover()?;
        programs.iter_mut().try_for_each(Program::check_recovery)?;
        let has_failures = !runtime.failed_reloads().is_empty();
        assert!(has_failures || !programs.iter().any(Program::has_lost_reload));
        Ok::<_, Error>(())
    };
    while let Err(error) = check() {
        assert!(error.needs_recovery(), "{error}");
    }
}

fn run_case(gpu: &Gpu, words: &Words, seed: u64) {
    println!("case {seed}");
    let (runtime, mut rng) = (&gpu.runtime, Rng::with_seed(seed));
    // A profile continues across the recoveries, and must change none of their results.
    let _profiler = (seed % 2 == 1).then(|| runtime.start_profile());
    let mut programs = Vec::new();
    while programs.len() < PROGRAMS_IN_A_CASE {
        match Program::new(&gpu.context, words, rng.fork()) {
            Ok(program) => programs.push(program),
            Err(_) => recover_and_check(runtime, &mut programs),
        }
    }
    let mut delayed_kill: Option<JoinHandle<()>> = None;
    for step in (0..PROGRAMS_IN_A_CASE * STEPS_IN_A_PROGRAM).rev() {
        if delayed_kill.is_none() && rng.u8(..200) == 0 {
            let (killer, delay) = (Killer::new(runtime), Duration::from_micros(rng.u64(..2000)));
            delayed_kill = Some(thread::spawn(move || {
                thread::sleep(delay);
                killer.kill();
            }));
        }
        let result: Result<()> = match step {
            0 => Err(crash(runtime)),
            _ => programs[step % PROGRAMS_IN_A_CASE].step(),
        };
        if let Err(error) = result {
            assert!(error.needs_recovery(), "{error}");
            delayed_kill.take().map(JoinHandle::join);
            recover_and_check(runtime, &mut programs);
        }
    }
}

#[test]
fn programs_get_exactly_their_saved_contents_back() {
    if !executes() {
        return skip("this driver executes nothing, so there are no contents to compare");
    }
    let gpu = Gpu::of(spawn()).unwrap();
    let words = Words::new(&gpu).unwrap();
    let cases = setting("ZE_MODEL_CASES").unwrap_or(scaled(4, 2500) as u64);
    for seed in (seed()..).take(cases as usize) {
        run_case(&gpu, &words, seed);
    }
    let (programs, restarts) = (cases * PROGRAMS_IN_A_CASE as u64, gpu.runtime.restarts());
    println!("{programs} programs matched the model, through {restarts} restarts");
}
