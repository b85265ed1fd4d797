//! The ways in which a command can fail.

use std::fmt::{self, Display};
use std::io;

use ze_safe::Error;

/// Something wrong with the command line, or with a file that it names.
#[derive(Debug)]
pub struct InputError {
    pub problem: String,
    pub help: String,
}

impl InputError {
    pub fn new(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            help: help.into(),
        }
    }

    /// Puts the location, such as a file or a line, in front of the problem.
    pub fn within(self, place: impl Display) -> Self {
        Self::new(format!("{place}: {}", self.problem), self.help)
    }
}

#[derive(Debug)]
pub enum Failure {
    /// The command line could not be parsed.
    Usage(clap::Error),
    InputError(InputError),
    Library(Error),
    /// The device computed a wrong value, or behaved wrongly in a check.
    Wrong(String),
    /// The report could not be written.
    Output(io::Error),
    /// The command's report already shows the failure, so nothing more is printed.
    Reported,
}

impl Failure {
    /// The library's error, if that is what failed.
    pub fn library_error(&self) -> Option<&Error> {
        match self {
            Self::Library(error) => Some(error),
            _ => None,
        }
    }

    /// Whether the user has to change the command line, or a file that it names.
    pub fn is_usage_error(&self) -> bool {
        matches!(
            self,
            Self::Usage(_)
                | Self::InputError(_)
                | Self::Library(
                    Error::Argument { .. }
                        | Error::KernelNotFound { dropped: false, .. }
                        | Error::Invalid { .. }
                        | Error::InvalidModule { .. }
                        | Error::File { .. }
                )
        )
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InputError(InputError { problem, help }) => {
                write!(f, "{problem}\n  help:   {help}")
            }
            Self::Usage(error) => {
                f.write_str(error.to_string().trim_start_matches("error: ").trim_end())
            }
            Self::Library(error) => error.fmt(f),
            Self::Wrong(what) => f.write_str(what),
            Self::Output(error) => write!(f, "could not write the output: {error}"),
            Self::Reported => f.write_str("a check failed"),
        }
    }
}

impl From<InputError> for Failure {
    fn from(error: InputError) -> Self {
        Self::InputError(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}
