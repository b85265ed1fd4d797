//! `cargo xtask test`: runs every test, on every driver that this machine can run.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::{api, bindings, conformance, cubecl, kernels, setup};
use crate::drivers::card::{self, Card};
use crate::drivers::{Setup, TEST_DRIVER, c_variables, cpu};
use crate::generated::Mode;
use crate::process::Run;
use crate::report::Report;
use crate::tools::VALGRIND;
use crate::{cargo, features, workspace_root};

/// A test binary that runs again on Intel's drivers, and reads `ZE_TEST_DRIVER` to learn which.
struct Suite {
    binary: &'static str,
    arguments: &'static [&'static str],
    variables: &'static [(&'static str, &'static str)],
}

impl Suite {
    const fn new(binary: &'static str, arguments: &'static [&'static str]) -> Self {
        Self {
            binary,
            arguments,
            variables: &[],
        }
    }

    /// Runs the suite. `wrap` turns the path of its binary into the command to run.
    fn run(&self, binaries: &Binaries, wrap: impl FnOnce(&Path) -> Result<Command>) -> Result<()> {
        wrap(path_of(self.binary, binaries)?)?
            .args(self.arguments)
            .envs(VALIDATION)
            .envs(c_variables().unwrap_or_default())
            .envs(self.variables.iter().copied())
            .current_dir(workspace_root())
            .run_tests()
    }
}

/// These run on each virtual card. The tests of `card` mostly sleep, so many can run at once.
const ON_CARDS: &[Suite] = &[
    Suite::new("virtual_card", &["--test-threads=4"]),
    Suite::new("api", &[]),
    Suite::new("card", &["--test-threads=4"]),
    Suite::new("ze_safe", &["backend::tests"]),
    Suite {
        variables: &[("ZE_CARD_DELAY_US", "200")],
        ..Suite::new("model", &[])
    },
    Suite::new("failures", &[]),
    Suite::new("capture", &[]),
    Suite::new("exec", &["on_card::"]),
    Suite::new("intel", &["--skip=heap::"]),
];

/// These run on each set-up of `with-driver`: they are about a machine that lacks some part, or
/// whose driver executes nothing.
const ON_SETUPS: &[Suite] = &[
    Suite::new("sys", &["--ignored"]),
    Suite::new("cli", &["--ignored"]),
];

const VALIDATION: [(&str, &str); 2] = [
    ("ZE_ENABLE_VALIDATION_LAYER", "1"),
    ("ZE_ENABLE_PARAMETER_VALIDATION", "1"),
];

/// Builds the tests, and the examples with them.
const BUILD: &[&str] = &["test", "--workspace", "--no-run"];

type Binaries = HashMap<String, PathBuf>;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the API's tests and the examples, on this machine's own driver and GPU
    #[arg(long)]
    gpu: bool,
    /// Also test the CubeCL runtime and the Burn examples, whose first build takes minutes
    #[arg(long, conflicts_with = "gpu")]
    all: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut report = Report::new();
        if self.gpu {
            on_the_gpu(&mut report);
        } else {
            without_a_gpu(&mut report);
        }
        if self.all {
            cubecl::steps(&mut report);
        }
        report.finish()
    }
}

/// Runs the tests on this machine's GPU, or on the virtual card under `cargo xtask with-card`.
fn on_the_gpu(report: &mut Report) {
    if let Some(binaries) = build(report) {
        let card = Card::requested();
        report.step("api on the GPU", || {
            command_on(card, path_of("api", &binaries)?)?
                .env(TEST_DRIVER, "gpu")
                .current_dir(workspace_root())
                .run()
        });
        report.step("examples", || examples(card));
    }
}

fn without_a_gpu(report: &mut Report) {
    setup::steps(report);
    if let Some(binaries) = build(report) {
        report.step("workspace tests", || {
            cargo::command(&["test", "--workspace", "--no-fail-fast"])
                .envs(cpu::checks())
                .envs(c_variables().unwrap_or_default())
                .env_remove(TEST_DRIVER)
                .run_tests()
        });
        report.step("examples", || examples(None));
        report.step("a C program on ze-cpu, through Intel's loaders", || {
            // Cargo leaves the library beside the tests that depend on it.
            let library = path_of("cpu", &binaries)?.with_file_name("libze_cpu.so");
            cpu::run_c_program(&library, &VALIDATION)
        });
        report.step("model under valgrind", || {
            // The test starts itself again, with the CPU device's settings.
            VALGRIND
                .command()?
                .args(["--quiet", "--trace-children=yes", "--error-exitcode=1"])
                .args(["--leak-check=full", "--errors-for-leak-kinds=definite"])
                .arg("--show-leak-kinds=definite")
                .arg(path_of("model", &binaries)?)
                .arg("leak_nothing_in_process")
                .env("ZE_MODEL_CASES", "2")
                // Valgrind can't make the second mapping of a page that the CPU device needs for this.
                .env("ZE_SAFE_WITHOUT", "virtual-memory")
                .env_remove(TEST_DRIVER)
                .run()
        });
        report.step("a worker and a diagnosis under valgrind", || {
            VALGRIND
                .command()?
                .args(["--quiet", "--error-exitcode=1"])
                .arg(path_of("failures", &binaries)?)
                .arg("an_injected_gpu_hang")
                .env_remove(TEST_DRIVER)
                .current_dir(workspace_root())
                .run()
        });
        for suite in ON_SETUPS {
            for setup in Setup::value_variants() {
                report.step(&format!("{} on {setup}", suite.binary), || {
                    suite.run(&binaries, |path| setup.command(path))
                });
            }
        }
        for setup in [Setup::Old, Setup::A770, Setup::B580] {
            report.step(&format!("allocations on {setup}"), || {
                Suite::new("intel", &["heap::"]).run(&binaries, |path| setup.command(path))
            });
        }
        on_the_cards(report, &binaries);
    }
    report.step("generator tests", || {
        cargo::command(&[
            "test",
            "--package=xtask",
            "--features=generator",
            "generator",
        ])
        .run()
    });
    report.step("conformance --sample", || {
        let (sample, filter) = (true, None);
        conformance::Args { sample, filter }.run()
    });
    report.step("each feature alone", features::check_each_alone);
    report.step("api --check", || api::check(false));
    report.step("bindings --check", || bindings::run(Mode { check: true }));
    report.step("kernels --check", || kernels::run(Mode { check: true }));
}

fn on_the_cards(report: &mut Report, binaries: &Binaries) {
    if report.step("build the virtual card", card::build).is_none() {
        return;
    }
    report.step(
        "a stop of the card fails its command",
        stop_fails_the_command,
    );
    for &card in Card::value_variants() {
        for suite in ON_CARDS {
            report.step(&format!("{} on the {card} card", suite.binary), || {
                suite.run(binaries, |path| card.command(path))
            });
        }
        report.step(&format!("examples on the {card} card"), || {
            examples(Some(card))
        });
        report.step(&format!("ze selftest on the {card} card"), || {
            let ze = cargo::target_folder()?.join("debug/ze");
            card.command(ze)?.arg("selftest").run()
        });
    }
}

/// Checks that a command fails if the card stops one of its processes. An invalid setting makes the
/// card stop `cat`, while the shell that runs it exits with success.
fn stop_fails_the_command() -> Result<()> {
    let script = "ZE_CARD_SEED=none cat /dev/kmsg; true";
    let output = Card::Old.command("sh")?.args(["-c", script]).output()?;
    let printed = String::from_utf8_lossy(&output.stderr);
    ensure!(
        !output.status.success() && printed.contains("the virtual card stopped a process"),
        "the command ended with {}, and printed: {printed}",
        output.status
    );
    Ok(())
}

/// Runs each example as a user would: on a GPU if there is one, and otherwise on the CPU device.
fn examples(card: Option<Card>) -> Result<()> {
    let examples = cargo::build(BUILD, &["example"])?;
    ensure!(!examples.is_empty(), "cargo built no example");
    for (name, path) in BTreeMap::from_iter(examples) {
        println!("\n--- {name}");
        // The size that `matmul` picks for a GPU is too large for the card's interpreter.
        let size = (card.is_some() && name == "matmul").then_some("128");
        command_on(card, &path)?
            .args(size)
            .envs(cpu::checks())
            .run()?;
    }
    Ok(())
}

fn command_on(card: Option<Card>, program: &Path) -> Result<Command> {
    card.map_or_else(|| Ok(Command::new(program)), |card| card.command(program))
}

fn build(report: &mut Report) -> Option<Binaries> {
    report.step("build the tests", || {
        // A library's own tests are of the kind `lib`.
        cargo::build(BUILD, &["test", "lib"])
    })
}

fn path_of<'a>(name: &str, binaries: &'a Binaries) -> Result<&'a PathBuf> {
    let path = binaries.get(name);
    path.with_context(|| format!("the workspace has no test binary named `{name}`"))
}
