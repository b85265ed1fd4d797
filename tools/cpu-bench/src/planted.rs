//! Compares the CPU device's optional checks with Oclgrind's, on kernels with planted mistakes.
//!
//! Both have to accept each kernel without its mistake. That run is the one that is timed, since
//! the CPU device stops at a mistake and Oclgrind doesn't.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::device::Output;
use crate::oclgrind::Oclgrind;
use crate::timing::milliseconds;
use crate::workloads::Workload;
use crate::{MIN_SPEED_UP, RUNS, device};

const SOURCE: &str = include_str!("planted.cl");
const SPIRV: &[u8] = include_bytes!("planted.spv");
const WORK_ITEMS: usize = 1 << 14;
const GROUP_SIZE: usize = 128;
/// What the CPU device's reports of these mistakes contain.
const REPORTS: [&str; 4] = [
    "data race",
    "uninitialised",
    "asynchronous copy",
    "divergent barrier",
];

/// The variables that turn on Oclgrind's checks, and make it write every report to `log`.
pub fn oclgrind_settings(log: &Path) -> [(&'static str, String); 4] {
    [
        ("OCLGRIND_DATA_RACES", "1".to_owned()),
        ("OCLGRIND_UNINITIALIZED", "1".to_owned()),
        ("OCLGRIND_MAX_ERRORS", i32::MAX.to_string()),
        ("OCLGRIND_LOG", log.display().to_string()),
    ]
}

fn workload(name: &'static str, is_planted: bool) -> Workload {
    Workload {
        name,
        work_items: [WORK_ITEMS, 1],
        group_size: [GROUP_SIZE, 1],
        inputs: [vec![1.0; WORK_ITEMS], vec![0.0; WORK_ITEMS]],
        number: is_planted.into(),
        expected: vec![0.0; WORK_ITEMS],
    }
}

pub fn compare() -> Result<()> {
    let log = env::var("OCLGRIND_LOG")?;
    let log_size = || fs::metadata(&log).map(|it| it.len());
    let oclgrind = Oclgrind::build(SOURCE)?;
    let names = SOURCE
        .lines()
        .filter_map(|line| Some(line.strip_prefix("kernel void ")?.split_once('(')?.0));
    println!(
        "{:<28}{:>11}{:>11}{:>8}  Oclgrind",
        "planted mistake", "ze-cpu", "Oclgrind", "ratio"
    );
    let mut least = f64::INFINITY;
    for name in names {
        let (correct, planted) = (workload(name, false), workload(name, true));
        let (ours, _) = device::run(SPIRV, &correct, Output::Zeroed, RUNS)
            .context("ze-cpu raised a false alarm")?;
        let report = device::run(SPIRV, &planted, Output::Zeroed, 1).err();
        let report = report
            .with_context(|| format!("ze-cpu missed `{name}`"))?
            .to_string();
        ensure!(REPORTS.iter().any(|it| report.contains(it)), "{report}");

        let start = log_size()?;
        let (theirs, _) = oclgrind.run(&correct, 1)?;
        let middle = log_size()?;
        oclgrind.run(&planted, 1)?;
        let verdict = match (middle > start, log_size()? > middle) {
            (true, _) => "raises a false alarm",
            (false, true) => "finds it too",
            (false, false) => "misses it",
        };
        let ratio = theirs.div_duration_f64(ours);
        least = least.min(ratio);
        let [ours, theirs] = [ours, theirs].map(milliseconds);
        println!("{name:<28}{ours:>8.2} ms{theirs:>8.0} ms{ratio:>7.0}×  {verdict}");
    }
    ensure!(
        least >= MIN_SPEED_UP,
        "a ratio is below the target of {MIN_SPEED_UP}×"
    );
    Ok(())
}
