//! `cargo xtask with-driver`: becomes a command, on one of the driver set-ups.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::drivers::Setup;
use crate::process::cannot_start;

#[derive(clap::Args)]
pub struct Args {
    setup: Setup,
    /// The program and its arguments. `cargo` builds as usual, and runs its programs on the driver
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (program, arguments) = self.command.split_first().context("no command")?;
        let mut command = if program == "cargo" {
            cargo_with_runner(self.setup)?
        } else {
            self.setup.command(program)?
        };
        let error = command.args(arguments).exec();
        Err(error).context(cannot_start(&command))
    }
}

/// cargo itself must stay outside, or it would link against the driver's newer C library.
fn cargo_with_runner(setup: Setup) -> Result<Command> {
    let runner = serde_json::to_string(&(env::current_exe()?, "with-driver", setup.to_string()))?;
    let mut cargo = Command::new("cargo");
    cargo.arg(format!("--config=target.'cfg(unix)'.runner={runner}"));
    Ok(cargo)
}
