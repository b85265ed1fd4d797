//! `cargo xtask bench`: the project's measurements.

use std::num::NonZero;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use crate::drivers::Setup;
use crate::process::Run;
use crate::tools::{self, Tool};
use crate::{cargo, figures};

const OCLGRIND: Tool = Tool::new("oclgrind", "oclgrind");

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    subject: Option<Subject>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Measure only the workloads whose names contain this; may be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Measure in this many processes, and report the median
    #[arg(long, default_value = "1")]
    runs: NonZero<usize>,
    /// With no Intel GPU, the card that Intel's driver simulates
    #[arg(long, value_enum, default_value = "a770")]
    card: Card,
    /// Also draw the ratios to raw calls, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Card {
    A770,
    B580,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// Compare the CPU device's speed with Oclgrind's
    Cpu {
        /// Threads for each of the two [default: one for each core]
        #[arg(long)]
        threads: Option<NonZero<usize>>,
    },
    /// Compare a launch through CubeCL with a plain one, on a B580's driver with nothing executing
    Cubecl,
    /// Compare a C program's launches with and without `ze exec`
    Exec,
}

impl Args {
    pub fn run(self) -> Result<()> {
        match self.subject {
            Some(Subject::Cpu { threads }) => cpu(threads),
            Some(Subject::Cubecl) => cubecl(),
            Some(Subject::Exec) => super::exec::measure(),
            None => self.against_raw_calls(),
        }
    }

    fn against_raw_calls(&self) -> Result<()> {
        let programs = cargo::build(&["build", "--release", "--package=ze-benches"], &["bin"])?;
        let runner = programs
            .get("interleaved")
            .context("cargo built no runner")?;
        let mut command = if has_intel_gpu() || env::var_os("ZE_SAFE_DRIVER").is_some() {
            Command::new(runner)
        } else {
            let (setup, name) = match self.card {
                Card::A770 => (Setup::A770, "A770"),
                Card::B580 => (Setup::B580, "B580"),
            };
            eprintln!(
                "with no Intel GPU here, Intel's driver simulates an Arc {name} and executes nothing"
            );
            setup.command(runner)?
        };
        command.args(&self.only);
        let runs = (0..self.runs.get()).map(|_| command.read());
        let summaries = figures::summarise(&runs.collect::<Result<String>>()?)?;
        ensure!(
            !summaries.is_empty(),
            "no workload's name contains any of {:?}",
            self.only
        );

        if self.json {
            let report = serde_json::json!({ "version": 1, "figures": summaries });
            println!("{report:#}");
        } else {
            print!("{}", figures::table(&summaries));
        }
        if let Some(path) = &self.plot {
            let written = fs::write(path, figures::plot::draw(&summaries)?);
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

fn has_intel_gpu() -> bool {
    let nodes = fs::read_dir("/sys/class/drm")
        .into_iter()
        .flatten()
        .flatten();
    let mut vendors =
        nodes.filter_map(|it| fs::read_to_string(it.path().join("device/vendor")).ok());
    vendors.any(|vendor| vendor.trim() == "0x8086")
}

fn cubecl() -> Result<()> {
    let manifest = "--manifest-path=cubecl/bench/Cargo.toml";
    let programs = cargo::build(&["build", "--release", "--locked", manifest], &["bin"])?;
    let program = programs.get("launch-bench");
    (Setup::B580.command(program.context("cargo built no benchmark")?)?).run()
}

fn cpu(threads: Option<NonZero<usize>>) -> Result<()> {
    tools::install(&[OCLGRIND])?;
    let threads = threads
        .map_or_else(thread::available_parallelism, Ok)?
        .to_string();
    println!("threads: {threads}");
    cargo::command(&["run", "--release", "--package=cpu-bench"])
        .envs(["ZE_CPU_THREADS", "OCLGRIND_NUM_THREADS"].map(|name| (name, &threads)))
        .run()
}
