//! `cargo xtask bindings`: regenerates `ze-sys/src/generated`.

use std::path::Path;

use anyhow::Result;

use crate::generated::Mode;
use crate::{drivers, tools};

pub fn run(mode: Mode) -> Result<()> {
    tools::require(&[tools::CLANG])?;
    let headers = drivers::CURRENT.root()?.join("usr/include/level_zero");
    generate(mode, &headers)
}

#[cfg(not(feature = "generator"))]
fn generate(mode: Mode, _headers: &Path) -> Result<()> {
    crate::cargo::run_with_generator("bindings", mode.check)
}

#[cfg(feature = "generator")]
fn generate(mode: Mode, headers: &Path) -> Result<()> {
    let folder = &crate::workspace_root().join("ze-sys/src/generated");
    let headers = crate::generator::Headers::read(headers)?;
    // Debian unstable updates its headers at any time, which should not fail an unrelated
    // commit.
    if mode.check && headers.are_another_version_than(folder)? {
        eprintln!(
            "warning: the bindings were not compared, as they are from another version of the \
             headers\n  help: run `cargo xtask bindings` to move to {}",
            headers.version
        );
        return Ok(());
    }
    mode.update("bindings", folder, "rs", &headers.generate(folder)?)
}
