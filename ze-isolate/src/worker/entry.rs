//! Makes any executable that links this crate its own worker, before `main`.

#![allow(unsafe_code, reason = "runs as a constructor")]

use std::ffi::{CStr, c_char, c_int};

use crate::os::executable;

type Constructor = unsafe extern "C" fn(c_int, *const *const c_char);

const PREFIX: &str = "ze-worker@";

/// The number puts this before other crates' constructors, and after the one of `std`.
#[used]
// SAFETY: glibc calls each pointer in this section with the arguments of `main`, and a
// `Constructor` takes the first two of those.
#[unsafe(link_section = ".init_array.00101")]
static CONSTRUCTOR: Constructor = enter;

/// The `argv[0]` that makes this executable a worker, or `None` if starting it again wouldn't lead
/// here.
///
/// A variable would reach grandchildren too. The offset tells this copy of the crate from any other
/// version in the same executable.
pub fn argv0() -> Option<String> {
    // SAFETY: the static is initialised. Reading it keeps it in the link, and gives the one address
    // of a function that may have been instantiated twice.
    let constructor = unsafe { (&raw const CONSTRUCTOR).read_volatile() };
    let offset =
        executable::offset_of(constructor as usize).filter(|_| executable::has_interpreter())?;
    Some(format!("{PREFIX}{offset:x}"))
}

/// # Safety
/// Only glibc calls this, with the arguments of `main`.
unsafe extern "C" fn enter(count: c_int, arguments: *const *const c_char) {
    if count != 1 {
        return;
    }
    // SAFETY: there is one argument, which is a C string.
    let name = unsafe { CStr::from_ptr(*arguments) }.to_bytes();
    if !name.starts_with(PREFIX.as_bytes()) || argv0().is_none_or(|it| it.as_bytes() != name) {
        return;
    }
    super::serve()
}
