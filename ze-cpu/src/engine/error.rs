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

/// A failed build. It displays as the build log.
#[derive(Debug)]
pub struct BuildError(Box<Details>);

#[derive(Debug)]
struct Details {
    message: String,
    notes: Vec<(&'static str, String)>,
    unresolved_import: bool,
}

impl BuildError {
    #[cold]
    pub(super) fn new(message: fmt::Arguments<'_>) -> Self {
        Self(Box::new(Details {
            message: message.to_string(),
            notes: Vec::new(),
            unresolved_import: false,
        }))
    }

    pub(super) fn unresolved_import(name: &str) -> Self {
        let mut error = Self::new(format_args!(
            "`{name}` is imported, but no module exports it"
        ));
        error.0.unresolved_import = true;
        error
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
        self.0.unresolved_import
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
