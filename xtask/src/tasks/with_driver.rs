//! `cargo xtask with-driver`: runs a command on one of the driver set-ups.

use std::env;
use std::ffi::{OsStr, OsString};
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
        let task = ["with-driver", &self.setup.to_string()];
        become_command(task, &self.command, |program| self.setup.command(program))
    }
}

/// Replaces this process with a command line, whose program goes through `wrap`.
///
/// cargo itself must run outside the mount namespace, or it would link against the driver's newer C
/// library. It is configured to run its programs through `task` instead.
pub fn become_command(
    task: [&str; 2],
    line: &[OsString],
    wrap: impl FnOnce(&OsStr) -> Result<Command>,
) -> Result<()> {
    let (program, arguments) = line.split_first().context("no command")?;
    let mut command = if program == "cargo" {
        let runner = serde_json::to_string(&(env::current_exe()?, task[0], task[1]))?;
        let mut cargo = Command::new("cargo");
        cargo.arg(format!("--config=target.'cfg(unix)'.runner={runner}"));
        cargo
    } else {
        wrap(program)?
    };
    let error = command.args(arguments).exec();
    Err(error).context(cannot_start(&command))
}
