//! `cargo xtask chaos`: the stress suite's chaos test, with a chosen number of faults.

use std::process::Command;

use anyhow::{Context, Result};

use crate::drivers::card::Card;
use crate::process::Run;
use crate::{cargo, workspace_root};

const TEST: &str = "chaos::faults_kills_and_stops_change_no_result_and_leak_nothing";

#[derive(clap::Args)]
pub struct Args {
    /// How many workers have to crash, hang, be killed or lose their device
    #[arg(long)]
    faults: u32,
    /// Fixes the random choices, though not the timing
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Uses Intel's driver on this virtual card, in place of the CPU device. The faults are then
    /// kills, stops and GPU resets
    #[arg(long)]
    card: Option<Card>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let arguments = [
            "test",
            "--release",
            "--package=ze-workspace",
            "--test=stress",
            "--no-run",
        ];
        let binaries = cargo::build(&arguments, &["test"])?;
        let program = binaries.get("stress").context("no stress tests")?;
        let mut command = match self.card.or_else(Card::requested) {
            Some(card) => card.command(program)?,
            None => Command::new(program),
        };
        let output = command
            .args([TEST, "--exact", "--nocapture"])
            // The test would otherwise start itself again with this setting, under a time limit.
            .env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
            .env("ZE_CHAOS_FAULTS", self.faults.to_string())
            .env("ZE_TEST_SEED", self.seed.to_string())
            .current_dir(workspace_root())
            .read()?;
        let counts = output.lines().find(|line| line.starts_with("chaos: "));
        println!("{}", counts.context("the test gave no counts")?);
        Ok(())
    }
}
