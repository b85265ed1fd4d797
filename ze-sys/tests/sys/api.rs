use std::ffi::{CStr, c_void};
use std::ptr;

use ze_sys::*;

const _: () = {
    const fn is_send_and_sync<T: Send + Sync>() {}
    is_send_and_sync::<Api>();
    is_send_and_sync::<LoadError>();
};

/// A table with one function: a `zeInit` that returns its argument.
fn table_with_only_init() -> Api {
    extern "C" fn init(flags: ze_init_flags_t) -> ze_result_t {
        ze_result_t(flags)
    }
    let lookup = |name: &CStr| match name.to_bytes() {
        b"zeInit" => init as *const c_void,
        _ => ptr::null(),
    };
    // SAFETY: `init` has the signature of `zeInit`.
    unsafe { Api::from_lookup(lookup) }
}

#[test]
fn method_calls_the_function_of_its_name() {
    let api = table_with_only_init();
    assert!(api.has(Function::zeInit));
    // SAFETY: this `zeInit` accepts any flags.
    assert_eq!(unsafe { api.zeInit(42) }, ze_result_t(42));
}

#[test]
fn missing_function_returns_an_error_or_a_null_handle() {
    let api = table_with_only_init();
    assert!(!api.has(Function::zesInit));
    // SAFETY: the table has neither function, so nothing is called.
    unsafe {
        assert_eq!(api.zesInit(0), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
        assert!(api.zeDriverGetDefaultContext(ptr::null_mut()).is_null());
    }
}

#[test]
fn library_that_cannot_be_opened_is_named_in_the_error() {
    for path in ["/no/such/libze_loader.so", "nul\0inside", ""] {
        // SAFETY: no library has this name.
        let error = unsafe { Api::open(path) }.unwrap_err();
        assert_eq!(error.path().to_str(), Some(path));
        assert!(
            error
                .to_string()
                .starts_with(&format!("cannot load `{path}`: "))
        );
    }
}

#[test]
fn every_function_is_found_by_its_name_and_by_its_index() {
    for &function in Function::ALL {
        assert_eq!(Function::from_name(function.name()), Some(function));
        assert_eq!(Function::from_index(function.index()), Some(function));
    }
    assert_eq!(Function::zetDebugAttach.name(), "zetDebugAttach");
    assert_eq!(Function::from_name("zeNothing"), None);
    assert_eq!(Function::from_index(Function::ALL.len() as u16), None);
}
