//! Raw bindings to [Level Zero], Intel's low-level GPU API: core (`ze`), system management (`zes`),
//! tools (`zet`), and the tables that a driver exports.
//!
//! Nothing is linked at build time. [`Api`] finds the functions at run time, and has a method for
//! each. Every type and constant is at the root of this crate, under its C name.
//!
//! ```no_run
//! use ze_sys::*;
//!
//! // SAFETY: the system's loader is trusted.
//! let api = unsafe { Api::load() }?;
//! let mut desc = ze_init_driver_type_desc_t {
//!     flags: ZE_INIT_DRIVER_TYPE_FLAG_GPU,
//!     ..Default::default()
//! };
//! let mut count = 0;
//! // SAFETY: both pointers are valid, and a null array asks only for the count.
//! match unsafe { api.zeInitDrivers(&mut count, std::ptr::null_mut(), &mut desc) } {
//!     ZE_RESULT_SUCCESS => println!("{count} drivers"),
//!     error => println!("zeInitDrivers failed with {error:?}"),
//! }
//! # Ok::<(), LoadError>(())
//! ```
//!
//! | in C | here |
//! |---|---|
//! | function | a method of [`Api`]; one that the loader lacks returns [`ZE_RESULT_ERROR_UNSUPPORTED_FEATURE`] |
//! | enum | an integer newtype, since a newer driver may return values that these headers lack |
//! | enum of flags | plain integers of the matching `*_flags_t` type |
//! | struct | the same layout; its `Default` is zeroed, with the right `stype` |
//!
//! [Level Zero]: https://oneapi-src.github.io/level-zero-spec/

// Every crate that reaches a driver depends on this one, so this one check rejects every
// unsupported system.
#[cfg(not(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64")))]
compile_error!("the Level Zero crates support only 64-bit Linux with glibc");

#[macro_use]
mod macros;

mod api;
mod function;
#[allow(
    missing_docs,
    nonstandard_style,
    unsafe_code,
    unused_imports,
    clippy::too_many_arguments
)]
mod generated;
mod load_error;
mod version;

pub use api::Api;
pub use generated::*;
pub use load_error::LoadError;
pub use version::{ZE_MAJOR_VERSION, ZE_MAKE_VERSION, ZE_MINOR_VERSION};
