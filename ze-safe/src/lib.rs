//! A safe API for Intel GPUs, over Level Zero.

#![allow(dead_code)]

mod choice;
mod error;
pub mod info;
mod native;
mod ranges;
pub mod raw;
#[doc(hidden)]
pub mod seam;

pub use choice::DriverChoice;
pub use error::{Cause, CrashReport, Diagnosis, Error, Frame, Result, StreamActivity};
