//! The user's raw function, in a form that can cross to a worker.

use std::panic::{self, AssertUnwindSafe};
use std::{mem, ptr};

use serde::{Deserialize, Serialize};

use crate::types::raw::{RawCall, RawFn};

/// A [`RawFn`] that is safe to call in stream order. It holds the function's distance from
/// [`anchor`], which is the same in every process that runs the same file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RawFunction(Option<usize>);

impl RawFunction {
    /// Stands for a function that the worker doesn't have. It fails when it is called.
    pub const MISSING: Self = Self(None);

    /// # Safety
    /// `function` meets the conditions of `Stream::run_raw`, for the work that it is posted with.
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
        // SAFETY: `new` was given a `RawFn` at this distance, in this process or in one that runs the
        // same file. `Backend::post` accepts no other value.
        let function: RawFn = unsafe { mem::transmute(pointer) };
        // SAFETY: the caller of `new` promised that the function is safe to call.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| unsafe { function(call) }));
        outcome.unwrap_or_else(|_| Err("it panicked".to_owned()))
    }
}

/// The address of a static in this crate, from which functions are located.
#[inline(never)]
pub fn anchor() -> usize {
    static ANCHOR: u8 = 0;
    ptr::from_ref(&ANCHOR).addr()
}
