//! Loads the loader, the driver and its compiler, each in a worker of its own.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use ze_isolate::Builder;
use ze_safe::__private::{Library, Machine};
use ze_safe::{Diagnosis, Error, Runtime};

use super::values::TestDevice;
use super::{Check, Status, with_check_settings};
use crate::failure::Failure;

/// Checks the three libraries. `runtime` is the system's driver, if that has started. Why it can't
/// build is added to `causes`.
pub fn all(
    machine: &Machine,
    runtime: Option<&Runtime>,
    causes: &mut Vec<Diagnosis>,
) -> [Check; 3] {
    let compiler = check("compiler", machine.compiler());
    // Only a build proves that the driver can't find a compiler by a search path of its own.
    if let Some(runtime) = runtime.filter(|_| compiler.status != Status::Ok) {
        causes.extend(diagnose_build(runtime));
    }
    [
        check("loader", machine.loader()),
        check("driver", machine.driver()),
        compiler,
    ]
}

fn check(name: &'static str, library: Option<Library>) -> Check {
    let Some(Library { path }) = library else {
        return Check::new(name, Status::Skipped, "not found");
    };
    let worker = with_check_settings(Builder::new()).spawn_worker();
    let loaded = worker.and_then(|mut it| it.call(load, path.as_os_str().as_bytes().to_vec()));
    let outcome = match loaded {
        Ok(refusal) => refusal.map_err(Failure::Wrong),
        Err(error) => Err(error.into()),
    };
    let path = path.display().to_string();
    let mut check = Check::of(name, outcome.map(|()| path.clone()));
    if check.status == Status::Failed {
        let reason = check.detail.lines().next().unwrap_or_default();
        check.detail = format!("{path} doesn't load\n  error:  {reason}");
    }
    check
}

/// Runs in the worker, and returns the dynamic linker's message if that refuses the library.
#[allow(unsafe_code, reason = "loading a library runs its initialisers")]
fn load(path: Vec<u8>) -> Result<(), String> {
    // SAFETY: any Level Zero program on this machine would load this library too. None of its
    // functions is called, and a faulty initialiser can harm only this worker.
    let opened = unsafe { ze_sys::Api::open(OsString::from_vec(path)) };
    opened.map(drop).map_err(|it| it.reason().to_owned())
}

fn diagnose_build(runtime: &Runtime) -> Vec<Diagnosis> {
    let built = runtime
        .default_device()
        .and_then(|device| TestDevice::new(runtime, &device)?.module().map(drop));
    built.as_ref().err().map(diagnoses).unwrap_or_default()
}

/// The diagnoses that an error carries.
pub fn diagnoses(error: &Error) -> Vec<Diagnosis> {
    match error {
        Error::NoDevice { diagnoses, .. } | Error::Build { diagnoses, .. } => diagnoses.clone(),
        other => other
            .report()
            .map(|it| it.diagnoses.clone())
            .unwrap_or_default(),
    }
}
