//! `cargo xtask api`: lists the public API of each library in `api/`.
//!
//! Every line of a release's listing has to hold in all later ones, so a change that removes a line
//! breaks somebody's program. The check makes that show in review. The generated items of `ze-sys`
//! have a file of their own, with one line and a checksum for each C name.

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if a committed listing differs
    #[arg(long)]
    pub check: bool,
}

impl Args {
    #[cfg(not(feature = "generator"))]
    pub fn run(self) -> Result<()> {
        crate::cargo::run_with_generator("api", self.check)
    }

    #[cfg(feature = "generator")]
    pub fn run(self) -> Result<()> {
        let folder = &crate::workspace_root().join("api");
        let generated = crate::generated::Generated {
            task: "api",
            folder,
            extension: "txt",
            files: crate::listing::generate(folder)?,
        };
        generated.update(self.check)
    }
}
