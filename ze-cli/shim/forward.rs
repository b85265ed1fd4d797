//! Generates a wrapper for each function, and gives the loader the wrappers in place of the real
//! driver's functions.
//!
//! The real driver is a dependency of this library. The loader therefore finds the driver's own
//! export for any table that is newer than the bindings.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr};

use crate::bindings::*;

/// The real driver's functions. The loader fetches the tables before it calls through them.
pub static REAL: [AtomicPtr<c_void>; Function::ALL.len()] =
    [const { AtomicPtr::new(ptr::null_mut()) }; _];

/// More slots than any table has.
const MAX_SLOTS: usize = 512;

/// Takes the list of functions from the bindings, in place of the macro of `ze-sys`.
///
/// The functions can unwind, so that a C++ exception from the driver still reaches the program.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Function {
            $($name,)*
        }

        impl Function {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }

        /// The real driver's functions. A caller has the duties that the specification states.
        pub mod real {
            use super::*;
            $(
                #[inline(always)]
                pub unsafe fn $name($($argument: $type),*) -> $output {
                    type Signature = unsafe extern "C-unwind" fn($($type),*) -> $output;
                    let address = forward::REAL[Function::$name as usize]
                        .load(std::sync::atomic::Ordering::Relaxed);
                    // SAFETY: the address is null, or is from this function's slot of a table.
                    unsafe {
                        match core::mem::transmute::<*mut c_void, Option<Signature>>(address) {
                            Some(function) => function($($argument),*),
                            None => call::Output::UNSUPPORTED,
                        }
                    }
                }
            )*
        }

        /// The functions that the loader gets.
        pub mod wrappers {
            use super::*;
            $(
                pub unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $output {
                    const NAME: &str = stringify!($name);
                    const KIND: record::Kind = record::Kind::of(NAME);
                    let call = call::Call::enter(Function::$name);
                    $(note_device!($argument, $argument, NAME);)*
                    if KIND == record::Kind::Command {
                        call.note_command(None$(.or(kernel_id!($argument, $argument)))*);
                    }
                    // SAFETY: the program's arguments are passed on unchanged.
                    let output = unsafe { hooks::$name($($argument),*) };
                    call.leave(KIND, call::Output::code(&output));
                    output
                }
            )*
        }
    };
}

/// Records the device for which a function creates something, if this argument is that device.
macro_rules! note_device {
    (hDevice, $device:ident, $name:ident) => {
        if const { record::is_core($name) && record::contains_any($name, &["Create", "zeMemAlloc"]) } {
            // SAFETY: the program is passing this handle to the driver as a device.
            unsafe { hooks::note_device($device) };
        }
    };
    ($($other:tt)*) => {};
}

/// The id of a kernel's name, if this argument is a kernel.
macro_rules! kernel_id {
    (hKernel, $kernel:ident) => {
        hooks::kernel_id($kernel)
    };
    ($($other:tt)*) => {
        None
    };
}

/// Exports the functions that fill the loader's tables. `build.rs` writes the list.
macro_rules! tables {
    ($($getter:ident($table:ty): $($name:ident)*;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $getter(version: ze_api_version_t, table: *mut $table) -> ze_result_t {
            const _: () = assert!(size_of::<$table>() == size_of_val(&[$(Function::$name as usize),*]));
            let slots = [$((Function::$name, wrappers::$name as *mut std::ffi::c_void)),*];
            let name = concat!(stringify!($getter), "\0");
            // SAFETY: the loader passes its table, and `slots` follows the fields of that type.
            unsafe { forward::fill(name, version, table.cast(), &slots) }
        }
    )*};
}

/// Has the real driver fill a table, and replaces each function in it with its wrapper.
///
/// An older loader has shorter tables, so this writes only the slots that the driver wrote.
///
/// # Safety
/// `table` is valid for the driver's function `getter`, whose name ends with a NUL. `slots` has the
/// table's first functions in order, each with its wrapper.
pub unsafe fn fill(
    getter: &str,
    version: ze_api_version_t,
    table: *mut *mut c_void,
    slots: &[(Function, *mut c_void)],
) -> ze_result_t {
    type Getter = unsafe extern "C" fn(ze_api_version_t, *mut *mut c_void) -> ze_result_t;
    let name = CStr::from_bytes_until_nul(getter.as_bytes()).unwrap_or_default();
    // SAFETY: every getter has this type.
    let getter = unsafe {
        mem::transmute::<*mut c_void, Option<Getter>>(libc::dlsym(libc::RTLD_NEXT, name.as_ptr()))
    };
    // An empty table means the same to the loader as a missing export.
    let Some(getter) = getter else {
        return ZE_RESULT_SUCCESS;
    };
    if table.is_null() || !crate::process::start(getter as usize) {
        // SAFETY: these are the loader's own arguments.
        return unsafe { getter(version, table) };
    }
    let mut filled = [ptr::null_mut(); MAX_SLOTS];
    // SAFETY: the array is larger than the table.
    let result = unsafe { getter(version, filled.as_mut_ptr()) };
    for (index, real) in filled.into_iter().enumerate().filter(|it| !it.1.is_null()) {
        let entry = slots.get(index).map_or(real, |&(function, wrapper)| {
            REAL[function as usize].store(real, Relaxed);
            wrapper
        });
        // SAFETY: the driver would have written this slot of the loader's table.
        unsafe { table.add(index).write(entry) };
    }
    result
}
