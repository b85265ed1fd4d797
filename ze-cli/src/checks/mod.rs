//! The checks of `ze doctor` and `ze selftest`, and how their results are printed.

pub mod libraries;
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
use crate::output::{ERROR, Output, SUCCESS, WARNING};

/// The column in which a check's detail starts.
const INDENT: usize = 21;

/// Turns the cache off, so that every build runs the compiler, and shortens the time-outs, so that
/// a hang is reported while the user is still waiting.
pub fn with_check_settings(builder: Builder) -> Builder {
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
    /// The library's error, if one made the check fail.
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

    /// Makes a check from its outcome. The text in `Ok` becomes the detail.
    pub fn of(name: &'static str, outcome: Result<String, Failure>) -> Self {
        match outcome {
            Ok(detail) => Self::new(name, Status::Ok, detail),
            Err(failure) => Self {
                error: failure.library_error().cloned(),
                ..Self::new(name, Status::Failed, &failure)
            },
        }
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (style, word) = match self.status {
            Status::Ok => (SUCCESS, "ok"),
            Status::Warning => (WARNING, "warn"),
            Status::Failed => (ERROR, "FAIL"),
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

    /// Prints and records a check, and returns whether it passed.
    pub fn add(&mut self, check: Check) -> Result<bool, Failure> {
        self.output.text(&check)?;
        let passed = check.status != Status::Failed;
        self.checks.push(check);
        Ok(passed)
    }
}
