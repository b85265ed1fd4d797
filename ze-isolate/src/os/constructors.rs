//! Runs the executable's ELF constructors that a worker has skipped.
//!
//! A worker takes over its process in one of the first constructors, so the later ones don't run.
//! The driver doesn't need them, and they may have effects that the application wants only once.
//! The user's own functions do need them, for example for the statics of linked C++ code.

use std::cell::Cell;
use std::ffi::{c_char, c_int};

use super::executable;

/// A function in the `.init_array` section. glibc passes it `argc`, `argv` and the environment.
pub type Constructor = unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char);

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// The running constructor's entry in `.init_array`, and its arguments.
type Interrupted = (*const Constructor, c_int, *const *const c_char);

thread_local!(static INTERRUPTED: Cell<Option<Interrupted>> = const { Cell::new(None) });

/// Records that the constructor in `entry` will never return to glibc.
///
/// # Safety
/// `entry` must be in the executable's `.init_array` section, and glibc must have called it on this
/// thread with these arguments.
pub unsafe fn interrupt_at(
    entry: *const Constructor,
    count: c_int,
    arguments: *const *const c_char,
) {
    INTERRUPTED.set(Some((entry, count, arguments)));
}

/// Runs the constructors that were skipped, if there are any and they have not run yet. Call this
/// on the main thread.
#[cold]
pub fn run_skipped() {
    let Some((entry, count, arguments)) = INTERRUPTED.take() else {
        return;
    };
    let end = executable::constructors().end;
    for address in (entry.addr()..end)
        .step_by(size_of::<Constructor>())
        .skip(1)
    {
        // SAFETY: the address is that of an entry of `.init_array`. Each is called once, in order,
        // and with the arguments that glibc would have passed.
        unsafe {
            let entry = std::ptr::with_exposed_provenance::<Constructor>(address);
            entry.read_volatile()(count, arguments, environ);
        }
    }
}
