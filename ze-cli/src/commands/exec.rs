//! `ze exec`: runs any program, and explains a failure of the GPU's driver.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;
use ze_isolate::__private::{ExitStatus, Timeouts, Workarounds};
use ze_safe::__private::Workaround;
use ze_safe::__private::capture::CaptureSettings;
use ze_safe::DriverChoice;

use crate::exec::{self, Job, Run, Signals};
use crate::failure::{Failure, InputError};
use crate::output::{ERROR, warn};

/// The version of the JSON report.
const REPORT_VERSION: u32 = 1;
/// The exit status for a failure of `ze` itself, as with `env` and `timeout`.
const OWN_FAILURE: u8 = 125;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: the program's, or 125 if `ze` fails, 126 if the program can't be run, \
                        and 127 if it is not found."
)]
pub struct Args {
    /// Run the program again if its crash shows a workaround; this repeats its side effects
    #[arg(long)]
    retry: bool,
    /// Save the report as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Save each failed build there, for `ze replay` [default: ZE_SAFE_CAPTURE]
    #[arg(long, value_name = "FOLDER")]
    capture: Option<PathBuf>,
    /// Report a process that has been in the driver this long with no progress; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    timeout: Duration,
    /// Kill a process that times out, and show its stack
    #[arg(long)]
    kill: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.ok_or("give a number of seconds, or 0 for no limit")
}

impl Args {
    /// Runs the program, and ends in the way that it did.
    pub fn run(&self, json: bool) -> ExitCode {
        match self.run_with_retries(json) {
            Ok(status) => exec::end_like(status),
            Err(failure) => {
                let _ = writeln!(anstream::stderr(), "{ERROR}error:{ERROR:#} {failure}");
                ExitCode::from(OWN_FAILURE)
            }
        }
    }

    fn run_with_retries(&self, json: bool) -> Result<ExitStatus, Failure> {
        // A bad path is refused before the program has had any effect.
        let create = |path| File::create(path).map_err(|error| cannot_write(path, error));
        let file = self.report.as_deref().map(create).transpose()?;
        let limit = Some(self.timeout).filter(|it| !it.is_zero());
        let mut job = Job {
            command: &self.command,
            workarounds: Vec::new(),
            timeouts: Timeouts {
                call: limit,
                build: None,
                wait: limit,
            },
            kills: self.kill,
            capture: CaptureSettings {
                folder: self.capture.clone().map(Some),
            }
            .open()?,
            prints: !json,
        };
        let workarounds = Workarounds::new(None)?;
        let apply = |job: &mut Job<'_>| {
            let before = job.workarounds.len();
            workarounds.apply("the program", DriverChoice::System, &mut job.workarounds);
            job.workarounds.len() > before
        };
        apply(&mut job);

        let signals = Signals::block();
        let mut runs = Vec::new();
        let status = loop {
            let run = job.run(&signals)?;
            let (status, known) = (run.status, workarounds.count());
            if run.has_failed() {
                run.errors()
                    .for_each(|error| workarounds.learn_from_failure(error));
            }
            let is_new = workarounds.count() > known;
            if is_new && !self.retry && !json {
                suggest_retry(&run);
            }
            runs.push(run);
            if !(is_new && self.retry && apply(&mut job)) {
                break status;
            }
        };

        let command = Vec::from_iter(self.command.iter().map(|it| it.to_string_lossy()));
        let report = json!({ "version": REPORT_VERSION, "command": command, "runs": runs });
        if json && runs.iter().any(|run| run.errors().next().is_some()) {
            let _ = writeln!(io::stderr(), "{report:#}");
        }
        if let Some((mut file, path)) = file.zip(self.report.as_deref())
            && let Err(error) = file.write_all(format!("{report:#}\n").as_bytes())
        {
            // The program's own failure matters more to the caller.
            match status {
                ExitStatus::Exited(0) => return Err(cannot_write(path, error).into()),
                _ => warn(cannot_write(path, error).problem),
            }
        }
        Ok(status)
    }
}

fn suggest_retry(run: &Run) {
    let reports = run.errors().filter_map(ze_safe::Error::report);
    if let Some(workaround) = reports
        .flat_map(|it| &it.diagnoses)
        .find_map(Workaround::of)
    {
        let variables = workaround.assignments();
        let _ = writeln!(
            io::stderr(),
            "  help:   `ze exec --retry` would run the program again, with {variables}"
        );
    }
}

fn cannot_write(path: &Path, error: io::Error) -> InputError {
    let problem = format!("could not write {}: {error}", path.display());
    InputError::new(problem, "give `--report` a file that you can write to")
}
