//! `cargo xtask bench`: the project's measurements.

use std::num::NonZero;
use std::thread;

use anyhow::Result;

use crate::cargo;
use crate::process::Run;
use crate::tools::{self, Tool};

const OCLGRIND: Tool = Tool::new("oclgrind", "oclgrind");

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    subject: Subject,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// Compare the CPU device's speed with Oclgrind's
    Cpu {
        /// Threads for each of the two [default: one a core]
        #[arg(long)]
        threads: Option<NonZero<usize>>,
    },
}

impl Args {
    pub fn run(self) -> Result<()> {
        match self.subject {
            Subject::Cpu { threads } => cpu(threads),
        }
    }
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
