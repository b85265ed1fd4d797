//! What the supervisor and the `ze` command borrow from this crate. **Not public API**: it changes
//! freely, and both pin the exact version of this crate.

pub use crate::bytes::Bytes;
pub use crate::diagnosis::*;
pub use crate::text::{decode as decode_text, read as read_file};

/// What a module declares.
pub fn declarations(spirv: &crate::Spirv) -> &ze_spirv::Module {
    &spirv.module
}
