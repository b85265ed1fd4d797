//! Reads the kernels, parameters and requirements of a SPIR-V module.
//!
//! A Level Zero driver takes any bytes for a kernel's argument, and responds to the wrong kind of
//! file with a bare error code or a crash. This crate supplies what a caller needs to check both
//! first. It reads the OpenCL flavour of SPIR-V 1.0 to 1.6, as clang, `ocloc` and SYCL compilers
//! write it.
//!
//! ```
//! use ze_spirv::{ErrorKind, Module};
//!
//! fn list(file: &[u8]) -> Result<(), ze_spirv::Error> {
//!     for kernel in Module::parse(file)?.kernels() {
//!         println!("{kernel}"); // saxpy(f32 a, global const f32* x, global f32* y)
//!     }
//!     Ok(())
//! }
//!
//! let error = list(b"kernel void saxpy() {}").unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::Source);
//! ```
//!
//! It is not a validator. It skips instructions that it doesn't know, and accepts blocks in any
//! order, because compilers emit both and drivers build them.
//!
//! # Limits
//!
//! Time and memory are linear in the input, and the parser uses no recursion, so types and calls
//! may nest to any depth. Two limits give [`ErrorKind::TooLarge`]:
//!
//! - A module is at most 1 GiB.
//! - The kernels' signatures take at most 1 MiB plus 32 times the module's size. Only a module in
//!   which a great many entry points share one long parameter list comes near that.

#![forbid(unsafe_code)]

mod error;
mod kernel;
mod memory;
mod module;
mod read;
mod types;

pub use error::{Error, ErrorKind};
pub use kernel::{Kernel, Param, ParamKind};
pub use memory::DeclaredMemory;
pub use module::{Constant, Module, Requirements};
pub use types::Type;

const _: () = {
    const fn shareable<T: Clone + Send + Sync>() {}
    shareable::<Module>();
    shareable::<Error>();
};
