//! `cargo xtask test`: every test, on every driver that this machine can have.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{api, bindings, conformance, kernels, setup};
use crate::drivers::{Setup, TEST_DRIVER, cpu};
use crate::process::Run;
use crate::report::Report;
use crate::tools::VALGRIND;
use crate::{cargo, features, workspace_root};

/// A test binary that runs again on Intel's drivers, and reads `ZE_TEST_DRIVER` to learn which.
struct Suite {
    binary: &'static str,
    arguments: &'static [&'static str],
    setups: &'static [Setup],
}

const SUITES: &[Suite] = &[
    Suite {
        binary: "sys",
        arguments: &["--ignored"],
        setups: Setup::ALL,
    },
    Suite {
        binary: "api",
        arguments: &[],
        setups: Setup::WORKING,
    },
    Suite {
        binary: "ze_safe",
        arguments: &["native::tests"],
        setups: Setup::WORKING,
    },
    Suite {
        binary: "model",
        arguments: &[],
        setups: Setup::WORKING,
    },
    Suite {
        binary: "failures",
        arguments: &[],
        setups: Setup::WORKING,
    },
    Suite {
        binary: "cli",
        arguments: &["--ignored"],
        setups: Setup::ALL,
    },
    Suite {
        binary: "intel",
        arguments: &[],
        setups: Setup::WORKING,
    },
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
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut report = Report::new();
        if self.gpu {
            on_the_gpu(&mut report);
        } else {
            without_a_gpu(&mut report);
        }
        report.finish()
    }
}

fn on_the_gpu(report: &mut Report) {
    if let Some(binaries) = build(report) {
        report.step("api on the GPU", || {
            Command::new(path_of("api", &binaries)?)
                .env(TEST_DRIVER, "gpu")
                .current_dir(workspace_root())
                .run()
        });
        examples(report);
    }
}

fn without_a_gpu(report: &mut Report) {
    setup::steps(report);
    if let Some(binaries) = build(report) {
        report.step("workspace tests", || {
            cargo::command(&["test", "--workspace", "--no-fail-fast"])
                .env_remove(TEST_DRIVER)
                .run()
        });
        examples(report);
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
                .env_remove(TEST_DRIVER)
                .run()
        });
        report.step("a worker and a diagnosis under valgrind", || {
            VALGRIND
                .command()?
                .args(["--quiet", "--error-exitcode=1"])
                .arg(path_of("failures", &binaries)?)
                .arg("a_gpu_hang")
                .env_remove(TEST_DRIVER)
                .current_dir(workspace_root())
                .run()
        });
        for suite in SUITES {
            for setup in suite.setups {
                report.step(&format!("{} on {setup}", suite.binary), || {
                    setup
                        .command(path_of(suite.binary, &binaries)?)?
                        .args(suite.arguments)
                        .envs(VALIDATION)
                        .current_dir(workspace_root())
                        .run()
                });
            }
        }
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
    report.step("api --check", || api::Args { check: true }.run());
    report.step("bindings --check", || bindings::Args { check: true }.run());
    report.step("kernels --check", || kernels::Args { check: true }.run());
}

/// Runs each example as a user would: on a GPU if there is one, and otherwise on the CPU device.
fn examples(report: &mut Report) {
    report.step("examples", || {
        let examples = cargo::build(BUILD, "example")?;
        ensure!(!examples.is_empty(), "cargo built no example");
        for (name, path) in BTreeMap::from_iter(examples) {
            println!("\n--- {name}");
            Command::new(path).run()?;
        }
        Ok(())
    });
}

fn build(report: &mut Report) -> Option<Binaries> {
    report.step("build the tests", || {
        // A library's own tests are of the kind `lib`.
        Ok(cargo::build(BUILD, "test")?
            .into_iter()
            .chain(cargo::build(BUILD, "lib")?)
            .collect())
    })
}

fn path_of<'a>(name: &str, binaries: &'a Binaries) -> Result<&'a PathBuf> {
    let path = binaries.get(name);
    path.with_context(|| format!("the workspace has no test binary named `{name}`"))
}
