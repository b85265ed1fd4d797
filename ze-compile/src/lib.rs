//! Compiles OpenCL C kernels to SPIR-V from a build script, with Intel's `ocloc` or with clang and
//! `llvm-spirv`, whichever is installed. It needs no GPU.
//!
//! Add this crate to `[build-dependencies]`, and write this `build.rs`:
//!
//! ```no_run
//! fn main() -> Result<(), ze_compile::Error> {
//!     ze_compile::Build::new("kernels").run()
//! }
//! ```
//!
//! `kernels/saxpy.cl` then becomes `concat!(env!("OUT_DIR"), "/kernels/saxpy.spv")`, which you can
//! give to `include_bytes!` or `ze_macros::include_kernels!`. To compile while your program runs,
//! use `ze_safe::Spirv::compile`, which is built on this crate.

mod build_script;
mod child;
mod compile;
mod error;
mod flags;
mod includes;
mod llvm;
mod ocloc;
mod parent_death;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod toolchain;

pub use build_script::Build;
pub use error::Error;

/// The items that `ze-safe` and the `ze` command use. **This is not public API.** It may change in
/// any release, so both depend on an exact version of this crate.
#[doc(hidden)]
pub mod __private {
    pub use crate::compile::{Options, compile_file, compile_source};
    pub use crate::error::Failure;
    pub use crate::target::Target;
    pub use crate::text::{decode as decode_text, read as read_file};
}
