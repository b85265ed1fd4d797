//! `ze replay`.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use ze_compile::__private::read_file;
use ze_safe::__private::capture::{self, Capture, FailureKind, MAX_FILE_LEN, Stage};
use ze_safe::{Error, Runtime};

use crate::device::DeviceOption;
use crate::failure::{Failure, InputError};
use crate::output::{ERROR, HEADING, Output, SUCCESS, table};
use crate::replay::{self, Summary, printable};

/// The longest time-out that a capture can ask for.
const MAX_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if it failed in the same way, 1 if not, 2 for a damaged file."
)]
pub struct Args {
    /// A `.zecapture` file, which a program writes if ZE_SAFE_CAPTURE names a folder
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
    /// Run nothing, and print a C program that makes the same calls
    #[arg(long, conflicts_with = "device")]
    emit_c: bool,
    #[command(flatten)]
    target: DeviceOption,
}

#[derive(Serialize)]
struct Report<'a> {
    outcome: Outcome,
    captured: &'a Summary<'a>,
    /// The device and the driver of the replay.
    device: &'a str,
    driver: &'a str,
    error: Option<String>,
    detail: Option<&'a Error>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Same,
    Different,
    Passed,
}

impl Args {
    pub fn run(&self, output: &mut Output) -> Result<(), Failure> {
        let capture = self.read()?;
        let captured = &Summary::of(&capture);
        if self.emit_c {
            let source = replay::c_program(&capture, captured);
            output.text(&source)?;
            return output.json(&json!({ "source": source, "captured": captured }));
        }
        output.text(format_args!("{HEADING}captured{HEADING:#}\n{captured}\n"))?;

        let runtime = self.start(&capture.failure)?;
        let device = self.target.pick(&runtime)?;
        let (name, driver) = (
            device.name().to_owned(),
            device.driver().properties().release(),
        );
        let error = replay::run(&capture, device)
            .and_then(|()| runtime.shutdown())
            .err();
        let outcome = judge(&capture.failure, error.as_ref())?;
        output.report(&Report {
            outcome,
            captured,
            device: &name,
            driver: &driver,
            error: error.as_ref().map(ToString::to_string),
            detail: error.as_ref(),
        })?;
        (outcome == Outcome::Same)
            .then_some(())
            .ok_or(Failure::Reported)
    }

    fn read(&self) -> Result<Capture, Failure> {
        let name = self.file.display();
        let bytes = read_file(&self.file, MAX_FILE_LEN).map_err(|error| {
            InputError::new(
                format!("could not read {name}: {error}"),
                "give a `.zecapture` file",
            )
        })?;
        Capture::parse(&bytes).map_err(|error| match error {
            Error::Invalid { problem, help, .. } => {
                InputError::new(problem, help).within(name).into()
            }
            other => other.into(),
        })
    }

    /// Starts a worker that really builds, captures nothing, and has the time-out that a captured hang
    /// exceeded.
    fn start(&self, captured: &capture::Failure) -> ze_safe::Result<Runtime> {
        let builder = self.target.builder()?.cache(None).capture(None);
        let FailureKind::Hung(limit) = captured.kind else {
            return builder.spawn();
        };
        let limit = limit.min(MAX_TIMEOUT);
        let builder = match captured.stage {
            Stage::Build => builder.build_timeout(limit),
            Stage::Wait => builder.wait_timeout(limit),
            Stage::Call => builder.wait_timeout(limit).call_timeout(limit),
        };
        builder.spawn()
    }
}

/// Compares a replay's error with the captured failure. An error that kept the work from reaching the
/// driver says nothing about that failure, and is returned.
fn judge(captured: &capture::Failure, error: Option<&Error>) -> Result<Outcome, Failure> {
    let Some(error) = error else {
        return Ok(Outcome::Passed);
    };
    match capture::Failure::of(error) {
        Some(failure) if captured.is_repeated_by(&failure) => Ok(Outcome::Same),
        Some(_) => Ok(Outcome::Different),
        None if matches!(error, Error::Driver { .. }) => Ok(Outcome::Different),
        None => {
            let failure = Failure::from(error.clone());
            Err(match failure.is_usage_error() {
                true => InputError::new(
                    format!("the capture can't be replayed: {}", printable(&error.to_string())),
                    "use the device that it names, or run the program from `--emit-c`, which checks nothing",
                )
                .into(),
                false => failure,
            })
        }
    }
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING}replayed{HEADING:#}")?;
        let rows = [
            ("on", format!("{}, driver {}", self.device, self.driver)),
            (
                "failure",
                printable(self.error.as_deref().unwrap_or_default()),
            ),
        ];
        table(f, &rows)?;
        let (style, verdict, what) = match self.outcome {
            Outcome::Same => (SUCCESS, "reproduced", "failed in the same way"),
            Outcome::Different => (ERROR, "not reproduced", "failed in a different way"),
            Outcome::Passed => (ERROR, "not reproduced", "did not fail"),
        };
        write!(f, "\n{style}{verdict}:{style:#} the replay {what}")?;
        if self.outcome != Outcome::Same && !self.captured.omissions.is_empty() {
            f.write_str(", possibly because of what the capture leaves out")?;
        }
        writeln!(f)
    }
}
