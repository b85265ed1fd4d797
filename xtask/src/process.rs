//! Runs commands, and turns their failure into an error that names them.

use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs the command to completion, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;

    /// Runs the command as `run` does, and returns its standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        check(self, status)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| cannot_start(self))?;
        check(self, output.status)?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

pub fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`", command.get_program().display())
}

fn check(command: &Command, status: ExitStatus) -> Result<()> {
    let program = command.get_program().display();
    ensure!(status.success(), "`{program}` ended with {status}");
    Ok(())
}
