//! Runs a multi-threaded workload while injecting every kind of fault at random. `cargo xtask
//! chaos` runs the same test for longer, on the CPU device or on a virtual card.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use ze_isolate::Start;
use ze_safe::{Cause, CrashReport, DriverChoice, Error};
use ze_workspace::{Mode, alone, eventually, on_card, scaled, seed, setting, signal_of};

use crate::support::process::{Child, ResourceUsage, UsageChange, children};
use crate::support::{Retry, builder, start, with_timeouts, with_workload_threads};

const THREADS: usize = 4;
/// The time-out is short because every injected hang lasts this long. If a healthy worker exceeds
/// it on a busy machine, that just counts as one more fault.
const TIMEOUT: Duration = Duration::from_millis(500);
/// Intel's driver is slower to start, and release 22.43 takes over a second to notice a reset.
const CARD_TIMEOUT: Duration = Duration::from_secs(5);
const CARD_BUILD_TIMEOUT: Duration = Duration::from_secs(20);
/// Turns off glibc's per-thread cache of freed memory, which `mallinfo2` counts as allocated.
const NO_MALLOC_CACHE: (&str, &str) = ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
/// How much the heap may grow. A leak of 8 bytes for each fault exceeds this within 10,000 faults.
const HEAP_SLACK_KIB: usize = 64;
/// How much resident memory may grow. The allocator keeps freed memory in an arena for each thread.
const RESIDENT_SLACK_KIB: usize = 16 << 10;

/// The faults that end a worker at once. Hangs are chosen separately, and rarely, because they are
/// slow.
const FATAL_FAULTS: [&str; 8] = [
    "segv",
    "bus",
    "ill",
    "fpe",
    "overflow",
    "abort",
    "exit",
    "device_lost",
];
/// Rules that make some driver calls return an error code or run slowly.
const NONFATAL_FAULTS: [&str; 6] = [
    "zeMemAllocDevice@0.1=out_of_device_memory",
    "zeMemAllocHost@0.1=out_of_host_memory",
    "zeCommandListAppendLaunchKernel@0.03=unknown",
    "zeCommandListAppendMemoryCopy@0.03=unknown",
    "zeCommandListAppendWaitOnEvents@0.03=unknown",
    "*@0.01=delay:1",
];

/// Chooses each worker's faults.
struct FaultPlan {
    rng: Mutex<Rng>,
    is_on: AtomicBool,
    /// How many workers have crashed, hung or lost their device.
    faults: AtomicU32,
}

impl FaultPlan {
    /// Sets the faults of a worker that is about to start.
    fn choose_faults(&self, start: &mut Start) {
        self.faults.fetch_max(start.failures(), Relaxed);
        let mut rng = self.rng.lock().unwrap();
        if !self.is_on.load(Relaxed) || (start.is_for_builds() && rng.bool()) {
            return;
        }
        if on_card() {
            // The GPU hangs at this launch, and Linux then resets it.
            let kernel = rng.choice(["mix_in", "stir", "count_each"]).unwrap();
            start.env("ZE_CARD_HANG", format!("{kernel}#{}", rng.u32(1..40)));
            start.env("ZE_CARD_RESET_MS", rng.u32(1..20).to_string());
            return;
        }
        let kind = match rng.u16(..1000) {
            0 => "hang",
            _ => rng.choice(FATAL_FAULTS).unwrap(),
        };
        // Choose the failing call so that many workers die during start-up or recovery, and a few
        // survive for many rounds.
        let calls = match start.is_for_builds() {
            true => 60,
            false if rng.u8(..16) == 0 => 4000,
            false => 250 << rng.u8(..3),
        };
        let mut rules = match rng.u8(..8) {
            0 if !start.is_for_builds() => format!("kernel:mix_in#{}={kind}", rng.u32(1..20)),
            _ => format!("*#{}={kind}", rng.u32(1..calls)),
        };
        if rng.u8(..4) == 0 {
            let fault = rng.choice(NONFATAL_FAULTS).unwrap();
            rules += &format!(",{fault},seed={}", rng.u32(..));
        }
        start.env("ZE_CPU_FAULTS", rules);
    }
}

/// Picks a worker at random, and kills it, pauses it briefly, or stops it permanently.
fn signal_random_worker(rng: &mut Rng) {
    let Some(worker) = rng.choice(children()).and_then(Child::open) else {
        return;
    };
    match rng.u8(..200) {
        0 => worker.signal(Signal::STOP),
        1..80 => {
            worker.signal(Signal::STOP);
            sleep(Duration::from_micros(rng.u64(..5000)));
            worker.signal(Signal::CONT)
        }
        _ => worker.signal(Signal::KILL),
    };
}

/// Panics unless one of the injected faults explains this error.
fn check_error(error: &Error) {
    let explained = match error {
        Error::Crashed(report) | Error::Hung(report) | Error::DeviceLost(report) => {
            let is_injected = match &report.cause {
                Cause::DeviceLost { detail, .. } => {
                    !detail.contains("kernel") || detail.contains("injected")
                }
                Cause::Panic { .. } | Cause::Corrupt { .. } | Cause::Unknown => false,
                _ => true,
            };
            is_injected && !report.stderr.contains("misuse")
        }
        // Match on the call and the error code. The driver's own description of the error is
        // unreliable here, because the call that fetches it may have a fault too.
        Error::OutOfMemory { .. } | Error::Driver { .. } => NONFATAL_FAULTS.iter().any(|rule| {
            let (call, _) = rule.split_once('@').unwrap();
            let (_, code) = rule.split_once('=').unwrap();
            let fault = format!("{call} failed with ZE_RESULT_ERROR_{}", code.to_uppercase());
            error.to_string().contains(&fault)
        }),
        _ => false,
    };
    assert!(explained, "{error}\n{:#?}", error.report());
}

/// Panics unless a kill, a stop or a staged reset explains this error of Intel's driver.
fn check_card_error(error: &Error) {
    let explained = error.report().is_some_and(|report| {
        let is_injected = match report.cause {
            Cause::DeviceLost { .. } | Cause::Hang { .. } | Cause::OutOfMemory => true,
            _ => signal_of(report) == Some("SIGKILL"),
        };
        is_injected && !report.stderr.contains("ze-card: GPU fault")
    });
    assert!(explained, "{error}\n{:#?}", error.report());
}

/// Counts the lost devices that the workload is told of. Several threads get each report.
#[derive(Default)]
struct LostDevices {
    count: usize,
    recent: VecDeque<Weak<CrashReport>>,
}

impl LostDevices {
    fn note(&mut self, error: &Error) {
        if let Error::DeviceLost(report) = error
            && let report = Arc::downgrade(report)
            && !self.recent.iter().any(|it| it.ptr_eq(&report))
        {
            self.count += 1;
            self.recent.truncate(7);
            self.recent.push_front(report);
        }
    }
}

/// Replaces the worker with a fresh one, and measures resource usage once it has stopped changing.
fn idle_usage(retry: Retry<'_>) -> ResourceUsage {
    if let Some(worker) = Child::open(retry.runtime.worker_id().unwrap()) {
        worker.signal(Signal::KILL);
    }
    assert!(eventually(|| retry.runtime.health().is_err()));
    retry.recover();
    let is_steady = || {
        let before = ResourceUsage::now();
        sleep(Duration::from_millis(200));
        before.children == 1 && before.counts() == ResourceUsage::now().counts()
    };
    assert!(eventually(is_steady), "{:?}", ResourceUsage::now());
    ResourceUsage::now()
}

fn run() {
    let (wanted, mut rng) = (
        setting("ZE_CHAOS_FAULTS").unwrap_or(100) as u32,
        Rng::with_seed(seed()),
    );
    let plan = Arc::new(FaultPlan {
        rng: rng.fork().into(),
        is_on: false.into(),
        faults: 0.into(),
    });
    let hook = Arc::clone(&plan);
    let builder = builder()
        .env(NO_MALLOC_CACHE.0, "")
        .on_start(move |start| hook.choose_faults(start));
    let (builder, check, longest_pause_ms): (_, fn(&Error), _) = match on_card() {
        false => (with_timeouts(builder, TIMEOUT), check_error, 100),
        true => {
            let builder = with_timeouts(builder.driver(DriverChoice::System), CARD_TIMEOUT);
            (
                builder.build_timeout(CARD_BUILD_TIMEOUT),
                check_card_error,
                1500,
            )
        }
    };
    let start = |_| match builder.spawn() {
        Err(Error::Hung(_)) => None,
        started => Some(started.unwrap()),
    };
    let runtime = &(0..10).find_map(start).unwrap();
    let lost_devices = Mutex::new(LostDevices::default());
    let retry = Retry {
        runtime,
        check_error: &|error| {
            check(error);
            lost_devices.lock().unwrap().note(error);
        },
    };

    let faults = || plan.faults.load(Relaxed);
    let mut inject_faults_until = |count: u32| {
        let rounds = with_workload_threads(retry, THREADS, &mut rng.fork(), |rounds| {
            plan.is_on.store(true, Relaxed);
            let mut last = (faults(), Instant::now());
            while faults() < count && rounds().is_some() {
                if faults() > last.0 {
                    last = (faults(), Instant::now());
                }
                assert!(
                    last.1.elapsed() < Duration::from_mins(1),
                    "no new worker has started for a minute"
                );
                sleep(Duration::from_millis(rng.u64(..longest_pause_ms)));
                signal_random_worker(&mut rng);
            }
            plan.is_on.store(false, Relaxed);
        });
        let usage = idle_usage(retry);
        eprintln!("after {} faults: {usage:?}", faults());
        (rounds, usage)
    };
    // The first phase warms up the allocator, and gives the baseline for the others.
    let phases = (wanted / 1000).max(2);
    let (mut rounds, before) = inject_faults_until(wanted / phases);
    let mut after = before;
    for phase in 2..=phases {
        let count = u64::from(wanted) * u64::from(phase) / u64::from(phases);
        let (more, usage) = inject_faults_until(count as u32);
        (rounds, after) = (rounds + more, usage);
        let is_flat = after.counts() == before.counts()
            && after.heap_kib <= before.heap_kib + HEAP_SLACK_KIB
            && after.resident_kib <= before.resident_kib + RESIDENT_SLACK_KIB;
        assert!(is_flat, "{}", UsageChange(before, after));
    }
    // The zeros are true because a crash or hang of this process, or a wrong result, would have
    // ended the test before this line.
    println!(
        "\nchaos: {} faults ({} reported as a lost device), {rounds} rounds checked, 0 deaths, \
         0 hangs, 0 wrong results; {}",
        faults(),
        lost_devices.lock().unwrap().count,
        UsageChange(before, after)
    );
}

#[test]
fn faults_kills_and_stops_change_no_result_and_leak_nothing() {
    alone(&[NO_MALLOC_CACHE], run);
}

#[test]
fn lost_devices_and_refusals_change_no_result_in_process() {
    // An in-process recovery deliberately leaks the lost device's objects, so the leak check is
    // off.
    alone(
        &[("ZE_CPU_STRICT", "1"), ("ZE_CPU_EXIT_LEAKS", "0")],
        || {
            let (runtime, mut rng) = (&start(Mode::InProcess).runtime, Rng::with_seed(seed()));
            let (check_error, wanted) = (&check_error, scaled(20, 300) as u64);
            let rounds = with_workload_threads(
                Retry {
                    runtime,
                    check_error,
                },
                THREADS,
                &mut rng.fork(),
                |rounds| {
                    while runtime.restarts() < wanted && rounds().is_some() {
                        let (nth, fault) = (rng.u32(1..2000), rng.choice(NONFATAL_FAULTS).unwrap());
                        let rules = format!("*#{nth}=device_lost,{fault},seed={}", rng.u32(..));
                        ze_cpu::set_faults(rules.parse().unwrap());
                        sleep(Duration::from_millis(rng.u64(..50)));
                    }
                    ze_cpu::clear_faults();
                },
            );
            println!("{} restarts, {rounds} rounds checked", runtime.restarts());
        },
    );
}

#[test]
fn a_second_loss_while_an_in_process_recovery_tests_the_device_does_not_end_the_recovery() {
    alone(&[("ZE_CPU_EXIT_LEAKS", "0")], || {
        let runtime = &start(Mode::InProcess).runtime;
        let context = runtime.device(0).unwrap().context().unwrap();
        let inject = |call| ze_cpu::set_faults(format!("{call}#1=device_lost").parse().unwrap());
        for call in [
            "zeContextCreate",
            "zeCommandListAppendBarrier",
            "zeCommandListDestroy",
        ] {
            inject("zeCommandListCreateImmediate");
            assert!(context.stream().unwrap_err().needs_recovery());
            inject(call);
            runtime.recover().unwrap();
            let stream = context.stream().unwrap();
            let buffer = stream.upload(&[1u32, 2]).unwrap();
            assert_eq!(stream.download(&buffer).unwrap(), [1, 2], "{call}");
        }
    });
}
