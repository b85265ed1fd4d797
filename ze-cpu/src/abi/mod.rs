//! The C ABI.
//!
//! Each function in `calls` is plain Rust and returns a `Result`. `entry` wraps it in an `extern
//! "C"` function. `table` lists the wrapped functions under their C names, for [`lookup`] and for
//! the loader.

mod calls;
mod entry;
mod pointer;
mod structure;
mod table;

use std::ffi::{CStr, c_void};
use std::ptr;
use std::str::FromStr;

use ze_sys::{Api, Function};

use crate::faults::{Faults, ParseFaultsError};

/// The address of the `ze` or `zes` function with this C name, or null if the driver lacks it.
pub fn lookup(name: &CStr) -> *const c_void {
    let function = name.to_str().ok().and_then(Function::from_name);
    function.map_or(ptr::null(), table::address_of)
}

/// Returns a table of the driver's functions, which calls them directly and needs no loader.
pub fn api() -> Api {
    // SAFETY: `table` checks each function's type against its field in the DDI tables.
    unsafe { Api::from_lookup(lookup) }
}

// This is here because only `table` knows which functions a rule may name.
impl FromStr for Faults {
    type Err = ParseFaultsError;

    fn from_str(text: &str) -> Result<Self, ParseFaultsError> {
        Self::parse(text, |function| !table::address_of(function).is_null())
    }
}
