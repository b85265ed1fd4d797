//! Sets the environment variables that make the driver avoid a known crash. A workaround is applied
//! if a check of the machine finds the crash's cause before a worker starts, or once a worker has
//! had that crash.

use std::env;
use std::ffi::OsString;

use parking_lot::Mutex;
use ze_safe::__private::{Evidence, Machine, Workaround, make, notify};
use ze_safe::{DriverChoice, Error, Result};

const VARIABLE: &str = "ZE_SAFE_WORKAROUNDS";

/// The workarounds that one runtime needs.
#[derive(Debug)]
pub struct Workarounds {
    enabled: bool,
    /// The workarounds that have been found necessary so far.
    known: Mutex<Vec<Workaround>>,
}

impl Workarounds {
    /// `enabled` is the builder's setting. If that is `None`, `ZE_SAFE_WORKAROUNDS` decides.
    pub fn new(enabled: Option<bool>) -> Result<Self> {
        Ok(Self {
            enabled: enabled.map_or_else(enabled_by_variable, Ok)?,
            known: Mutex::default(),
        })
    }

    /// Remembers the workarounds for the error that ended a worker, so that later workers get them.
    pub fn learn_from_failure(&self, error: &Error) {
        let diagnoses = error.report().into_iter().flat_map(|it| &it.diagnoses);
        self.add(diagnoses.filter_map(Workaround::of));
    }

    /// Adds the workarounds' variables to the environment of a process that is about to start, and
    /// warns the user about each one. `subject` is what the warning calls that process.
    pub fn apply(
        &self,
        subject: &str,
        driver: DriverChoice,
        environment: &mut Vec<(OsString, OsString)>,
    ) {
        let machine = Machine::this().with_variables(environment.iter().cloned());
        self.add(Evidence::start(&machine, driver).workarounds());
        // A warning runs the application's `tracing` subscriber, so the lock is released first.
        let known = self.known.lock().clone();
        for workaround in &known {
            if machine.has_all(workaround.variables) {
                continue;
            }
            if !self.enabled || workaround.is_overruled(&machine) {
                workaround.warn();
                continue;
            }
            let variables = workaround.variables.iter();
            environment.extend(variables.map(|&(name, value)| (name.into(), value.into())));
            notify(&format!(
                "{subject} runs with {}, to avoid a crash\n  {}\n  help:   \
                 `ze doctor` gives a lasting fix; {VARIABLE}=off leaves the driver's settings alone",
                workaround.assignments(),
                workaround.cause(),
            ));
        }
    }

    /// How many workarounds have been found necessary so far.
    pub fn count(&self) -> usize {
        self.known.lock().len()
    }

    fn add(&self, workarounds: impl IntoIterator<Item = Workaround>) {
        let mut known = self.known.lock();
        for new in workarounds {
            if known.iter().all(|it| it.variables != new.variables) {
                known.push(new);
            }
        }
    }
}

fn enabled_by_variable() -> Result<bool> {
    let value = env::var_os(VARIABLE).unwrap_or_default();
    match value.to_string_lossy().trim().to_lowercase().as_str() {
        "" | "on" | "1" | "yes" | "true" => Ok(true),
        "off" | "0" | "no" | "false" => Ok(false),
        _ => Err(make::invalid(
            format!("{VARIABLE} is {value:?}"),
            "set it to `on` or `off`, or unset it",
        )),
    }
}
