//! Runs a task's steps, carries on after one fails, and sums them up at the end.

use std::time::{Duration, Instant};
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

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Passed,
    Skipped,
    Failed,
}

struct Step {
    name: String,
    outcome: Outcome,
    time: Duration,
    remark: String,
}

pub struct Report {
    steps: Vec<Step>,
    may_skip: bool,
}

impl Report {
    pub fn new() -> Self {
        Self {
            steps: Vec::new(),
            may_skip: env::var_os("CI").is_none_or(|value| value.is_empty()),
        }
    }

    /// Runs and times one step, and returns its value if it passed.
    pub fn step<T>(&mut self, name: &str, run: impl FnOnce() -> Result<T>) -> Option<T> {
        eprintln!("\n==> {name}");
        let start = Instant::now();
        let result = run();
        let outcome = match &result {
            Ok(_) => Outcome::Passed,
            Err(error) if self.may_skip && error.is::<Unavailable>() => Outcome::Skipped,
            Err(_) => Outcome::Failed,
        };
        let remark = result.as_ref().err().map(|error| format!("{error:#}"));
        self.steps.push(Step {
            name: name.to_owned(),
            outcome,
            time: start.elapsed(),
            remark: remark.unwrap_or_default(),
        });
        result.ok()
    }

    /// Prints the summary, and fails if any step did.
    pub fn finish(self) -> Result<()> {
        eprintln!("\n==> summary");
        for step in &self.steps {
            let label = match step.outcome {
                Outcome::Passed => "ok",
                Outcome::Skipped => "skipped",
                Outcome::Failed => "FAILED",
            };
            eprintln!(
                "{label:<8}{:>6.1} s  {}",
                step.time.as_secs_f32(),
                step.name
            );
            for line in step.remark.lines() {
                eprintln!("{:20}{line}", "");
            }
        }
        let failed = self.steps.iter().filter(|it| it.outcome == Outcome::Failed);
        let (failed, all) = (failed.count(), self.steps.len());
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
