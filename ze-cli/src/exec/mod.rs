//! Runs a program with a shim between the loader and the driver, and watches it.
//!
//! The shim, in `ze-cli/shim`, only records facts. This side reads them, and uses a worker's
//! watchdog, symbolizer and diagnosis on them.
//!
//! `folder` installs the shim, and `program` starts the program and passes signals to it. `process`
//! follows each process that loads a driver, `explain` turns its `record` into an error, and
//! `finding` prints that.

mod build;
mod explain;
mod finding;
mod folder;
mod process;
mod program;
mod record;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Instant;

use serde::{Serialize, Serializer};
use serde_json::json;
use ze_isolate::__private::{
    CrashRecord, ExitStatus, FAULT_SIGNALS, OomCounter, Timeouts, Watchdog,
};
use ze_safe::__private::Machine;
use ze_safe::__private::capture::CaptureFolder;
use ze_safe::Error;
use ze_sys::Function;

use self::explain::Explainer;
use self::finding::Finding;
use self::folder::Folder;
use self::process::Process;
use self::program::Program;
pub use self::program::{Signals, end_like};
use crate::failure::{Failure, InputError};
use crate::output::ERROR;

/// A program to run, and how.
pub struct Job<'a> {
    /// The program and its arguments.
    pub command: &'a [OsString],
    /// The variables that work around known failures.
    pub workarounds: Vec<(OsString, OsString)>,
    pub timeouts: Timeouts,
    /// Whether a process that times out is killed.
    pub kills: bool,
    /// Where failed builds are saved.
    pub capture: Option<CaptureFolder>,
    /// Whether to print each finding as it is made.
    pub prints: bool,
}

/// The outcome of running a program once.
#[derive(Serialize)]
pub struct Run {
    #[serde(serialize_with = "serialize_status")]
    pub status: ExitStatus,
    workarounds: BTreeMap<String, String>,
    failures: Vec<Finding>,
}

impl Run {
    /// Whether the program failed by itself or hung, as opposed to succeeding or being stopped.
    pub fn has_failed(&self) -> bool {
        match self.status {
            ExitStatus::Killed(libc::SIGKILL) => !self.failures.is_empty(),
            ExitStatus::Killed(signal) => FAULT_SIGNALS.contains(&signal),
            status => status != ExitStatus::Exited(0),
        }
    }

    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.failures.iter().map(|it| &it.error)
    }

    /// Adds a finding. A process with several drivers has a record for each, so it may be a repeat.
    fn add(&mut self, finding: Finding, prints: bool) {
        if !self.failures.iter().any(|it| it.is_same_as(&finding)) {
            if prints {
                let _ = anstream::stderr().write_all(format!("{finding}\n").as_bytes());
            }
            self.failures.push(finding);
        }
    }
}

fn serialize_status<S: Serializer>(status: &ExitStatus, serializer: S) -> Result<S::Ok, S::Error> {
    let value = match status {
        ExitStatus::Exited(code) => json!({ "exit": code }),
        ExitStatus::Killed(signal) => json!({ "signal": signal }),
        ExitStatus::Unknown => json!(null),
    };
    value.serialize(serializer)
}

impl Job<'_> {
    pub fn run(&self, signals: &Signals) -> Result<Run, Failure> {
        let text = |it: &OsString| it.to_string_lossy().into_owned();
        let workarounds = self.workarounds.iter();
        let mut run = Run {
            status: ExitStatus::Unknown,
            workarounds: workarounds
                .map(|(name, value)| (text(name), text(value)))
                .collect(),
            failures: Vec::new(),
        };
        let machine = Machine::this();
        let mut folder = Folder::create(&machine)?;
        let variables = [self.workarounds.clone(), folder.variables(&machine)].concat();
        match Program::start(self.command, variables, signals) {
            Ok(mut program) => {
                self.watch(&mut program, &mut folder, &mut run);
                folder.remove(program.has_left_processes());
            }
            Err(error) => run.status = self.not_started(&error),
        }
        Ok(run)
    }

    /// Reports on the program's processes until the program ends.
    fn watch(&self, program: &mut Program, folder: &mut Folder, run: &mut Run) {
        let period = Watchdog::new(self.timeouts).period();
        let (mut processes, mut oom, mut ticked) = (Vec::new(), OomCounter::new(), Instant::now());
        // These are reported only if the program fails.
        let mut suspects = Vec::new();
        loop {
            let status = program.wait(period);
            let elapsed = std::mem::replace(&mut ticked, Instant::now()).elapsed();
            oom.tick();
            let new = folder.new_processes().into_iter();
            processes.extend(new.filter_map(|path| Process::open(path, self.timeouts).ok()));
            processes.retain_mut(|process| {
                let is_program = process.id() == program.id();
                let ended = match status {
                    Some(status) if is_program => Some(status),
                    _ => (!is_program && process.has_ended()).then_some(ExitStatus::Unknown),
                };
                let is_last_look = ended.is_some() || status.is_some();
                let reports_loss = process.take_loss(is_last_look);
                if process.take_recovery(ended) {
                    (run.failures).retain(|it| !it.is_left_running || it.process != process.id());
                }
                let hang = if is_last_look {
                    None
                } else {
                    process.take_hang(elapsed)
                };
                if let Some(hang) = hang.filter(|_| self.kills) {
                    process.kill(hang);
                }

                let explainer = Explainer::new(process, &self.workarounds, self.capture.as_ref());
                let mut found =
                    Vec::from_iter(reports_loss.then(|| explainer.lost_device()).flatten());
                found.extend(hang.map(|hang| explainer.hang(hang)));
                // A crash that follows the loss of a device is only its consequence.
                if let Some(ended) = ended.filter(|_| !process.is_explained()) {
                    match explainer.crash(ended, &oom) {
                        Some(crash) => found.push(crash),
                        None => suspects.extend(explainer.last_error(ended)),
                    }
                }
                if is_last_look {
                    explainer.capture_other_builds();
                }
                found.into_iter().for_each(|it| run.add(it, self.prints));
                ended.is_none()
            });
            if let Some(status) = status {
                run.status = status;
                break;
            }
        }
        if run.has_failed() && run.failures.is_empty() {
            // One driver may find no device while another works.
            let is_no_device = |it: &Finding| matches!(it.error, Error::NoDevice { .. });
            suspects.retain(|it| !is_no_device(it) || !folder.has_several_drivers());
            suspects.into_iter().for_each(|it| run.add(it, self.prints));
        }
    }

    /// Says why the program could not be started, and returns the status that a shell would give.
    fn not_started(&self, error: &io::Error) -> ExitStatus {
        let (code, help) = match error.kind() {
            io::ErrorKind::NotFound => (127, "give its path, or a name that is on the PATH"),
            _ => (
                126,
                "check that it is a program, and that you may execute it",
            ),
        };
        let problem = format!("could not run {:?}: {error}", self.command[0]);
        let failure = Failure::from(InputError::new(problem, help));
        let _ = writeln!(anstream::stderr(), "{ERROR}error:{ERROR:#} {failure}");
        ExitStatus::Exited(code)
    }
}
