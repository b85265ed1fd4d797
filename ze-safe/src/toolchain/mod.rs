//! From source text to SPIR-V, and the disk cache of what drivers build from that.

pub(crate) mod cache;
#[cfg(feature = "compile")]
mod compile;
mod spirv;

pub use cache::{Cache, CacheSettings};
#[cfg(feature = "compile")]
pub use compile::CompileOptions;
pub use spirv::Spirv;
