//! Lets any executable that links this crate act as its own worker. An ELF constructor checks
//! `argv[0]` before `main` runs, and becomes the worker if it has a special value.

#![allow(unsafe_code, reason = "runs as a constructor")]

use std::ffi::{CStr, c_char, c_int};

use crate::os::constructors::{self, Constructor};
use crate::os::executable;

const PREFIX: &str = "ze-worker@";

/// The priority in the section's name runs this after the constructor of `std`, and before those of
/// other crates.
#[used]
// SAFETY: glibc calls each pointer in this section as a `Constructor`.
#[unsafe(link_section = ".init_array.00101")]
static CONSTRUCTOR: Constructor = enter;

/// The `argv[0]` that makes this executable a worker. Returns `None` if running the executable
/// again would not run this constructor, as when this crate is in a shared library.
///
/// `argv[0]` is used instead of an environment variable, which the worker's children would inherit.
/// The name includes the constructor's offset, to distinguish this copy of the crate from any other
/// version of it in the same executable.
pub fn argv0() -> Option<String> {
    // SAFETY: the static is initialised. The volatile read keeps the linker from discarding it, and
    // gives the registered address even if the compiler has duplicated the function.
    let constructor = unsafe { (&raw const CONSTRUCTOR).read_volatile() };
    let offset =
        executable::offset_of(constructor as usize).filter(|_| executable::has_interpreter())?;
    Some(format!("{PREFIX}{offset:x}"))
}

/// Runs the worker if this process was started as one, and otherwise returns at once.
///
/// # Safety
/// Only glibc may call this, as a constructor.
unsafe extern "C" fn enter(count: c_int, arguments: *const *const c_char, _: *const *const c_char) {
    if count != 1 {
        return;
    }
    // SAFETY: there is one argument, which is a C string.
    let name = unsafe { CStr::from_ptr(*arguments) }.to_bytes();
    if !name.starts_with(PREFIX.as_bytes()) || argv0().is_none_or(|it| it.as_bytes() != name) {
        return;
    }
    // SAFETY: glibc has called this entry, and `argv0` has checked that it is in the executable.
    unsafe { constructors::interrupt_at(&raw const CONSTRUCTOR, count, arguments) };
    super::serve()
}
