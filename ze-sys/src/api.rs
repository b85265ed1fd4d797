//! The table of functions, and the ways to fill it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::mem::{self, ManuallyDrop};
use std::path::Path;
use std::{array, fmt, ptr};

use libloading::Library;

use crate::{Function, LoadError, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, ze_result_t};

/// The address of a function, with its signature erased.
pub(crate) type Entry = unsafe extern "C" fn();

/// The functions of a Level Zero library, with a method for each under its C name.
///
/// A function that the library lacks returns [`ZE_RESULT_ERROR_UNSUPPORTED_FEATURE`], or null if it
/// returns a handle. [`has`](Self::has) tells a missing function from one that returns that error
/// itself.
#[derive(Clone)]
pub struct Api {
    entries: [Option<Entry>; Function::ALL.len()],
}

impl Api {
    /// Opens the system's loader, `libze_loader.so.1`, as [`open`](Self::open) does.
    ///
    /// # Errors
    ///
    /// Fails if the loader is not installed, or can't be loaded.
    ///
    /// # Safety
    ///
    /// As for [`open`](Self::open), for the library that the dynamic linker finds by that name.
    pub unsafe fn load() -> Result<Self, LoadError> {
        // SAFETY: the caller makes the same promise.
        unsafe { Self::open("libze_loader.so.1") }
    }

    /// Opens a library by path, or by a name for the dynamic linker to search for.
    ///
    /// The library is never unloaded, because drivers leave threads and signal handlers behind.
    ///
    /// # Errors
    ///
    /// Fails if the library can't be loaded. A missing function is not an error.
    ///
    /// # Safety
    ///
    /// The library's initialisers must be sound to run, and each Level Zero function that it
    /// exports must have the signature in the headers.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        let path = path.as_ref();
        let failure = |reason| LoadError {
            path: path.to_owned(),
            reason,
        };
        // The dynamic linker would take an empty name to mean this program.
        if path.as_os_str().is_empty() {
            return Err(failure("the path is empty".into()));
        }
        // SAFETY: the caller vouches for the initialisers.
        let library = unsafe { Library::new(path) }.map_err(|error| failure(error.to_string()))?;
        let library = ManuallyDrop::new(library);
        let lookup = |name: &CStr| {
            // SAFETY: any symbol's address is a valid raw pointer.
            let symbol = unsafe { library.get::<*const c_void>(name.to_bytes_with_nul()) };
            symbol.map_or(ptr::null(), |address| *address)
        };
        // SAFETY: the caller vouches for the signatures, and the library stays loaded.
        Ok(unsafe { Self::from_lookup(lookup) })
    }

    /// Fills the table by asking `lookup` for the address of each function. Null means absent.
    ///
    /// # Safety
    ///
    /// Any other address must be that of a function with the signature that the headers give
    /// that name, and must stay valid for as long as the table or a clone of it is used.
    pub unsafe fn from_lookup(mut lookup: impl FnMut(&CStr) -> *const c_void) -> Self {
        let entries = array::from_fn(|index| {
            let name = CString::new(Function::NAMES[index]).ok()?;
            // SAFETY: the address is a function's, or null, which is how `None` is represented.
            unsafe { mem::transmute::<*const c_void, Option<Entry>>(lookup(&name)) }
        });
        Self { entries }
    }

    /// Whether the library exports `function`. A driver behind a loader may still not support it.
    #[inline]
    pub fn has(&self, function: Function) -> bool {
        self.entry(function).is_some()
    }

    #[inline]
    pub(crate) fn entry(&self, function: Function) -> Option<Entry> {
        self.entries[function as usize]
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api")
            .field("functions", &self.entries.iter().flatten().count())
            .finish_non_exhaustive()
    }
}

/// The return type of a C function.
pub(crate) trait Output {
    /// What a call returns when the library lacks the function.
    const UNSUPPORTED: Self;
}

impl Output for ze_result_t {
    const UNSUPPORTED: Self = ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
}

impl<T> Output for *mut T {
    const UNSUPPORTED: Self = ptr::null_mut();
}
