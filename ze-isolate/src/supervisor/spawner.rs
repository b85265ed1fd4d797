//! Chooses the program and the environment with which workers are started.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use ze_safe::__private::{Cache, Health, Machine, anchor, make};
use ze_safe::{DriverChoice, Error, Result};

use super::workarounds::Workarounds;
use crate::os::{executable, sigterm};
use crate::worker::entry;
use crate::{Builder, Start};

/// What a worker is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It runs a runtime's driver, or the functions of a [`Worker`](crate::Worker).
    Main,
    /// It only builds modules.
    Builds,
    /// It becomes the main worker once this many workers have failed.
    Spare { failures: u32 },
}

/// The program that is run as the worker.
#[derive(Debug)]
enum Program {
    /// This executable, with the `argv[0]` that makes it a worker.
    This { argv0: String },
    /// The `ze` command, or another program that calls [`serve`](crate::serve).
    Other(PathBuf),
}

/// Starts all the workers of one runtime or one [`Worker`](crate::Worker), and holds the state that
/// has to survive their restarts.
#[derive(Debug)]
pub struct WorkerSpawner {
    pub settings: Builder,
    /// The driver to load, or `None` for a worker that only runs the user's functions.
    pub(super) driver: Option<DriverChoice>,
    program: Program,
    /// How many workers have failed so far.
    pub(super) failures: AtomicU32,
    /// Whether the workers run code of the user's that may print.
    pub(super) may_print: Arc<AtomicBool>,
    pub workarounds: Workarounds,
    /// Whether the thread that started the first worker blocked SIGTERM.
    pub(super) blocks_sigterm: bool,
}

impl WorkerSpawner {
    pub fn new(settings: Builder, driver: Option<DriverChoice>) -> Result<Arc<Self>> {
        crate::os::inherited::fill_standard_descriptors();
        let program = match (&settings.program, entry::argv0()) {
            (Some(path), _) => Program::Other(path.clone()),
            (None, _) if executable::is_privileged() => {
                return Err(make::worker_error(
                    "a setuid or otherwise privileged program can't be its own worker",
                    "give `Builder::worker_program` the full path of the `ze` command",
                ));
            }
            (None, Some(argv0)) => Program::This { argv0 },
            (None, None) => Program::Other("ze".into()),
        };
        Ok(Arc::new(Self {
            workarounds: Workarounds::new(settings.workarounds)?,
            blocks_sigterm: sigterm::is_blocked_on_this_thread(),
            settings,
            driver,
            program,
            failures: AtomicU32::new(0),
            // A worker with no driver runs the user's functions, which may print.
            may_print: Arc::new(driver.is_none().into()),
        }))
    }

    /// How many workers have failed so far.
    pub fn failures(&self) -> u32 {
        self.failures.load(Relaxed)
    }

    /// From now on, forwards a worker's output before delivering each reply, so that a kernel's
    /// `printf` appears before the wait for it returns. That costs two system calls for each reply,
    /// so it is off until code that may print is loaded.
    pub fn note_may_print(&self) {
        self.may_print.store(true, Relaxed);
    }

    /// Opens the cache of native binaries, as configured by the builder and the workers'
    /// environment.
    pub fn cache(&self) -> Result<Option<Cache>> {
        let machine = Machine::this().with_variables(self.settings.environment.iter().cloned());
        self.driver.map_or(Ok(None), |driver| {
            self.settings.cache.open(driver, &machine)
        })
    }

    /// Converts a function's address to the offset at which a worker finds it. Fails if the worker
    /// is a different program, or if the function is in a shared library.
    pub fn function_offset(&self, function: usize) -> Result<usize> {
        let offset = match self.program {
            // An `Op::Raw` encodes its function as an offset from an address in `ze-safe` (see
            // `anchor`), so `ze-safe` must be linked into the executable too.
            Program::This { .. } => executable::offset_of(anchor as *const () as usize)
                .and(executable::offset_of(function))
                .ok_or("a function that is linked into the executable, not into a shared library"),
            Program::Other(_) => Err(
                "this executable to be the worker, which rules out `Builder::worker_program`, \
                 shared libraries, static executables and programs that are run through `ld.so`",
            ),
        };
        offset.map_err(|needs| make::unsupported("running this function in a worker", needs))
    }

    fn program(&self) -> PathBuf {
        match &self.program {
            Program::This { .. } => executable::program(),
            Program::Other(path) => path.clone(),
        }
    }

    /// The error for a program that could not be run, or did not start as a worker.
    pub(super) fn program_error(&self, problem: impl std::fmt::Display) -> Error {
        let version = env!("CARGO_PKG_VERSION");
        let install = format!(
            "run `cargo install ze-cli --version {version}`, and put `ze` on the PATH or give its \
             path to `Builder::worker_program`"
        );
        let help = match self.program {
            Program::This { .. } => "check that /proc is mounted, and that the program can start \
                                     with the worker's environment"
                .to_owned(),
            Program::Other(_) if self.settings.program.is_some() => install,
            Program::Other(_) => format!(
                "a program that is static, is run through `ld.so` or has `ze-isolate` in a shared \
                 library can't be its own worker; {install}"
            ),
        };
        let program = self.program().display().to_string();
        make::worker_error(
            format!("could not start `{program}` as a worker: {problem}"),
            help,
        )
    }

    /// Builds the command that starts a worker. This runs the `on_start` hook and applies
    /// workarounds.
    pub(super) fn command(&self, role: Role, health: &Health) -> Command {
        let mut start = Start {
            failures: match role {
                Role::Spare { failures } => failures,
                Role::Main | Role::Builds => self.failures(),
            },
            builds: role == Role::Builds,
            environment: self.settings.environment.clone(),
        };
        if let Some(hook) = &self.settings.on_start {
            hook(&mut start);
        }
        if let (Some(driver), Role::Main | Role::Spare { .. }) = (self.driver, role) {
            self.workarounds
                .apply("the GPU worker", driver, &mut start.environment);
        }
        health.set_variables(start.environment.clone());
        let mut command = Command::new(self.program());
        match &self.program {
            Program::This { argv0 } => command.arg0(argv0),
            Program::Other(_) => command.arg("worker"),
        };
        command.envs(start.environment);
        command
    }
}

/// The error for a resource, such as a thread or a descriptor, that could not be created for a
/// worker.
pub fn start_error(error: io::Error) -> Error {
    let help = match error.kind() {
        io::ErrorKind::InvalidInput => "remove any NUL from the worker's program and environment",
        _ => "check the limits on processes, open files and memory (`ulimit -a`)",
    };
    make::worker_error(format!("could not start a worker: {error}"), help)
}

/// The error for a panic on one of this crate's threads. `job` says what that thread does.
pub fn panic_error(job: &str) -> Error {
    let problem = format!("the thread that {job} panicked");
    make::worker_error(problem, "see its message on standard error")
}
