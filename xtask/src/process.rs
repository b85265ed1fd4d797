//! Runs commands, and turns their failure into an error that names them.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

pub trait Run {
    /// Runs the command to completion, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;

    /// Runs the command as `run` does, and returns its standard output.
    fn read(&mut self) -> Result<String>;

    /// Runs tests as `run` does. The error repeats what the failed tests printed, so that it reaches
    /// the summary at the end of a long log.
    fn run_tests(&mut self) -> Result<()>;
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

    fn run_tests(&mut self) -> Result<()> {
        let child = self.stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| cannot_start(self))?;
        let mut output = String::new();
        for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned() + "\n";
            io::stdout().write_all(line.as_bytes())?;
            output += &line;
        }
        check(self, child.wait()?).map_err(|error| anyhow!("{error}{}", failures_in(&output)))
    }
}

/// The first lines of each failure in the output of Rust's test harness.
fn failures_in(output: &str) -> String {
    let failures = output.split("\n---- ").skip(1).take(5);
    let lines = failures.flat_map(|failure| {
        let lines = failure.lines().take_while(|&line| line != "failures:");
        lines.filter(|line| !line.is_empty()).take(8)
    });
    lines.flat_map(|line| ["\n", line]).collect()
}

pub fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`", command.get_program().display())
}

fn check(command: &Command, status: ExitStatus) -> Result<()> {
    let program = command.get_program().display();
    ensure!(status.success(), "`{program}` ended with {status}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_run_of_tests_says_which_failed_and_why() {
        let output = "test good ... ok\n\nfailures:\n\n---- bad stdout ----\n\n1 is not 2\n\nfailures:\n    bad";
        let mut harness = Command::new("sh");
        harness.args(["-c", r#"echo "$0"; exit 101"#, output]);
        assert_eq!(
            harness.run_tests().unwrap_err().to_string(),
            "`sh` ended with exit status: 101\nbad stdout ----\n1 is not 2"
        );
    }
}
