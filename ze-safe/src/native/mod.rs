//! The native backend: the only code that calls a driver.

#![allow(unsafe_code, reason = "the seam is unsafe to implement")]

mod options;

use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Poll, Waker};

pub use options::{NativeOptions, Observer};

use crate::seam::{Backend, Command, Health, Pace, Request, Responder, Span};
use crate::{Error, Result};

/// A driver in this process.
#[derive(Debug)]
pub struct Native(std::convert::Infallible);

impl Native {
    /// Loads the driver and lists its devices.
    ///
    /// # Errors
    /// [`Error::NoDevice`] if there is none.
    pub fn open(_: NativeOptions, _: Arc<Health>) -> Result<Self> {
        Err(Error::unsupported("the native backend", "a later build"))
    }
}

// SAFETY: no value of this type exists.
unsafe impl Backend for Native {
    unsafe fn post(&self, _: &Command<'_>) -> Result<()> {
        match self.0 {}
    }
    unsafe fn request(&self, _: &Request<'_>, _: Pace, _: Responder) {
        match self.0 {}
    }
    fn poll_room(&self, _: Option<&Waker>) -> Poll<()> {
        match self.0 {}
    }
    fn is_in_process(&self) -> bool {
        match self.0 {}
    }
    unsafe fn map(&self, _: Span) -> Result<Option<NonNull<u8>>> {
        match self.0 {}
    }
    fn process_id(&self) -> Option<u32> {
        match self.0 {}
    }
}
