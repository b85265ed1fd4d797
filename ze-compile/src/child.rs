//! Runs one of a compiler's programs, within a time limit.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::error::{Failure, Result};
use crate::parent_death::end_with_this_thread;
use crate::target::Target;

/// How many bytes of a compiler's output are kept.
const LONGEST_LOG: u64 = 256 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The most that one poll counts towards the time limit. A longer one means that this process was
/// suspended, and the compiler with it.
const LONGEST_POLL: Duration = Duration::from_millis(250);

/// What `ocloc` prints for a device that it doesn't know.
pub(crate) const UNKNOWN_DEVICE: &str = "Cannot get HW Info";

/// The compilation of one source.
pub(crate) struct Job<'a> {
    /// The source's name in messages.
    pub name: &'a str,
    pub text: &'a str,
    pub flags: &'a [String],
    pub target: Option<Target>,
    /// As in [`Options`](crate::compile::Options).
    pub for_reports: bool,
    /// The working directory of the compiler's programs.
    pub folder: &'a Path,
    /// The absolute path of a temporary folder for their files.
    pub scratch: &'a Path,
    pub timeout: Option<Duration>,
}

/// A program failed to start, or exited without writing its output.
pub(crate) struct CompilerFailure {
    pub program: String,
    pub log: String,
}

impl CompilerFailure {
    pub fn count_errors(&self) -> usize {
        self.log.matches("error: ").count()
    }

    /// Whether the source caused the failure. Otherwise the compiler's installation is incomplete,
    /// and another compiler is worth trying.
    pub fn is_about_the_source(&self) -> bool {
        let installation_errors = [
            "Loading of",
            "error while loading shared",
            UNKNOWN_DEVICE,
            "could not start",
        ];
        !installation_errors.iter().any(|it| self.log.contains(it))
    }
}

/// A program's output file, or the reason why it wrote none.
pub(crate) type Outcome = Result<Vec<u8>, CompilerFailure>;

impl Job<'_> {
    pub fn source(&self) -> PathBuf {
        self.scratch.join("source.cl")
    }

    /// Writes the file that the compiler reads: `prelude`, and then the source under its own name.
    pub fn write_source(&self, prelude: &str) -> Result<()> {
        let contents = format!(
            "{prelude}#line 1 \"{}\"\n{}\n",
            escape(self.name),
            self.text
        );
        fs::write(self.source(), contents).map_err(|error| Failure::file(self.scratch, error))
    }

    /// The file that takes the programs' messages. A pipe could fill up and block them.
    pub fn log(&self) -> PathBuf {
        self.scratch.join("log")
    }

    /// Runs a command with the source as its input, and reads the file that it makes.
    ///
    /// # Errors
    /// [`Failure::Died`].
    pub fn run(&self, command: &mut Command, output: &Path) -> Result<Outcome> {
        let program = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default();
        let program = program.to_string_lossy().into_owned();
        let child = match self.start(command) {
            Ok(child) => child,
            Err(error) => {
                let log = format!("could not start it: {error}");
                return Ok(Err(CompilerFailure { program, log }));
            }
        };
        let ending = self.wait(child);
        let log = self.read_log();
        let died = |ending| Failure::Died {
            program: program.clone(),
            source: self.name.to_owned(),
            ending,
            log: log.clone(),
        };
        let status = ending.map_err(|limit| died(Err(limit)))?;
        if let Some(number) = status.and_then(|status| fatal_signal(status, &log)) {
            return Err(died(Ok(number)));
        }
        let output = fs::read(output)
            .ok()
            .filter(|_| status.is_none_or(|it| it.success()));
        Ok(output.ok_or(CompilerFailure { program, log }))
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

    /// Waits for the child, and returns its status, or `None` if the application has reaped it. If
    /// the child exceeds the time limit, it is killed, and the error is that limit.
    fn wait(&self, mut child: Child) -> Result<Option<ExitStatus>, Duration> {
        let mut spent = Duration::ZERO;
        loop {
            let start = Instant::now();
            match child.try_wait() {
                Ok(None) => thread::sleep(POLL_INTERVAL.max(spent / 50).min(LONGEST_POLL / 5)),
                ended => return Ok(ended.ok().flatten()),
            }
            spent += start.elapsed().min(LONGEST_POLL);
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
        let noise = [
            "Command was: ",
            "Build failed with error code",
            "Auto-detected target ",
        ];
        let log = String::from_utf8_lossy(&bytes);
        let lines = log.split_inclusive('\n');
        lines
            .filter(|line| !noise.iter().any(|it| line.starts_with(it)))
            .collect()
    }
}

/// Returns the signal that ended a program. Clang catches the signal, and logs 128 plus its number
/// as an exit code.
fn fatal_signal(status: ExitStatus, log: &str) -> Option<i32> {
    let caught = log.split_once("frontend command failed with exit code ");
    let caught = caught.and_then(|(_, rest)| rest.split(' ').next()?.parse::<i32>().ok());
    status
        .signal()
        .or(caught.filter(|&code| code > 128).map(|code| code - 128))
}

/// Escapes `text` for use inside a C string literal.
fn escape(text: &str) -> String {
    let escape = |character| match character {
        '"' | '\\' | '?' => format!("\\{character}"),
        _ if character.is_ascii_control() => format!("\\{:03o}", character as u8),
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}
