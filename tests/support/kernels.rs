//! The modules under `kernels/`.

use std::path::Path;

/// The bytes of `kernels/NAME.spv`.
pub fn kernel_file(name: &str) -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("kernels/{name}.spv"));
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
