//! `cargo xtask api`: lists the public API of each library in `api/`.
//!
//! It fails if a line of `api/released.list` is missing from the listings, because removing or
//! changing an item breaks somebody's program. At a release, `cat api/*.txt > api/released.list`.
//! The generated items of `ze-sys` have a file of their own, with a checksum for each C name.

use anyhow::Result;

use crate::generated::Mode;

#[cfg(not(feature = "generator"))]
pub fn run(mode: Mode) -> Result<()> {
    crate::cargo::run_with_generator("api", mode.check)
}

#[cfg(feature = "generator")]
pub fn run(mode: Mode) -> Result<()> {
    let folder = &crate::workspace_root().join("api");
    let files = crate::listing::generate(folder)?;
    let released = std::fs::read_to_string(folder.join("released.list"))?;
    crate::released::check(&released, &String::from_iter(files.values().cloned()))?;
    mode.update("api", folder, "txt", &files)
}
