//! `cargo xtask bindings`: regenerates `ze-sys/src/generated`.

use std::path::Path;

use anyhow::Result;

use crate::{drivers, tools};

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if a committed file differs
    #[arg(long)]
    pub check: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        tools::require(&[tools::CLANG])?;
        self.generate(&drivers::CURRENT.root()?.join("usr/include/level_zero"))
    }

    #[cfg(not(feature = "generator"))]
    fn generate(self, _headers: &Path) -> Result<()> {
        crate::cargo::run_with_generator("bindings", self.check)
    }

    #[cfg(feature = "generator")]
    fn generate(self, headers: &Path) -> Result<()> {
        let folder = &crate::workspace_root().join("ze-sys/src/generated");
        let headers = crate::generator::Headers::read(headers)?;
        // Debian unstable updates its headers at any time, which should not fail an unrelated
        // commit.
        if self.check && headers.are_another_version_than(folder)? {
            eprintln!(
                "warning: the bindings were not compared, as they are from another version of the \
                 headers\n  help: run `cargo xtask bindings` to move to {}",
                headers.version
            );
            return Ok(());
        }
        let generated = crate::generated::Generated {
            task: "bindings",
            folder,
            extension: "rs",
            files: headers.generate(folder)?,
        };
        generated.update(self.check)
    }
}
