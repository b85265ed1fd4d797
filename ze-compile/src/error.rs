//! The ways in which a compilation can fail.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why the kernels could not be compiled. The message includes the compiler's diagnostics.
///
/// `Debug` shows the same message, so returning the error from `main` prints something readable.
pub struct Error(pub(crate) Failure);

/// The cases of [`Error`], which `ze-safe` turns into the variants of its own error.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Failure {
    /// A flag, a setting or the source's encoding is not valid.
    Invalid { problem: String, help: String },
    /// No compiler is installed. `needs` says what to install.
    NoCompiler { needs: &'static str },
    /// A file could not be read or written.
    File { path: PathBuf, error: io::Error },
    /// A compiler refused the source. `what` names the source, the program and the flags.
    Rejected { what: String, log: String },
    /// A compiler's program crashed, or hung and was killed.
    Died {
        program: String,
        source: String,
        /// The number of the signal, or the time limit that the program exceeded.
        ending: Result<i32, Duration>,
        log: String,
    },
}

impl Failure {
    pub(crate) fn invalid(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Invalid {
            problem: problem.into(),
            help: help.into(),
        }
    }

    pub(crate) fn file(path: &Path, error: io::Error) -> Self {
        Self::File {
            path: path.to_owned(),
            error,
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid { problem, help } => write!(f, "{problem}\n  help:   {help}"),
            Self::NoCompiler { needs } => {
                write!(
                    f,
                    "no OpenCL C compiler is installed\n  help:   install {needs}"
                )
            }
            Self::File { path, error } => {
                write!(f, "could not use {}: {error}", path.display())
            }
            Self::Rejected { what, log } => write!(f, "could not build {what}\n{}", log.trim_end()),
            Self::Died {
                program,
                source,
                ending,
                log,
            } => {
                match ending {
                    Ok(signal) => {
                        write!(f, "the compiler `{program}` crashed with signal {signal}")
                    }
                    Err(limit) => write!(f, "the compiler `{program}` hung for {limit:?}"),
                }?;
                write!(f, " on {source}\n{}", log.trim_end())
            }
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
