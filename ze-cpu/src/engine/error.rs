//! Why a module can't be built.

use std::fmt;

pub type Result<T> = std::result::Result<T, BuildError>;

/// Returns a [`BuildError`] with a formatted message.
macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::engine::BuildError::new(format_args!($($message)*)))
    };
}
pub(super) use bail;

/// Like [`bail`], for a valid declaration that this device can't use. Only the kernels that depend
/// on the declaration fail.
macro_rules! unsupported {
    ($($message:tt)*) => {
        return Err($crate::engine::BuildError::unsupported(format_args!($($message)*)))
    };
}
pub(super) use unsupported;

/// A failed build. It displays as the build log.
#[derive(Clone, Debug)]
pub struct BuildError(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    message: String,
    notes: Vec<(&'static str, String)>,
    reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
    Unsupported,
    UnresolvedImport,
    Other,
}

impl BuildError {
    #[cold]
    pub(super) fn new(message: fmt::Arguments<'_>) -> Self {
        Self(Box::new(Details {
            message: message.to_string(),
            notes: Vec::new(),
            reason: Reason::Other,
        }))
    }

    pub(super) fn unresolved_import(name: &str) -> Self {
        let mut error = Self::new(format_args!(
            "`{name}` is imported, but no module exports it"
        ));
        error.0.reason = Reason::UnresolvedImport;
        error
    }

    #[cold]
    pub(super) fn unsupported(message: fmt::Arguments<'_>) -> Self {
        let mut error = Self::new(message);
        error.0.reason = Reason::Unsupported;
        error
    }

    pub(super) fn is_unsupported(&self) -> bool {
        self.0.reason == Reason::Unsupported
    }

    /// Adds a labelled line to the log, such as the function or the instruction at fault. If the
    /// label is already there, the earlier line is kept, because it names a more specific place.
    #[cold]
    pub(super) fn note(mut self, label: &'static str, text: &dyn fmt::Display) -> Self {
        if self.0.notes.iter().all(|(known, _)| *known != label) {
            self.0.notes.push((label, text.to_string()));
        }
        self
    }

    /// Whether linking with another module could make the build succeed.
    pub fn is_unresolved_import(&self) -> bool {
        self.0.reason == Reason::UnresolvedImport
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error: {}", self.0.message)?;
        write_notes(f, &self.0.notes)
    }
}

impl std::error::Error for BuildError {}

/// Writes labelled lines under a message, with their texts aligned.
pub fn write_notes(f: &mut fmt::Formatter<'_>, notes: &[(&str, String)]) -> fmt::Result {
    let width = notes.iter().map(|(label, _)| label.len()).max();
    notes.iter().try_for_each(|(label, text)| {
        let padding = width.unwrap_or(0) - label.len();
        write!(f, "\n  {label}: {:padding$}{text}", "")
    })
}
