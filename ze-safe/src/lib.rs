//! A safe API for Intel GPUs, over Level Zero.

#![allow(dead_code)]

mod cache;
mod choice;
mod compile;
mod diagnosis;
mod error;
pub mod info;
mod native;
mod ranges;
pub mod raw;
#[doc(hidden)]
pub mod seam;

pub use choice::DriverChoice;
pub use compile::CompileOptions;
pub use error::{Cause, CrashReport, Diagnosis, Error, Frame, Result, StreamActivity};
