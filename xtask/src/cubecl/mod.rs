//! Tests the workspace in `cubecl/`, which `cargo xtask test` leaves out unless it is given `--all`.

mod kernels;
mod suites;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::drivers::card::Card;
use crate::drivers::cpu;
use crate::process::Run;
use crate::report::Report;
use crate::{cargo, workspace_root};

/// Selecting fewer packages would change CubeCL's features, and build it again.
const WHOLE_WORKSPACE: [&str; 3] = [
    "--manifest-path=cubecl/Cargo.toml",
    "--workspace",
    "--locked",
];

/// The examples that use `cubecl-ze` alone. They also run on the cards.
const EXAMPLES: [&str; 2] = ["saxpy", "libraries"];
const BURN_EXAMPLES: [&str; 2] = ["train", "embeddings"];

pub fn steps(report: &mut Report) {
    let Some(programs) = report.step("cubecl: build", Programs::build) else {
        return;
    };
    report.step("cubecl: documentation tests", || {
        cargo::command(&["test", "--doc"])
            .args(WHOLE_WORKSPACE)
            .run()
    });
    report.step("cubecl: the runtime's tests", || {
        programs.on(None, "runtime")?.envs(cpu::checks()).run()
    });
    report.step("cubecl: CubeCL's suites", || {
        suites::run_all(|| programs.on(None, "suites"))
    });
    for name in EXAMPLES {
        report.step(&format!("cubecl: example {name}"), || {
            programs.on(None, name)?.envs(cpu::checks()).run()
        });
    }
    for name in BURN_EXAMPLES {
        report.step(&format!("cubecl: example {name}"), || {
            programs.on(None, name)?.run()
        });
    }
    for &card in Card::value_variants() {
        report.step(&format!("cubecl: a sample on the {card} card"), || {
            programs.on(Some(card), "runtime")?.run()?;
            suites::run_sample(programs.on(Some(card), "suites")?)?;
            (EXAMPLES.iter()).try_for_each(|name| programs.on(Some(card), name)?.run())
        });
    }
    report.step("cubecl: spirv-val on every kernel", || {
        kernels::validate(&programs.kernels)
    });
    report.step("cubecl: every kernel compiles for both cards", || {
        kernels::compile(&programs.kernels)
    });
}

/// Writes rustdoc's JSON for `cubecl-ze` into `folder`, from the build that the tests use.
#[cfg(feature = "generator")]
pub fn write_rustdoc_json(folder: &Path) -> Result<()> {
    let script = workspace_root().join("xtask/src/cubecl/rustdoc-json.sh");
    cargo::command(&["test", "--doc", "--quiet"])
        .args(WHOLE_WORKSPACE)
        .env("RUSTDOC", script)
        .env("JSON_FOLDER", folder)
        .run()
}

/// The tests and examples.
struct Programs {
    paths: HashMap<String, PathBuf>,
    /// The folder into which they write each kernel that they build.
    kernels: PathBuf,
}

impl Programs {
    fn build() -> Result<Self> {
        let build = [&["build", "--all-targets"][..], &WHOLE_WORKSPACE].concat();
        let paths = cargo::build(&build, &["test", "example"])?;
        let kernels = cargo::target_folder()?.join("cubecl-kernels");
        if kernels.exists() {
            fs::remove_dir_all(&kernels)?;
        }
        Ok(Self { paths, kernels })
    }

    /// A command that runs a program on a card, or else on the CPU device.
    fn on(&self, card: Option<Card>, name: &str) -> Result<Command> {
        let path: &Path =
            (self.paths.get(name)).with_context(|| format!("cargo built no `{name}`"))?;
        let (mut command, driver) = match card {
            Some(card) => (card.command(path)?, "system"),
            None => (Command::new(path), "cpu"),
        };
        command
            .env("ZE_SAFE_DRIVER", driver)
            .env("CUBECL_ZE_DUMP", &self.kernels)
            // Some tests fail on purpose, and CubeCL's backtraces are slow to print.
            .env("RUST_BACKTRACE", "0")
            .current_dir(workspace_root());
        Ok(command)
    }
}
