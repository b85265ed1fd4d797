//! The uses of a capture: describing it, running it, and turning it into a C program.
//!
//! A capture can come from anyone. Its reader has checked its keys and ranges, so they are used here
//! without further checks. Its text is not checked, and has to be escaped.

mod c;
mod run;
mod summary;

pub use c::c_program;
pub use run::run;
pub use summary::{Summary, printable};
