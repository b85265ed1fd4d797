//! The error from opening a library.

use std::fmt;
use std::path::{Path, PathBuf};

/// The dynamic linker could not open a library.
#[derive(Clone, Debug)]
pub struct LoadError {
    pub(crate) path: PathBuf,
    pub(crate) reason: String,
}

impl LoadError {
    /// The name or path of the library, as it was asked for.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The dynamic linker's own message.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot load `{}`: {}", self.path.display(), self.reason)
    }
}

impl std::error::Error for LoadError {}
