//! What `doctor` and `selftest` try, and the line that each try prints.

pub mod machine;
pub mod speed;
pub mod values;

use std::fmt::{self, Display};
use std::time::Duration;

use clap::builder::styling::Style;
use serde::Serialize;
use ze_isolate::Builder;
use ze_safe::Diagnosis;

use crate::failure::Failure;
use crate::output::{BAD, DOUBTFUL, GOOD, Output};

/// The column in which a check's detail starts.
const INDENT: usize = 21;

/// Settings for checks: every build really happens, and a hang shows while somebody still watches.
pub fn impatient(builder: Builder) -> Builder {
    let limit = Some(Duration::from_secs(30));
    builder.cache(None).wait_timeout(limit).build_timeout(limit)
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Warning,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub diagnoses: Vec<Diagnosis>,
    /// All that is known of the error behind a failure.
    pub error: Option<ze_safe::Error>,
}

impl Check {
    pub fn new(name: &'static str, status: Status, detail: impl Display) -> Self {
        Self {
            name,
            status,
            detail: detail.to_string(),
            diagnoses: Vec::new(),
            error: None,
        }
    }

    /// The check that ended so. Success gives its detail.
    pub fn of(name: &'static str, outcome: Result<String, Failure>) -> Self {
        match outcome {
            Ok(detail) => Self::new(name, Status::Ok, detail),
            Err(failure) => Self {
                error: match &failure {
                    Failure::Library(error) => Some(error.clone()),
                    _ => None,
                },
                ..Self::new(name, Status::Failed, &failure)
            },
        }
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (style, word) = match self.status {
            Status::Ok => (GOOD, "ok"),
            Status::Warning => (DOUBTFUL, "warn"),
            Status::Failed => (BAD, "FAIL"),
            Status::Skipped => (Style::new(), "skip"),
        };
        let advice = self.diagnoses.iter().flat_map(|it| {
            let label = if it.certain { "cause: " } else { "likely:" };
            [
                format!("  {label} {}", it.cause),
                format!("  help:   {}", it.help),
            ]
        });
        let mut lines = self.detail.lines().map(str::to_owned).chain(advice);
        writeln!(
            f,
            "{style}{word:<4}{style:#}  {:<14} {}",
            self.name,
            lines.next().unwrap_or_default()
        )?;
        lines.try_for_each(|line| {
            writeln!(
                f,
                "{:INDENT$}{}",
                "",
                line.strip_prefix("  ").unwrap_or(&line)
            )
        })
    }
}

/// Checks that are printed as they finish.
pub struct Checklist<'a> {
    pub output: &'a mut Output,
    pub checks: Vec<Check>,
}

impl<'a> Checklist<'a> {
    pub fn new(output: &'a mut Output) -> Self {
        let checks = Vec::new();
        Self { output, checks }
    }

    /// Returns whether the check passed.
    pub fn add(&mut self, check: Check) -> Result<bool, Failure> {
        self.output.text(&check)?;
        let passed = check.status != Status::Failed;
        self.checks.push(check);
        Ok(passed)
    }
}
