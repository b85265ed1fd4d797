//! The names that users give to buffers.

use std::fmt::{self, Display};
use std::sync::Arc;

/// A buffer's label, if it has one. It displays as the words that error messages use for the buffer.
#[derive(Clone, Debug, Default)]
pub(crate) struct BufferLabel(pub(crate) Option<Arc<str>>);

impl Display for BufferLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(label) => write!(f, "the buffer {label:?}"),
            None => f.write_str("a buffer"),
        }
    }
}
