//! Checks that cost grows no faster than the job. Each case runs at N and at 10N, in a process of
//! its own, so that it can't reuse memory that an earlier case has freed.

mod cases;
mod fixture;
mod recovery;

use std::env;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use fixture::{Cost, Fixture};
use ze_safe::DriverChoice;

/// The highest ratio of the cost at 10N to the cost at N.
const MAX_RATIO: f64 = 15.0;
/// The same for the memory of a case that keeps nothing.
const MAX_BOUNDED_RATIO: f64 = 2.0;
/// A smaller cost at N counts as this much, since it would be mostly noise. For a case that keeps
/// nothing, the memory allows for a worker's rings, which are paged in as they are first used.
const FLOOR: Cost = Cost {
    milliseconds: 5.0,
    mebibytes: 1.0,
};
const BOUNDED_FLOOR_MEBIBYTES: f64 = 4.0;
/// A case that exceeds a limit is measured up to this many times, and its lowest ratios count.
const ATTEMPTS: usize = 3;

/// Tells a child process what to measure: a case's name, its mode and N, separated by semicolons.
const CHILD_VARIABLE: &str = "ZE_BENCH_SCALING";

/// A job whose size is a parameter.
struct Case {
    name: &'static str,
    n: usize,
    run: fn(&Fixture, usize) -> Result<()>,
    /// Whether the job keeps nothing, so that its memory must not grow with its size.
    is_bounded: bool,
    /// Whether the job needs a `saxpy` that doesn't finish, which only the CPU device can stage.
    stalls: bool,
    needs_worker: bool,
}

impl Case {
    fn new(name: &'static str, n: usize, run: fn(&Fixture, usize) -> Result<()>) -> Self {
        Self {
            name,
            n,
            run,
            is_bounded: false,
            stalls: false,
            needs_worker: false,
        }
    }

    fn bounded(mut self) -> Self {
        self.is_bounded = true;
        self
    }

    fn stalling(mut self) -> Self {
        self.stalls = true;
        self
    }

    fn measure(&self, driver: DriverChoice, isolated: bool, n: usize) -> Result<Cost> {
        let mut child = Command::new(env::current_exe()?);
        child.env(CHILD_VARIABLE, format!("{};{isolated};{n}", self.name));
        if driver == DriverChoice::Cpu {
            child.env("ZE_SAFE_DRIVER", "cpu");
        }
        if self.stalls {
            child.env("ZE_CPU_FAULTS", "kernel:saxpy=delay:600000");
        }
        let output = child.stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "{} failed at {n}", self.name);
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Prints the case's row, and returns whether it is within the limits.
    fn check(&self, driver: DriverChoice, isolated: bool) -> Result<bool> {
        let (memory_floor, memory_limit) = match self.is_bounded {
            true => (BOUNDED_FLOOR_MEBIBYTES, MAX_BOUNDED_RATIO),
            false => (FLOOR.mebibytes, MAX_RATIO),
        };
        let (mut time, mut memory) = ([0.0, 0.0, f64::MAX], [0.0, 0.0, f64::MAX]);
        let keep_lowest = |best: &mut [f64; 3], small: f64, large: f64, floor: f64| {
            let ratio = large / small.max(floor);
            if ratio < best[2] {
                *best = [small, large, ratio];
            }
        };
        let mut passed = false;
        for _ in 0..ATTEMPTS {
            let small = self.measure(driver, isolated, self.n)?;
            let large = self.measure(driver, isolated, 10 * self.n)?;
            let floor = FLOOR.milliseconds;
            keep_lowest(&mut time, small.milliseconds, large.milliseconds, floor);
            keep_lowest(&mut memory, small.mebibytes, large.mebibytes, memory_floor);
            passed = time[2] <= MAX_RATIO && memory[2] <= memory_limit;
            if passed {
                break;
            }
        }
        let show = |[small, large, ratio]: [f64; 3]| format!("{small:9.1}{large:9.1}{ratio:7.1}");
        println!(
            "{:<40}{:<11}{:>6}{}{}{}",
            self.name,
            if isolated { "worker" } else { "in process" },
            self.n,
            show(time),
            show(memory),
            if passed { "" } else { "  too high" }
        );
        Ok(passed)
    }
}

/// Prints a row for each mode of each case whose name contains one of `filters`, or of every case if
/// there are none. Fails if any ratio is too high.
///
/// It runs this executable again for each measurement, so `main` has to call it first.
pub fn check_scaling(filters: &[String]) -> Result<()> {
    let mut cases = cases::all();
    cases.extend(recovery::all());
    if let Ok(order) = env::var(CHILD_VARIABLE) {
        return run_as_child(&cases, &order);
    }
    cases.retain(|case| filters.is_empty() || filters.iter().any(|it| case.name.contains(it)));
    let (driver, mut failed) = (crate::driver()?, 0);
    let columns = |unit| format!("{unit:>9}{:>9}{:>7}", "at 10N", "ratio");
    println!("{:>57}{}{}", "N", columns("CPU ms"), columns("MiB"));
    for case in &cases {
        if case.stalls && driver != DriverChoice::Cpu {
            println!("{:<40}skipped: it needs the CPU device", case.name);
            continue;
        }
        for isolated in [false, true] {
            if isolated || !case.needs_worker {
                failed += usize::from(!case.check(driver, isolated)?);
            }
        }
    }
    ensure!(failed == 0, "{failed} rows grow faster than their jobs");
    Ok(())
}

#[allow(unsafe_code, reason = "`_exit` is a C function")]
fn run_as_child(cases: &[Case], order: &str) -> Result<()> {
    let [name, isolated, n] = order.split(';').collect::<Vec<_>>()[..] else {
        bail!("{CHILD_VARIABLE} is {order:?}, which is not `name;isolated;n`");
    };
    let case = cases.iter().find(|it| it.name == name);
    let case = case.with_context(|| format!("there is no case named {name:?}"))?;
    let (fixture, n) = (Fixture::new(isolated.parse()?)?, n.parse()?);
    let cost = fixture.measure(|| (case.run)(&fixture, n))?;
    println!("{}", serde_json::to_string(&cost)?);
    // SAFETY: it has no requirements. An ordinary exit would wait for a kernel that is stalled.
    unsafe { libc::_exit(0) }
}
