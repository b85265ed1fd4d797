//! Errors, descriptions of devices, plain enums and small containers. This is the lowest layer:
//! every other layer uses it, and it uses none of them.
//!
//! [`Point`] and [`Span`] define the terms that the other layers use for a position in a stream's
//! work and for a range of memory.

mod advice;
mod bytes;
mod choice;
mod engine;
mod error;
mod id;
mod id_map;
pub mod info;
mod label;
mod latch;
pub mod make;
mod ranges;
pub mod raw;
mod wake;
mod weak_list;

pub use advice::Advice;
pub use bytes::Bytes;
pub use choice::DriverChoice;
pub(crate) use choice::is_off;
pub use engine::Engine;
pub use error::{Cause, CrashReport, Diagnosis, Error, Frame, Indented, Result, StreamActivity};
pub use id::{DeviceId, Id, Point, Span};
pub(crate) use id_map::IdMap;
pub(crate) use label::BufferLabel;
pub(crate) use latch::Latch;
pub(crate) use ranges::{RangeMap, overlap};
pub use wake::StoredWaker;
pub(crate) use wake::{NOOP_WAKER, thread_waker, with_safe_waker};
pub(crate) use weak_list::push_weak;
