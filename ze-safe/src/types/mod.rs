//! Errors, descriptions, plain enums and small containers, which every other layer uses.

mod advice;
mod bytes;
mod choice;
mod engine;
mod error;
mod id;
mod id_map;
pub mod info;
mod latch;
pub mod make;
mod ranges;
pub mod raw;

pub use advice::Advice;
pub use bytes::Bytes;
pub use choice::DriverChoice;
pub use engine::Engine;
pub use error::{Cause, CrashReport, Diagnosis, Error, Frame, Result, StreamActivity};
pub use id::{DeviceId, Id, Point, Span};
pub(crate) use id_map::IdMap;
pub(crate) use latch::Latch;
pub use latch::wake;
pub(crate) use ranges::{RangeMap, overlap};
