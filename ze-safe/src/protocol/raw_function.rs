//! The function given to `Stream::run_raw` or `call_raw`, in a form that can be sent to a worker.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::{mem, ptr};

use serde::{Deserialize, Serialize};

use crate::types::raw::{RawCall, RawFn, RawOutputFn};

/// The most bytes that a function may return. It is within the limit on a worker's replies.
const MAX_OUTPUT: usize = 32 << 20;

/// The most bytes of a function's error message that are kept. The error is copied to each later
/// operation that it fails, and has to fit in a reply too.
const MAX_MESSAGE: usize = 64 << 10;

/// A [`RawFn`] or [`RawOutputFn`] that is safe to call in stream order. It stores the function's
/// offset from [`anchor`], which is the same in every process that runs the same executable.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RawFunction {
    offset: usize,
    has_output: bool,
}

impl RawFunction {
    /// # Safety
    /// `function` must meet the conditions of `Stream::run_raw`, for the work that it is posted
    /// with.
    pub(crate) unsafe fn new(function: RawFn) -> Self {
        Self::at(function as usize, false)
    }

    /// # Safety
    /// As for [`new`](Self::new), with the conditions of `Stream::call_raw`.
    pub(crate) unsafe fn with_output(function: RawOutputFn) -> Self {
        Self::at(function as usize, true)
    }

    fn at(address: usize, has_output: bool) -> Self {
        let offset = address.wrapping_sub(anchor());
        Self { offset, has_output }
    }

    /// The function's address in this process.
    pub fn address(self) -> usize {
        anchor().wrapping_add(self.offset)
    }

    /// Calls the function, and returns its output, if it has any. A panic becomes an error.
    pub(crate) fn call(self, call: &RawCall<'_>) -> Result<Vec<u8>, String> {
        let pointer = ptr::with_exposed_provenance::<()>(self.address());
        // SAFETY: a constructor computed this offset from a function of the type that `has_output`
        // says, in this process or in one that runs the same executable.
        // `Backend::prepare_raw_function` refuses any other worker. The constructor's caller
        // guarantees that the function is safe to call.
        let run = || unsafe {
            match self.has_output {
                true => mem::transmute::<*const (), RawOutputFn>(pointer)(call),
                false => mem::transmute::<*const (), RawFn>(pointer)(call).map(|()| Vec::new()),
            }
        };
        let output = panic::catch_unwind(AssertUnwindSafe(run))
            .unwrap_or_else(|payload| Err(describe_panic(&*payload)))
            .map_err(|message| message[..message.floor_char_boundary(MAX_MESSAGE)].to_owned())?;
        match output.len() {
            ..=MAX_OUTPUT => Ok(output),
            len => Err(format!(
                "it returned {len} bytes, and the limit is {} MiB; leave a large result in a buffer",
                MAX_OUTPUT >> 20
            )),
        }
    }
}

fn describe_panic(payload: &(dyn Any + Send)) -> String {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    match formatted.or_else(|| payload.downcast_ref().copied()) {
        Some(message) => format!("it panicked: {message}"),
        None => "it panicked".into(),
    }
}

/// The address of a static in this crate. Functions are identified by their offset from it.
#[inline(never)]
pub fn anchor() -> usize {
    static ANCHOR: u8 = 0;
    ptr::from_ref(&ANCHOR).addr()
}
