//! What happens around every call: tracing, injected faults, and reporting an error.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::io::Write;
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::LazyLock;

use ze_sys::*;

use super::pointer::Parameter;
use crate::error::{Error, Result, print_under_loader};
use crate::objects::registry;
use crate::settings::{self, settings};
use crate::{faults, misuse};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The message of this thread's last error. The pointer is valid until the thread's next error.
pub(super) fn last_error() -> *const c_char {
    let text = LAST_ERROR.try_with(|text| text.borrow().as_ptr());
    text.unwrap_or(c"".as_ptr())
}

/// Runs one call. `first_handle` is its first argument if that is a handle, and otherwise 0.
pub(super) fn enter(
    function: Function,
    first_handle: usize,
    body: impl FnOnce() -> Result,
) -> ze_result_t {
    to_result_code(function, || {
        before_call(function, first_handle).and_then(|()| body())
    })
}

/// Runs `body`, and turns its error or its panic into a result code.
pub(super) fn to_result_code(function: Function, body: impl FnOnce() -> Result) -> ze_result_t {
    misuse::CURRENT_CALL.set(function);
    match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => ZE_RESULT_SUCCESS,
        Ok(Err(error)) => report(function, error),
        Err(_) => {
            let message = format!("ze-cpu panicked in {function}, which is a bug in ze-cpu");
            report(function, Error::new(ZE_RESULT_ERROR_UNKNOWN, message))
        }
    }
}

/// Reads the environment variables at the first call, and keeps the error if one is not valid.
static CONFIGURATION: LazyLock<Result> = LazyLock::new(|| {
    let parse = |text: &str| text.parse().map_err(|error| format!("{error}"));
    faults::set_initial_faults(settings::read("ZE_CPU_FAULTS", parse)?.unwrap_or_default());
    settings().error.clone().map_or(Ok(()), Err)
});

fn before_call(function: Function, first_handle: usize) -> Result {
    if let Err(error) = &*CONFIGURATION
        && function != Function::zeDriverGetLastErrorDescription
    {
        return Err(error.clone());
    }
    if let Some(mut trace) = settings().trace.as_ref() {
        let _ = trace.write_all(format!("{function}\n").as_bytes());
    }
    faults::at_call(function).inspect_err(|error| {
        if error.code == ZE_RESULT_ERROR_DEVICE_LOST
            && let Some(object) = registry::find(first_handle)
            && let Some(context) = object.context()
        {
            context.lose(error.clone());
        }
    })
}

fn report(function: Function, error: Error) -> ze_result_t {
    if error.is_misuse {
        misuse::record(function, &error.message);
    } else if error.code == ZE_RESULT_ERROR_UNSUPPORTED_FEATURE
        || function == Function::zeKernelCreate && error.code != ZE_RESULT_ERROR_INVALID_KERNEL_NAME
    {
        print_under_loader(format_args!("{function}: {}", error.message));
    }
    if error.code != ZE_RESULT_NOT_READY {
        let text = CString::new(error.message.replace('\0', "\\0")).unwrap_or_default();
        let _ = LAST_ERROR.try_with(|last| last.replace(text));
    }
    error.code
}

/// A Rust function that can be wrapped in a C function. `Signature` is the tuple of its parameter
/// types. It is only there so that each number of parameters can have its own `impl`.
pub(super) trait Export<Signature>: Copy {
    /// The type of the C function.
    type Extern;

    /// Returns the C function that wraps this one. Neither `self` nor `name` may capture anything,
    /// since a C function pointer has no room for data.
    fn export<Name: Fn() -> Function + Copy>(self, name: Name) -> Self::Extern;
}

/// # Safety
///
/// A value of the zero-sized type `T` must have existed. The result is a copy of that value.
unsafe fn zero_sized_value<T: Copy>() -> T {
    const { assert!(size_of::<T>() == 0) };
    // SAFETY: a zero-sized type has at most one value, and the caller guarantees that it has one.
    unsafe { mem::zeroed() }
}

/// Implements [`Export`] for functions with this many parameters, and for those with fewer.
macro_rules! export {
    () => {};
    ($first:ident: $First:ident $(, $rest:ident: $Rest:ident)*) => {
        impl<Body, $First: Parameter, $($Rest: Parameter),*> Export<($First, $($Rest),*)> for Body
        where
            Body: Fn($First, $($Rest),*) -> Result + Copy,
        {
            type Extern = unsafe extern "C" fn($First::Raw, $($Rest::Raw),*) -> ze_result_t;

            fn export<Name: Fn() -> Function + Copy>(self, _: Name) -> Self::Extern {
                unsafe extern "C" fn call<Body, Name, $First: Parameter, $($Rest: Parameter),*>(
                    $first: $First::Raw,
                    $($rest: $Rest::Raw),*
                ) -> ze_result_t
                where
                    Body: Fn($First, $($Rest),*) -> Result + Copy,
                    Name: Fn() -> Function + Copy,
                {
                    // SAFETY: `export` was given a value of each type.
                    let (body, name) = unsafe { (zero_sized_value::<Body>(), zero_sized_value::<Name>()) };
                    enter(name(), $First::handle(&$first), || {
                        // SAFETY: the application must pass arguments that are valid by the C
                        // headers.
                        unsafe { body($First::from_raw($first), $($Rest::from_raw($rest)),*) }
                    })
                }
                call::<Body, Name, $First, $($Rest),*>
            }
        }

        export!($($rest: $Rest),*);
    };
}

export!(a: A, b: B, c: C, d: D, e: E, f: F, g: G, h: H, i: I, j: J, k: K, l: L);
