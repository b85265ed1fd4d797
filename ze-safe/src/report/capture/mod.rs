//! Captures: files from which `ze replay` repeats a failed build or launch.
//!
//! | file | job |
//! |---|---|
//! | `format.rs` | what a [`Capture`] holds |
//! | `failure.rs` | how the work failed, and whether two failures are the same |
//! | `file.rs` | its bytes |
//! | `check.rs` | the rules that a capture has to meet before it is written or used |
//! | `folder.rs` | the user's settings, and the writing of files |
//!
//! The commands of a failed launch are recorded in `core/capture`.

mod check;
mod failure;
mod file;
mod folder;
mod format;

pub use failure::{Failure, FailureKind, Stage};
pub use file::MAX_FILE_LEN;
pub use folder::{CaptureFolder, CaptureSettings};
pub use format::{
    Action, Argument, Buffer, Build, Capture, Command, Grid, Kernel, Key, Launch, Memory, Module,
    Platform, Region, Source, Span, Usage,
};
