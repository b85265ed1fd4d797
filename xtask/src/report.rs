//! Runs a task's steps, carries on after one fails, and sums them up at the end.

use std::time::Instant;
use std::{env, fmt};

use anyhow::{Result, ensure};

/// The error of a step that this machine can't run. The step is skipped, unless `CI` is set, in
/// which case it fails.
#[derive(Debug)]
pub struct Unavailable {
    pub what: String,
    pub help: String,
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  help: {}", self.what, self.help)
    }
}

impl std::error::Error for Unavailable {}

pub struct Report {
    /// The summary's lines for the steps that passed or were skipped.
    steps: Vec<String>,
    /// The lines of the steps that failed.
    failures: Vec<String>,
    may_skip: bool,
}

impl Report {
    pub fn new() -> Self {
        Self {
            steps: Vec::new(),
            failures: Vec::new(),
            may_skip: env::var_os("CI").is_none_or(|value| value.is_empty()),
        }
    }

    /// Runs and times one step, and returns its value if it passed.
    pub fn step<T>(&mut self, name: &str, run: impl FnOnce() -> Result<T>) -> Option<T> {
        eprintln!("\n==> {name}");
        let start = Instant::now();
        let result = run();
        let label = match &result {
            Ok(_) => "ok",
            Err(error) if self.may_skip && error.is::<Unavailable>() => "skipped",
            Err(_) => "FAILED",
        };
        let seconds = start.elapsed().as_secs_f32();
        let mut summary = format!("{label:<8}{seconds:>6.1} s  {name}");
        if let Err(error) = &result {
            for line in format!("{error:#}").lines() {
                summary += &format!("\n{:20}{line}", "");
            }
        }
        match label {
            "FAILED" => self.failures.push(summary),
            _ => self.steps.push(summary),
        }
        result.ok()
    }

    /// Prints the summary, with the failures last, and fails if any step did.
    pub fn finish(self) -> Result<()> {
        let failed = self.failures.len();
        let steps = [self.steps, self.failures].concat();
        eprintln!("\n==> summary\n{}", steps.join("\n"));
        let all = steps.len();
        ensure!(failed == 0, "{failed} of {all} steps failed");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(may_skip: bool, error: anyhow::Error) -> bool {
        let mut report = Report {
            steps: Vec::new(),
            failures: Vec::new(),
            may_skip,
        };
        report.step("first", || Err::<(), _>(error));
        assert_eq!(report.step("second", || Ok(2)), Some(2));
        report.finish().is_ok()
    }

    #[test]
    fn only_a_missing_tool_outside_ci_is_forgiven() {
        let missing = || {
            let (what, help) = ("no tool".into(), "install it".into());
            anyhow::Error::new(Unavailable { what, help }).context("in a kernel")
        };
        assert!(passes(true, missing()));
        assert!(!passes(false, missing()));
        assert!(!passes(true, anyhow::anyhow!("wrong result")));
    }
}
