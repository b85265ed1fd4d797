//! Runs one of a compiler's programs, within a time limit.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::tether::end_with_this_thread;
use crate::{Cause, CrashReport, Error, Result};

/// The most of a compiler's output that is kept.
const LONGEST_LOG: u64 = 256 << 10;
const TICK: Duration = Duration::from_millis(2);
/// A tick that took longer was spent stopped, and the compiler with us.
const LONGEST_TICK: Duration = Duration::from_millis(250);

/// One source on its way through a compiler.
pub(super) struct Job<'a> {
    /// What messages call the source.
    pub name: &'a str,
    /// Where the programs run.
    pub folder: &'a Path,
    /// An absolute folder for their files.
    pub scratch: &'a Path,
    pub timeout: Option<Duration>,
}

/// A program ended by itself, and made nothing.
pub(super) struct Refusal {
    pub program: String,
    pub log: String,
}

impl Refusal {
    /// If not, the compiler is installed only in part, and another may do.
    pub fn is_about_the_source(&self) -> bool {
        let excuses = [
            "Loading of",
            "error while loading shared",
            "Cannot get HW Info",
            "could not start",
        ];
        !excuses.iter().any(|excuse| self.log.contains(excuse))
    }
}

/// What a program made, or why it wouldn't.
pub(super) type Outcome = Result<Vec<u8>, Refusal>;

impl Job<'_> {
    pub fn source(&self) -> PathBuf {
        self.scratch.join("source.cl")
    }

    /// Where the programs' output goes. A file never fills up, as a pipe does.
    pub fn log(&self) -> PathBuf {
        self.scratch.join("log")
    }

    /// Runs a command with the source as its input, and reads the file that it makes.
    ///
    /// # Errors
    /// [`Error::Crashed`] or [`Error::Hung`].
    pub fn run(&self, command: &mut Command, product: &Path) -> Result<Outcome> {
        let program = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default();
        let program = program.to_string_lossy().into_owned();
        let child = match self.start(command) {
            Ok(child) => child,
            Err(error) => {
                let log = format!("could not start it: {error}");
                return Ok(Err(Refusal { program, log }));
            }
        };
        let ending = self.wait(child);
        let log = self.read_log();
        let report = |cause| {
            Arc::new(CrashReport {
                compiler: Some(program.clone()),
                during: Some(format!("compilation of {}", self.name)),
                stderr: log.clone(),
                ..CrashReport::new(cause)
            })
        };
        let status = ending.map_err(|limit| Error::Hung(report(Cause::Hang { limit })))?;
        if let Some(number) = status.and_then(|status| fatal_signal(status, &log)) {
            return Err(Error::Crashed(report(Cause::signal(number, None, None))));
        }
        let product = fs::read(product)
            .ok()
            .filter(|_| status.is_none_or(|it| it.success()));
        Ok(product.ok_or(Refusal { program, log }))
    }

    fn start(&self, command: &mut Command) -> io::Result<Child> {
        let log = File::create(self.log())?;
        end_with_this_thread(command)
            .current_dir(self.folder)
            .stdin(File::open(self.source())?)
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
    }

    /// The child's status, which is lost if the application reaps children itself; or else the
    /// limit at which it was killed.
    fn wait(&self, mut child: Child) -> Result<Option<ExitStatus>, Duration> {
        let mut spent = Duration::ZERO;
        loop {
            let start = Instant::now();
            match child.try_wait() {
                Ok(None) => thread::sleep(TICK.max(spent / 50).min(LONGEST_TICK / 5)),
                ended => return Ok(ended.ok().flatten()),
            }
            spent += start.elapsed().min(LONGEST_TICK);
            if let Some(limit) = self.timeout.filter(|&limit| spent > limit) {
                // A process that can't be killed must not hold up the caller.
                let _ = child.kill();
                let _ = thread::Builder::new().spawn(move || child.wait());
                return Err(limit);
            }
        }
    }

    fn read_log(&self) -> String {
        let mut bytes = Vec::new();
        let _ = File::open(self.log()).and_then(|it| it.take(LONGEST_LOG).read_to_end(&mut bytes));
        let chatter = ["Command was: ", "Build failed with error code"];
        let log = String::from_utf8_lossy(&bytes);
        let lines = log.split_inclusive('\n');
        lines
            .filter(|line| !chatter.iter().any(|it| line.starts_with(it)))
            .collect()
    }
}

/// Clang catches the signal, and exits as a shell would.
fn fatal_signal(status: ExitStatus, log: &str) -> Option<i32> {
    let caught = log.split_once("frontend command failed with exit code ");
    let caught = caught.and_then(|(_, rest)| rest.split(' ').next()?.parse::<i32>().ok());
    status
        .signal()
        .or(caught.filter(|&code| code > 128).map(|code| code - 128))
}
