//! The checks of `ze exec` that are not among its tests, and the measurement of its cost.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::sycl;
use crate::drivers::card::Card;
use crate::drivers::{Setup, compile_c};
use crate::process::Run;
use crate::report::Report;
use crate::{cargo, workspace_root};

const C_PROGRAM: &str = "ze-cli/tests/exec/program.c";
const PYTHON_PROGRAM: &str = "ze-cli/tests/exec/program.py";

/// How many pairs of processes a measurement takes.
const PAIRS: usize = 41;

/// Checks that an installed `ze`, which has no file but itself, explains a C program's crash.
pub fn check_installed(ze: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("program");
    compile_c(C_PROGRAM, &program)?;
    let mut command = Setup::A770.command(ze)?;
    command
        .arg("exec")
        .arg(program)
        .args(["start", "bad-pnext"]);
    expect(
        command.current_dir(&folder),
        &["SIGSEGV in zeEventPoolCreate", "`pNext`"],
    )
}

/// `cargo xtask exec-python`: dpctl and dpnp under `ze exec`, on a virtual card.
pub fn check_python() -> Result<()> {
    let (environment, ze) = (sycl::environment()?, build_ze()?);
    let (root, folder) = (workspace_root(), tempfile::tempdir()?);
    let mut report = Report::new();
    for (adapter, value) in sycl::ADAPTERS {
        let python = |step: &str| {
            let mut command = Card::B580.command(&ze)?;
            command
                .arg("exec")
                .args([environment.join("bin/python"), root.join(PYTHON_PROGRAM)])
                .arg(step)
                .env("LD_LIBRARY_PATH", environment.join("lib"))
                .env("ONEAPI_DEVICE_SELECTOR", "level_zero:0")
                .env("SYCL_UR_USE_LEVEL_ZERO_V2", value)
                .current_dir(&folder);
            anyhow::Ok(command)
        };
        let [saxpy, odd_width] =
            ["saxpy", "odd-width-divide"].map(|it| root.join(format!("kernels/{it}.spv")));
        report.step(&format!("a healthy program, {adapter} adapter"), || {
            let output = python("launch")?.arg(&saxpy).output()?;
            ensure!(
                output.status.success() && output.stderr.is_empty(),
                "{output:?}"
            );
            Ok(())
        });
        report.step(&format!("a compiler crash, {adapter} adapter"), || {
            expect(
                python("build")?.arg(&odd_width),
                &["the module with `narrow`", "24-bit integers"],
            )
        });
        report.step(&format!("a GPU hang, {adapter} adapter"), || {
            let texts = [
                "the device was lost",
                "launches of `saxpy`",
                "hung, and the kernel reset it",
            ];
            expect(
                python("launch")?.arg(&saxpy).env("ZE_CARD_HANG", "saxpy"),
                &texts,
            )
        });
    }
    report.finish()
}

/// Runs a command that has to fail, and to print these texts.
fn expect(command: &mut Command, texts: &[&str]) -> Result<()> {
    let output = command.output()?;
    let printed = String::from_utf8_lossy(&output.stderr);
    eprint!("{printed}");
    ensure!(!output.status.success(), "the program succeeded");
    let missing = texts.iter().find(|&text| !printed.contains(text));
    ensure!(missing.is_none(), "the report lacks {missing:?}");
    Ok(())
}

/// `cargo xtask bench exec`: the time of a launch, in processes that alternate between running alone
/// and under `ze exec`. The shim is optimised even in a debug build.
pub fn measure() -> Result<()> {
    let (ze, folder) = (build_ze()?, tempfile::tempdir()?);
    let program = folder.path().join("program");
    compile_c(C_PROGRAM, &program)?;
    let steps = [
        "start",
        "build",
        "kernels/saxpy.spv",
        "kernel",
        "saxpy",
        "time",
    ];
    println!("| card | alone | under `ze exec` | ratio | quartiles |\n|---|---|---|---|---|");
    for setup in [Setup::A770, Setup::B580] {
        let (mut alone, mut watched) = (setup.command(&program)?, setup.command(&ze)?);
        alone.args(steps).current_dir(workspace_root());
        watched
            .arg("exec")
            .arg(&program)
            .args(steps)
            .current_dir(workspace_root());
        let time = |command: &mut Command| anyhow::Ok(command.read()?.trim().parse::<f64>()?);
        let pairs = (0..PAIRS).map(|_| Ok((time(&mut alone)?, time(&mut watched)?)));
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        let quartiles = |figure: fn(&(f64, f64)) -> f64| {
            let mut values = Vec::from_iter(pairs.iter().map(figure));
            values.sort_by(f64::total_cmp);
            [1, 2, 3].map(|quarter| values[PAIRS * quarter / 4])
        };
        let ([_, before, _], [_, after, _]) = (quartiles(|it| it.0), quartiles(|it| it.1));
        let [low, ratio, high] = quartiles(|it| it.1 / it.0);
        println!(
            "| {setup} | {before:.0} ns | {after:.0} ns | {ratio:.3}× | {low:.3}× to {high:.3}× |"
        );
    }
    Ok(())
}

fn build_ze() -> Result<PathBuf> {
    let mut programs = cargo::build(&["build", "--package=ze-cli"], &["bin"])?;
    programs.remove("ze").context("cargo built no `ze`")
}
