//! The function given to `Stream::run_raw`, in a form that can be sent to a worker.

use std::panic::{self, AssertUnwindSafe};
use std::{mem, ptr};

use serde::{Deserialize, Serialize};

use crate::types::raw::{RawCall, RawFn};

/// A [`RawFn`] that is safe to call in stream order. It stores the function's offset from
/// [`anchor`], which is the same in every process that runs the same executable.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RawFunction(Option<usize>);

impl RawFunction {
    /// A placeholder for a function that the worker's executable doesn't contain. Calling it
    /// returns an error.
    pub const MISSING: Self = Self(None);

    /// # Safety
    /// `function` must meet the conditions of `Stream::run_raw`, for the work that it is posted
    /// with.
    pub(crate) unsafe fn new(function: RawFn) -> Self {
        Self(Some((function as usize).wrapping_sub(anchor())))
    }

    /// The function's address in this process.
    pub fn address(self) -> Option<usize> {
        Some(anchor().wrapping_add(self.0?))
    }

    /// Calls the function. A panic becomes an error.
    pub(crate) fn call(self, call: &RawCall<'_>) -> Result<(), String> {
        let address = self
            .address()
            .ok_or("the worker doesn't have this function")?;
        let pointer = ptr::with_exposed_provenance::<()>(address);
        // SAFETY: `new` computed this offset from a `RawFn`, in this process or in one that runs
        // the same executable. For any other worker, `ze-isolate` sends `MISSING` instead.
        let function: RawFn = unsafe { mem::transmute(pointer) };
        // SAFETY: the caller of `new` guarantees that the function is safe to call.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| unsafe { function(call) }));
        outcome.unwrap_or_else(|_| Err("it panicked".to_owned()))
    }
}

/// The address of a static in this crate. Functions are identified by their offset from it.
#[inline(never)]
pub fn anchor() -> usize {
    static ANCHOR: u8 = 0;
    ptr::from_ref(&ANCHOR).addr()
}
